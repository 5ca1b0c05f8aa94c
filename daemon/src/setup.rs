//! The project's setup command, which runs at most once in a machine's life.

use std::time::Duration;

use berth_protocol::{api::Fault, machine::WORKSPACE, tunnel::Phase};

use crate::{
    markers::Setup,
    process::{Event, Process, Spec},
    worker::Machine,
};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4000;

/// Gives why setup failed, now or under an earlier daemon.
pub async fn run(machine: &Machine) -> Option<Fault> {
    let outcome = match machine.markers.get().setup {
        Setup::Done => return None,
        Setup::Failed(fault) => return Some(fault),
        // It may be what brought the daemon down, so it gets no second go.
        Setup::Started => Some(failed("was interrupted by a restart of the machine", "")),
        Setup::Pending => attempt(machine).await,
    };
    machine.markers.note(|marks| marks.setup = outcome.clone().map_or(Setup::Done, Setup::Failed));
    outcome
}

async fn attempt(machine: &Machine) -> Option<Fault> {
    let assignment = machine.assignment.borrow().clone()?;
    let command = assignment.setup?;
    let sealed = machine.markers.get().sealed;
    let mut process = {
        // A seal that finds the phase past `Restoring` must find the process too.
        let _admission = machine.admission.lock().await;
        machine.markers.note(|marks| marks.setup = Setup::Started);
        machine.enter(Phase::SettingUp, None);
        let spec =
            Spec { command, cwd: WORKSPACE.into(), env: assignment.env, stdin: None, time_limit: TIME_LIMIT };
        Process::start(&machine.domains, spec, None)
    };
    let mut tail = Vec::new();
    let what = loop {
        match process.events.recv().await? {
            Event::Stdout(bytes) | Event::Stderr(bytes) => {
                tail.extend(bytes);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            }
            Event::Exited { exit_code: 0, .. } => return None,
            Event::Exited { exit_code, timed_out } => {
                let cause = if timed_out {
                    format!("was stopped at its limit of {} minutes and ", TIME_LIMIT.as_secs() / 60)
                } else if machine.markers.get().sealed != sealed {
                    "was interrupted by a close and ".to_owned()
                } else {
                    String::new()
                };
                break format!("{cause}exited with code {exit_code}");
            }
        }
    };
    let output = String::from_utf8_lossy(&tail);
    let lines: Vec<_> = output.lines().collect();
    Some(failed(&what, &lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")))
}

fn failed(what: &str, output: &str) -> Fault {
    let mut detail =
        format!("The setup command {what}. The machine takes commands, so it can be run by hand.");
    if !output.is_empty() {
        detail += &format!(" Its last output:\n{output}");
    }
    Fault::new("setup_failed", detail)
}
