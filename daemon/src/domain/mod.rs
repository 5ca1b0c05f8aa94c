//! Where the daemon's children live: a home and a Landlock domain for each agent, and one for people.
//!
//! A domain is inherited and cannot be joined. So each has a thread that is in it and starts all of
//! its processes, which can then signal each other whichever request they came from.

mod lineage;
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
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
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

use self::lineage::Lineage;
pub use self::lineage::{Identity, Serves};
use crate::{
    namespace::{self, stat},
    settings::DEFAULT_PATH,
    tools,
};

/// Where `npm install -g` and `pip install` put the tools that everyone in the machine uses.
const SHARED_TOOLS: &str = "/home/agent/.local";
const STACK_BYTES: usize = 256 << 10;

type Errand = Box<dyn FnOnce() + Send>;

pub struct Domains {
    landlock: Option<u32>,
    /// People's is under `None`.
    all: Mutex<HashMap<Option<AgentId>, Domain>>,
    lineage: Arc<Lineage>,
}

#[derive(Clone)]
pub struct Domain {
    agent: Option<AgentId>,
    lineage: Arc<Lineage>,
    home: PathBuf,
    /// The inode of the shared tools that an agent was granted. One that replaces it takes a new domain.
    tools: Option<u64>,
    errands: mpsc::Sender<Errand>,
}

impl Default for Domains {
    fn default() -> Self {
        Self { landlock: rules::version(), all: Mutex::default(), lineage: Arc::new(Lineage::load()) }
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
        let domain = Domain {
            agent: agent.cloned(),
            lineage: self.lineage.clone(),
            home: agent.map_or(HOME.into(), home),
            tools,
            errands,
        };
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

    /// Whose a process is, by what the kernel says of it. None for a person's.
    pub fn identify(&self, process: Pid) -> Option<Identity> {
        let stray = || Some(Identity { agent: self.confining(process)?, serves: Serves::NoRequest });
        self.lineage.of(process).or_else(stray)
    }

    /// Every process but the daemon's own, with its agent unless it is a person's. It blocks.
    pub fn census(&self) -> Vec<(Option<AgentId>, Pid)> {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        let all: HashMap<_, _> =
            namespace::commands().filter_map(|(pid, _)| Some((pid, stat(pid)?))).collect();
        all.values().for_each(|it| children.entry(it.parent).or_default().push(it.pid));
        let tops = all.values().filter(|it| !all.contains_key(&it.parent));
        let agent = |top| self.lineage.root(top).map(|it| it.agent).or_else(|| self.confining(top.pid));
        let mut found: Vec<_> = tops.map(|top| (agent(top), top.pid)).collect();
        let mut next = 0;
        while let Some((agent, parent)) = found.get(next).cloned() {
            found.extend(children.remove(&parent).into_iter().flatten().map(|child| (agent.clone(), child)));
            next += 1;
        }
        found
    }

    /// How many processes have been started for each agent, and for people under `None`.
    pub fn starts(&self) -> HashMap<Option<AgentId>, u64> {
        self.lineage.starts()
    }

    /// The agent in whose domain a process is. Landlock lets a domain follow the links in `/proc` of
    /// its own processes only, so this finds one whose root has gone.
    fn confining(&self, process: Pid) -> Option<AgentId> {
        self.landlock?;
        let agents: Vec<_> = self.all().values().filter(|it| it.agent.is_some()).cloned().collect();
        let sees =
            |domain: &Domain| domain.run(move || fs::read_link(format!("/proc/{process}/exe"))).is_ok();
        agents.into_iter().find(sees)?.agent
    }

    /// Removes an agent's home, and kills what is left in its domain where the kernel can tell.
    pub async fn remove(&self, agent: &AgentId) -> io::Result<()> {
        let domain = self.all().remove(&Some(agent.clone()));
        if let Some(domain) = domain.filter(|_| self.landlock >= Some(rules::SCOPES_SIGNALS)) {
            // From in there, "every process" is the agent's and no other.
            let _ = domain.run(|| Ok(kill(Pid::from_raw(-1), Signal::SIGKILL)?));
        }
        self.lineage.forget(agent);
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
        offer_daemon(&mut command);
        make_expendable(&mut command);
        Ok(command)
    }

    /// Has `spawn` start a process here, which is noted as the root of all that it starts.
    pub fn start<T: Send + 'static>(
        &self,
        serves: Serves,
        spawn: impl FnOnce() -> io::Result<(Child, T)> + Send + 'static,
    ) -> io::Result<(Child, T)> {
        // On both sides, so that nobody who looks in between takes its owner for asleep.
        self.lineage.count_start(self.agent.clone());
        let started = self.run(spawn)?;
        if let (Some(agent), Some(id)) = (self.agent.clone(), started.0.id()) {
            self.lineage.add(Pid::from_raw(id.cast_signed()), Identity { agent, serves });
        }
        self.lineage.count_start(self.agent.clone());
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

/// Adds the directory of `berthd` to the end of the command's `PATH`, which an image or a project may have set.
fn offer_daemon(command: &mut Command) {
    let path = command.as_std().get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
    let mut directories: Vec<_> = env::split_paths(path.unwrap_or_default()).collect();
    let own = tools::program().parent().map(Path::to_owned);
    if let Some(own) = own.filter(|own| !directories.contains(own)) {
        directories.push(own);
        command.envs(env::join_paths(directories).map(|path| ("PATH", path)));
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
