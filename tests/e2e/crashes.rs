//! The orchestrator is killed before and after every step that outlasts it.

use std::{cell::Cell, collections::BTreeMap, fs, sync::Mutex, thread, time::Duration};

use berth_client::{Project, ProjectState, Wait};
use berth_harness::{
    checkout::{Files, LIST_FILES},
    patient::{Outcome, Patient, is},
    server::Server,
    soak::{Embedded, Machines},
    wait,
};
use serde_json::Value;
use sqlx::{Connection, SqliteConnection};
use tokio::runtime::Handle;

use crate::berth::{clone, embedded};

const CRASH_AT: &str = "BERTH_TEST_CRASH_AT";
const RUNS_AT_ONCE: usize = 6;
/// How often a step is taken depends on timing, so a late pass may come only in a later lifecycle.
const MOST_LIFECYCLES: usize = 5;

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_before_or_after_any_step_loses_nothing_and_leaves_nothing() {
    let points = discover().await;
    for step in ["creating a machine", "accepting an upload", "pushing", "a receipt", "destroying a machine"]
    {
        assert!(points.iter().any(|point| point.contains(step)), "no point is at {step}: {points:?}");
    }
    println!("{} points", points.len());

    let (points, runtime) = (Mutex::new(points), Handle::current());
    let next = || points.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                while let Some(point) = next() {
                    // The thread's name is what tells a panic's reader the point.
                    thread::scope(|scope| {
                        let run = || runtime.block_on(crash_at(&point));
                        thread::Builder::new().name(point.clone()).spawn_scoped(scope, run).unwrap();
                    });
                }
            });
        }
    });
}

/// Every pass of every point, as `POINT#N`, in one lifecycle and the open after it.
async fn discover() -> Vec<String> {
    let server = embedded(&[(CRASH_AT, "nowhere")]).await;
    let berth = Patient(server.client.clone());
    lifecycle(&berth, 0, &mut Files::read("")).await.unwrap();
    berth.open("crashing").await.unwrap();

    let log = server.log();
    let lines = log.lines().filter(|line| line.contains("crash point"));
    let mut passes = BTreeMap::<String, u32>::new();
    let points = lines.map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        let point = line.get("fields").unwrap_or(&line)["point"].as_str().unwrap();
        let pass = passes.entry(point.to_owned()).or_default();
        *pass += 1;
        format!("{point}#{pass}")
    });
    points.collect()
}

async fn crash_at(point: &str) {
    let mut server = embedded(&[(CRASH_AT, point)]).await;
    let (berth, crashed) = (Patient(server.client.clone()), Cell::new(false));
    let story = async {
        let mut files = Files::read("");
        for number in 0..MOST_LIFECYCLES {
            lifecycle(&berth, number, &mut files).await.unwrap();
            if crashed.get() {
                return;
            }
        }
        panic!("the point was never reached");
    };
    let supervisor = async {
        wait::within(Duration::from_secs(3600), "the crash", async || server.ended()).await;
        crashed.set(true);
        server.set(CRASH_AT, "nowhere");
        server.start_again().await;
    };
    tokio::join!(story, supervisor);
    assert_nothing_is_left(&server).await;
}

/// Opens, works, checkpoints and closes. `files` is what the last close saved, and becomes what this one does.
async fn lifecycle(berth: &Patient, number: usize, files: &mut Files) -> Outcome<()> {
    let Project { id, .. } = berth.open("crashing").await?;
    if number > 0 {
        Files::read(&berth.bash(&id, LIST_FILES).await?).assert_same(files);
    }
    let work = format!(
        "find .git -name '*.lock' -delete; echo > committed-{number}; git add -A; git commit -q --allow-empty -m Work
         git rev-parse HEAD"
    );
    let commit = berth.bash(&id, &work).await?;
    let checkpoint = berth.checkpoint(&id, true).await?.commit.unwrap();
    *files = Files::read(&berth.bash(&id, &format!("echo {number} > last.txt; {LIST_FILES}")).await?);

    // Once the close is recorded, the next orchestrator has to finish it unasked.
    berth.close(&id, None, Wait::No, |_| true).await?;
    let closed = berth.until(&id, "the close to finish", is(ProjectState::Closed)).await?;
    let receipt = closed.receipt.as_ref().unwrap();
    assert_eq!((receipt.branch.as_deref(), receipt.forced, receipt.lost), (Some("main"), None, false));
    let clone = clone(&closed);
    clone.files().assert_same(files);
    clone.bash(&format!(
        "git merge-base --is-ancestor {checkpoint} origin/berth/autosave; git merge-base --is-ancestor {} HEAD",
        commit.trim()
    ));
    Ok(())
}

async fn assert_nothing_is_left(server: &Server) {
    let machines = Embedded(server.data_dir.clone());
    wait::until("no machine's directory or process to be left", async || {
        machines.list().is_empty().then_some(())
    })
    .await;
    let repositories: Vec<_> = fs::read_dir(server.data_dir.join("repositories")).unwrap().collect();
    assert_eq!(repositories.len(), 1, "{repositories:?}");

    let url = format!("sqlite:{}?mode=ro", server.data_dir.join("berth.db").display());
    let mut store = SqliteConnection::connect(&url).await.unwrap();
    let rows = "SELECT (SELECT count(*) FROM projects),
                       (SELECT count(*) FROM outbox) + (SELECT count(*) FROM outbox_chunks),
                       (SELECT count(*) FROM machines WHERE state <> 'destroyed' OR key_hash IS NOT NULL)";
    let rows: (i64, i64, i64) = sqlx::query_as(rows).fetch_one(&mut store).await.unwrap();
    assert_eq!(rows, (1, 0, 0), "projects, rows of the outbox, and machines that are not destroyed");
}
