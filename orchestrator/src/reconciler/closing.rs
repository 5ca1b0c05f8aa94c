//! The planner's half for `closing` and `blocked`: seal, push, record the receipt, and only then
//! give the machine up. [`release`] is the one way to destroy a machine that holds work.

use std::time::Duration;

use berth_protocol::{
    api::{Fault, Force, ProjectState},
    tunnel::{CheckpointReply, Omissions, Phase},
};
use jiff::Timestamp;

use super::plan::{Sighting, Situation, Step, unreachable};
use crate::{
    clock::after,
    gateway::Contact,
    lifecycle::{Blocked, Close, FinalPush, Lifecycle, Obstacle, Release, Sealed, Target},
    project::{Delivery, Project, Tips},
    runtime::Observed,
};

/// Each attempt to close stops what runs in the machine, so they must not come thick and fast.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(super) fn closing(situation: Situation) -> Step {
    let project = situation.project;
    let close = close_of(project);
    if close.release.is_some() {
        return finish(situation, close);
    }
    if close.force == Some(Force::Discard) {
        return release(situation, asking_for_push(situation, close, Target::Autosave));
    }
    if let Some(machine) = situation.machine {
        if let Some(step) = hear_from(situation, machine) {
            return step;
        }
        if !situation.machine_was_used() {
            return Step::Retire(project.lifecycle.clone());
        }
        if machine.lost() {
            return Step::Retire(with(project, Close { lost: close.sealed.is_none(), ..close }));
        }
        match &close.sealed {
            None => return seal(situation, close, machine),
            Some(sealed) if close.sparing && sealed.omissions.blocking().next().is_some() => {
                return Step::Record(with(project, Close { force: None, sparing: false, ..close }));
            }
            Some(sealed) if close.force.is_none() && sealed.omissions.blocking().next().is_some() => {
                return block(project, Obstacle::Omissions, omitted(&sealed.omissions), situation.now);
            }
            // The pusher has put something else in the place of what was sealed.
            Some(sealed) if project.saves.tips().as_ref() != Some(&sealed.tips) => {
                if let Some(close) = close.unsealed() {
                    return Step::Record(with(project, close));
                }
                let detail =
                    "The machine's last checkpoint did not reach the outbox whole. The close tries again.";
                return block(
                    project,
                    Obstacle::Machine,
                    Fault::new("checkpoint_refused", detail),
                    situation.now,
                );
            }
            // What is in the outbox builds on what the forge had, and is of no use without it.
            Some(_) if close.force.is_some() && project.saves.lost_its_base() => {
                return match machine.contact.ready() {
                    Some(_) => Step::Resend,
                    None => block(project, Obstacle::Machine, unreachable(&machine.observed), situation.now),
                };
            }
            Some(_) => {}
        }
    }
    if close.force.is_some() || project.saves.tips().is_none() || crate::crash::skips_final_push() {
        return release(situation, asking_for_push(situation, close, Target::Branch));
    }
    push(situation, close)
}

/// A store that was restored from a backup may be wrong about a machine, which the machine's first
/// report shows. So one that is older than this orchestrator gets the time to make it.
fn hear_from(situation: Situation, machine: &Sighting) -> Option<Step> {
    let Situation { project, began_at, now, .. } = situation;
    let unheard = match &machine.contact {
        Contact::Silent { since } => *since <= began_at,
        Contact::Connected(status) => status.phase == Phase::Blank,
    };
    let deadline = after(began_at, situation.limits.silence_limit());
    match machine.observed {
        _ if !unheard || project.lifecycle.opened_at >= began_at || now >= deadline => None,
        Observed::Gone => None,
        Observed::Stopped => Some(Step::Restart),
        _ => Some(Step::Wait(Some(deadline))),
    }
}

/// What follows the daemon's answer to a seal.
pub fn after_seal(project: &Project, reply: CheckpointReply, now: Timestamp) -> Step {
    match reply {
        CheckpointReply::Saved { checkpoint, history, omissions } => {
            let sealed = Some(Sealed { tips: Tips { checkpoint, history }, omissions });
            Step::Record(with(project, Close { sealed, final_push: None, ..close_of(project) }))
        }
        CheckpointReply::Rewound { .. } => {
            let fault =
                Fault::new("checkpoint_failed", "The machine answered the close as if it were a restore.");
            block(project, Obstacle::Machine, fault, now)
        }
        CheckpointReply::Failed { fault } => block(project, Obstacle::Machine, fault, now),
    }
}

