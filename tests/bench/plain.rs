//! The plainest HTTP server for files: the peer on loopback, and the app behind a preview.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
};

const CHUNK_BYTES: usize = 64 << 10;

/// Prints its port, and answers one request on each connection.
pub fn serve(directory: &Path) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{}", listener.local_addr().unwrap().port());
    for socket in listener.incoming() {
        let _ = socket.and_then(|socket| answer(directory, &socket));
    }
}

fn answer(directory: &Path, mut socket: &TcpStream) -> io::Result<()> {
    let mut request = BufReader::new(socket);
    let head: Vec<_> =
        request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split([' ', '/']);
    let (method, path) = (words.next(), directory.join(words.nth(1).unwrap_or_default()));
    let ok =
        |length: u64| format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    if method == Some("GET") {
        let file = File::open(path)?;
        socket.write_all(ok(file.metadata()?.len()).as_bytes())?;
        return copy(file, socket);
    }
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let file = File::create(path)?;
    copy(request.take(length.unwrap_or(0)), &file)?;
    file.sync_all()?;
    socket.write_all(ok(0).as_bytes())
}

fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
