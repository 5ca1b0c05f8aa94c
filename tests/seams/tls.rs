//! The gateway's TLS, and the ways by which a daemon reaches it.

use std::{fs, io, net::SocketAddr};

use berth_harness::{
    certificates::{Ca, Issued},
    proxy::Proxy,
};
use berth_orchestrator::tls::{Authority, Tls};
use berth_tunnel::Route;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

#[tokio::test]
async fn a_daemon_trusts_only_its_own_ca_and_only_for_the_gateways_name() {
    let gateway = Gateway::start().await;
    gateway.call("127.0.0.1", Some(&gateway.ca), &[]).await.unwrap();
    for (host, ca, cause) in [
        ("127.0.0.1", Some(&Ca::generate()), "invalid peer certificate"),
        ("127.0.0.1", None, "UnknownIssuer"),
        ("localhost", Some(&gateway.ca), "not valid for name"),
    ] {
        let error = gateway.call(host, ca, &[]).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_new_certificate_and_ca_are_used_at_once_and_half_a_renewal_changes_nothing() {
    let (gateway, next) = (Gateway::start().await, Ca::generate());
    let authority = Authority::load(&gateway.ca.file()).unwrap();
    let renewed = next.issue("127.0.0.1");
    fs::copy(&renewed.certificate, &gateway.issued.certificate).unwrap();
    gateway.call("127.0.0.1", Some(&gateway.ca), &[]).await.unwrap();
    fs::remove_file(&gateway.issued.key).unwrap();
    gateway.tls.examine().await.unwrap();

    renewed.replace(&gateway.issued);
    gateway.call("127.0.0.1", Some(&next), &[]).await.unwrap();
    let complaint = gateway.tls.examine().await.unwrap_err();
    assert!(complaint.to_string().contains("BERTH_GATEWAY_TLS_CA"), "{complaint}");

    fs::copy(next.file(), gateway.ca.file()).unwrap();
    gateway.tls.examine().await.unwrap();
    assert_eq!(*authority.pem(), fs::read(next.file()).unwrap());
}

#[tokio::test]
async fn a_daemon_goes_through_its_proxy_unless_the_gateway_is_exempt() {
    let gateway = Gateway::start().await;
    let proxy = Proxy::start([127, 0, 0, 1].into(), gateway.address).await;
    let call =
        async |variables: &[(&str, &str)]| gateway.call("127.0.0.1", Some(&gateway.ca), variables).await;
    for exempt in ["*", "127.0.0.1", "a.example, 127.0.0.0/8"] {
        call(&[("HTTPS_PROXY", &proxy.url()), ("no_proxy", exempt)]).await.unwrap();
    }
    assert_eq!(proxy.requests(), [""; 0]);
    call(&[("https_proxy", &proxy.url()), ("NO_PROXY", "a.example")]).await.unwrap();
    assert_eq!(proxy.requests(), [format!("CONNECT {} HTTP/1.1", gateway.address)]);

    for (scheme, cause) in [("http", "CONNECT with 407"), ("socks5", "HTTPS_PROXY must be like")] {
        let url = format!("{scheme}://agent:mistaken@{}", proxy.address);
        let error = call(&[("HTTPS_PROXY", &url)]).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("mistaken"), "{error}");
    }
}

#[test]
fn files_that_are_no_use_are_refused_with_the_cause() {
    let ca = Ca::generate();
    let (one, other) = (ca.issue("one.test"), ca.issue("other.test"));
    let missing = ca.file().with_extension("missing");
    for (certificate, key, cause) in [
        (&one.certificate, &other.key, "the key must be the certificate's"),
        (&one.key, &one.key, "no certificate"),
        (&one.certificate, &one.certificate, "no unencrypted private key"),
        (&missing, &one.key, "cannot read"),
    ] {
        let error = Tls::load(certificate, key, Some(&ca.file()), "wss://one.test").unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    fs::write(ca.file(), [fs::read(ca.file()).unwrap(), fs::read(&one.key).unwrap()].concat()).unwrap();
    assert!(format!("{:#}", Authority::load(&ca.file()).unwrap_err()).contains("holds a private key"));
}

/// Sends one byte to whoever gets through its handshake.
struct Gateway {
    address: SocketAddr,
    ca: Ca,
    issued: Issued,
    tls: Tls,
}

impl Gateway {
    async fn start() -> Self {
        let ca = Ca::generate();
        let issued = ca.issue("127.0.0.1");
        let tls = Tls::load(&issued.certificate, &issued.key, Some(&ca.file()), "wss://127.0.0.1").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let gateway = Self { address: listener.local_addr().unwrap(), ca, issued, tls: tls.clone() };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(mut stream) = tls.accept(socket).await {
                    stream.write_u8(7).await.unwrap();
                    stream.flush().await.unwrap();
                }
            }
        });
        gateway
    }

    async fn call(&self, host: &str, ca: Option<&Ca>, variables: &[(&str, &str)]) -> io::Result<()> {
        let ca = ca.map(|ca| fs::read(ca.file()).unwrap());
        let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned());
        let route = Route::new(&format!("wss://{host}:{}", self.address.port()), ca.as_deref(), variable)?;
        assert_eq!(route.connect().await?.read_u8().await?, 7);
        Ok(())
    }
}
