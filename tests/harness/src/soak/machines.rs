//! A runtime as its administrator sees it, without asking Berth.

use std::{fs, path::PathBuf, time::Duration};

use berth_client::MachineId;

use crate::process;

pub trait Machines: Sync {
    /// Whatever there is of any machine, each under a name that holds its id's digits.
    fn list(&self) -> Vec<String>;
    /// Takes the machine away with its disk and without warning, if it is still there.
    fn vanish(&self, machine: &MachineId);
    /// Ends it in the way that this runtime's maintenance does, which must cost no edit.
    fn evict(&self, machine: &MachineId);
    /// Keeps its daemon from making a new connection, or lets it again.
    fn cut_off(&self, machine: &MachineId, cut: bool);
    /// How long [`Machines::cut_off`] may need to take effect.
    fn lag(&self) -> Duration;
}

/// The embedded machines of this data directory.
pub struct Embedded(pub PathBuf);

impl Embedded {
    fn directory(&self, machine: &MachineId) -> PathBuf {
        self.0.join("machines").join(machine.as_str())
    }
}

impl Machines for Embedded {
    fn list(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.join("machines")).into_iter().flatten().flatten();
        let disks = entries.map(|entry| entry.path().display().to_string());
        disks.chain(process::sandboxes_in(&self.0)).collect()
    }

    fn vanish(&self, machine: &MachineId) {
        // The disk goes first and in one step, or Berth would restart the machine on what is left of it.
        let aside = self.0.join(format!("vanished-{machine}"));
        if fs::rename(self.directory(machine), &aside).is_ok() {
            process::kill_machine(machine);
            // What stays goes with the data directory.
            let _ = fs::remove_dir_all(aside);
        }
    }

    /// A reboot.
    fn evict(&self, machine: &MachineId) {
        process::kill_machine(machine);
    }

    fn cut_off(&self, machine: &MachineId, cut: bool) {
        let run = self.directory(machine).join("run");
        let (socket, hidden) = (run.join("tunnel.sock"), run.join("hidden.sock"));
        // An orchestrator that starts meanwhile makes a new socket, which a link does not replace.
        let _ = match cut {
            true => fs::rename(socket, hidden),
            false => fs::hard_link(hidden, socket),
        };
    }

    fn lag(&self) -> Duration {
        Duration::from_millis(200)
    }
}