pub(super) fn blocked(situation: Situation) -> Step {
    let Situation { project, machine, limits, now, .. } = situation;
    let lifecycle = &project.lifecycle;
    let close = close_of(project);
    let Some(Blocked { by, times, .. }) = close.blocked else {
        return Step::Record(lifecycle.close(None, now));
    };
    let overdue_at = project.overdue_at(limits);
    let give_up_at = match machine.map(|machine| &machine.contact) {
        _ if close.force.is_none() => overdue_at,
        Some(Contact::Silent { since }) => {
            overdue_at.map(|at| at.max(after(*since, situation.limits.silence_limit())))
        }
        // It can still save, so it is kept for as long as that takes.
        _ => None,
    };
    if situation.reached(give_up_at) {
        return overdue(situation, close);
    }
    match machine {
        Some(machine) if machine.lost() => return Step::Record(lifecycle.close(None, now)),
        Some(Sighting { contact: Contact::Silent { .. }, observed: Observed::Stopped }) => {
            return Step::Restart;
        }
        _ => {}
    }
    let (cleared, reason) = match (by, &project.saves.trouble) {
        (Obstacle::Machine, _) => {
            let status = machine.and_then(|machine| machine.contact.ready());
            (status.is_some_and(|status| status.save_error.is_none()), None)
        }
        (Obstacle::Omissions, _) => (project.saves.omissions.blocking().next().is_none(), None),
        (Obstacle::Forge, trouble) => {
            (project.undelivered().is_none(), trouble.as_ref().map(|t| t.fault.clone()))
        }
    };
    let pause = Duration::from_secs(2u64.saturating_pow(times.saturating_sub(1)) - 1).min(LONGEST_PAUSE);
    let retry_at = after(lifecycle.since, pause);
    // Starting again stops what runs, which may be the very command that is mending things.
    let busy = machine.is_some_and(|machine| machine.contact.busy());
    let step = match cleared && !busy {
        true if now >= retry_at => Step::Record(lifecycle.close(None, now)),
        true => Step::Wait(Some(retry_at)),
        false => situation.explain(reason.or(lifecycle.reason.clone())),
    };
    step.waking_by(give_up_at)
}

/// The operator's limit forces the close. A machine too silent even for that is given up as lost.
fn overdue(situation: Situation, mut close: Close) -> Step {
    let Situation { project, now, .. } = situation;
    let detail = "The close was blocked for longer than the operator allows, and was forced.";
    close.cause = Some(Fault::new("blocked_limit", detail));
    if close.force.is_some() {
        return release(situation, asking_for_push(situation, Close { lost: true, ..close }, Target::Branch));
    }
    Step::Record(with(project, close).close(Some(Force::KeepSaved), now))
}

fn seal(situation: Situation, close: Close, machine: &Sighting) -> Step {
    let Situation { project, now, .. } = situation;
    let silent_since = match (&machine.contact, &machine.observed) {
        (Contact::Connected(status), _) if status.phase != Phase::Blank => return Step::Seal,
        (Contact::Connected(_), _) => project.lifecycle.since,
        (Contact::Silent { .. }, Observed::Stopped) => return Step::Restart,
        (Contact::Silent { since }, _) => project.lifecycle.since.max(*since),
    };
    let deadline = after(silent_since, situation.limits.silence_limit());
    if now < deadline {
        return Step::Wait(Some(deadline));
    }
    let mut fault = unreachable(&machine.observed);
    if close.force.is_some() {
        fault.detail += " Only the force `discard` gives up what it has not saved.";
    }
    block(project, Obstacle::Machine, fault, now)
}

