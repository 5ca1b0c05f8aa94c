//! TLS for the gateway and between replicas, from PEM files that may be replaced at any time.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Room for a bundle of every public root, and well within what a Secret holds.
const MAX_FILE_BYTES: u64 = 512 << 10;

/// Both ends of a connection to a holder of the gateway's certificate.
#[derive(Debug, Clone)]
pub struct Tls {
    identity: Reloaded<TlsAcceptor>,
    trust: Reloaded<TlsConnector>,
    name: ServerName<'static>,
}

impl Tls {
    /// `url` is the gateway's, and its host the name to verify. Without `ca`, the system's roots are trusted.
    pub fn load(certificate: &Path, key: &Path, ca: Option<&Path>, url: &str) -> anyhow::Result<Self> {
        let trust = |files: &[Vec<u8>]| Ok(berth_tunnel::connector(files.first().map(Vec::as_slice))?);
        Ok(Self {
            identity: Reloaded::new(&[certificate, key], |files| acceptor(&files[0], &files[1]))?,
            trust: Reloaded::new(ca.as_slice(), trust)?,
            name: berth_tunnel::server_name(&url.parse()?)?,
        })
    }

    pub async fn accept<S>(&self, socket: S) -> io::Result<server::TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        timeout(HANDSHAKE_LIMIT, self.identity.get().accept(socket)).await?
    }

    /// Verifies the other end under the gateway's name, whatever address `socket` leads to.
    pub async fn connect<S>(&self, socket: S) -> io::Result<client::TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        timeout(HANDSHAKE_LIMIT, self.trust.get().connect(self.name.clone(), socket)).await?
    }

    /// Shakes hands with itself, which fails as a machine's handshake would: for a certificate that has
    /// expired, has another name or comes from another CA.
    pub async fn examine(&self) -> anyhow::Result<String> {
        let (near, far) = tokio::io::duplex(MAX_FILE_BYTES as usize);
        let name = self.name.to_str();
        let (verified, _) = tokio::join!(self.connect(near), self.accept(far));
        verified.map_err(|error| {
            anyhow!(
                "machines will refuse the gateway ({error}); BERTH_GATEWAY_TLS_CERT needs a current \
                 certificate for {name} from the CA in BERTH_GATEWAY_TLS_CA"
            )
        })?;
        Ok(format!("the certificate is valid for {name}"))
    }
}

/// The CA that machines are told to trust.
#[derive(Debug, Clone)]
pub struct Authority(Reloaded<Arc<[u8]>>);

impl Authority {
    pub fn load(file: &Path) -> anyhow::Result<Self> {
        let parse = |files: &[Vec<u8>]| {
            let secret = String::from_utf8_lossy(&files[0]).contains("PRIVATE KEY");
            ensure!(
                !secret,
                "it holds a private key, and every machine gets this file; give certificates alone"
            );
            berth_tunnel::connector(Some(&files[0]))?;
            Ok(files[0].as_slice().into())
        };
        Reloaded::new(&[file], parse).map(Self)
    }

    pub fn pem(&self) -> Arc<[u8]> {
        self.0.get()
    }
}

fn acceptor(certificate: &[u8], key: &[u8]) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).context("there is no certificate in PEM")?;
    // The parser's own message may quote the key.
    let key =
        PrivateKeyDer::from_pem_slice(key).ok().context("there is no unencrypted private key in PEM")?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("the key must be the certificate's")?;
    Ok(Arc::new(config).into())
}

/// What some files hold. They are read at each use, which costs far less than a handshake does.
#[derive(Clone)]
struct Reloaded<T> {
    paths: Arc<[PathBuf]>,
    parse: fn(&[Vec<u8>]) -> anyhow::Result<T>,
    /// The last good value, and the digest of what was last read, good or not.
    last: Arc<Mutex<(T, Option<Vec<u8>>)>>,
}

impl<T: Clone> Reloaded<T> {
    fn new(paths: &[&Path], parse: fn(&[Vec<u8>]) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let paths: Arc<[PathBuf]> = paths.iter().map(Into::into).collect();
        let files = read(&paths)?;
        let value = parse(&files).with_context(|| format!("cannot use {paths:?} for the gateway's TLS"))?;
        Ok(Self { paths, parse, last: Arc::new(Mutex::new((value, Some(digest(&files))))) })
    }

    /// A certificate and its key are seldom replaced in one step, so what is unusable changes nothing.
    fn get(&self) -> T {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let files = read(&self.paths);
        let seen = files.as_deref().ok().map(digest);
        if seen != last.1 {
            last.1 = seen;
            match files.and_then(|files| (self.parse)(&files)) {
                Ok(value) => {
                    tracing::info!(files = ?self.paths, "TLS files have changed, and are now in use");
                    last.0 = value;
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::warn!(files = ?self.paths, error, "TLS files are unusable; keeping the earlier ones");
                }
            }
        }
        last.0.clone()
    }
}

impl<T> fmt::Debug for Reloaded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.paths.fmt(f)
    }
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Vec<u8>>> {
    let one = |path: &PathBuf| {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let length = read.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(length as u64 <= MAX_FILE_BYTES, "{} is larger than 512 KiB", path.display());
        Ok(bytes)
    };
    paths.iter().map(one).collect()
}

fn digest(files: &[Vec<u8>]) -> Vec<u8> {
    files.iter().flat_map(Sha256::digest).collect()
}
