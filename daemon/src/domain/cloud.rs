//! A cloud machine's domains: one for each agent, and one for people.

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{
    AgentId,
    machine::{HOME, STATE, WORKSPACE},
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
use tokio::process::Command;

use super::{
    Domain, Serves, Usher,
    lineage::{Identity, Lineage},
    rules,
};
use crate::{census::stat, namespace, settings::DEFAULT_PATH};

/// Where `npm install -g` and `pip install` put the tools that everyone in the machine uses.
pub(super) const SHARED_TOOLS: &str = "/home/agent/.local";

/// People's is under `None`. Each has the inode of the shared tools that it was granted: a
/// directory that replaces that one takes a new domain.
type All = HashMap<Option<AgentId>, (Domain, Option<u64>)>;

pub struct Domains {
    landlock: Option<u32>,
    all: Mutex<All>,
    lineage: Arc<Lineage>,
}

/// Notes each process of one domain as the root of all that it starts.
struct Registrar {
    agent: Option<AgentId>,
    lineage: Arc<Lineage>,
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
        if let Some((domain, _)) = all.get(&agent.cloned()).filter(|(_, granted)| *granted == tools) {
            return Ok(domain.clone());
        }
        let home = agent.map_or(HOME.into(), home);
        let registrar = Arc::new(Registrar { agent: agent.cloned(), lineage: self.lineage.clone() });
        let domain = Domain::new(WORKSPACE.into(), home.clone(), environment(&home), Some(registrar))?;
        if agent.is_some() {
            fs::create_dir_all(&home)?;
            fs::create_dir_all(domain.attachments())?;
        }
        if self.landlock.is_some() {
            let own = agent.map(|_| (home, domain.attachments()));
            domain.run(move || match own {
                Some((home, attachments)) => rules::confine_agent(&home, &attachments),
                None => rules::confine_people(),
            })?;
        }
        all.insert(agent.cloned(), (domain.clone(), tools));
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

    /// The agent in whose domain a process is, even if its root has gone.
    fn confining(&self, process: Pid) -> Option<AgentId> {
        self.landlock?;
        let all = self.all().clone();
        all.into_iter().find(|(agent, (domain, _))| agent.is_some() && domain.holds(process))?.0
    }

    /// Removes an agent's home, and kills what is left in its domain where the kernel can tell.
    pub async fn remove(&self, agent: &AgentId) -> io::Result<()> {
        let domain = self.all().remove(&Some(agent.clone()));
        if let Some((domain, _)) = domain.filter(|_| self.landlock >= Some(rules::SCOPES_SIGNALS)) {
            // From in there, "every process" is the agent's and no other.
            let _ = domain.run(|| Ok(kill(Pid::from_raw(-1), Signal::SIGKILL)?));
        }
        self.lineage.forget(agent);
        super::remove_tree(directory(agent)).await
    }

    fn all(&self) -> MutexGuard<'_, All> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Usher for Registrar {
    fn prepare(&self, command: &mut Command) {
        make_expendable(command);
    }

    /// On both sides of a start, so that nobody who looks in between takes its owner for asleep.
    fn note(&self, started: Option<(Pid, Serves)>) {
        if let (Some(agent), Some((root, serves))) = (self.agent.clone(), started) {
            self.lineage.add(root, Identity { agent, serves });
        }
        self.lineage.count_start(self.agent.clone());
    }
}

/// The image's, and nothing of the daemon's.
fn environment(home: &Path) -> Vec<(OsString, OsString)> {
    let mut all = vec![("PATH".into(), DEFAULT_PATH.into()), ("PYTHONUSERBASE".into(), SHARED_TOOLS.into())];
    all.extend(env::vars_os().filter(|(name, _)| !name.as_bytes().starts_with(b"BERTH_")));
    if home != Path::new(HOME) {
        // Java asks the list of users for the home.
        let options = env::var("JAVA_TOOL_OPTIONS").unwrap_or_default();
        all.push(("JAVA_TOOL_OPTIONS".into(), format!("-Duser.home={} {options}", home.display()).into()));
    }
    all.push(("GIT_CONFIG_SYSTEM".into(), crate::origin::config::system_file().into()));
    all.push(("HOME".into(), home.into()));
    all
}

pub fn home(agent: &AgentId) -> PathBuf {
    directory(agent).join("home")
}

fn directory(agent: &AgentId) -> PathBuf {
    [STATE, "agents", agent.as_str()].iter().collect()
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