fn push(situation: Situation, close: Close) -> Step {
    let Situation { project, limits, now, .. } = situation;
    let Some(asked) = &close.final_push else {
        return Step::Record(with(project, asking_for_push(situation, close, Target::Branch)));
    };
    if let Some(delivery) = project.delivery() {
        return match project.saves.tips().as_ref() == Some(&delivery.tips) {
            true => release(situation, close),
            false => Step::Record(with(project, Close { final_push: None, ..close })),
        };
    }
    // Only a failure of this very push counts: an older one may have cleared.
    let Some(trouble) = project.saves.trouble.as_ref().filter(|trouble| trouble.tried_at >= asked.asked_at)
    else {
        return Step::Wait(None);
    };
    let deadline = after(trouble.since, limits.close_patience);
    match now >= deadline {
        true => block(project, Obstacle::Forge, trouble.fault.clone(), now),
        false => situation.explain(Some(trouble.fault.clone())).waking_by(Some(deadline)),
    }
}

/// Asks the pusher for a final push, if there is anything to push.
fn asking_for_push(situation: Situation, close: Close, target: Target) -> Close {
    let Situation { project, now, .. } = situation;
    let final_push = project.saves.tips().map(|tips| {
        // If no machine has held the work since an earlier close delivered it, that delivery stands.
        let untouched = close.sealed.is_none() && !close.lost && project.machine.is_none();
        let stands = |delivery: &&Delivery| {
            untouched && delivery.tips == tips && (delivery.target == target || target == Target::Autosave)
        };
        let earlier = project.saves.delivery.as_ref().filter(stands);
        FinalPush { id: earlier.map_or(project.generation, |delivery| delivery.id), target, asked_at: now }
    });
    Close { final_push, ..close }
}

/// Records the receipt and gives the machine up, in one write.
fn release(situation: Situation, close: Close) -> Step {
    let Situation { project, now, .. } = situation;
    let omissions = close.sealed.as_ref().map_or(&project.saves.omissions, |sealed| &sealed.omissions);
    let release = Some(Release { omissions: omissions.clone(), destroyed_at: None });
    let cause = close.cause.clone();
    Step::Retire(with(project, Close { release, ..close }).entering(ProjectState::Closing, cause, now))
}

fn finish(situation: Situation, mut close: Close) -> Step {
    let Situation { project, now, .. } = situation;
    if project.retiring {
        return Step::Wait(None);
    }
    if let Some(release) = &mut close.release {
        release.destroyed_at = Some(now);
    }
    let cause = close.cause.clone();
    Step::Finish(with(project, close).entering(ProjectState::Closed, cause, now))
}

/// The machine becomes usable again, so its seal no longer holds.
fn block(project: &Project, by: Obstacle, reason: Fault, now: Timestamp) -> Step {
    let close = close_of(project);
    let (first_at, times) =
        close.blocked.as_ref().map_or((now, 0), |blocked| (blocked.first_at, blocked.times));
    let blocked = Some(Blocked { by, first_at, times: times.saturating_add(1) });
    // The pusher keeps trying the final push, whose success is how a forge is seen to be back.
    let final_push = close.final_push.clone().filter(|_| by == Obstacle::Forge);
    let close = Close { sealed: None, reseals: 0, final_push, blocked, ..close };
    Step::Record(with(project, close).entering(ProjectState::Blocked, Some(reason), now))
}

fn omitted(omissions: &Omissions) -> Fault {
    let mut reasons: Vec<_> = omissions.blocking().map(|entry| entry.reason.as_str()).collect();
    reasons.sort_unstable();
    reasons.dedup();
    let reasons = reasons.join(", ");
    let detail = match omissions.blocking().any(|entry| entry.path == ".git") {
        true => format!(
            "The workspace's git history cannot be saved ({reasons}). Rewrite the commits that hold the files \
             named, or mend what `git fsck` reports, and the close finishes by itself. The force `keep_saved` \
             saves the files, but gives up every commit, branch and stash since the history was last saved."
        ),
        false => format!(
            "Some files cannot be saved ({reasons}). Fetch, mend or remove them and the close finishes by \
             itself, or close with the force `keep_saved` to give them up."
        ),
    };
    let paths = omissions.blocking().map(|entry| entry.path.clone()).collect();
    Fault { paths, ..Fault::new("files_not_saved", detail) }
}

fn close_of(project: &Project) -> Close {
    project.lifecycle.close.clone().unwrap_or_default()
}

fn with(project: &Project, close: Close) -> Lifecycle {
    Lifecycle { close: Some(close), ..project.lifecycle.clone() }
}
