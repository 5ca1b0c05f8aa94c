//! A certificate authority of a test's own, made with `openssl`.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

pub struct Ca(TempDir);

/// The files of one certificate.
pub struct Issued {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Ca {
    pub fn generate() -> Self {
        let ca = Self(TempDir::with_prefix("berth-ca-").unwrap());
        ca.request("ca", &["-addext", "basicConstraints=critical,CA:TRUE"]);
        ca
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("ca.pem")
    }

    /// For a server with this name or address.
    pub fn issue(&self, host: &str) -> Issued {
        let names =
            format!("subjectAltName={}:{host}", if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" });
        let signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"];
        self.request(host, &[&signed[..], &["-addext", &names]].concat())
    }

    fn request(&self, name: &str, options: &[&str]) -> Issued {
        let file = |extension| self.0.path().join(format!("{name}.{extension}"));
        let issued = Issued { certificate: file("pem"), key: file("key") };
        let output = Command::new("openssl")
            .current_dir(self.0.path())
            .args([
                "req",
                "-config",
                "/dev/null",
                "-x509",
                "-days",
                "2",
                "-noenc",
                "-subj",
                &format!("/CN={name}"),
            ])
            .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
            .args([Path::new("-out"), &issued.certificate, Path::new("-keyout"), &issued.key])
            .args(options)
            .output()
            .expect("these tests need openssl: run them with `./dev test`");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        issued
    }
}

impl Issued {
    /// Takes the place of `old`, as a renewal does.
    pub fn replace(&self, old: &Self) {
        fs::copy(&self.certificate, &old.certificate).unwrap();
        fs::copy(&self.key, &old.key).unwrap();
    }
}
