//! An HTTP proxy that leads every CONNECT to one server, whatever it names.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// `agent:p@ss`, as [`Proxy::url`] has it.
const LOGIN: &str = "Proxy-Authorization: Basic YWdlbnQ6cEBzcw==\r\n";

pub struct Proxy {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub async fn start(host: IpAddr, server: SocketAddr) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = proxy.requests.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(BufReader::new(client), server, requests.clone()));
            }
        });
        proxy
    }

    /// With the login that it demands.
    pub fn url(&self) -> String {
        format!("http://agent:p%40ss@{}", self.address)
    }

    /// The first line of each.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

async fn carry(
    mut client: BufReader<TcpStream>,
    server: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    requests.lock().unwrap().extend(head.lines().next().map(str::to_owned));
    if !head.contains(LOGIN) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
    }
    let mut server = TcpStream::connect(server).await?;
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
