//! Two replicas on one PostgreSQL, each with embedded machines of its own.

use berth_client::{Force, Project, ProjectState, Wait};
use berth_harness::{
    checkout::Checkout, github::GitHub, postgres::Postgres, process, scenarios::machine, server::Server,
    user::SETTLED,
};
use futures::future::join_all;

use crate::berth::{is, on_forge, reason};

pub struct Installation {
    pub replicas: [Server; 2],
    pub github: GitHub,
    _postgres: Postgres,
}

impl Installation {
    pub async fn start(variables: &[(&str, &str)]) -> Self {
        let (postgres, github) = (Postgres::start().await, GitHub::start());
        let (operator_key, encryption_key) = ("o".repeat(64), "e".repeat(64));
        let shared = [
            ("BERTH_DATABASE_URL", postgres.url.as_str()),
            ("BERTH_OPERATOR_KEY", &operator_key),
            ("BERTH_ENCRYPTION_KEY", &encryption_key),
            ("BERTH_PEER_LISTEN", "127.0.0.1:0"),
            ("BERTH_CLOSE_PATIENCE", "5s"),
        ];
        let (forge, variables) = (github.env(), [&shared, variables].concat());
        let replicas = tokio::join!(on_forge(&forge, &variables), on_forge(&forge, &variables)).into();
        Self { replicas, github, _postgres: postgres }
    }

    /// Opens projects until one has its machine on that replica.
    async fn project_on(&self, replica: usize, name: &str) -> Project {
        let server = &self.replicas[replica];
        for number in 0..40 {
            let project = server.open(&format!("{name}-{number}")).await;
            if process::machines_in(&server.data_dir).contains(machine(&project)) {
                return project;
            }
            server.close(&project).await;
        }
        panic!("replica {replica} gets no project");
    }

    fn clone(&self, project: &Project) -> Checkout {
        Checkout::of_receipt(project, &self.github.git_env())
    }
}

#[tokio::test]
async fn the_replica_that_does_not_hold_the_tunnel_serves_every_call() {
    let installation = Installation::start(&[]).await;
    let [holder, other] = &installation.replicas;
    let project = installation.project_on(0, "far").await;
    other.bash(&project, "echo one > a").await;
    let first = other.client.checkpoint(&project.id, SETTLED).await.unwrap();
    assert!(first.pushed);
    assert!(other.client.get(&project.id).await.unwrap().machine.unwrap().connected);

    let outputs = join_all((0..20).map(|_| other.bash(&project, "seq 100000"))).await;
    assert!(outputs.iter().all(|output| output.len() == 588_895 && output.ends_with("\n100000\n")));
    holder.bash(&project, "rm a").await;
    other.client.restore(&project.id, &first.commit.unwrap(), Wait::No).await.unwrap();
    let closed = other.close(&project).await;
    assert_eq!(installation.clone(&closed).read("a").unwrap(), "one\n");
    assert_eq!(process::machines_in(&holder.data_dir), []);
}

#[tokio::test]
async fn when_a_replica_dies_the_other_pushes_its_work_and_takes_none_of_its_machines_for_lost() {
    let mut installation = Installation::start(&[]).await;
    let project = installation.project_on(0, "pinned").await;
    installation.github.set(|rules| rules.down = true);
    let dying = &installation.replicas[0];
    dying.bash(&project, "echo only.here > .gitignore; echo kept > only.here; echo work > work").await;
    let unpushed = dying.client.checkpoint(&project.id, Wait::No).await.unwrap().commit;
    let forced = join_all((0..4).map(async |number| {
        let project = dying.open(&format!("forced-{number}")).await;
        dying.bash(&project, "echo work > work").await;
        dying.try_close(&project, Some(Force::KeepSaved)).await
    }));
    let forced = forced.await;
    installation.replicas[0].kill();
    installation.github.set(|rules| rules.down = false);

    let survivor = &installation.replicas[1];
    for project in &forced {
        let delivered =
            |project: &Project| project.receipt.as_ref().is_some_and(|receipt| receipt.commit.is_some());
        let closed = survivor.until(project, "the final push", delivered).await;
        assert_eq!(installation.clone(&closed).read("work").unwrap(), "work\n");
    }
    let kept = |now: &Project| now.saved.pushed == unpushed && reason(now) == "machine_unreachable";
    let kept = survivor.until(&project, "its outbox to drain", kept).await;
    assert_eq!((kept.state, machine(&kept)), (ProjectState::Running, machine(&project)));
    survivor.close(&survivor.open("meanwhile").await).await;

    installation.replicas[0].start_again().await;
    let survivor = &installation.replicas[1];
    survivor.until(&project, "the machine to be back", |now| now.reason.is_none()).await;
    assert_eq!(survivor.bash(&project, "cat only.here").await, "kept\n");
    survivor.try_close(&project, None).await;
    survivor.until(&project, "the close", is(ProjectState::Closed)).await;
}
