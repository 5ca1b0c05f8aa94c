//! What the dashboard reads and does: the overview, searches, a machine's resources, and revoking.

mod search;

use std::fs;

use berth_client::{
    Force, HistoryBucket, ListEvents, MachineId, MachineState, OperatorForgeKind, Overview, Project,
    ProjectState, Resources, RevokeMachine, Risk,
};
use berth_harness::{process, scenarios::machine, server::Server, user::SETTLED, wait};
use berth_protocol::tunnel::{Hello, Phase, Status, ToDaemon};
use berth_tunnel::{Incoming, Tunnel};
use futures::{StreamExt, future::join_all};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{
    berth::{clone, embedded, is, on_github, remains},
    callers::Who,
    events::{code, database_of, on_each_database},
    replicas::Installation,
};

const GATEWAY: (&str, &str) = ("BERTH_GATEWAY_LISTEN", "127.0.0.1:0");

async fn until(server: &Server, what: &str, met: impl Fn(&Overview) -> bool) -> Overview {
    wait::until(what, async || server.client.overview(None).await.ok().filter(&met)).await
}

fn total(overview: &Overview, figure: fn(&HistoryBucket) -> u64) -> u64 {
    overview.history.iter().map(figure).sum()
}

/// Each project's name, with its reason's code.
fn named(risk: &Risk) -> Vec<(&str, &str)> {
    assert_eq!(risk.count, risk.items.len() as u64);
    let items = risk.items.iter();
    items.map(|item| (&*item.name, item.reason.as_ref().map_or("", |reason| &*reason.code))).collect()
}

/// To the daemon alone: a machine cannot be destroyed while its bubblewrap is stopped.
fn signal(project: &Project, signal: Signal) {
    let is_daemon = |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"berthd\n");
    let daemons: Vec<_> = process::of_machine(machine(project)).into_iter().filter(is_daemon).collect();
    assert!(!daemons.is_empty());
    daemons.into_iter().for_each(|pid| process::signal(pid, signal));
}

fn hello(server: &Server, machine: &MachineId) -> Hello {
    let key = fs::read_to_string(server.data_dir.join(format!("machines/{machine}/run/key"))).unwrap();
    Hello { machine: machine.clone(), key }
}

async fn dial(server: &Server, hello: &Hello) -> Option<(Tunnel, Incoming)> {
    let socket = TcpStream::connect(server.gateway_address.unwrap()).await.unwrap();
    berth_tunnel::dial(socket, "gateway", hello).await.ok()
}

