//! The planner, with no store, runtime or clock.

use std::time::Duration;

use berth_protocol::{
    CommitId, MachineId, ProjectId,
    api::{Fault, Force, LeftOut, LeftOutReason, ProjectState},
    tunnel::{CheckpointReply, Omissions, Phase, Status},
};
use jiff::Timestamp;

use super::{
    closing::after_seal,
    plan::{Sighting, Situation, Step, after_failed_launch, plan},
};
use crate::{
    clock::after,
    config::Limits,
    gateway::Contact,
    project::{Delivery, Machine, Project, PushTrouble, Spec, Tips},
    runtime::{Observed, RuntimeError},
};

pub(super) const LIMITS: Limits = Limits {
    idle_timeout: Some(Duration::from_secs(1800)),
    max_lifetime: None,
    blocked_limit: Some(Duration::from_secs(7 * 86_400)),
    start_timeout: Duration::from_secs(600),
    close_patience: Duration::from_secs(15),
};

/// A project and all that surrounds it, on which the planner's steps are carried out.
struct World {
    project: Project,
    observed: Observed,
    contact: Contact,
    /// What the daemon would checkpoint now. Each edit adds one.
    workspace: u32,
    omissions: Omissions,
    forge_is_up: bool,
    now: Timestamp,
}

impl World {
    fn new() -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let id = ProjectId::from_bytes([1; 10]);
        Self {
            project: Project::new(id, "default".into(), "canvas".into(), Spec::default(), now),
            observed: Observed::Gone,
            contact: Contact::Silent { since: now },
            workspace: 0,
            omissions: Omissions::default(),
            forge_is_up: true,
            now,
        }
    }

    fn running() -> Self {
        let mut world = Self::new();
        world.settle();
        world.connect();
        assert_eq!(world.settle(), (ProjectState::Running, ""));
        world
    }

    fn connect(&mut self) {
        self.observed = Observed::Up;
        self.contact = Contact::Connected(Status { phase: Phase::Ready, ..Status::default() }.into());
    }

    fn fall_silent(&mut self, observed: Observed) {
        (self.observed, self.contact) = (observed, Contact::Silent { since: self.now });
    }

    fn pass(&mut self, seconds: u64) {
        self.now = after(self.now, Duration::from_secs(seconds));
    }

    fn close(&mut self, force: Option<Force>) {
        self.project.lifecycle = self.project.lifecycle.close(force, self.now);
        self.project.generation += 1;
    }

    fn open(&mut self) {
        self.project.lifecycle = self.project.lifecycle.open(self.now);
        self.project.generation += 1;
    }

    fn tips(&self) -> Tips {
        let mut bytes = [0; 20];
        bytes[..4].copy_from_slice(&self.workspace.to_be_bytes());
        Tips { checkpoint: CommitId::from_bytes(bytes), history: None }
    }

    fn plan(&self) -> Step {
        let sighting = Sighting { observed: self.observed.clone(), contact: self.contact.clone() };
        let machine = self.project.machine.as_ref().map(|_| &sighting);
        plan(Situation {
            project: &self.project,
            machine,
            limits: &LIMITS,
            began_at: Timestamp::UNIX_EPOCH,
            now: self.now,
        })
    }

    /// Takes one step, and says whether there was one.
    fn step(&mut self) -> bool {
        let mut step = self.plan();
        if step == Step::Seal {
            let (checkpoint, omissions) = (self.tips().checkpoint, self.omissions.clone());
            self.project.saves.files.tip = Some(checkpoint.clone());
            self.project.saves.omissions = omissions.clone();
            step = after_seal(
                &self.project,
                CheckpointReply::Saved { checkpoint, history: None, omissions },
                self.now,
            );
        }
        self.project.lifecycle = match step {
            Step::Wait(until) => {
                assert!(until.is_none_or(|until| until > self.now), "it waits for the past");
                return false;
            }
            Step::Resend => unreachable!("no repository is deleted here"),
            Step::Restart | Step::Seal => {
                self.observed = Observed::Up;
                return true;
            }
            Step::Record(lifecycle) | Step::Finish(lifecycle) | Step::RecordIfIdle(lifecycle) => lifecycle,
            Step::Admit(lifecycle) => {
                self.project.machine.as_mut().unwrap().started_at = Some(self.now);
                self.project.active_at = self.now;
                lifecycle
            }
            Step::Launch(lifecycle) => {
                let machine = Machine {
                    id: MachineId::from_bytes([2; 10]),
                    replica: None,
                    place: None,
                    image: String::new(),
                    size: String::new(),
                    digest: None,
                    claimed_at: None,
                    started_at: None,
                    revoked: false,
                };
                assert_eq!(self.project.machine.replace(machine), None, "a second machine");
                self.fall_silent(Observed::Pending(None));
                lifecycle
            }
            Step::Retire(lifecycle) => {
                let forced = lifecycle.close.as_ref().is_some_and(|close| close.force.is_some());
                let holds_work =
                    self.project.machine.take().is_some_and(|machine| machine.started_at.is_some());
                if holds_work && !forced && self.observed != Observed::Gone {
                    assert_eq!(
                        self.project.delivery().map(|delivery| &delivery.tips),
                        Some(&self.tips()),
                        "work is lost"
                    );
                    assert_eq!(self.omissions.blocking().count(), 0, "a file is lost");
                }
                lifecycle
            }
        };
        self.project.generation += 1;
        true
    }

    /// What the pusher would do, and whether that was anything.
    fn push(&mut self) -> bool {
        let Some(asked) = self.project.undelivered().cloned() else { return false };
        let saves = &mut self.project.saves;
        if !self.forge_is_up {
            let since = saves.trouble.as_ref().map_or(self.now, |trouble| trouble.since);
            let trouble =
                Some(PushTrouble { fault: Fault::new("forge_unavailable", ""), since, tried_at: self.now });
            return std::mem::replace(&mut saves.trouble, trouble.clone()) != trouble;
        }
        let tips = saves.tips().unwrap();
        saves.trouble = None;
        saves.delivery = Some(Delivery {
            id: asked.id,
            target: asked.target,
            commit: tips.checkpoint.clone(),
            tips,
            branch: "main".into(),
            refs: Default::default(),
            pushed_at: self.now,
        });
        true
    }

    /// Runs until nothing more happens without time passing. Gives the state and its reason.
    fn settle(&mut self) -> (ProjectState, &str) {
        assert!((0..100).any(|_| !self.step() && !self.push()), "it never settles");
        let lifecycle = &self.project.lifecycle;
        (lifecycle.state, lifecycle.reason.as_ref().map_or("", |reason| &reason.code))
    }
}

