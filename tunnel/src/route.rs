//! The way from a machine to a gateway: TCP, and for `wss://` TLS, perhaps through a proxy.

use std::{io, sync::Arc, time::Duration};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use url::{Host, Url};

/// For the connection, the proxy's answer and the TLS handshake together.
const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const MAX_PROXY_REPLY_BYTES: usize = 16 << 10;

/// A connection, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Transport for S {}

pub struct Route {
    address: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    proxy: Option<Proxy>,
}

struct Proxy {
    intercept: Intercept,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Route {
    /// `ca` is as for [`connector`]. `variable` looks up `HTTPS_PROXY` and `NO_PROXY`, which count only
    /// for `wss://`: without TLS, a proxy would see the machine's key.
    pub fn new(url: &str, ca: Option<&[u8]>, variable: impl Fn(&str) -> Option<String>) -> io::Result<Self> {
        let url = Url::parse(url).map_err(io::Error::other)?;
        let ("ws" | "wss", Some(host), Some(port)) = (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err(io::Error::other(format!("a tunnel cannot go over {}://", url.scheme())));
        };
        let address = format!("{host}:{port}");
        if url.scheme() == "ws" {
            return Ok(Self { address, tls: None, proxy: None });
        }
        let tls = Some((connector(ca)?, server_name(&url)?));
        let proxy = proxy_for(&address, variable)?.map(|intercept| Proxy::new(intercept, ca)).transpose()?;
        Ok(Self { tls, proxy, address })
    }

    /// The gateway's `HOST:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Transport>> {
        let steps = async {
            let socket = match &self.proxy {
                Some(proxy) => proxy.through(&self.address).await.map_err(|error| {
                    io::Error::other(format!("the proxy at {}: {error}", proxy.address()))
                })?,
                None => tcp(&self.address).await?,
            };
            secure(socket, &self.tls).await
        };
        timeout(CONNECT_LIMIT, steps).await?
    }
}

async fn tcp(address: &str) -> io::Result<Box<dyn Transport>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

async fn secure(
    socket: Box<dyn Transport>,
    tls: &Option<(TlsConnector, ServerName<'static>)>,
) -> io::Result<Box<dyn Transport>> {
    Ok(match tls {
        Some((connector, name)) => Box::new(connector.connect(name.clone(), socket).await?),
        None => socket,
    })
}

/// Trusts the certificates in the PEM text `ca` and no others, or without it the system's.
pub fn connector(ca: Option<&[u8]>) -> io::Result<TlsConnector> {
    trusting(ca, ca.is_none())
}

fn trusting(ca: Option<&[u8]>, system: bool) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca.unwrap_or_default()) {
        roots.add(certificate.map_err(io::Error::other)?).map_err(io::Error::other)?;
    }
    if system {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(io::Error::other(match ca {
            Some(_) => "the CA's file holds no certificate in PEM",
            None => {
                "there are no root certificates here; install ca-certificates, or name a CA with \
                 BERTH_GATEWAY_TLS_CA or `berthd pair --ca`"
            }
        }));
    }
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

/// The name that the certificate of the server at `url` must have.
pub fn server_name(url: &Url) -> io::Result<ServerName<'static>> {
    match url.host() {
        Some(Host::Ipv6(address)) => Ok(std::net::IpAddr::from(address).into()),
        _ => url.host_str().unwrap_or_default().to_owned().try_into().map_err(io::Error::other),
    }
}

fn proxy_for(address: &str, variable: impl Fn(&str) -> Option<String>) -> io::Result<Option<Intercept>> {
    let either = |name: &str| {
        let mut values = [name, &name.to_lowercase()].map(&variable).into_iter().flatten();
        values.find(|value| !value.is_empty())
    };
    let Some(proxy) = either("HTTPS_PROXY") else { return Ok(None) };
    let gateway = format!("https://{address}").parse().map_err(io::Error::other)?;
    let exempt = either("NO_PROXY").unwrap_or_default();
    let choose = |proxy: &str, exempt: &str| {
        Matcher::builder().https(proxy.to_owned()).no(exempt.to_owned()).build().intercept(&gateway)
    };
    // The matcher takes a proxy that it cannot read for none at all, and `*` for names alone.
    if exempt.trim() == "*" || choose("http://proxy", &exempt).is_none() {
        return Ok(None);
    }
    match choose(&proxy, "") {
        Some(proxy) if matches!(proxy.uri().scheme_str(), Some("http" | "https")) => Ok(Some(proxy)),
        _ => Err(io::Error::other("HTTPS_PROXY must be like http[s]://[USER:PASSWORD@]HOST:PORT")),
    }
}

impl Proxy {
    /// One with TLS may have its certificate from the gateway's CA, or from one of the system's.
    fn new(intercept: Intercept, ca: Option<&[u8]>) -> io::Result<Self> {
        let url = Url::parse(&intercept.uri().to_string()).map_err(io::Error::other)?;
        let tls =
            (url.scheme() == "https").then(|| io::Result::Ok((trusting(ca, true)?, server_name(&url)?)));
        Ok(Self { intercept, tls: tls.transpose()? })
    }

    fn address(&self) -> String {
        let (uri, usual) = (self.intercept.uri(), if self.tls.is_some() { 443 } else { 80 });
        format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(usual))
    }

    async fn through(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        let mut socket = secure(tcp(&self.address()).await?, &self.tls).await?;
        let login = self.intercept.basic_auth().and_then(|login| login.to_str().ok());
        let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
        socket
            .write_all(format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{login}\r\n").as_bytes())
            .await?;
        socket.flush().await?;
        // Byte by byte, since what follows the reply is the gateway's.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") {
            if reply.len() == MAX_PROXY_REPLY_BYTES {
                return Err(io::Error::other("its reply is longer than 16 KiB"));
            }
            reply.push(socket.read_u8().await?);
        }
        let status = String::from_utf8_lossy(&reply).split_whitespace().nth(1).map(str::parse::<u16>);
        match status {
            Some(Ok(200..300)) => Ok(socket),
            Some(Ok(status)) => Err(io::Error::other(format!(
                "it answers CONNECT with {status}; check HTTPS_PROXY and NO_PROXY"
            ))),
            _ => Err(io::Error::other("it does not speak HTTP; check HTTPS_PROXY")),
        }
    }
}
