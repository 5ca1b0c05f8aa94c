//! One replica with 10,000 machines, beside itself with 1,000. The machines and their Kubernetes are
//! simulated; the tunnels, the store, the checkpoints and the pushes are real.

mod cluster;
mod machine;
mod pack;
mod seed;

use std::time::{Duration, Instant};

use berth_client::{Client, ExecRequest, ProjectId};
use berth_harness::{postgres::Postgres, wait};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sqlx::{Connection, PgConnection};
use tokio::{task::JoinSet, time::sleep};

use self::{cluster::Cluster, machine::Machines};
use crate::{
    Effort, host,
    report::{Bound, Row, milliseconds_since},
    rig::Rig,
};

const SIZES: [usize; 2] = [1000, 10_000];
const CALL_INTERVAL: Duration = Duration::from_millis(10);
/// The janitor's next round looks once at each project whose machine has connected.
const SETTLING: Duration = Duration::from_secs(70);
const PATIENCE: Duration = Duration::from_secs(600);
const ENCRYPTION_KEY: &str = "the-key-of-a-benchmark";

struct Figures {
    /// Queries and calls to Kubernetes in a minute.
    idle_cost: f64,
    p99: f64,
    backlog: f64,
    memory: f64,
    reconnected: f64,
}

pub async fn run(effort: Effort) -> Row {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(most > SIZES[1] as u64 + 1000, "raise the hard limit on open files, `ulimit -Hn`");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut row = Row::new("One replica on PostgreSQL, with simulated machines");
    let (small, large) =
        (measure(SIZES[0], effort, &mut row).await, measure(SIZES[1], effort, &mut row).await);
    row.target("MiB at its peak", large.memory, Bound::AtMost(1024.0));
    row.target("times its own API p99 at 1,000", large.p99 / small.p99, Bound::AtMost(2.0));
    // Twice the push interval.
    row.target("seconds that a checkpoint has waited for its push", large.backlog, Bound::AtMost(60.0));
    row.target("seconds until all have reconnected", large.reconnected, Bound::AtMost(60.0));
    let own = (large.idle_cost - small.idle_cost) / (SIZES[1] - SIZES[0]) as f64;
    row.target("queries and calls a minute for one more idle project", own, Bound::AtMost(0.01));
    row
}

async fn measure(size: usize, effort: Effort, row: &mut Row) -> Figures {
    let seconds = |full| Duration::from_secs(effort.of(full) as u64);
    let (store, cluster) = tokio::join!(Postgres::start_durable(), Cluster::start());
    let mut sql = PgConnection::connect(&store.url).await.unwrap();
    sqlx::query("CREATE EXTENSION pg_stat_statements").execute(&mut sql).await.unwrap();
    let (installation, seeded) = seed::fill(&store.url, size).await;
    // As in a database that has been running: it has statistics, and log segments to use again.
    sqlx::raw_sql("ANALYZE; CHECKPOINT").execute(&mut sql).await.unwrap();
    cluster.fill(&installation, &seeded);
    let own = [("BERTH_DATABASE_URL", store.url.as_str()), ("BERTH_ENCRYPTION_KEY", ENCRYPTION_KEY)];
    let mut rig = Rig::start(&[&cluster.variables()[..], &own].concat()).await;
    let machines = Machines::start(rig.server.gateway_address.unwrap(), &seeded);
    let all_connected = async |times: usize| {
        wait::within(PATIENCE, "every machine", async || machines.have_connected(times).then_some(())).await;
    };
    all_connected(1).await;
    sleep(SETTLING).await;
    host::calm().await;

    // The idle projects' repositories do not exist, so a call to the forge would show as trouble below.
    let queries = "SELECT sum(calls)::float8 FROM pg_stat_statements";
    let (before, span) = ((ask(&mut sql, queries).await, cluster.calls()), seconds(30));
    sleep(span).await;
    let a_minute = 60.0 / span.as_secs_f64();
    let asked = (ask(&mut sql, queries).await - before.0) * a_minute;
    let idle_cost = row.figure(format!("{size}: queries while all are idle"), "/min", asked)
        + row.figure(format!("{size}: calls to Kubernetes"), "/min", (cluster.calls() - before.1) * a_minute);

    machines.begin_editing(seconds(30));
    sleep(seconds(30)).await;
    let (pid, projects): (_, Vec<_>) =
        (rig.server.pid(), seeded.iter().map(|it| it.project.clone()).collect());
    let (before, span, uploaded) = (host::processor_time(pid), seconds(60), machines.uploads().len());
    let p99 = row.measure(format!("{size}: API call"), "ms", call(&rig.client, &projects, span).await).p99;
    let after = host::processor_time(pid);
    let due = size / seed::EDITED * (span.as_secs() / machine::EDIT_INTERVAL.as_secs()) as usize;
    let carried = machines.failed_uploads() == 0 && machines.uploads().len() - uploaded >= due * 9 / 10;
    assert!(carried, "checkpoints were refused, or fell behind");
    row.figure(format!("{size}: berth uses"), "cores", (after.0 - before.0) / span.as_secs_f64());
    row.figure(format!("{size}: its gits use"), "cores", (after.1 - before.1) / span.as_secs_f64());
    row.measure(format!("{size}: checkpoint accepted"), "ms", machines.uploads());
    let oldest =
        "SELECT COALESCE(extract(epoch FROM now()) - min(created_at) / 1000.0, 0)::float8 FROM outbox";
    let backlog =
        row.figure(format!("{size}: oldest checkpoint not yet pushed"), "s", ask(&mut sql, oldest).await);
    assert_eq!(ask(&mut sql, "SELECT count(trouble)::float8 FROM saves").await, 0.0, "pushes fail");
    assert!(machines.have_connected(1) && !machines.any_reconnected(), "a machine lost its tunnel");

    let (peak, start) = (host::memory(pid, "VmHWM"), Instant::now());
    rig.server.stop().await;
    rig.server.start_again().await;
    all_connected(2).await;
    let reconnected =
        row.figure(format!("{size}: all back after SIGTERM"), "s", start.elapsed().as_secs_f64());
    let memory =
        row.figure(format!("{size}: peak memory"), "MiB", peak.max(host::memory(rig.server.pid(), "VmHWM")));
    Figures { idle_cost, p99, backlog, memory, reconnected }
}

async fn ask(sql: &mut PgConnection, query: &'static str) -> f64 {
    sqlx::query_scalar(query).fetch_one(sql).await.unwrap()
}

/// Reads, keepalives and commands for random projects. A slow answer does not put off the next call.
async fn call(client: &Client, projects: &[ProjectId], span: Duration) -> Vec<f64> {
    let (mut calls, mut ticks) = (JoinSet::new(), tokio::time::interval(CALL_INTERVAL));
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..span.as_millis() / CALL_INTERVAL.as_millis() {
        ticks.tick().await;
        let (client, project) = (client.clone(), projects[random.usize(..projects.len())].clone());
        calls.spawn(async move {
            let start = Instant::now();
            match number % 3 {
                0 => drop(client.get(&project).await.unwrap()),
                1 => drop(client.keepalive(&project).await.unwrap()),
                _ => drop(client.exec(&project, &ExecRequest::new(["true"])).await.unwrap()),
            }
            milliseconds_since(start)
        });
    }
    calls.join_all().await
}
