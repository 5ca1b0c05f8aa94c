//! The embedded runtime: each machine is a directory, and a bubblewrap sandbox that runs in it.
//!
//! All that matters about a machine is on disk or in the kernel, so a later orchestrator adopts it.

mod detach;
mod directory;
mod examine;
mod lifeline;
mod network;
mod sandbox;
mod tools;
mod watch;

use std::{
    collections::HashMap,
    env, io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Context;
use async_trait::async_trait;
use berth_protocol::{MachineId, api::Fault};
use nix::unistd::{AccessFlags, access};
use secrecy::SecretString;

pub use self::examine::examine;
use self::{directory::Directory, lifeline::Lifeline, sandbox::Sandbox, watch::Watch};
use super::{Description, MAX_LOG_BYTES, Observed, Runtime, RuntimeError, Shape, Wiring, fingerprint_of};
use crate::config::LocalRuntime;

/// Machines on this computer.
pub struct Local {
    sandbox: Sandbox,
    root: PathBuf,
    disk_quota: u64,
    wiring: Wiring,
    slots: Mutex<HashMap<MachineId, Slot>>,
}

/// Held for the length of each operation, so that none sees another half done.
type Slot = Arc<tokio::sync::Mutex<Option<Watch>>>;

impl Local {
    /// Adopts the machines that still run.
    pub async fn connect(settings: &LocalRuntime, wiring: Wiring) -> anyhow::Result<Self> {
        let root = settings.data_dir.join("machines");
        directory::make_root(&root).with_context(|| format!("cannot create {}", root.display()))?;
        let local = Self {
            sandbox: Sandbox::new(settings)?,
            root,
            disk_quota: settings.disk,
            wiring,
            slots: Mutex::default(),
        };
        for machine in local.list().await? {
            if let Observed::Unknown(fault) = local.observe(&machine).await {
                tracing::warn!(%machine, %fault, "cannot adopt a machine yet");
            }
        }
        Ok(local)
    }

    fn directory(&self, machine: &MachineId) -> Directory {
        Directory::new(&self.root, machine)
    }

    fn slot(&self, machine: &MachineId) -> Slot {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|held| held.is_some())
        });
        slots.entry(machine.clone()).or_default().clone()
    }

    /// Starts the daemon, unless it runs.
    async fn start(&self, directory: &Directory, watch: &mut Option<Watch>) -> Result<(), RuntimeError> {
        if Lifeline::find(directory).map_err(trouble("examine", directory))?.is_some() {
            return Ok(());
        }
        // Someone may have killed bubblewrap alone, and two daemons must never share a workspace.
        sandbox::end(directory).await.map_err(trouble("stop", directory))?;
        let socket = watch::listen(directory).map_err(trouble("listen to", directory))?;
        let started = self.sandbox.start(directory, &[sandbox::DAEMON, "run"]).map_err(|error| {
            RuntimeError::Refused(Fault::new("sandbox_unavailable", format!("{error:#}; run `berth doctor`")))
        })?;
        let crashes = watch.take().map_or(0, |earlier| earlier.crashes());
        *watch = Some(Watch::started(directory, started, socket, crashes, &self.wiring));
        let _ = self.wiring.changed.send(directory.machine().clone());
        Ok(())
    }

    fn look(&self, directory: &Directory, watch: &mut Option<Watch>) -> io::Result<Observed> {
        if !directory.is_of(&self.wiring.installation)? {
            return Ok(Observed::Gone);
        }
        let Some(lifeline) = Lifeline::find(directory)? else {
            return Ok(match watch {
                Some(watch) if watch.is_crashing() => Observed::Stuck(crashing(directory)),
                _ => Observed::Stopped,
            });
        };
        if watch.is_none() {
            *watch = Some(Watch::adopted(directory, lifeline, watch::listen(directory)?, &self.wiring));
        }
        Ok(Observed::Up)
    }
}

#[async_trait]
impl Runtime for Local {
    fn default_shape(&self) -> Shape {
        Shape { image: "host".to_owned(), cpu: String::new(), memory: String::new(), disk: self.disk_quota }
    }

