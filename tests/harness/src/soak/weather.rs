//! The faults that strike all projects, one after another, for as long as the soak lasts.

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use tokio::time::sleep;

use super::{
    World,
    faults::{Deck, Storm},
};
use crate::{
    github::{Fault, Operation, Rules},
    server::Server,
};

const LONGEST_CALM: Duration = Duration::from_secs(20);

pub async fn rage(
    world: &World<'_>,
    server: &mut Server,
    mut rng: Rng,
    lifecycles_to_a_storm: usize,
    over: impl Fn() -> bool,
) {
    let mut deck = Deck::new(&[Storm::ALL, &[Storm::OrchestratorKilled; 2]].concat(), rng.fork());
    let github = world.github;
    for storms in 0.. {
        let (calm_since, delay) = (Instant::now(), Duration::from_millis(rng.u64(..1000)));
        while world.report().lifecycles < storms * lifecycles_to_a_storm
            && calm_since.elapsed() < LONGEST_CALM
        {
            if over() {
                return;
            }
            sleep(Duration::from_millis(50)).await;
        }
        sleep(delay).await;
        if let Some(status) = server.ended() {
            world.report().stuck.push(format!("the orchestrator ended by itself: {status}"));
            server.start_again().await;
        }
        let (storm, length) = (deck.draw(), Duration::from_millis(rng.u64(200..1500)));
        let for_a_while = async |switch: fn(&mut Rules, bool)| {
            github.set(|rules| switch(rules, true));
            sleep(length).await;
            github.set(|rules| switch(rules, false));
        };
        match storm {
            Storm::OrchestratorKilled => {
                server.kill();
                server.start_again().await;
            }
            Storm::OrchestratorStopped => {
                server.stop().await;
                server.start_again().await;
            }
            Storm::ForgeDown => for_a_while(|rules, on| rules.down = on).await,
            Storm::TokenRevoked => for_a_while(|rules, on| rules.token_revoked = on).await,
            Storm::NewRepositoriesHidden => {
                for_a_while(|rules, on| rules.hide_new_for = Duration::from_secs(if on { 5 } else { 0 }))
                    .await;
            }
            Storm::ForgeHangs => github.fail_once(any_operation(&mut rng), Fault::Hang),
            Storm::PrimaryRateLimit => {
                github.set(|rules| {
                    (rules.requests_left, rules.rate_limit_reset) = (0, SystemTime::now() + length)
                });
            }
            Storm::SecondaryRateLimit => {
                let status = if rng.bool() { 403 } else { 429 };
                github.fail_once(
                    Operation::GetRepositoryById,
                    Fault::SecondaryLimit { status, retry_after: Some(1) },
                );
            }
            Storm::CreationThrottled => {
                let status = [403, 422, 429][rng.usize(..3)];
                github.fail_once(
                    Operation::CreateRepository,
                    Fault::CreationThrottle { status, retry_after: Some(1) },
                );
            }
        }
        world.report().count(storm);
    }
}

/// One of the requests that saving depends on.
pub fn any_operation(rng: &mut Rng) -> Operation {
    use Operation::{Advertise, CreateRepository, Fetch, GetRepositoryById, Push, SetActions};
    let operations = [Push, Push, Push, Advertise, Fetch, GetRepositoryById, CreateRepository, SetActions];
    operations[rng.usize(..operations.len())]
}
