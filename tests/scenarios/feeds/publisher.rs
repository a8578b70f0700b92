//! A web server on loopback that plays a feed's publisher.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::harness::*;

/// The head of an answer whose body ends when the connection does.
pub const OPEN_ENDED: &str = "HTTP/1.1 200 OK\r\n\r\n";

pub type Answer = Arc<dyn Fn(&str, &mut TcpStream) + Send + Sync>;

/// A request that has come.
#[derive(Clone)]
pub struct Request {
    pub at: Instant,
    /// Its lines, in lower case.
    pub head: String,
}

/// Answers each request as it is told to, and keeps their heads.
pub struct Publisher {
    pub port: u16,
    answer: Arc<Mutex<Answer>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

pub fn response(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [
        format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

pub fn fixed(response: Vec<u8>) -> Answer {
    Arc::new(move |_, stream| {
        let _ = stream.write_all(&response);
    })
}

pub fn ok(body: &str) -> Answer {
    fixed(response("200 OK", "", body))
}

impl Publisher {
    pub fn start(first: Answer) -> Self {
        let publisher = Self {
            port: free_port(),
            answer: Arc::new(Mutex::new(first)),
            requests: Arc::default(),
        };
        let listener = TcpListener::bind(("127.0.0.1", publisher.port)).unwrap();
        let answer = publisher.answer.clone();
        let requests = publisher.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().take(1000).flatten() {
                let lines = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
                let answer = answer.lock().unwrap().clone();
                requests.lock().unwrap().push(Request {
                    at: Instant::now(),
                    head: head.clone(),
                });
                std::thread::spawn(move || answer(&head, &mut stream));
            }
        });
        publisher
    }

    pub fn play(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    pub fn feed(&self, settings: &str) -> String {
        format!(
            "[zones.edge.feeds.drop]\nurl = 'http://127.0.0.1:{}/list?key=SECRET'\n{settings}",
            self.port
        )
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn addresses(count: u32) -> String {
    let first = Ipv4Addr::new(203, 0, 113, 0).to_bits();
    (first..first + count)
        .map(|bits| format!("{}\n", Ipv4Addr::from_bits(bits)))
        .collect()
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Sends the head, and then a line every so often, for at most ten seconds.
pub fn endless(head: &'static str, line: String, gap: u64) -> Answer {
    Arc::new(move |_, stream| {
        let started = Instant::now();
        let _ = stream.write_all(head.as_bytes());
        while started.elapsed() < Duration::from_secs(10)
            && stream.write_all(line.as_bytes()).is_ok()
        {
            pause(gap);
        }
    })
}