    /// The host's other tools are mounted as they are, so only the daemon and their list can be out of date.
    fn fingerprint(&self, shape: &Shape) -> String {
        let daemon = self.sandbox.daemon().metadata().ok().map(|file| (file.len(), file.mtime()));
        let tools: String = self.sandbox.added_tools().iter().map(|tool| format!(" {tool:?}")).collect();
        fingerprint_of(&[format!("{daemon:?} {}{tools}", shape.disk).as_bytes()])
    }

    async fn claim(&self, _machine: &MachineId) -> Result<(), RuntimeError> {
        // Nothing here moves machines.
        Ok(())
    }

    async fn describe(&self, machine: &MachineId) -> Result<Description, RuntimeError> {
        let stopped = matches!(self.observe(machine).await, Observed::Stopped | Observed::Stuck(_));
        let said = || format!("ended ({})", directory::last_words(&self.directory(machine).log()));
        Ok(Description { last_termination: stopped.then(said), ..Description::default() })
    }

    async fn logs(&self, machine: &MachineId) -> Result<String, RuntimeError> {
        let directory = self.directory(machine);
        let ours = directory.is_of(&self.wiring.installation).map_err(trouble("examine", &directory))?;
        Ok(if ours { directory::tail(&directory.log(), MAX_LOG_BYTES as u64) } else { String::new() })
    }

    async fn create(
        &self,
        machine: &MachineId,
        key: &SecretString,
        shape: &Shape,
    ) -> Result<(), RuntimeError> {
        let directory = self.directory(machine);
        let mut watch = self.slot(machine).lock_owned().await;
        let made = directory.make(&self.wiring.installation, key, self.sandbox.host_user(), shape.disk).await;
        made.map_err(trouble("create", &directory))?;
        self.start(&directory, &mut watch).await
    }

    async fn restart(&self, machine: &MachineId) -> Result<(), RuntimeError> {
        let directory = self.directory(machine);
        let mut watch = self.slot(machine).lock_owned().await;
        if !directory.is_of(&self.wiring.installation).map_err(trouble("examine", &directory))? {
            return Err(trouble("restart", &directory)(io::ErrorKind::NotFound.into()));
        }
        self.start(&directory, &mut watch).await
    }

    async fn observe(&self, machine: &MachineId) -> Observed {
        let directory = self.directory(machine);
        let mut watch = self.slot(machine).lock_owned().await;
        let observed = self.look(&directory, &mut watch);
        observed.unwrap_or_else(|error| Observed::Unknown(fault("examine", &directory, &error)))
    }

    async fn destroy(&self, machine: &MachineId) -> Result<(), RuntimeError> {
        let directory = self.directory(machine);
        let mut watch = self.slot(machine).lock_owned().await;
        if directory.is_of(&self.wiring.installation).map_err(trouble("examine", &directory))? {
            sandbox::end(&directory).await.map_err(trouble("stop", &directory))?;
            directory.condemn().await.map_err(trouble("remove", &directory))?;
        }
        *watch = None;
        directory.remove_remains().await.map_err(trouble("remove", &directory))
    }

    async fn list(&self) -> Result<Vec<MachineId>, RuntimeError> {
        directory::list(&self.root, &self.wiring.installation).map_err(|error| {
            let detail = format!("cannot list the machines in {}: {error}", self.root.display());
            RuntimeError::Unavailable(Fault::new("runtime_unavailable", detail))
        })
    }
}

/// The executable file of this name on `PATH`.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(|path| path.is_absolute() && path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn crashing(directory: &Directory) -> Fault {
    let said = directory::last_words(&directory.log());
    Fault::new(
        "machine_crashing",
        format!("the machine ends as soon as it starts ({said}); run `berth doctor`"),
    )
}

fn trouble(verb: &str, directory: &Directory) -> impl FnOnce(io::Error) -> RuntimeError {
    move |error| RuntimeError::Unavailable(fault(verb, directory, &error))
}

fn fault(verb: &str, directory: &Directory, error: &io::Error) -> Fault {
    let path = directory.path().display();
    let detail =
        format!("cannot {verb} the machine in {path}: {error}; check that disk's space and permissions");
    Fault::new("runtime_unavailable", detail)
}
