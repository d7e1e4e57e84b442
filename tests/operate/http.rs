//! The little of HTTP that the tests need.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    (stream.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
    stream
}

/// The whole response, with its head, or as much as came before the server hung up.
pub fn get(address: &str, path: &str, token: Option<&str>) -> String {
    let token = token.map(|token| format!("Authorization: Bearer {token}\r\n"));
    let token = token.unwrap_or_default();
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{token}\r\n");
    let (mut stream, mut response) = (connect(address), String::new());
    drop(stream.write_all(request.as_bytes()));
    drop(stream.read_to_string(&mut response));
    response
}
