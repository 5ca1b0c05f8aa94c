//! One pool, and two replicas on PostgreSQL.

use std::collections::HashSet;

use berth_client::{Force, MachineState};
use berth_harness::{github::GitHub, postgres::Postgres, process, scenarios::machine, server::Server};
use futures::future::join_all;

use super::SIZE;
use crate::berth::on_forge;

/// The replicas' store, and a forge that is down: a new project needs none, and pushing would take most of the time.
async fn backing() -> (Postgres, GitHub) {
    let github = GitHub::start();
    github.set(|rules| rules.down = true);
    (Postgres::start().await, github)
}

async fn replica((postgres, github): &(Postgres, GitHub), variables: &[(&str, &str)]) -> Server {
    let shared = [
        ("BERTH_DATABASE_URL", postgres.url.as_str()),
        ("BERTH_OPERATOR_KEY", "an-operator-key-for-tests"),
        ("BERTH_ENCRYPTION_KEY", "an-encryption-key-for-tests"),
        ("BERTH_PEER_LISTEN", "127.0.0.1:0"),
    ];
    on_forge(&github.env(), &[&shared, variables].concat()).await
}

/// Each wave has more projects than the pool has machines, so that some must lose.
#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_racing_claims_across_two_replicas_never_share_a_machine() {
    const POOL: usize = 8;
    const WAVE: usize = 10;
    let (backing, size) = (backing().await, POOL.to_string());
    let replicas = [replica(&backing, &[(SIZE, &size)]).await, replica(&backing, &[(SIZE, &size)]).await];
    let (mut machines, mut warm) = (HashSet::new(), 0);
    for wave in 0..200 / WAVE {
        for replica in &replicas {
            replica.full_pool(POOL, &[]).await;
        }
        let lives = (0..WAVE).map(async |index| {
            let (replica, canvas) = (&replicas[index % 2], format!("race-{wave}-{index}"));
            let project = replica.open(&canvas).await;
            assert_eq!(
                replica.bash(&project, &format!("echo {canvas} >> /tmp/users; cat /tmp/users")).await.trim(),
                canvas
            );
            assert!(replica.machines(MachineState::Blank).await.len() <= POOL, "the pool is overfull");
            replica.try_close(&project, Some(Force::Discard)).await;
            (machine(&project).clone(), replica.is_warm(&project).await)
        });
        for (machine, was_warm) in join_all(lives).await {
            assert!(machines.insert(machine), "two projects had one machine");
            warm += usize::from(was_warm);
        }
    }
    println!("{warm} of {} were warm", machines.len());
    assert!(machines.len() == 200 && warm >= 140, "{warm} were warm");

    let blanks = replicas[0].full_pool(POOL, &[]).await;
    let destroyed = replicas[0].machines(MachineState::Destroyed).await;
    assert!(destroyed.iter().all(|machine| machine.project.is_some()), "a blank machine was made in vain");
    let on_disk: usize = replicas.iter().map(|replica| process::machines_in(&replica.data_dir).len()).sum();
    assert_eq!(on_disk, blanks.len());
}

#[tokio::test]
async fn while_two_replicas_disagree_the_pool_stays_that_of_the_older() {
    let backing = backing().await;
    let mut old = replica(&backing, &[(SIZE, "2")]).await;
    let before = old.full_pool(2, &[]).await;
    let new = replica(&backing, &[(SIZE, "1"), ("BERTH_MACHINE_DISK", "1GiB")]).await;
    assert_eq!(new.full_pool(2, &[]).await, before);
    for canvas in ["one", "two", "three"] {
        let project = new.open(canvas).await;
        new.try_close(&project, Some(Force::Discard)).await;
    }
    let during = new.full_pool(2, &[]).await;
    assert!(process::machines_in(&new.data_dir).is_empty(), "the newer has made a blank machine");
    let destroyed = new.machines(MachineState::Destroyed).await;
    assert!(destroyed.iter().all(|machine| machine.project.is_some()), "the newer has retired one");

    old.stop().await;
    new.full_pool(1, &during).await;
    assert!(new.is_warm(&new.open("after").await).await);
}
