//! An HTTP client that sends exactly the bytes it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

/// One connection, kept alive.
pub struct Client<S = TcpStream>(pub BufReader<S>);

impl Client {
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).unwrap()
    }

    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(1 << 17, stream)))
    }
}

impl<S: Read + Write> Client<S> {
    /// The client's address reaches nginx through realip.
    pub fn request_text(client: &str, host: &str, target: &str, headers: &str) -> String {
        format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nX-Real-IP: {client}\r\n{headers}\r\n")
    }

    pub fn get(&mut self, client: &str, host: &str, target: &str) -> io::Result<Response> {
        self.exchange(Self::request_text(client, host, target, "").as_bytes())
    }

    pub fn exchange(&mut self, request: &[u8]) -> io::Result<Response> {
        self.send(request)?;
        self.receive(!request.starts_with(b"HEAD"))
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    pub fn receive(&mut self, has_body: bool) -> io::Result<Response> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        assert!(
            head.starts_with("HTTP/1."),
            "not the start of a response: {head:?}"
        );
        let mut response = Response {
            status: head[9..12].parse().unwrap(),
            head,
            body: String::new(),
        };
        let mut body = Vec::new();
        match response.header("content-length") {
            _ if !has_body || response.status == 204 => {}
            Some(len) => {
                body.resize(len.parse().unwrap(), 0);
                self.0.read_exact(&mut body)?;
            }
            None => drop(self.0.read_to_end(&mut body)?),
        }
        response.body = String::from_utf8_lossy(&body).into_owned();
        Ok(response)
    }
}
