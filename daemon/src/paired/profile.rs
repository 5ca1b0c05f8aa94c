//! One pairing's directory on this computer, which no agent can read.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use nix::unistd::Pid;

pub const DEFAULT: &str = "default";
const MAX_NAME_BYTES: usize = 40;
/// `berthd status` takes the lock for a moment, to see whether it can.
const LOCK_ATTEMPTS: u32 = 5;
const LOCK_PAUSE: Duration = Duration::from_millis(40);

#[derive(clap::Args)]
pub struct Which {
    /// Which of this computer's pairings
    #[arg(long, value_name = "NAME", env = "BERTH_PROFILE", default_value = DEFAULT)]
    profile: String,
}

#[derive(Clone)]
pub struct Profile {
    pub name: String,
    pub dir: PathBuf,
    /// The owner's own.
    pub home: PathBuf,
}

impl Profile {
    /// It may not exist yet.
    pub fn named(Which { profile: name }: &Which) -> anyhow::Result<Self> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
            "a profile's name is 1 to {MAX_NAME_BYTES} letters, digits, `-` or `_`"
        );
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let home = home.context("there is no home directory; set HOME")?;
        let dir = directory_in("XDG_STATE_HOME")
            .unwrap_or_else(|| home.join(".local/state"))
            .join("berthd")
            .join(name);
        Ok(Self { name: name.clone(), dir: dir.canonicalize().unwrap_or(dir), home })
    }

    pub fn paired(which: &Which) -> anyhow::Result<Self> {
        let profile = Self::named(which)?;
        ensure!(
            profile.key_file().exists(),
            "this computer is not paired (there is no {}); run `berthd pair URL CODE{}` in the project's directory",
            profile.key_file().display(),
            profile.option()
        );
        Ok(profile)
    }

    /// What a command needs added to mean this profile.
    pub fn option(&self) -> String {
        if self.name == DEFAULT { String::new() } else { format!(" --profile {}", self.name) }
    }

    /// The directory that has every profile.
    pub fn all(&self) -> &Path {
        self.dir.parent().unwrap_or(&self.dir)
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir.join("config.toml")
    }

    pub fn key_file(&self) -> PathBuf {
        self.dir.join("key")
    }

    pub fn log_file(&self) -> PathBuf {
        self.dir.join("log")
    }

    pub fn crossings_file(&self) -> PathBuf {
        self.dir.join("crossings.log")
    }

    /// What the daemon last knew of its standing with the server, in words.
    pub fn standing_file(&self) -> PathBuf {
        self.dir.join("standing")
    }

    pub fn key(&self) -> anyhow::Result<String> {
        let path = self.key_file();
        let unreadable = || format!("cannot read {}", path.display());
        let mode = fs::metadata(&path).with_context(unreadable)?.permissions().mode();
        ensure!(mode & 0o077 == 0, "others can read the machine's key; run `chmod 600 {}`", path.display());
        Ok(fs::read_to_string(&path).with_context(unreadable)?.trim().to_owned())
    }

    pub fn create(&self) -> anyhow::Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
        made.with_context(|| format!("cannot create {}", self.dir.display()))
    }

    /// Makes this process the profile's one daemon, for as long as it keeps the file.
    pub fn lock(&self) -> anyhow::Result<File> {
        let mut file = private().open(self.dir.join("pid"))?;
        for _ in 0..LOCK_ATTEMPTS {
            if file.try_lock().is_ok() {
                file.set_len(0)?;
                write!(file, "{}", Pid::this())?;
                return Ok(file);
            }
            thread::sleep(LOCK_PAUSE);
        }
        let which = self.running().map(|pid| format!(", as process {pid}")).unwrap_or_default();
        anyhow::bail!("berthd is running for this pairing already{which}")
    }

    /// The lock, and not the number, shows that the daemon is alive.
    pub fn running(&self) -> Option<Pid> {
        let (mut file, mut text) = (File::open(self.dir.join("pid")).ok()?, String::new());
        file.try_lock_shared().err()?;
        file.read_to_string(&mut text).ok()?;
        text.parse().ok().filter(|pid| *pid > 0).map(Pid::from_raw)
    }
}

/// For appending to a file that only this user can read.
pub fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.create(true).append(true).mode(0o600);
    options
}

/// Whole or not at all, and readable by this user alone.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// As the XDG specification has it, a relative path counts as none.
pub fn directory_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
