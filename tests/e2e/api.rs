//! The HTTP conventions, and input that is odd or wrong.

use std::{fs, path::Path};

use berth_client::{CreateProject, Force, ListProjects, Problem, ProjectState, Wait};
use berth_harness::{process, server::Server};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::berth::{clone, embedded, on_github};

fn anonymous(server: &Server, method: &str, path: &str) -> RequestBuilder {
    let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
    reqwest::Client::builder().no_proxy().build().unwrap().request(method, format!("{}{path}", server.url))
}

fn request(server: &Server, method: &str, path: &str) -> RequestBuilder {
    anonymous(server, method, path).bearer_auth(&server.key)
}

async fn problem(request: RequestBuilder) -> Problem {
    let response = request.send().await.unwrap();
    let (status, media_type) = (response.status(), response.headers().get("content-type").cloned());
    let body = response.text().await.unwrap();
    assert!(media_type.is_some_and(|value| value == "application/problem+json"), "{status} {body}");
    let problem: Problem = serde_json::from_str(&body).unwrap();
    assert_eq!(problem.status, status.as_u16());
    problem
}

async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn openapi_json_is_what_the_server_serves() {
    let (_, served) = answer(anonymous(&embedded(&[]).await, "GET", "/openapi.json")).await;
    let text = serde_json::to_string_pretty(&served).unwrap() + "\n";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("openapi.json");
    if std::env::var_os("BERTH_TEST_UPDATE").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == text,
        "openapi.json is stale: run this test with BERTH_TEST_UPDATE=1"
    );
}

#[tokio::test]
async fn a_key_that_is_nearly_the_operators_is_refused() {
    let server = embedded(&[]).await;
    for key in ["", "wrong", &server.key[1..]] {
        let refusal = problem(anonymous(&server, "GET", "/v1/projects").bearer_auth(key)).await;
        assert_eq!((refusal.status, refusal.code.as_str()), (401, "unauthorized"));
    }
}