#[tokio::test]
async fn the_overview_follows_an_outage_and_its_history_outlasts_a_restart() {
    on_each_database(async |database| {
        let (mut server, github) = on_github(database).await;
        let mut store = database_of(&server, database).await;
        let idle = until(&server, "the arbiter", |overview| overview.arbiter_reachable == Some(true)).await;
        assert_eq!((idle.forge.kind, idle.forge.rate, idle.replicas), (OperatorForgeKind::GitHub, None, 1));
        assert_eq!((idle.push_interval_seconds, idle.history[59].open_seconds_mean), (0.3, None));
        for (minutes, count, width) in [(None, 60, 1), (Some(121), 61, 2), (Some(10_080), 120, 84)] {
            let Overview { at, history, .. } = server.client.overview(minutes).await.unwrap();
            let mut times: Vec<_> = history.iter().map(|bucket| bucket.at.as_second()).collect();
            assert!(times.is_sorted_by(|a, b| b - a == width * 60) && times.len() == count);
            assert!((0..width * 60).contains(&(at.as_second() - times.pop().unwrap())));
        }
        for minutes in [0, 10_081] {
            assert_eq!(code(server.client.overview(Some(minutes)).await), "invalid_request");
        }
        let rows = || sqlx::query_scalar::<_, i64>("SELECT minute FROM tallies ORDER BY minute");
        assert_eq!(rows().fetch_all(&mut store).await.unwrap(), [0; 0], "an idle server writes nothing");
        let [too_old, yesterday] = [10_090, 1440].map(|age| idle.at.as_second() / 60 - age);
        let insert = sqlx::query("INSERT INTO tallies VALUES ($1, 1, 1, 1, 1, 1), ($2, 2, 3000, 2500, 0, 0)");
        insert.bind(too_old).bind(yesterday).execute(&mut store).await.unwrap();

        let mut stream = server.client.follow_overview(None).await.unwrap();
        github.set(|rules| rules.requests_left = 4000);
        let project = server.open("watched").await;
        let pushed = |overview: &Overview| total(overview, |b| b.pushes) > 0 && overview.forge.rate.is_some();
        let rate = until(&server, "the first push", pushed).await.forge.rate.unwrap();
        assert!(rate.limit == 5000 && (3900..4000).contains(&rate.remaining) && rate.resets_at > idle.at);
        assert_eq!(rows().fetch_one(&mut store).await.unwrap(), yesterday, "what is too old is pruned");

        server.bash(&project, "truncate -s 101M large").await;
        let unsaved = until(&server, "the large file", |overview| overview.unsaved.count == 1).await.unsaved;
        assert_eq!(named(&unsaved), [("watched", "files_not_saved")]);
        assert_eq!(unsaved.items[0].reason.as_ref().unwrap().paths, ["large"]);
        assert!(unsaved.items[0].since > idle.at);
        server.bash(&project, "rm large").await;
        until(&server, "the large file to go", |overview| overview.unsaved.count == 0).await;

        github.set(|rules| rules.down = true);
        server.bash(&project, "echo work > work").await;
        assert_eq!(server.try_close(&project, None).await.state, ProjectState::Blocked);
        let told = |seen: &Overview| seen.projects.blocked == 1 && total(seen, |b| b.failed_pushes) > 0;
        let blocked =
            wait::until("the stream to tell", async || Some(stream.next().await?.unwrap()).filter(told))
                .await;
        for risk in [&blocked.blocked, &blocked.unpushed] {
            assert_eq!(named(risk), [("watched", "forge_unavailable")]);
            assert_eq!((&risk.items[0].project_id, &*risk.items[0].owner), (&project.id, "default"));
        }
        assert_eq!(blocked.forge.error.unwrap().code, "forge_unavailable");
        assert_eq!(
            (blocked.forge.failing_projects, blocked.machines.claimed, blocked.machines.connected),
            (1, 1, 1)
        );
        assert!(blocked.outbox_bytes > 0 && blocked.unsaved.count == 0);

        signal(&project, Signal::SIGSTOP);
        server.stop().await;
        let end = wait::until("the stream's end", async || stream.next().await?.err()).await;
        assert_eq!(end.problem().unwrap().code, "shutting_down");
        server.start_again().await;
        let silent = server.client.overview(None).await.unwrap();
        assert_eq!(named(&silent.unsaved), [("watched", "machine_unreachable")]);
        assert_eq!(code(server.client.resources(&project.id).await), "machine_unreachable");
        assert_eq!((total(&silent, |b| b.opens), silent.forge.rate.unwrap().limit), (1, 5000));

        signal(&project, Signal::SIGCONT);
        github.set(|rules| rules.down = false);
        let closed = until(&server, "the close", |overview| overview.projects.closed == 1).await;
        assert_eq!([closed.blocked.count, closed.unsaved.count, closed.unpushed.count], [0; 3]);
        assert_eq!((closed.forge.error, closed.forge.failing_projects, closed.outbox_bytes), (None, 0, 0));
        let week = server.client.overview(Some(10_080)).await.unwrap();
        let first = week.history.iter().find(|bucket| bucket.opens > 0).unwrap();
        assert_eq!((first.opens, first.open_seconds_mean, first.open_seconds_max), (2, Some(1.5), Some(2.5)));
    })
    .await;
}

