//! The data directory: what is where in it, its generated keys, and who is serving it.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use nix::unistd::geteuid;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::random;

const OPERATOR_KEY: &str = "operator.key";
const REPLICA: &str = "replica";
const ENCRYPTION_KEY: &str = "encryption.key";
const SERVER_LOCK: &str = "server.lock";
const CLIENTS_LOCK: &str = "clients.lock";
const ANNOUNCEMENT: &str = "server.json";
const BACKENDS: &str = "backends";

#[derive(Debug, Clone)]
pub struct DataDir(PathBuf);

/// How the command line finds the server that holds the directory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Announcement {
    pub pid: u32,
    pub url: String,
    pub gateway_address: Option<SocketAddr>,
    #[serde(default)]
    pub arbiter_url: Option<String>,
}

/// The right to serve a data directory, which the kernel takes back however its holder ends.
#[derive(Debug)]
pub struct Tenure {
    directory: DataDir,
    _lock: File,
}

impl DataDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("berth.db")
    }

    pub fn arbiter_database(&self) -> PathBuf {
        self.0.join("arbiter.db")
    }

    pub fn repositories(&self) -> PathBuf {
        self.0.join("repositories")
    }

    /// Makes the directory if need be, and makes it private.
    pub fn create(&self) -> anyhow::Result<()> {
        let path = self.0.display();
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let found = self.0.metadata()?;
            let ours = found.uid() == geteuid().as_raw();
            // A mounted volume is root's, with whatever mode its operator chose.
            ensure!(
                ours || found.uid() == 0,
                "it belongs to user {}, so run Berth as that user",
                found.uid()
            );
            if ours && found.mode() & 0o077 != 0 {
                ensure!(self.is_berths()?, "others can enter it and it holds other files, so `chmod 700` it");
                fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            }
            Ok(self.lock_file(SERVER_LOCK).map(drop)?)
        };
        prepare()
            .map_err(|error| anyhow::anyhow!("cannot keep data in {path}: {error}; or set BERTH_DATA_DIR"))
    }

    /// Whether its mode is Berth's to change, which that of `/tmp` or a home directory is not.
    fn is_berths(&self) -> io::Result<bool> {
        let empty = fs::read_dir(&self.0)?.flatten().all(|entry| entry.file_name() == "lost+found");
        Ok(empty || self.0.join(SERVER_LOCK).exists())
    }

    pub fn operator_key_file(&self) -> PathBuf {
        self.0.join(OPERATOR_KEY)
    }

    /// The generated operator key, if there is one.
    pub fn operator_key(&self) -> anyhow::Result<Option<SecretString>> {
        self.key(OPERATOR_KEY)
    }

    pub fn generate_operator_key(&self) -> anyhow::Result<SecretString> {
        self.generate(OPERATOR_KEY)
    }

    pub fn generate_encryption_key(&self) -> anyhow::Result<SecretString> {
        if self.database().exists() && self.key(ENCRYPTION_KEY)?.is_none() {
            bail!(
                "{} has no {ENCRYPTION_KEY} beside it, and a new key could not read it; \
                 restore that file, or set BERTH_ENCRYPTION_KEY as before",
                self.database().display()
            );
        }
        self.generate(ENCRYPTION_KEY)
    }

    /// The name of this directory's server among the replicas, which lasts as long as its machines.
    pub fn replica(&self) -> anyhow::Result<String> {
        Ok(self.generate(REPLICA)?.expose_secret().chars().take(12).collect())
    }

    /// Of several processes that race to make a key, one wins and all use the winner's.
    fn generate(&self, name: &str) -> anyhow::Result<SecretString> {
        if let Some(key) = self.key(name)? {
            return Ok(key);
        }
        let path = self.0.join(name);
        let write = || match self.draft(&random::hex::<32>())?.persist_noclobber(&path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
            _ => File::open(&self.0)?.sync_all(),
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        self.key(name)?.with_context(|| format!("{} has vanished", path.display()))
    }

    fn key(&self, name: &str) -> anyhow::Result<Option<SecretString>> {
        let Some(key) = self.read(name)? else { return Ok(None) };
        ensure!(!key.is_empty(), "{} is empty; restore it from a backup", self.0.join(name).display());
        Ok(Some(key.into()))
    }

    /// Takes the directory for this process's server. Nothing, if another has it.
    pub fn try_take(&self) -> anyhow::Result<Option<Tenure>> {
        let path = self.0.display();
        let lock = self.lock_file(SERVER_LOCK).with_context(|| format!("cannot write in {path}"))?;
        match lock.try_lock() {
            Ok(()) => {
                self.withdraw();
                Ok(Some(Tenure { directory: self.clone(), _lock: lock }))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => bail!("cannot lock {path}: {error}; use a local disk"),
        }
    }

    /// What the last server said. It is current only while [`DataDir::try_take`] gives nothing.
    pub fn announcement(&self) -> Option<Announcement> {
        serde_json::from_str(&self.read(ANNOUNCEMENT).ok()??).ok()
    }

    /// The store, runtime and forge that the directory was last served with, in words.
    pub fn backends(&self) -> anyhow::Result<Option<String>> {
        self.read(BACKENDS)
    }

    /// The file on which each command holds a shared lock while it needs the server.
    pub fn clients_lock(&self) -> io::Result<File> {
        self.lock_file(CLIENTS_LOCK)
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        File::options().read(true).append(true).create(true).open(self.0.join(name))
    }

    fn withdraw(&self) {
        let _ = fs::remove_file(self.0.join(ANNOUNCEMENT));
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<String>> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Some(text.trim().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// A private file that holds the line, ready to be moved into place.
    fn draft(&self, line: &str) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::new_in(&self.0)?;
        writeln!(draft, "{line}")?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }
}

impl Tenure {
    /// Tells the command line where the server is, and its successors what it was serving.
    pub fn announce(&self, announcement: &Announcement, backends: &str) -> anyhow::Result<()> {
        for (name, line) in [(BACKENDS, backends), (ANNOUNCEMENT, &serde_json::to_string(announcement)?)] {
            let path = self.directory.0.join(name);
            let written = self.directory.draft(line).and_then(|draft| Ok(draft.persist(&path)?));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.directory.withdraw();
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().mode() & 0o777
    }

    #[test]
    fn racing_first_starts_agree_on_one_private_key() {
        let scratch = tempfile::tempdir().unwrap();
        let data = DataDir::new(scratch.path().join("a/b"));
        let start = || data.create().and_then(|()| data.generate_operator_key()).unwrap();
        let keys =
            std::thread::scope(|threads| [(); 8].map(|()| threads.spawn(start)).map(|t| t.join().unwrap()));
        assert!(keys.iter().all(|key| key.expose_secret() == keys[0].expose_secret()));
        assert_eq!((mode(data.path()), mode(&data.operator_key_file())), (0o700, 0o600));
    }

    #[test]
    fn an_empty_directory_is_made_private_and_someone_elses_is_left_alone() {
        let scratch = tempfile::tempdir().unwrap();
        fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
        let data = DataDir::new(scratch.path().to_owned());
        fs::write(scratch.path().join("notes.txt"), "").unwrap();
        assert!(data.create().unwrap_err().to_string().contains("chmod 700"));
        assert_eq!(mode(data.path()), 0o755);

        fs::remove_file(scratch.path().join("notes.txt")).unwrap();
        data.create().unwrap();
        assert_eq!(mode(data.path()), 0o700);
    }

    #[test]
    fn a_database_whose_key_is_lost_gets_no_new_one() {
        let scratch = tempfile::tempdir().unwrap();
        let data = DataDir::new(scratch.path().to_owned());
        fs::write(data.database(), "").unwrap();
        assert!(data.generate_encryption_key().unwrap_err().to_string().contains("BERTH_ENCRYPTION_KEY"));
    }
}
