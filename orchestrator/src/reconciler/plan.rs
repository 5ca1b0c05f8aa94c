//! The planner: from what is wanted and what is seen, the one next step. It changes nothing.

use berth_protocol::{
    api::{DesiredState, Fault, ProjectState},
    tunnel::Phase,
};
use jiff::Timestamp;

use super::closing;
use crate::{
    clock::{after, next_try},
    config::Limits,
    gateway::Contact,
    lifecycle::{Lifecycle, MACHINE_LOST, means_full},
    project::Project,
    runtime::{Observed, RuntimeError},
};

/// The reason's code after a machine from the pool has failed the project, which then starts cold.
pub(super) const WARM_MACHINE_DEAD: &str = "warm_machine_dead";

/// All that the planner knows.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub project: &'a Project,
    /// Present exactly when the project has a machine.
    pub machine: Option<&'a Sighting>,
    pub limits: &'a Limits,
    /// When this orchestrator began. Nobody could reach it before.
    pub began_at: Timestamp,
    pub now: Timestamp,
}

/// What the runtime and the gateway say about the project's machine.
#[derive(Debug, Clone)]
pub struct Sighting {
    pub observed: Observed,
    pub contact: Contact,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Until then, or until something changes.
    Wait(Option<Timestamp>),
    Record(Lifecycle),
    /// Record it, unless there has been activity in the meantime.
    RecordIfIdle(Lifecycle),
    /// Record it, and that the machine takes commands.
    Admit(Lifecycle),
    /// Record it, and give the machine up to be destroyed.
    Retire(Lifecycle),
    /// Record it, and forget the credentials that last only until the close.
    Finish(Lifecycle),
    /// Record it with a blank machine from the pool, or else with a new one, and then create that.
    Launch(Lifecycle),
    /// Start the stopped machine again, with its files.
    Restart,
    /// Stop all that runs in the machine, and take the last checkpoint.
    Seal,
    /// Begin both chains again, so that the machine sends all that it has.
    Resend,
}

pub fn plan(situation: Situation) -> Step {
    let Situation { project, now, .. } = situation;
    match project.lifecycle.state {
        ProjectState::Starting | ProjectState::Running => open(situation),
        ProjectState::Closing => closing::closing(situation),
        ProjectState::Blocked => closing::blocked(situation),
        ProjectState::Closed if project.lifecycle.desired == DesiredState::Running => {
            Step::Record(Lifecycle::opened(now))
        }
        _ => Step::Wait(None),
    }
}

/// What follows when the runtime would not create the machine that a launch had recorded.
pub fn after_failed_launch(lifecycle: &Lifecycle, error: RuntimeError, now: Timestamp) -> Step {
    Step::Retire(match error {
        RuntimeError::Refused(fault) => lifecycle.entering(ProjectState::Failed, Some(fault), now),
        RuntimeError::Unavailable(fault) => launching_again(lifecycle, fault, now),
    })
}

fn open(situation: Situation) -> Step {
    let Situation { project, limits, now, .. } = situation;
    let lifecycle = &project.lifecycle;
    let expires_at = project.expires_at(limits);
    if situation.reached(expires_at) {
        let cause = Fault::new("max_lifetime", "The project was open for its maximum lifetime.");
        return Step::Record(closing_for(lifecycle, cause, now));
    }
    let busy = project.paired_busy || situation.machine.is_some_and(|machine| machine.contact.busy());
    // While no orchestrator ran, nobody could be seen to be active.
    let idle_at = project
        .idle_at(limits, busy.then_some(now))
        .map(|at| at.max(after(situation.began_at, situation.limits.silence_limit())));
    if situation.reached(idle_at) {
        let cause = Fault::new("idle_timeout", "Nothing happened in the project for its idle timeout.");
        return Step::RecordIfIdle(closing_for(lifecycle, cause, now));
    }
    let step = match situation.machine {
        None if project.spec.paired_only && lifecycle.state == ProjectState::Starting => {
            Step::Record(lifecycle.entering(ProjectState::Running, None, now))
        }
        None if project.spec.paired_only => Step::Wait(None),
        None => launch(situation),
        Some(machine) if warm_and_dead(situation, machine) => start_cold(situation),
        Some(machine) if machine.lost() => replace(situation),
        Some(machine) if lifecycle.state == ProjectState::Starting => {
            start(situation, machine).waking_by(warm_deadline(situation, machine))
        }
        Some(machine) => keep_running(situation, machine),
    };
    step.waking_by(expires_at).waking_by(idle_at)
}

