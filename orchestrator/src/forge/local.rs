//! The forge that needs no server: bare repositories in a directory.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Context;
use async_trait::async_trait;
use tempfile::{NamedTempFile, TempDir};
use url::Url;

use super::{Credential, Forge, ForgeError, Repository, Trouble, excerpt::excerpt, rest};
use crate::random;

/// Holds a repository's id. It is inside the repository so that it moves with it.
const ID_FILE: &str = "berth-id";
/// Holds the marker, as the description does on the other forges.
const MARKER_FILE: &str = "description";

/// What the name of a repository begins with until it is whole.
const DRAFT: &str = ".draft-";

const CONFIG: &str = "\
[core]
\t# A machine is destroyed on the strength of a push, so a push must survive a power cut.
\tfsync = all
[receive]
\tfsckObjects = true
\tdenyNonFastForwards = true
\tdenyDeletes = true
\t# A push must not leave a gc running behind it. `git gc` by hand is safe.
\tautogc = false
[receive \"fsck\"]
\t# Harmless, common in old histories, and accepted by GitHub.
\tzeroPaddedFilemode = ignore
\tbadTimezone = ignore
[gc]
\tauto = 0
[maintenance]
\tauto = false
";

#[derive(Clone)]
pub struct Local {
    root: PathBuf,
    /// What the names of this server's unfinished repositories begin with.
    drafts: String,
}

#[async_trait]
impl Forge for Local {
    async fn create(&self, name: &str, marker: &str) -> Result<Repository, ForgeError> {
        super::check_request(name, marker)?;
        let (path, owned_marker) = (self.root.join(format!("{name}.git")), marker.to_owned());
        let found = self.on_disk(move |forge| forge.create_or_adopt(&path, &owned_marker)).await?;
        found.ok_or_else(|| ForgeError::name_taken(name))
    }

    /// A bare repository that someone has put in the directory gets an id when it is first found.
    async fn find(&self, full_name: &str) -> Result<Repository, ForgeError> {
        if !rest::is_segment(full_name) {
            let detail =
                "On the local forge, a repository's full name is that of its directory, less `.git`.";
            return Err(ForgeError::new(Trouble::Missing, detail));
        }
        let path = self.root.join(format!("{full_name}.git"));
        let found = self.on_disk(move |_| {
            if path.join("objects").is_dir() && !path.join(ID_FILE).exists() {
                give_id(&path)?;
            }
            describe(&path)
        });
        found.await?.ok_or_else(|| ForgeError::not_found(full_name))
    }

    async fn inspect(&self, known: &Repository) -> Result<Repository, ForgeError> {
        let wanted = known.clone();
        self.on_disk(move |forge| forge.follow(&wanted)).await?.ok_or_else(|| ForgeError::missing(known))
    }

    async fn credential(&self, _: &Repository) -> Result<Option<Credential>, ForgeError> {
        Ok(None)
    }

    async fn check(&self) -> Result<String, ForgeError> {
        self.on_disk(|forge| {
            // The directory is made with the first repository; until then its parent stands for it.
            let existing = forge.root.ancestors().find(|path| path.exists()).unwrap_or(&forge.root);
            init(draft(existing, ".check-")?.path())
        })
        .await?;
        Ok(format!("bare repositories in {}", self.root.display()))
    }
}

impl Local {
    pub fn new(root: &Path) -> anyhow::Result<Self> {
        let root = std::path::absolute(root).context("the local forge needs a directory")?;
        // One for the process: the data directory's lock makes only another process's drafts abandoned.
        static PROCESS: std::sync::LazyLock<String> = std::sync::LazyLock::new(random::hex::<4>);
        Ok(Self { root, drafts: format!("{DRAFT}{}-", *PROCESS) })
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ForgeError> {
        let forge = self.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&forge)).await;
        outcome.map_err(io::Error::other).flatten().map_err(|error| {
            let (trouble, remedy) = match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                    (Trouble::Forbidden, "Let the server's user write there.")
                }
                _ => (Trouble::Unavailable, "Check the directory and its disk."),
            };
            let root = self.root.display();
            ForgeError::new(trouble, format!("Cannot keep repositories in {root}: {error}. {remedy}"))
        })
    }

    /// `None` if something else has the name.
    fn create_or_adopt(&self, path: &Path, marker: &str) -> io::Result<Option<Repository>> {
        if path.symlink_metadata().is_err() {
            self.publish(path, marker)?;
        }
        match read_line(&path.join(MARKER_FILE))? {
            Some(found) if super::is_marker(&found, marker) => describe(path),
            _ => Ok(None),
        }
    }

    /// Builds the repository aside and renames it into place, so that nobody sees half of one.
    fn publish(&self, path: &Path, marker: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
        self.remove_abandoned_drafts()?;
        let mut draft = draft(&self.root, &self.drafts)?;
        init(draft.path())?;
        give_id(draft.path())?;
        fs::write(draft.path().join(MARKER_FILE), format!("{marker}\n"))?;
        File::options().append(true).open(draft.path().join("config"))?.write_all(CONFIG.as_bytes())?;
        for entry in fs::read_dir(draft.path())? {
            File::open(entry?.path())?.sync_all()?;
        }
        File::open(draft.path())?.sync_all()?;

        match fs::rename(draft.path(), path) {
            Ok(()) => draft.disable_cleanup(true),
            // Another creation won the race, and its marker decides whose repository this is.
            Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
            }
            Err(error) => return Err(error),
        }
        File::open(&self.root)?.sync_all()
    }

    /// A server that was killed while it made a repository leaves its draft, and the next tries again.
    fn remove_abandoned_drafts(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.root)?.flatten() {
            let abandoned = |name: &str| name.starts_with(DRAFT) && !name.starts_with(&self.drafts);
            if entry.file_name().to_str().is_some_and(abandoned) {
                // What cannot be removed now goes with the next creation.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(())
    }

    fn follow(&self, known: &Repository) -> io::Result<Option<Repository>> {
        let is_known = |found: &Repository| found.id == known.id;
        let usual = self.root.join(format!("{}.git", known.full_name));
        if let Some(found) = describe(&usual)?.filter(is_known) {
            return Ok(Some(found));
        }
        let entries = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            entries => entries?,
        };
        // A neighbour that cannot be read is no reason to fail.
        Ok(entries.flatten().filter_map(|entry| describe(&entry.path()).ok().flatten()).find(is_known))
    }
}

