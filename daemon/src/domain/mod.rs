//! Where the daemon's children live: a home and a Landlock domain for each agent, and one for people.
//!
//! A domain is inherited and cannot be joined. So each has a thread that is in it and starts all of
//! its processes, which can then signal each other whichever request they came from.

mod rules;

use std::{
    collections::{BTreeMap, HashMap},
    env, fs,
    io::{self, ErrorKind},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use berth_protocol::{
    AgentId,
    machine::{HOME, STATE},
};
use nix::{
    fcntl::{OFlag, open},
    sys::{
        prctl,
        signal::{Signal, kill},
        stat::Mode,
    },
    unistd::{self, Pid},
};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    task::spawn_blocking,
};

use crate::settings::DEFAULT_PATH;

/// Where `npm install -g` and `pip install` put the tools that everyone in the machine uses.
const SHARED_TOOLS: &str = "/home/agent/.local";
const STACK_BYTES: usize = 256 << 10;

type Errand = Box<dyn FnOnce() + Send>;

pub struct Domains {
    landlock: Option<u32>,
    /// People's is under `None`.
    all: Mutex<HashMap<Option<AgentId>, Domain>>,
}

#[derive(Clone)]
pub struct Domain {
    home: PathBuf,
    /// The inode of the shared tools that an agent was granted. One that replaces it takes a new domain.
    tools: Option<u64>,
    errands: mpsc::Sender<Errand>,
}

impl Default for Domains {
    fn default() -> Self {
        Self { landlock: rules::version(), all: Mutex::default() }
    }
}

impl Domains {
    /// The version that confines the daemon's children, if any does.
    pub fn landlock(&self) -> Option<u32> {
        self.landlock
    }

    /// That of an agent, or that of people's commands and terminals.
    pub fn of(&self, agent: Option<&AgentId>) -> io::Result<Domain> {
        let tools = agent.and_then(|_| {
            // People may have put something else there.
            let _ = fs::create_dir(SHARED_TOOLS);
            fs::symlink_metadata(SHARED_TOOLS).ok().map(|directory| directory.ino())
        });
        let mut all = self.all();
        if let Some(domain) = all.get(&agent.cloned()).filter(|domain| domain.tools == tools) {
            return Ok(domain.clone());
        }
        let (errands, queue) = mpsc::channel::<Errand>();
        let domain = Domain { home: agent.map_or(HOME.into(), home), tools, errands };
        if agent.is_some() {
            fs::create_dir_all(&domain.home)?;
            fs::create_dir_all(domain.attachments())?;
        }
        let runtime = Handle::current();
        thread::Builder::new().name("berthd-domain".into()).stack_size(STACK_BYTES).spawn(move || {
            let _entered = runtime.enter();
            queue.into_iter().for_each(|errand| errand());
        })?;
        if self.landlock.is_some() {
            let own = agent.map(|_| (domain.home.clone(), domain.attachments()));
            domain.run(move || match own {
                Some((home, attachments)) => rules::confine_agent(&home, &attachments),
                None => rules::confine_people(),
            })?;
        }
        all.insert(agent.cloned(), domain.clone());
        Ok(domain)
    }

    /// Removes an agent's home, and kills what is left in its domain where the kernel can tell.
    pub async fn remove(&self, agent: &AgentId) -> io::Result<()> {
        let domain = self.all().remove(&Some(agent.clone()));
        if let Some(domain) = domain.filter(|_| self.landlock >= Some(rules::SCOPES_SIGNALS)) {
            // From in there, "every process" is the agent's and no other.
            let _ = domain.run(|| Ok(kill(Pid::from_raw(-1), Signal::SIGKILL)?));
        }
        let directory = directory(agent);
        let removed = spawn_blocking(move || {
            fs::remove_dir_all(&directory).or_else(|_| {
                unlock(&directory);
                fs::remove_dir_all(&directory)
            })
        });
        removed.await?.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Option<AgentId>, Domain>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Domain {
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// An agent may read there, and not write.
    pub fn attachments(&self) -> PathBuf {
        self.home.with_file_name("attachments")
    }

    /// It has the image's environment and `env`, and nothing of the daemon's. Give it to [`Self::spawn`].
    pub fn command(
        &self,
        argv: &[String],
        cwd: &Path,
        env: &BTreeMap<String, String>,
    ) -> io::Result<Command> {
        let (program, args) = argv.split_first().ok_or(ErrorKind::NotFound)?;
        let inherited = env::vars_os().filter(|(name, _)| !name.as_bytes().starts_with(b"BERTH_"));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", DEFAULT_PATH).env("PYTHONUSERBASE", SHARED_TOOLS).envs(inherited);
        if self.home != Path::new(HOME) {
            // Java asks the list of users for the home.
            let options = env::var("JAVA_TOOL_OPTIONS").unwrap_or_default();
            command.env("JAVA_TOOL_OPTIONS", format!("-Duser.home={} {options}", self.home.display()));
        }
        command.env("GIT_CONFIG_SYSTEM", crate::origin::config::system_file());
        command.env("HOME", &self.home).env("PWD", cwd).envs(env).args(args).current_dir(cwd);
        make_expendable(&mut command);
        Ok(command)
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        self.run(move || command.spawn())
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
}

pub fn home(agent: &AgentId) -> PathBuf {
    directory(agent).join("home")
}

fn directory(agent: &AgentId) -> PathBuf {
    [STATE, "agents", agent.as_str()].iter().collect()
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

/// Has the kernel kill the command and its children, rather than the daemon, when memory runs out.
#[allow(unsafe_code)]
fn make_expendable(command: &mut Command) {
    let adjust = || {
        // The file is root's for as long as the process is not dumpable.
        let _ = prctl::set_dumpable(true);
        if let Ok(file) = open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())
        {
            let _ = unistd::write(file, b"1000");
        }
        Ok(())
    };
    // SAFETY: between the fork and the exec it makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(adjust) };
}
