//! The ports that listen in the machine, and connections to them from the gateway.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use berth_protocol::preview::{ConnectReply, Listeners, MAX_CHUNK_BYTES, MAX_CONNECTIONS, MAX_LISTENERS};
use berth_tunnel::{Reader, Stream, Writer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::Semaphore,
    time::timeout,
};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// While a write waits, the stream's end goes unseen, so a stuck app would keep its places for good.
const STALL_LIMIT: Duration = Duration::from_secs(120);
/// `TCP_LISTEN`, as the kernel's tables print it.
const LISTENING: &str = "0A";

static PLACES: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);

pub async fn list(mut stream: Stream) -> io::Result<()> {
    let addresses = tokio::task::spawn_blocking(listeners).await??;
    stream.send(&Listeners { addresses }).await
}

pub async fn connect(port: u16, mut stream: Stream) -> io::Result<()> {
    let Ok(_place) = PLACES.try_acquire() else { return stream.send(&ConnectReply::Full).await };
    let loopback = [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()];
    let Ok(Ok(mut socket)) = timeout(CONNECT_LIMIT, TcpStream::connect(&loopback[..])).await else {
        return stream.send(&ConnectReply::Refused).await;
    };
    socket.set_nodelay(true)?;
    stream.send(&ConnectReply::Connected).await?;
    let ((from_gateway, mut to_gateway), (from_app, to_app)) = (stream.split(), socket.split());
    tokio::try_join!(inward(from_gateway, to_app), outward(from_app, &mut to_gateway)).map(drop)
}

/// It ends only in an error, which the stream's end is.
async fn inward(mut from: Reader, mut to: WriteHalf<'_>) -> io::Result<()> {
    loop {
        let bytes = from.receive_bytes().await?;
        // An app that has stopped reading may still have an answer to give.
        let _ = match bytes.is_empty() {
            true => to.shutdown().await,
            false => timeout(STALL_LIMIT, to.write_all(&bytes)).await?,
        };
    }
}

async fn outward(mut from: ReadHalf<'_>, to: &mut Writer) -> io::Result<()> {
    let mut buffer = vec![0; MAX_CHUNK_BYTES];
    loop {
        let length = from.read(&mut buffer).await?;
        to.send_bytes(&buffer[..length]).await?;
        if length == 0 {
            return Ok(());
        }
    }
}

fn listeners() -> io::Result<Vec<SocketAddr>> {
    let mut found = BTreeSet::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = match File::open(table) {
            // A kernel without IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        for line in BufReader::new(table).lines() {
            found.extend(listener(&line?).map(|address| (address.port(), address.ip())));
            if found.len() > MAX_LISTENERS {
                found.pop_last();
            }
        }
    }
    Ok(found.into_iter().map(|(port, address)| SocketAddr::new(address, port)).collect())
}

/// The kernel prints an address as 32-bit words, each in the host's byte order.
fn listener(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|state| *state == LISTENING)?;
    let printed = hex::decode(address).ok()?;
    let words = printed.as_chunks::<4>().0.iter();
    let bytes: Vec<u8> = words.flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}