fn too_large() -> Omissions {
    Omissions::new(vec![LeftOut { path: "huge".into(), reason: LeftOutReason::TooLarge }])
}

fn unknown() -> Observed {
    Observed::Unknown(Fault::new("runtime_unavailable", ""))
}

#[test]
fn whatever_happens_in_whatever_order_no_work_is_lost_and_a_close_ends_once_all_is_well() {
    for seed in 0..2000 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
        for _ in 0..120 {
            let usable = world.project.lifecycle.usable();
            match random.u8(0..20) {
                0 => world.open(),
                1 | 2 => world.close(
                    random
                        .choice([None, None, None, None, Some(Force::KeepSaved), Some(Force::Discard)])
                        .unwrap(),
                ),
                3 | 4 if world.observed != Observed::Gone => world.connect(),
                5 => world.fall_silent(
                    random.choice([unknown(), Observed::Gone, Observed::Stopped, Observed::Up]).unwrap(),
                ),
                6 => world.forge_is_up = random.bool(),
                7 => world.pass(random.choice([1, 20, 40, 700, 2000]).unwrap()),
                8 | 9 if usable => world.workspace += 1,
                10 if usable => {
                    world.omissions = if random.bool() { too_large() } else { Omissions::default() }
                }
                11 | 12 => drop(world.push()),
                _ => drop(world.step()),
            }
        }
        world.close(None);
        world.connect();
        (world.forge_is_up, world.omissions) = (true, Omissions::default());
        world.project.saves.omissions = Omissions::default();
        world.settle();
        world.pass(300);
        assert_eq!(world.settle().0, ProjectState::Closed, "seed {seed}");
        assert!(world.project.machine.is_none() && world.project.undelivered().is_none(), "seed {seed}");
    }
}