#[tokio::test]
async fn each_replica_shows_measures_and_revokes_what_the_other_holds() {
    let installation = Installation::start(&[]).await;
    let [first, second] = &installation.replicas;
    let projects = join_all(["a", "b", "c"].map(|name| first.open(name))).await;
    for server in [first, second] {
        let whole = |seen: &Overview| {
            (seen.replicas, seen.machines.connected, total(seen, |b| b.opens)) == (2, 3, 3)
                && seen.forge.rate.is_some()
        };
        until(server, "the whole installation", whole).await;
        wait::until("viewers to share a reading", async || {
            let seen = join_all((0..20).map(|_| server.client.overview(None))).await;
            seen.windows(2)
                .all(|pair| pair[0].as_ref().unwrap().at == pair[1].as_ref().unwrap().at)
                .then_some(())
        })
        .await;
    }
    let project = &projects[0];
    let held_by_first = process::machines_in(&first.data_dir).contains(machine(project));
    let (holder, other) = if held_by_first { (first, second) } else { (second, first) };
    assert!(other.client.resources(&project.id).await.unwrap().memory_bytes.is_some());
    other.client.revoke_machine(machine(project), &discarding()).await.unwrap();
    replaced(other, project).await;
    wait::until("the machine to go", async || (!remains(holder, project)).then_some(())).await;
}

#[tokio::test]
async fn resources_follow_the_machine_and_no_answer_of_its_is_trusted() {
    let server = embedded(&[GATEWAY, ("BERTH_MACHINE_DISK", "1GiB")]).await;
    let project = server.open("measured").await;
    let read = async || server.client.resources(&project.id).await.unwrap();
    let before = read().await;
    let limits = (before.cpu_limit_cores, before.memory_limit_bytes, before.disk_limit_bytes);
    assert_eq!(limits, (None, None, Some(1 << 30)));

    let hog = "head -c 20M /dev/urandom > /tmp/noise
               setsid perl -e '$held = 1 x shift; 1 while 1' 60000000 &>/dev/null & echo $!";
    let pid = server.bash(&project, hog).await;
    let grown = |now: &Resources| {
        now.cpu_cores > Some(0.02)
            && now.memory_bytes.unwrap() > before.memory_bytes.unwrap() + 50_000_000
            && now.disk_bytes.unwrap() > before.disk_bytes.unwrap() + 20_000_000
    };
    wait::until("the hog to show", async || Some(read().await).filter(grown)).await;
    server.bash(&project, &format!("kill {pid}")).await;
    let calm = |now: &Resources| now.cpu_cores < Some(0.02) && !grown(now);
    wait::until("the machine to calm down", async || Some(read().await).filter(calm)).await;

    // The test takes the daemon's place.
    signal(&project, Signal::SIGSTOP);
    let (_tunnel, mut incoming) = dial(&server, &hello(&server, machine(&project))).await.unwrap();
    let mut control = incoming.next().await.unwrap();
    control.send(&Status { phase: Phase::Ready, ..Status::default() }).await.unwrap();
    let mut others = Vec::new();
    let nothing = [const { Value::Null }; 3];
    for (said, shown) in [
        // A daemon that does not know the call drops the stream.
        (None, nothing.clone()),
        (
            Some(json!({"millicores": u64::MAX, "memory_bytes": u64::MAX, "disk_limit_bytes": 0})),
            nothing.clone(),
        ),
        (Some(json!({"millicores": -1})), nothing.clone()),
        (Some(json!({"millicores": 1, "padding": " ".repeat(5000)})), nothing),
        (
            Some(json!({"millicores": 1500, "memory_bytes": 7, "later": 1})),
            [json!(1.5), json!(7), Value::Null],
        ),
    ] {
        let answering = async {
            let mut stream = loop {
                let mut stream = incoming.next().await.expect("the tunnel lasts");
                match stream.receive().await.unwrap() {
                    ToDaemon::Resources => break stream,
                    _ => others.push(stream),
                }
            };
            if let Some(said) = &said {
                stream.send(said).await.unwrap();
            }
        };
        let (read, ()) = tokio::join!(read(), answering);
        assert_eq!([json!(read.cpu_cores), json!(read.memory_bytes), json!(read.disk_limit_bytes)], shown);
    }
}