fn launch(situation: Situation) -> Step {
    let Situation { project: Project { lifecycle, .. }, limits, now, .. } = situation;
    match lifecycle.launch_at {
        Some(at) if at > now => Step::Wait(Some(at)),
        Some(_)
            if !lifecycle.awaits_room() && now >= after(trying_since(lifecycle), limits.start_timeout) =>
        {
            Step::Record(timed_out(lifecycle, limits, now))
        }
        _ => Step::Launch(Lifecycle { launch_at: None, ..lifecycle.clone() }),
    }
}

fn replace(situation: Situation) -> Step {
    let Situation { project: Project { lifecycle, .. }, now, .. } = situation;
    if !situation.machine_was_used() {
        let fault =
            Fault::new("machine_vanished", "The machine vanished before it was ready. Another is started.");
        return Step::Retire(launching_again(lifecycle, lifecycle.reason.clone().unwrap_or(fault), now));
    }
    let fault = Fault::new(MACHINE_LOST, "The machine was lost. A new one starts from the last checkpoint.");
    Step::Retire(Lifecycle { bereft: true, ..lifecycle.entering(ProjectState::Starting, Some(fault), now) })
}

/// By when a machine from the pool must have shown that it has heard of its project.
fn warm_deadline(situation: Situation, machine: &Sighting) -> Option<Timestamp> {
    let claimed_at =
        situation.project.machine.as_ref()?.claimed_at.filter(|_| !situation.machine_was_used())?;
    let since = match &machine.contact {
        Contact::Connected(status) if status.phase != Phase::Blank => return None,
        Contact::Connected(_) => claimed_at.max(situation.began_at),
        Contact::Silent { .. } if matches!(machine.observed, Observed::Gone | Observed::Stuck(_)) => {
            return Some(situation.now);
        }
        Contact::Silent { since } => claimed_at.max(*since),
    };
    Some(after(since, situation.limits.silence_limit()))
}

fn warm_and_dead(situation: Situation, machine: &Sighting) -> bool {
    situation.reached(warm_deadline(situation, machine))
}

fn start_cold(situation: Situation) -> Step {
    let fault = Fault::new(
        WARM_MACHINE_DEAD,
        "The machine from the warm pool does not answer. A new one is started.",
    );
    Step::Retire(explained(&situation.project.lifecycle, Some(fault), situation.now))
}

fn start(situation: Situation, machine: &Sighting) -> Step {
    let Situation { project: Project { lifecycle, .. }, limits, now, .. } = situation;
    // A machine that was used is starting only because an open cancelled its close. It holds work.
    let disposable = !situation.machine_was_used();
    let fail = |fault| Step::Retire(lifecycle.entering(ProjectState::Failed, fault, now));
    match (&machine.contact, &machine.observed) {
        (Contact::Connected(status), _) if status.phase == Phase::Ready => {
            let running = lifecycle.entering(ProjectState::Running, status.trouble.clone(), now);
            Step::Admit(Lifecycle { bereft: false, ..running })
        }
        (Contact::Connected(status), _) if status.phase == Phase::Broken && disposable => {
            fail(status.trouble.clone())
        }
        (Contact::Connected(status), _) => {
            let lost = lifecycle.reason.clone().filter(|reason| reason.code == MACHINE_LOST);
            situation.explain(status.trouble.clone().or(lost))
        }
        (Contact::Silent { .. }, Observed::Stopped) => Step::Restart,
        (Contact::Silent { .. }, Observed::Stuck(fault)) if disposable => fail(Some(fault.clone())),
        (Contact::Silent { .. }, Observed::Pending(Some(fault))) if means_full(fault) => {
            situation.explain(Some(fault.clone()))
        }
        (Contact::Silent { .. }, observed) if lifecycle.awaits_room() => {
            situation.explain(trouble_of(observed))
        }
        (Contact::Silent { since }, observed) => {
            let deadline =
                disposable.then(|| after(trying_since(lifecycle).max(*since), limits.start_timeout));
            if situation.reached(deadline) {
                return Step::Retire(timed_out(lifecycle, limits, now));
            }
            situation.explain(trouble_of(observed).or(lifecycle.reason.clone())).waking_by(deadline)
        }
    }
}