#[test]
fn a_runtime_that_does_not_answer_never_costs_a_machine() {
    let mut world = World::running();
    world.fall_silent(unknown());
    world.pass(60);
    assert_eq!(world.settle(), (ProjectState::Running, "machine_unreachable"));
    world.close(None);
    world.pass(60);
    assert_eq!(world.settle(), (ProjectState::Blocked, "machine_unreachable"));
    world.connect();
    assert_eq!(world.settle(), (ProjectState::Closed, ""));
}

#[test]
fn a_machine_that_the_runtime_calls_gone_is_kept_while_it_still_talks() {
    let mut world = World::running();
    world.observed = Observed::Gone;
    assert_eq!(world.settle(), (ProjectState::Running, ""));
    world.fall_silent(Observed::Gone);
    assert_eq!(world.settle(), (ProjectState::Starting, "machine_lost"));
}

#[test]
fn a_machine_that_never_connects_fails_the_project_and_is_removed() {
    let mut world = World::new();
    world.settle();
    world.pass(599);
    assert_eq!(world.settle().0, ProjectState::Starting);
    world.pass(1);
    assert_eq!(world.settle(), (ProjectState::Failed, "start_timeout"));
    assert_eq!(world.project.machine, None);
}

#[test]
fn a_machine_that_holds_work_is_not_failed_when_an_open_cancels_its_close() {
    let mut world = World::running();
    world.fall_silent(Observed::Stuck(Fault::new("image_unavailable", "")));
    world.close(None);
    world.open();
    world.pass(1000);
    assert_eq!(world.settle(), (ProjectState::Starting, "image_unavailable"));
    assert!(world.project.machine.is_some());
}

#[test]
fn a_short_outage_delays_a_close_and_a_long_one_blocks_it() {
    let mut world = World::running();
    world.forge_is_up = false;
    world.close(None);
    assert_eq!(world.settle(), (ProjectState::Closing, "forge_unavailable"));
    world.pass(15);
    assert_eq!(world.settle(), (ProjectState::Blocked, "forge_unavailable"));
    world.workspace += 1;
    world.forge_is_up = true;
    assert_eq!(world.settle(), (ProjectState::Closed, ""));
}

#[test]
fn keep_saved_waits_for_a_silent_machine_until_the_operators_limit() {
    let mut world = World::running();
    world.fall_silent(Observed::Up);
    world.close(Some(Force::KeepSaved));
    world.pass(30);
    assert_eq!(world.settle(), (ProjectState::Blocked, "machine_unreachable"));
    world.pass(7 * 86_400);
    assert_eq!(world.settle(), (ProjectState::Closed, "blocked_limit"));
    assert!(world.project.lifecycle.close.unwrap().lost);
}

#[test]
fn an_open_after_the_receipt_lets_the_close_finish_and_starts_a_new_machine() {
    let mut world = World::running();
    world.close(None);
    while !world.project.lifecycle.released() {
        assert!(world.step() || world.push());
    }
    world.project.retiring = true;
    world.open();
    assert_eq!(world.settle().0, ProjectState::Closing);
    world.project.retiring = false;
    assert_eq!(world.settle().0, ProjectState::Starting);
    assert_eq!(world.project.machine.unwrap().started_at, None);
}

#[test]
fn the_operators_limit_never_takes_a_machine_that_is_still_trying_to_save() {
    let mut world = World::running();
    let fault = Fault::new("outbox_full", "");
    let status = Status { phase: Phase::Ready, save_error: Some(fault.clone()), ..Status::default() };
    world.contact = Contact::Connected(status.into());
    world.close(Some(Force::KeepSaved));
    let Step::Record(blocked) = after_seal(&world.project, CheckpointReply::Failed { fault }, world.now)
    else {
        panic!()
    };
    world.project.lifecycle = blocked;
    world.pass(30 * 86_400);
    assert_eq!(world.settle(), (ProjectState::Blocked, "outbox_full"));
    world.fall_silent(Observed::Up);
    assert_eq!(world.settle().0, ProjectState::Blocked, "it gets the time to reconnect");
    world.connect();
    assert_eq!(world.settle().0, ProjectState::Closed);
    assert!(!world.project.lifecycle.close.unwrap().lost);
}