#[tokio::test]
async fn watching_a_machine_does_not_keep_it_from_idling() {
    let server = embedded(&[("BERTH_IDLE_TIMEOUT", "3s"), ("BERTH_CLOSE_PATIENCE", "1s")]).await;
    let project = server.open("idle").await;
    let ask = async || server.client.resources(&project.id).await.err()?.problem().map(|p| p.code.clone());
    wait::until("the machine to go", async || ask().await.filter(|code| code == "project_not_running")).await;
    let closed = server.until(&project, "the close", is(ProjectState::Closed)).await;
    assert_eq!(closed.reason.unwrap().code, "idle_timeout");
}

fn discarding() -> RevokeMachine {
    let mut how = RevokeMachine::default();
    how.force = Some(Force::Discard);
    how
}

async fn replaced(server: &Server, project: &Project) -> Project {
    let anew = |now: &Project| now.state == ProjectState::Running && machine(now) != machine(project);
    server.until(project, "another machine", anew).await
}

#[tokio::test]
async fn a_revoked_machine_is_shut_out_and_its_project_goes_on_without_it() {
    let server = embedded(&[GATEWAY, ("BERTH_POOL_SIZE", "1")]).await;
    let (operator, client) = (Who::operator(&server), &server.client);
    let blank = server.full_pool(1, &[]).await;
    let blank_key = hello(&server, &blank[0]);
    let revoked = client.revoke_machine(&blank[0], &RevokeMachine::default()).await.unwrap();
    assert!(revoked.revoked_at.is_some() && !revoked.connected && dial(&server, &blank_key).await.is_none());
    server.full_pool(1, &blank).await;
    wait::until("the blank machine to go", async || {
        (client.machine(&blank[0]).await.unwrap().state == MachineState::Destroyed).then_some(())
    })
    .await;

    let project = server.open("revoked").await;
    let (id, key) = (machine(&project), hello(&server, machine(&project)));
    server.bash(&project, "echo saved > saved").await;
    client.checkpoint(&project.id, SETTLED).await.unwrap();
    let route = format!("/v1/machines/{id}/revoke");
    for (body, refusal) in
        [(json!({}), (409, "machine_in_use")), (json!({"force": "keep_saved"}), (400, "invalid_request"))]
    {
        assert_eq!(operator.send(&format!("POST {route}"), body).await.refusal(), refusal);
    }
    assert_eq!(
        code(client.revoke_machine(&MachineId::from_bytes([7; 10]), &discarding()).await),
        "machine_not_found"
    );
    assert_eq!(client.machine(id).await.unwrap().revoked_at, None);

    let revoked = client.revoke_machine(id, &discarding()).await.unwrap();
    assert!(revoked.revoked_at.is_some() && dial(&server, &key).await.is_none());
    let second = replaced(&server, &project).await;
    assert_eq!(server.bash(&second, "cat saved").await, "saved\n");
    assert_eq!(client.revoke_machine(id, &discarding()).await.unwrap().revoked_at, revoked.revoked_at);
    assert_eq!(machine(&client.get(&project.id).await.unwrap()), machine(&second));
    let events = client.events(&ListEvents::default()).await.unwrap().items;
    assert!(
        events.iter().any(|event| event.kind == "machine.lost" && event.payload["machine_id"] == json!(id))
    );
    assert!(operator.listed("/v1/audit?owner=default", "target").await.contains(&json!(route)));

    // A close that waits for the machine's last checkpoint waits no longer, and its receipt says so.
    signal(&second, Signal::SIGSTOP);
    operator.call(&format!("POST /v1/projects/{}/close", project.id)).await.ok();
    client.revoke_machine(machine(&second), &discarding()).await.unwrap();
    let closed = server.until(&project, "the close", is(ProjectState::Closed)).await;
    assert!(
        closed.receipt.as_ref().unwrap().lost && !remains(&server, &project) && !remains(&server, &second)
    );
    assert_eq!(clone(&closed).read("saved").unwrap(), "saved\n");
}
