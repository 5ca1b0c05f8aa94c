//! The soak: seeded projects, several at once, under random faults, and judged from the outside.
//!
//! The seed fixes each project's edits and faults, and the order of the faults that strike all
//! projects. How they interleave is left to the host.

mod faults;
mod ledger;
mod life;
mod machines;
mod mishaps;
mod report;
mod weather;

use std::{
    env,
    str::FromStr,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tokio::runtime::Handle;

use self::{faults::Deck, life::Life};
pub use self::{
    faults::Mishap,
    machines::{Embedded, Machines},
    report::Report,
};
use crate::{
    github::GitHub,
    patient::{Patient, insist},
    server::Server,
};

/// What the server needs besides its forge and runtime, so that waits are short.
pub const SETTINGS: [(&str, &str); 2] = [("BERTH_PUSH_INTERVAL", "20s"), ("BERTH_CLOSE_PATIENCE", "2s")];
const MOST_LIFECYCLES_OF_A_PROJECT: usize = 4;

pub struct Plan {
    pub seed: u64,
    /// Each is an open, some work with one mishap, and a close.
    pub lifecycles: usize,
    /// No project begins after this long.
    pub time: Duration,
    pub projects_at_once: usize,
    pub mishaps: Vec<Mishap>,
    /// A storm is a fault that strikes all projects. Paced by the clock, they would smother a slow host.
    pub lifecycles_to_a_storm: usize,
}

impl Plan {
    /// For the ordinary suites.
    pub fn short(lifecycles: usize, projects_at_once: usize) -> Self {
        let (time, mishaps) = (Duration::from_secs(300), Mishap::ALL.into());
        Self { seed: 1, lifecycles, time, projects_at_once, mishaps, lifecycles_to_a_storm: 2 }
    }

    /// What `./dev soak` asks for.
    pub fn requested(projects_at_once: usize) -> Self {
        Self {
            seed: setting("BERTH_SOAK_SEED").unwrap_or_else(|| fastrand::u32(..).into()),
            time: Duration::from_secs(setting("BERTH_SOAK_MINUTES").unwrap_or(30u64).saturating_mul(60)),
            // Half of all lifecycles, which keeps a long run affordable.
            mishaps: [Mishap::ALL, &[Mishap::NoMishap; Mishap::ALL.len() - 2]].concat(),
            lifecycles_to_a_storm: 5,
            ..Self::short(setting("BERTH_SOAK_LIFECYCLES").unwrap_or(200), projects_at_once)
        }
    }
}

/// What the projects share.
struct World<'a> {
    berth: Patient,
    github: &'a GitHub,
    machines: &'a dyn Machines,
    report: Mutex<Report>,
    /// How many projects have push protection on. The stand-in has one switch for all.
    protections: Mutex<usize>,
}

/// Needs a runtime with several threads, and a server on `github` with [`SETTINGS`].
pub async fn run(plan: &Plan, server: &mut Server, github: &GitHub, machines: &dyn Machines) -> Report {
    println!("soak: seed {}, {} lifecycles", plan.seed, plan.lifecycles);
    let (began, runtime) = (Instant::now(), Handle::current());
    let world = World {
        berth: Patient(server.client.clone()),
        github,
        machines,
        report: Mutex::new(Report { seed: plan.seed, ..Report::default() }),
        protections: Mutex::new(0),
    };
    github.set(|rules| rules.protected_branches = vec![mishaps::PROTECTED_BRANCH.into()]);
    let mut rng = Rng::with_seed(plan.seed);
    let weather = rng.fork();
    let scripts = Mutex::new(scripts(plan, rng).enumerate());
    let work = || {
        loop {
            let next = lock(&scripts).next().filter(|_| began.elapsed() < plan.time);
            let Some((number, (rng, mishaps))) = next else { return };
            runtime.block_on(Life::live(&world, format!("soak-{number}"), rng, &mishaps));
        }
    };
    // A thread for each, because git and kubectl block.
    thread::scope(|scope| {
        let workers: Vec<_> = (0..plan.projects_at_once).map(|_| scope.spawn(work)).collect();
        let over = || workers.iter().all(|worker| worker.is_finished());
        tokio::task::block_in_place(|| {
            runtime.block_on(weather::rage(&world, server, weather, plan.lifecycles_to_a_storm, over))
        });
    });

    let none_left =
        insist("no machine to be left", async || Ok::<_, ()>(machines.list()), Vec::is_empty).await;
    let mut report = world.report.into_inner().unwrap_or_else(PoisonError::into_inner);
    if none_left.is_err() {
        report.leaked.extend(machines.list());
    }
    report.took = began.elapsed();
    println!("{report}");
    report
}

/// For each project, its randomness and the mishap of each of its lifecycles.
fn scripts(plan: &Plan, mut rng: Rng) -> impl Iterator<Item = (Rng, Vec<Mishap>)> {
    let (mut deck, mut left) = (Deck::new(&plan.mishaps, rng.fork()), plan.lifecycles);
    std::iter::from_fn(move || {
        let count = rng.usize(1..=MOST_LIFECYCLES_OF_A_PROJECT).min(left);
        left -= count;
        (count > 0).then(|| (rng.fork(), (0..count).map(|_| deck.draw()).collect()))
    })
}

impl World<'_> {
    fn report(&self) -> MutexGuard<'_, Report> {
        lock(&self.report)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")))
}