fn keep_running(situation: Situation, machine: &Sighting) -> Step {
    match (&machine.contact, &machine.observed) {
        (Contact::Connected(status), _) if status.phase == Phase::Blank => Step::Wait(None),
        (Contact::Connected(status), _) => situation.explain(status.trouble.clone()),
        (Contact::Silent { .. }, Observed::Stopped) => Step::Restart,
        (Contact::Silent { since }, observed) => {
            let worth_saying_at = after(*since, situation.limits.silence_limit());
            match situation.now >= worth_saying_at {
                true => situation.explain(Some(unreachable(observed))),
                false => Step::Wait(Some(worth_saying_at)),
            }
        }
    }
}

fn closing_for(lifecycle: &Lifecycle, cause: Fault, now: Timestamp) -> Lifecycle {
    let mut closing = lifecycle.close(None, now);
    closing.close.get_or_insert_default().cause = Some(cause.clone());
    Lifecycle { reason: Some(cause), ..closing }
}

fn launching_again(lifecycle: &Lifecycle, fault: Fault, now: Timestamp) -> Lifecycle {
    let launch_at = Some(next_try(lifecycle.since, now));
    Lifecycle { launch_at, ..explained(lifecycle, Some(Fault { retry_at: launch_at, ..fault }), now) }
}

/// The same with another reason, and with a note of when a wait for room has ended.
fn explained(lifecycle: &Lifecycle, reason: Option<Fault>, now: Timestamp) -> Lifecycle {
    let room_at = if lifecycle.awaits_room() { Some(now) } else { lifecycle.room_at };
    Lifecycle { reason, room_at, ..lifecycle.clone() }
}

/// Where the start timeout counts from. Waiting for room does not use it up.
fn trying_since(lifecycle: &Lifecycle) -> Timestamp {
    lifecycle.room_at.map_or(lifecycle.since, |at| at.max(lifecycle.since))
}

fn timed_out(lifecycle: &Lifecycle, limits: &Limits, now: Timestamp) -> Lifecycle {
    let why = lifecycle
        .reason
        .as_ref()
        .map_or("Check that machines can reach the gateway.", |reason| &reason.detail);
    let detail =
        format!("No machine connected within {}. {why}", humantime::format_duration(limits.start_timeout));
    lifecycle.entering(ProjectState::Failed, Some(Fault::new("start_timeout", detail)), now)
}

fn trouble_of(observed: &Observed) -> Option<Fault> {
    match observed {
        Observed::Unknown(fault) | Observed::Stuck(fault) | Observed::Pending(Some(fault)) => {
            Some(fault.clone())
        }
        _ => None,
    }
}

/// Why a machine that holds work is waited for.
pub(super) fn unreachable(observed: &Observed) -> Fault {
    let detail = "The machine is out of touch. It is kept, and saves its work when it is back.";
    let cause = trouble_of(observed).map(|fault| format!(" {}", fault.detail)).unwrap_or_default();
    Fault::new("machine_unreachable", format!("{detail}{cause}"))
}

impl Sighting {
    /// A machine that still talks is not lost, whatever the runtime says: it may be saving.
    pub(super) fn lost(&self) -> bool {
        self.observed == Observed::Gone && matches!(self.contact, Contact::Silent { .. })
    }
}

impl Situation<'_> {
    pub(super) fn machine_was_used(&self) -> bool {
        self.project.used_machine().is_some()
    }

    pub(super) fn reached(&self, deadline: Option<Timestamp>) -> bool {
        deadline.is_some_and(|deadline| self.now >= deadline)
    }

    /// Waits, with `reason` on show.
    pub(super) fn explain(&self, reason: Option<Fault>) -> Step {
        match self.project.lifecycle.reason == reason {
            true => Step::Wait(None),
            false => Step::Record(explained(&self.project.lifecycle, reason, self.now)),
        }
    }
}

impl Step {
    pub(super) fn waking_by(self, deadline: Option<Timestamp>) -> Self {
        match self {
            Self::Wait(until) => Self::Wait(until.into_iter().chain(deadline).min()),
            step => step,
        }
    }
}