#[test]
fn a_project_that_is_held_up_in_starting_is_closed_when_idle() {
    let mut world = World::new();
    world.settle();
    let trouble = Some(Fault::new("repository_missing", ""));
    world.contact =
        Contact::Connected(Status { phase: Phase::Restoring, trouble, ..Status::default() }.into());
    assert_eq!(world.settle(), (ProjectState::Starting, "repository_missing"));
    world.pass(1800);
    assert_eq!(world.settle(), (ProjectState::Closed, "idle_timeout"));
}

#[test]
fn a_machine_that_reports_a_command_is_not_idle() {
    let mut world = World::running();
    world.contact =
        Contact::Connected(Status { phase: Phase::Ready, busy: true, ..Status::default() }.into());
    world.pass(10_000);
    assert_eq!(world.settle(), (ProjectState::Running, ""));
    world.connect();
    assert_eq!(world.settle(), (ProjectState::Closed, "idle_timeout"));
}

#[test]
fn a_close_before_a_lost_machine_is_replaced_says_that_it_was_lost() {
    let mut world = World::running();
    world.fall_silent(Observed::Gone);
    world.settle();
    world.close(None);
    assert_eq!(world.settle().0, ProjectState::Closed);
    assert!(world.project.lifecycle.close.unwrap().lost);
}

#[test]
fn discarding_a_machine_that_never_ran_owes_the_forge_nothing() {
    let mut world = World::running();
    world.close(None);
    world.settle();
    world.forge_is_up = false;
    world.open();
    world.close(Some(Force::Discard));
    assert_eq!(world.settle().0, ProjectState::Closed);
    assert!(world.project.delivery().is_some());
}

#[test]
fn waiting_for_a_node_does_not_use_up_the_start_timeout() {
    let mut world = World::new();
    world.settle();
    world.observed = Observed::Pending(Some(Fault::new("unschedulable", "")));
    world.pass(1000);
    assert_eq!(world.settle(), (ProjectState::Starting, "unschedulable"));
    world.observed = Observed::Pending(None);
    world.settle();
    world.pass(599);
    assert_eq!(world.settle(), (ProjectState::Starting, ""));
    world.pass(1);
    assert_eq!(world.settle(), (ProjectState::Failed, "start_timeout"));
}

#[test]
fn a_lost_machines_project_waits_for_quota_beyond_the_start_timeout_and_remembers_the_loss() {
    let mut world = World::running();
    world.fall_silent(Observed::Gone);
    world.settle();
    for _ in 0..15 {
        let error = RuntimeError::Unavailable(Fault::new("quota_exceeded", ""));
        let Step::Retire(waiting) = after_failed_launch(&world.project.lifecycle, error, world.now) else {
            panic!()
        };
        (world.project.lifecycle, world.project.machine) = (waiting, None);
        assert_eq!(world.settle(), (ProjectState::Starting, "quota_exceeded"));
        world.pass(60);
        assert!(world.step() && world.project.machine.is_some());
    }
    world.settle();
    world.pass(599);
    assert_eq!(world.settle(), (ProjectState::Starting, ""));
    world.close(None);
    assert_eq!(world.settle().0, ProjectState::Closed);
    assert!(world.project.lifecycle.close.unwrap().lost);
}

#[test]
fn a_warm_machine_that_is_dead_is_replaced_long_before_the_start_timeout() {
    for (observed, seconds) in
        [(Observed::Gone, 0), (Observed::Stuck(Fault::new("stuck", "")), 0), (unknown(), 30)]
    {
        let mut world = World::new();
        world.settle();
        world.project.machine.as_mut().unwrap().claimed_at = Some(world.now);
        world.fall_silent(observed);
        world.pass(seconds);
        assert_eq!(world.settle(), (ProjectState::Starting, "warm_machine_dead"));
        assert_eq!(world.project.machine.unwrap().claimed_at, None);
    }
}