/// Of two at the same time, the first one's id stands.
fn give_id(repository: &Path) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(repository)?;
    writeln!(file, "{}", random::hex::<16>())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(repository.join(ID_FILE)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn draft(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn init(directory: &Path) -> io::Result<()> {
    let output = Command::new(crate::runtime::git_program())
        .args(["init", "--quiet", "--bare", "--template=", "--initial-branch=main", "--object-format=sha1"])
        .arg(directory)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("cannot run git ({error}); is it installed?")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("git init failed: {}", excerpt(&String::from_utf8_lossy(&output.stderr)))))
}

/// `None` unless `path` is a repository that has an id.
fn describe(path: &Path) -> io::Result<Option<Repository>> {
    let Some(id) = read_line(&path.join(ID_FILE))? else { return Ok(None) };
    let url = Url::from_file_path(path).map_err(|()| io::Error::other("the path is not absolute"))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(Some(Repository {
        id,
        full_name: name.strip_suffix(".git").unwrap_or(&name).to_owned(),
        url: url.to_string(),
        clone_url: url.into(),
        private: true,
        archived: false,
    }))
}

fn read_line(path: &Path) -> io::Result<Option<String>> {
    let file = match File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        file => file?,
    };
    let mut bytes = Vec::new();
    file.take(1024).read_to_end(&mut bytes)?;
    Ok(Some(String::from_utf8_lossy(&bytes).trim().to_owned()))
}