#[tokio::test]
async fn a_bad_create_names_its_cause_and_leaves_nothing_behind() {
    let server = embedded(&[]).await;
    let with = |field: &str, value: Value| json!({"canvas_id": "c", field: value}).to_string();
    for (body, status, cause) in [
        (r#"{"canvas_id": "#.to_owned(), 400, "not JSON"),
        (r#"{"canvas_id": "c"} x"#.to_owned(), 400, "trailing"),
        (r#"["c"]"#.to_owned(), 400, "JSON object"),
        (r#"{"canvas_id": "\ud800"}"#.to_owned(), 400, "canvas_id"),
        (r#"{"canvas_id": "a", "canvas_id": "b"}"#.to_owned(), 400, "duplicate field `canvas_id`"),
        (format!(r#"{{"env": {}"#, "[".repeat(100_000)), 400, "not JSON"),
        (String::new(), 400, "missing field `canvas_id`"),
        (with("colour", json!("red")), 400, "unknown field `colour`"),
        (with("canvas_id", json!(" ")), 400, "`canvas_id` must not be empty"),
        (with("canvas_id", json!("a\u{0}b")), 400, "control character"),
        (with("canvas_id", json!("x".repeat(201))), 400, "may have 200"),
        (with("name", json!("語".repeat(501))), 400, "`name` has 501 characters"),
        (with("name", json!(7)), 400, "name: invalid type"),
        (with("name", json!("x".repeat(5 << 20))), 413, "4 MiB"),
        (with("owner", json!("nobody")), 404, "no such owner"),
        (with("image", json!("ubuntu")), 400, "ubuntu"),
        (with("env", json!({"A=B": "c"})), 400, "A=B"),
        (with("env", json!({"A": "\u{0}"})), 400, "`env.A` holds a NUL"),
        (with("env", json!({"A": "x".repeat(200_000)})), 413, "`env.A` has 200000 bytes"),
        (with("setup", json!("npm ci")), 400, "setup: invalid type"),
        (with("setup", json!([""])), 400, "must begin with a program"),
        (with("idle_timeout_seconds", json!("30m")), 400, "idle_timeout_seconds"),
        (with("idle_timeout_seconds", json!(-1)), 400, "idle_timeout_seconds"),
        (with("max_lifetime_seconds", json!(u64::MAX)), 400, "must be from 0 to"),
    ] {
        let refusal = problem(request(&server, "POST", "/v1/projects").body(body)).await;
        assert!(refusal.status == status && refusal.detail.contains(cause), "{cause}: {refusal:?}");
    }
    let late = problem(
        request(&server, "POST", "/v1/projects?wait=true&timeout_seconds=0").body(with("name", json!("n"))),
    )
    .await;
    assert!(late.detail.contains("timeout_seconds"));
    assert_eq!(server.client.list(&ListProjects::default()).await.unwrap().items, []);
    assert_eq!(process::machines_in(&server.data_dir), []);
    assert!(!server.log().contains("panic"));
}

#[tokio::test]
async fn other_bad_requests_name_their_cause_and_change_nothing() {
    let server = embedded(&[]).await;
    let project = server.open("steady").await;
    let none = Value::Null;
    for (method, path, body, status, cause) in [
        ("GET", "/v2", &none, 404, "no such route"),
        ("PUT", "/v1/projects", &none, 405, "PUT"),
        ("GET", "/v1/projects/steady", &none, 404, "canvas_id"),
        ("GET", "/v1/projects/%FF", &none, 404, "no such project"),
        ("GET", "/v1/projects?state=open", &none, 400, "starting, running"),
        ("GET", "/v1/projects?limit=0", &none, 400, "`limit`"),
        ("GET", "/v1/projects?cursor=x", &none, 400, "`cursor`"),
        ("GET", "/v1/projects?canvas_id=%00", &none, 400, "control character"),
        ("GET", "/v1/projects?canvas=x", &none, 400, "unknown field `canvas`"),
        ("DELETE", "ID", &none, 409, "Close it first"),
        ("PATCH", "ID", &json!({"canvas_id": "other"}), 400, "unknown field `canvas_id`"),
        ("PATCH", "ID", &json!({"name": ""}), 400, "`name`"),
        ("POST", "ID/close?wait=maybe", &none, 400, "wait"),
        ("POST", "ID/close?force=discard", &none, 400, "unknown field `force`"),
        ("POST", "ID/close", &json!({"force": "yes"}), 400, "keep_saved"),
        ("POST", "ID/close", &json!({"force": true}), 400, "force"),
        ("POST", "ID/open", &json!({"env": {}}), 400, "unknown field `env`"),
        ("POST", "ID/exec", &json!({"command": []}), 400, "must begin with a program"),
        ("POST", "ID/exec", &json!({"command": "ls"}), 400, "command"),
        ("POST", "ID/exec", &json!({"command": ["a\u{0}"]}), 400, "NUL"),
        ("POST", "ID/exec", &json!({"command": ["ls"], "timeout_seconds": 0}), 400, "timeout_seconds"),
        ("POST", "ID/exec", &json!({"command": ["cat"], "stdin": "x".repeat(2 << 20)}), 413, "`stdin`"),
        ("POST", "/v1/projects", &json!({"canvas_id": "steady", "name": "other"}), 409, "`name`"),
    ] {
        let request = request(&server, method, &path.replace("ID", &format!("/v1/projects/{}", project.id)));
        let refusal = problem(if body.is_null() { request } else { request.json(body) }).await;
        assert!(refusal.status == status && refusal.detail.contains(cause), "{method} {path}: {refusal:?}");
    }
    let after = server.client.get(&project.id).await.unwrap();
    assert_eq!(
        (after.state, after.name, after.machine),
        (ProjectState::Running, project.name, project.machine)
    );
}

#[tokio::test]
async fn a_name_in_any_script_or_of_500_characters_does_the_main_job() {
    let server = embedded(&[]).await;
    for (canvas, name) in [
        ("設計図/مشروع 🦀", "語".repeat(500)),
        ("../../--upload-pack=x'; DROP TABLE projects; $(id)", "<b>\"quoted\"</b>".into()),
        (&"long-".repeat(40), "Проект".into()),
    ] {
        let mut request = CreateProject::new(canvas);
        request.name = Some(name.clone());
        let project = server.open_with(&request).await;
        assert_eq!((project.canvas_id.as_str(), &project.name), (canvas, &name));
        server.bash(&project, "echo work > work.txt").await;
        assert_eq!(clone(&server.close(&project).await).read("work.txt").unwrap(), "work\n");
    }
}

#[tokio::test]
async fn a_repeated_idempotency_key_changes_nothing() {
    let server = embedded(&[]).await;
    let create = |canvas: &str| request(&server, "POST", "/v1/projects").json(&json!({"canvas_id": canvas}));
    let (status, first) = answer(create("once").header("Idempotency-Key", "k")).await;
    assert_eq!((status, &first["owner"]), (201, &json!("default")));
    server.close(&serde_json::from_value(first.clone()).unwrap()).await;

    let (status, again) = answer(create("once").header("Idempotency-Key", "k")).await;
    assert_eq!((status, &again["id"], &again["state"]), (201, &first["id"], &json!("closed")));
    assert_eq!(problem(create("twice").header("Idempotency-Key", "k")).await.code, "idempotency_key_reused");
    let (status, reopened) = answer(create("once")).await;
    assert_eq!((status, &reopened["id"], &reopened["desired_state"]), (200, &first["id"], &json!("running")));
}

#[tokio::test]
async fn a_wait_that_runs_out_answers_202_with_the_present_state() {
    let server = embedded(&[]).await;
    let body = json!({"canvas_id": "slow", "setup": ["sleep", "1000"]});
    let (status, project) =
        answer(request(&server, "POST", "/v1/projects?wait=true&timeout_seconds=1").json(&body)).await;
    assert_eq!((status, &project["state"]), (202, &json!("starting")));
}

#[tokio::test]
async fn projects_are_listed_in_pages_filtered_and_forgotten() {
    let server = embedded(&[]).await;
    let mut created = Vec::new();
    for canvas in ["a", "b", "c"] {
        created.push(server.client.create(&CreateProject::new(canvas), Wait::No).await.unwrap());
    }
    server.close(&created[1]).await;
    let canvases = async |change: &dyn Fn(&mut ListProjects)| {
        let (mut filter, mut found) = (ListProjects::default(), Vec::new());
        change(&mut filter);
        loop {
            let page = server.client.list(&filter).await.unwrap();
            found.extend(page.items.into_iter().map(|project| project.canvas_id));
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                found.sort();
                return found.concat();
            }
        }
    };
    assert_eq!(canvases(&|filter| filter.limit = Some(1)).await, "abc");
    assert_eq!(canvases(&|filter| filter.state = Some(ProjectState::Closed)).await, "b");
    assert_eq!(canvases(&|filter| filter.canvas_id = Some("c".into())).await, "c");

    server.client.delete(&created[1].id).await.unwrap();
    assert_eq!(canvases(&|_| ()).await, "ac");
    assert_ne!(server.open("b").await.id, created[1].id);
}

#[tokio::test]
async fn unpushed_work_is_forgotten_only_when_that_is_asked_for() {
    let (server, github) = on_github(&[]).await;
    github.set(|rules| rules.down = true);
    let project = server.open("unpushed").await;
    server.try_close(&project, Some(Force::KeepSaved)).await;
    let path = format!("/v1/projects/{}", project.id);
    assert_eq!(problem(request(&server, "DELETE", &path)).await.code, "work_not_pushed");
    let forced = request(&server, "DELETE", &format!("{path}?discard_unpushed=true")).send().await.unwrap();
    assert_eq!((forced.status().as_u16(), problem(request(&server, "GET", &path)).await.status), (204, 404));
}
