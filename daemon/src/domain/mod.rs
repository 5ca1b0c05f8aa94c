//! Where the daemon's children live: a home, an environment and on Linux a Landlock domain.
//!
//! A domain is inherited and cannot be joined. So each has a thread that is in it and starts all of
//! its processes, which can then signal each other whichever request they came from.

#[cfg(target_os = "linux")]
pub mod cloud;
#[cfg(target_os = "linux")]
mod lineage;
#[cfg(target_os = "linux")]
pub mod rules;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use berth_protocol::RequestId;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    task::spawn_blocking,
};

#[cfg(target_os = "linux")]
pub use self::{cloud::Domains, lineage::Identity};

const STACK_BYTES: usize = 256 << 10;

type Errand = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Domain {
    workspace: Arc<Path>,
    home: Arc<Path>,
    env: Arc<[(OsString, OsString)]>,
    usher: Option<Arc<dyn Usher>>,
    errands: mpsc::Sender<Errand>,
}

/// What the maker of a domain does about each of its processes.
pub trait Usher: Send + Sync {
    fn prepare(&self, command: &mut Command);

    /// Told before a start, and after it.
    fn note(&self, _started: Option<(Pid, Serves)>) {}
}

/// What an agent's process works for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Serves {
    /// A shell's tree, which may outlive it.
    Request(RequestId),
    /// An agent's own program.
    EachRequest,
    /// A terminal.
    NoRequest,
}

impl Domain {
    /// It is not confined until an errand does that. Of two variables with one name, the later counts.
    pub fn new(
        workspace: PathBuf,
        home: PathBuf,
        env: Vec<(OsString, OsString)>,
        usher: Option<Arc<dyn Usher>>,
    ) -> io::Result<Self> {
        let ((errands, queue), runtime) = (mpsc::channel::<Errand>(), Handle::current());
        thread::Builder::new().name("berthd-domain".into()).stack_size(STACK_BYTES).spawn(move || {
            let _entered = runtime.enter();
            queue.into_iter().for_each(|errand| errand());
        })?;
        Ok(Self { workspace: workspace.into(), home: home.into(), env: env.into(), usher, errands })
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// An agent may read there, and not write.
    pub fn attachments(&self) -> PathBuf {
        self.home.with_file_name("attachments")
    }

    /// It has the domain's environment and `env`. Give it to [`Self::spawn`].
    pub fn command(
        &self,
        argv: &[String],
        cwd: &Path,
        env: &BTreeMap<String, String>,
    ) -> io::Result<Command> {
        let (program, args) = argv.split_first().ok_or(ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.env.iter().cloned())
            .env("PWD", cwd)
            .envs(env)
            .args(args)
            .current_dir(cwd);
        offer_daemon(&mut command);
        self.usher.iter().for_each(|usher| usher.prepare(&mut command));
        Ok(command)
    }

    /// Has `spawn` start a process here.
    pub fn start<T: Send + 'static>(
        &self,
        serves: Serves,
        spawn: impl FnOnce() -> io::Result<(Child, T)> + Send + 'static,
    ) -> io::Result<(Child, T)> {
        let Some(usher) = &self.usher else { return self.run(spawn) };
        usher.note(None);
        let started = self.run(spawn)?;
        usher.note(started.0.id().map(|id| (Pid::from_raw(id.cast_signed()), serves)));
        Ok(started)
    }

    pub fn spawn(&self, mut command: Command, serves: Serves) -> io::Result<Child> {
        self.start(serves, move || Ok((command.spawn()?, ()))).map(|(child, ())| child)
    }

    /// Does something with no more rights than the domain's processes have. The caller is blocked
    /// meanwhile, so it must be brief.
    pub fn run<T: Send + 'static>(
        &self,
        errand: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (answer, outcome) = mpsc::sync_channel(1);
        let _ = self.errands.send(Box::new(move || drop(answer.send(errand()))));
        outcome.recv().map_err(io::Error::other)?
    }

    /// Only for one that is confined: Landlock lets that follow the links in `/proc` of its own
    /// processes, and of no others but the daemon.
    #[cfg(target_os = "linux")]
    pub fn holds(&self, process: Pid) -> bool {
        self.run(move || fs::read_link(format!("/proc/{process}/exe"))).is_ok()
    }
}

/// Where this program is, for other processes to start.
pub fn own_program() -> PathBuf {
    let path = env::current_exe().map_or("berthd".into(), |path| path.to_string_lossy().into_owned());
    // The kernel adds this once an upgrade has replaced the file.
    path.trim_end_matches(" (deleted)").into()
}

/// Removes what an agent has left, if anything.
pub async fn remove_tree(directory: PathBuf) -> io::Result<()> {
    let removed = spawn_blocking(move || {
        fs::remove_dir_all(&directory).or_else(|_| {
            unlock(&directory);
            fs::remove_dir_all(&directory)
        })
    });
    removed.await?.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Go's module cache, for one, is made of directories that even their owner may not write in.
fn unlock(root: &Path) {
    let mut directories = vec![root.to_owned()];
    while let Some(directory) = directories.pop() {
        let _ = fs::set_permissions(&directory, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        directories
            .extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
    }
}

/// Adds the directory of `berthd` to the end of the command's `PATH`, which an image or a project may have set.
fn offer_daemon(command: &mut Command) {
    let path = command.as_std().get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
    let mut directories: Vec<_> = env::split_paths(path.unwrap_or_default()).collect();
    let own = own_program().parent().map(Path::to_owned);
    if let Some(own) = own.filter(|own| !directories.contains(own)) {
        directories.push(own);
        command.envs(env::join_paths(directories).map(|path| ("PATH", path)));
    }
}
