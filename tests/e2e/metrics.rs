//! What a scrape says, in good times and in outages.

use std::{collections::BTreeMap, time::Instant};

use berth_client::ProjectState;
use berth_harness::{postgres::Postgres, process, scenarios::machine, server::Server, wait};
use nix::sys::signal::Signal;

use crate::{
    berth::{embedded, is, on_github},
    events::{database_of, on_each_database, request},
};

/// By name and labels, as they are written.
type Samples = BTreeMap<String, f64>;

pub async fn scrape(server: &Server) -> Samples {
    read(request(server, &server.key, "GET", "/metrics")).await
}

async fn read(request: reqwest::RequestBuilder) -> Samples {
    let text = request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap();
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

async fn until(server: &Server, series: &str, wanted: impl Fn(f64) -> bool) -> Samples {
    let met = |samples: &Samples| samples.get(series).is_some_and(|value| wanted(*value));
    wait::until(series, async || Some(scrape(server).await).filter(met)).await
}

#[tokio::test]
async fn the_gauges_follow_a_project_through_a_forge_outage() {
    on_each_database(async |database| {
        let (server, github) = on_github(database).await;
        let project = server.open("watched").await;
        server.until(&project, "the first push", |project| project.saved.pushed.is_some()).await;
        github.set(|rules| rules.down = true);
        server.bash(&project, "echo work > work").await;
        assert_eq!(server.try_close(&project, None).await.state, ProjectState::Blocked);

        let blocked = until(&server, r#"berth_projects{state="blocked"}"#, |count| count == 1.0).await;
        for series in [
            "berth_store_up",
            "berth_replicas",
            "berth_machines_connected",
            r#"berth_machines{state="claimed"}"#,
            r#"berth_projects_push_failing{code="forge_unavailable"}"#,
            r#"berth_open_duration_seconds_count{start="cold"}"#,
            concat!("berth_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"}"),
            r#"berth_http_requests_total{method="POST",route="/v1/projects/{id}/exec",status="200"}"#,
            r#"berth_http_request_duration_seconds_count{route="/v1/projects/{id}/exec"}"#,
        ] {
            assert_eq!(blocked.get(series), Some(&1.0), "{series}");
        }
        let troubles = [
            "berth_oldest_unpushed_work_seconds",
            "berth_oldest_blocked_close_seconds",
            "berth_outbox_bytes",
        ];
        let counts = ["berth_checkpoints_total", r#"berth_pushes_total{result="failed"}"#];
        for series in troubles.iter().chain(&counts) {
            until(&server, series, |value| value > 0.0).await;
        }

        github.set(|rules| rules.down = false);
        server.until(&project, "the close", is(ProjectState::Closed)).await;
        let closed = until(&server, "berth_close_duration_seconds_count", |count| count == 1.0).await;
        for series in
            troubles.iter().chain(&["berth_machines_connected", "berth_oldest_unsaved_work_seconds"])
        {
            assert_eq!(closed[*series], 0.0, "{series}");
        }
        assert!(!closed.keys().any(|series| series.contains("push_failing") || series.contains("prj_")));
    })
    .await;
}

#[tokio::test]
async fn the_pool_a_warm_start_and_a_machine_out_of_touch_are_seen() {
    let mut server = embedded(&[("BERTH_POOL_SIZE", "1")]).await;
    let ready = until(&server, "berth_pool_ready", |count| count == 1.0).await;
    assert_eq!((ready["berth_pool_target"], ready[r#"berth_machines{state="blank"}"#]), (1.0, 1.0));
    let project = server.open("warm").await;
    until(&server, r#"berth_open_duration_seconds_count{start="warm"}"#, |count| count == 1.0).await;

    let processes = process::of_machine(machine(&project));
    server.kill();
    processes.iter().for_each(|pid| process::signal(*pid, Signal::SIGSTOP));
    server.start_again().await;
    until(&server, "berth_oldest_unsaved_work_seconds", |age| age > 0.5).await;
    processes.iter().for_each(|pid| process::signal(*pid, Signal::SIGCONT));
    until(&server, "berth_oldest_unsaved_work_seconds", |age| age == 0.0).await;
}

#[tokio::test]
async fn a_port_of_their_own_needs_no_key_and_answers_without_the_database() {
    let postgres = Postgres::start().await;
    let server =
        embedded(&[("BERTH_DATABASE_URL", &postgres.url), ("BERTH_METRICS_LISTEN", "127.0.0.1:0")]).await;
    let log = server.log();
    let line = log.lines().find(|line| line.contains("serving metrics")).unwrap();
    let address = line.split('"').find(|word| word.starts_with("127.0.0.1:")).unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = |path| http.get(format!("http://{address}{path}"));
    assert_eq!(get("/v1/projects").send().await.unwrap().status(), 404);
    for (method, path) in [("GET", "/metrics"), ("INVENTED", "/invented")] {
        assert_eq!(request(&server, &server.key, method, path).send().await.unwrap().status(), 404);
    }
    assert_eq!(read(get("/metrics")).await["berth_store_up"], 1.0);

    drop(postgres);
    let samples = read(get("/metrics")).await;
    assert_eq!(samples["berth_store_up"], 0.0);
    assert_eq!(samples[r#"berth_http_requests_total{method="other",route="unmatched",status="404"}"#], 1.0);
    assert!(!samples.contains_key("berth_oldest_unsaved_work_seconds"));
}

#[tokio::test]
async fn a_hundred_thousand_closed_projects_are_counted_without_being_read() {
    on_each_database(async |database| {
        let server = embedded(database).await;
        let mut connection = database_of(&server, database).await;
        // No lifecycle or machine id here could be parsed.
        for insert in [
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
             INSERT INTO projects
                 (id, owner_id, canvas_id, created_at, active_at, generation, spec, lifecycle, state, desired)
             SELECT 'p' || i, 'default', 'c' || i, i, i, 1, '', '', 'closed', 'closed' FROM n",
            "INSERT INTO saves (project_id) SELECT id FROM projects",
            "INSERT INTO machines (id, project_id, state, image, created_at)
             SELECT id, id, 'destroyed', '', created_at FROM projects",
        ] {
            sqlx::query(insert).execute(&mut connection).await.unwrap();
        }
        let mut times = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            until(&server, r#"berth_projects{state="closed"}"#, |count| count == 100_000.0).await;
            times.push(began.elapsed());
        }
        println!("scrapes on {}: {times:.0?}", connection.backend_name());
    })
    .await;
}
