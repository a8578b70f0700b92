//! Just enough HTTP/2 for one request after another on a connection.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::Client;

pub struct Http2(TcpStream, u32);

impl Http2 {
    pub fn connect(port: u16) -> Self {
        let mut stream = Client::connect(port).0.into_inner();
        stream
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
            .unwrap();
        Self(stream, 1)
    }

    /// The status, and the body once the stream has ended properly.
    pub fn get(&mut self, client: &str, path: &str) -> (u16, String) {
        self.get_with(client, path, b"")
    }

    /// With further fields, encoded in HPACK.
    pub fn get_with(&mut self, client: &str, path: &str, more: &[u8]) -> (u16, String) {
        let fields = [
            b"\x82\x86\x04".to_vec(),
            literal(path),
            b"\x01\x01x\x00".to_vec(),
            literal("x-real-ip"),
            literal(client),
            more.to_vec(),
        ]
        .concat();
        self.0
            .write_all(
                &[
                    &(fields.len() as u32).to_be_bytes()[1..],
                    &[1, 5],
                    &self.1.to_be_bytes(),
                    &fields,
                ]
                .concat(),
            )
            .unwrap();
        self.1 += 2;
        let mut status = 0;
        let mut body = Vec::new();
        loop {
            let mut head = [0; 9];
            self.0.read_exact(&mut head).unwrap();
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.0.read_exact(&mut payload).unwrap();
            match (head[3], &payload[..]) {
                (0, data) => body.extend(data),
                (1, [0x88, ..]) => status = 200,
                (1, [0x48, 3, code @ ..]) => {
                    status = str::from_utf8(&code[..3]).unwrap().parse().unwrap()
                }
                (1 | 3 | 7, _) => panic!("unexpected frame {head:?} {payload:?}"),
                _ => continue,
            }
            if head[4] & 1 != 0 {
                return (status, String::from_utf8_lossy(&body).into_owned());
            }
        }
    }
}

/// HPACK gives a length in seven bits, and what is beyond them in a varint.
fn literal(text: &str) -> Vec<u8> {
    let length = match text.len().checked_sub(127) {
        None => vec![text.len() as u8],
        Some(more) => postcard::to_extend(&more, vec![127]).unwrap(),
    };
    [&length, text.as_bytes()].concat()
}
