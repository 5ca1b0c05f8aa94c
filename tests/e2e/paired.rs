//! Paired machines: a real `berthd` on this host, with a home and a working directory of its own.

pub mod computer;
mod confinement;
mod hostile;
mod keeping;
mod presets;
mod traffic;

use std::fs;

use berth_client::{
    AgentRuntime, Approver, CreateAgent, CreateProject, Decision, MachineState, ProjectState, RequestState,
    Subject,
};
use berth_harness::{process, scripted::steps, wait};
use serde_json::json;

use self::computer::{Computer, Pair};
use crate::{
    berth::{embedded, is},
    callers::{Who, text},
    replicas::Installation,
    runtimes::Desk,
};

#[tokio::test]
async fn a_machine_is_paired_refused_approved_asked_revoked_and_exits() {
    let server = embedded(&[]).await;
    let owner = Who::operator(&server).owner("ada").await;
    let pairing = owner.call("POST /v1/pairings").await.ok();
    let (url, code) = (text(&pairing["url"]), text(&pairing["code"]));
    let mut computer = Computer::new();
    let machine = computer.pair(&url, &code, &[]);
    assert!(Computer::new().fail(&["pair", &url, &code]).contains("used already"));
    assert_eq!(computer.mode("key"), 0o600);
    computer.allow_scripted_agent();
    computer.start();

    let path = format!("/v1/machines/{machine}");
    let seen = wait::until("its runtimes to be reported", async || {
        Some(owner.call(&format!("GET {path}")).await.ok())
            .filter(|it| it["paired"]["host"]["runtimes"] != json!([]))
    })
    .await;
    assert_eq!((&seen["kind"], &seen["state"]), (&json!("paired"), &json!("awaiting_approval")));
    assert_eq!((&seen["connected"], &seen["paired"]["public_address"]), (&json!(true), &json!("127.0.0.1")));
    let host = &seen["paired"]["host"];
    assert_eq!(host["name"], fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
    assert_eq!((&host["platform"], &host["service"]), (&json!("linux"), &json!(false)));
    assert!(host["runtimes"].as_array().unwrap().iter().all(|it| it["runtime"] != "shell"), "{host}");

    let project =
        owner.send("POST /v1/projects?wait=true", json!({"canvas_id": "own", "cloud": false})).await.ok();
    let (id, at) = (text(&project["id"]), format!("/v1/projects/{}", text(&project["id"])));
    let (admin, member) = (owner.person(&id, "ann", "admin").await, owner.person(&id, "mel", "member").await);
    let wanted = json!({"name": "coder", "runtime": "acp", "machine_id": machine});
    assert_eq!(admin.send(&format!("POST {at}/agents"), wanted.clone()).await.status, 403);
    let agent = owner.send(&format!("POST {at}/agents"), wanted).await.ok();
    let request = |prompt: &str| json!({"agent_id": agent["id"], "prompt": prompt});
    let refused = owner.send(&format!("POST {at}/requests"), request("touch early")).await;
    assert_eq!(refused.refusal(), (409, "machine_not_approved"));
    assert_eq!(admin.call(&format!("POST {path}/approve")).await.status, 403);
    assert_eq!(owner.call(&format!("POST {path}/approve")).await.ok()["state"], "approved");

    // The owner's own request needs no approval, and another's needs the owner's.
    let prompt = format!("touch mine; {}", steps(&[json!({"say": "Done."})]));
    let own =
        owner.send(&format!("POST {at}/requests?wait=true&timeout_seconds=120"), request(&prompt)).await.ok();
    assert_eq!(own["state"], "completed", "{own}");
    let desk = Desk { project: server.client.get(&id.parse().unwrap()).await.unwrap(), server };
    let send = async |prompt: &str| {
        text(&member.send(&format!("POST {at}/requests"), request(prompt)).await.ok()["id"]).parse().unwrap()
    };
    let denied = send("touch denied").await;
    assert_eq!(desk.finish(&denied, Decision::Deny).await.code(), "request_denied");
    let prompt = format!("touch theirs; {}", steps(&[json!({"say": "Done too."})]));
    let theirs = send(&prompt).await;
    let approval = desk.pending(&theirs).await;
    let asked = &approval.permission;
    assert_eq!(
        (asked.about, asked.needs, asked.command.as_ref()),
        (Subject::Request, Approver::Owner, Some(&prompt))
    );
    assert_eq!(desk.request(&theirs).await.state, RequestState::AwaitingApproval);
    let decide = format!("POST {at}/approvals/{}", approval.id);
    assert_eq!(admin.send(&decide, json!({"decision": "allow"})).await.status, 403);
    assert_eq!(computer.files(), ["mine"]);
    owner.send(&decide, json!({"decision": "allow"})).await.ok();
    assert_eq!(desk.finish(&theirs, Decision::Deny).await.said(), "Done too.");
    assert_eq!(computer.files(), ["mine", "theirs"]);

    // One that ignores SIGTERM, and one whose holder is killed.
    let stubborn =
        "trap '' TERM; setsid sleep 600 >/dev/null 2>&1 & echo $! >stray; echo $$ >main; sleep 600";
    let running = owner.send(&format!("POST {at}/requests"), request(stubborn)).await.ok();
    let pids = [computer.pid_in("stray").await, computer.pid_in("main").await];
    assert_eq!(owner.call(&format!("POST {path}/revoke")).await.ok()["state"], "revoked");
    assert_eq!(computer.exit_code().await, 3);
    assert!(computer.printed().contains("This machine was revoked."), "{}", computer.printed());
    assert!(!pids.into_iter().any(process::is_alive));
    assert_eq!(
        desk.request(&text(&running["id"]).parse().unwrap()).await.reason.unwrap().code,
        "machine_revoked"
    );
    assert_eq!(
        owner.send(&format!("POST {at}/requests"), request("x")).await.refusal(),
        (409, "machine_revoked")
    );
    assert_eq!(owner.call(&format!("POST {path}/approve")).await.refusal(), (409, "machine_revoked"));
    assert!(computer.fail(&["run"]).contains("revoked"));

    let project = desk.server.close(&desk.project).await;
    assert_eq!((project.cloud, project.machine, project.repository), (false, None, None));
    assert_eq!(process::machines_in(&desk.server.data_dir), []);
    assert_eq!(fs::read_dir(desk.server.data_dir.join("repositories")).into_iter().flatten().count(), 0);
    let key = fs::read_to_string(computer.profile().join("key")).unwrap();
    let stored =
        ["berth.db", "berth.db-wal"].map(|name| fs::read(desk.server.data_dir.join(name)).unwrap()).concat();
    for place in [
        String::from_utf8_lossy(&stored).into_owned(),
        desk.server.log(),
        computer.succeed(&["logs", "--bodies"]),
    ] {
        assert!(!place.contains(key.trim()) && !place.contains(&code));
    }
}

#[tokio::test]
async fn a_project_without_a_cloud_machine_says_so_and_a_code_expires() {
    let server = embedded(&[]).await;
    let operator = Who::operator(&server);
    let brief = operator.send("POST /v1/pairings", json!({"ttl_seconds": 1})).await.ok();
    let create = "POST /v1/projects?wait=true";
    let wrong = operator.send(create, json!({"canvas_id": "a", "cloud": false, "setup": ["true"]})).await;
    assert!(wrong.status == 400 && text(&wrong.body["detail"]).contains("`setup`"), "{}", wrong.body);
    operator.call("PUT /v1/pause").await.ok();
    let project = operator.send(create, json!({"canvas_id": "a", "cloud": false})).await.ok();
    assert_eq!(operator.send(create, json!({"canvas_id": "a", "cloud": true})).await.status, 409);
    let at = format!("/v1/projects/{}", text(&project["id"]));
    for (method, route, body, status) in [
        ("POST", "exec", json!({"command": ["true"]}), 409),
        ("POST", "terminals", json!({}), 409),
        ("POST", "previews", json!({"port": 80}), 409),
        ("POST", "checkpoints", json!({}), 409),
        ("POST", "repository", json!({}), 409),
        ("PUT", "files/a", json!({}), 409),
        ("PUT", "credentials/A", json!({"value": "a long enough value"}), 400),
        ("POST", "agents", json!({"name": "a", "runtime": "shell"}), 400),
    ] {
        let reply = operator.send(&format!("{method} {at}/{route}"), body).await;
        assert!(
            reply.status == status && text(&reply.body["detail"]).contains("`cloud: false`"),
            "{route}: {}",
            reply.body
        );
    }

    let read = format!("GET /v1/pairings/{}", text(&brief["id"]));
    wait::until("the code to expire", async || (operator.call(&read).await.status == 404).then_some(()))
        .await;
    let (computer, code) = (Computer::new(), text(&brief["code"]));
    assert!(computer.fail(&["pair", &server.url, &code]).contains("expired"));
    assert!(computer.fail(&["pair", &server.url, &code[1..]]).contains("incomplete"));
    assert!(computer.fail(&["run"]).contains("not paired"));
    assert_eq!(operator.with_key(&code).call("GET /v1/me").await.status, 401);
}

#[tokio::test]
async fn paired_and_cloud_agents_share_a_project_and_a_close_stops_both() {
    let server = embedded(&[]).await;
    let mut create = CreateProject::new("mixed");
    create.env = Some([("FROM_SERVER".into(), "1".into())].into());
    let project = server.open_with(&create).await;
    let Pair { desk, mut computer, machine, agent } =
        Pair::in_project(server, project, AgentRuntime::Shell).await;
    let (server, client, project) = (&desk.server, &desk.server.client, &desk.project);
    let cloud = desk.agent(&CreateAgent::new("cloud", AgentRuntime::Shell)).await;
    let prompt = "echo \"$PWD $FROM_SERVER\"";
    let said = async |agent| desk.ask(agent, prompt).await.payloads("command")[0]["output"].clone();
    assert_eq!(said(&cloud).await, "/workspace 1\n");
    assert_eq!(said(&agent).await, format!("{} \n", computer.work().display()));

    let other = server.open_with(&computer::without_cloud("other")).await;
    let mut second = CreateAgent::new("second", AgentRuntime::Shell);
    second.machine_id = Some(machine.clone());
    let refusal = client.create_agent(&other.id, &second).await.unwrap_err();
    assert_eq!(refusal.problem().unwrap().code, "machine_in_use");
    let kinds = Who::operator(server).listed("/v1/machines", "kind").await;
    assert_eq!(kinds, ["cloud", "paired"]);
    let mut terminal = berth_client::CreateTerminal::default();
    terminal.agent_id = Some(agent.clone());
    let refusal = client.create_terminal(&project.id, &terminal).await.unwrap_err();
    assert_eq!(refusal.problem().unwrap().code, "machine_is_paired");

    // A request waits for a machine that is off, and the one that a restart cut short is not run again.
    let cut_short = desk.send(&agent, "echo $$ >first; sleep 600").await;
    let first = computer.pid_in("first").await;
    computer.stop().await;
    assert_eq!(desk.finish(&cut_short, Decision::Deny).await.code(), "machine_restarted");
    assert!(!process::is_alive(first));
    let queued = desk.send(&agent, "echo $$ >second; sleep 600").await;
    computer.start();
    let second = computer.pid_in("second").await;
    assert_eq!(server.close(project).await.state, ProjectState::Closed);
    assert_eq!(desk.request(&queued).await.reason.unwrap().code, "project_closed");
    wait::until("its command to end", async || (!process::is_alive(second)).then_some(())).await;
    assert_eq!(client.machine(&machine).await.unwrap().state, MachineState::Approved);
}

#[tokio::test]
async fn on_postgresql_any_replica_serves_a_request_keeps_it_from_idling_and_deletes_the_machine() {
    let installation = Installation::start(&[("BERTH_CLOSE_PATIENCE", "1s")]).await;
    let [near, far] = installation.replicas;
    let project = near.open_with(&computer::without_cloud("own")).await;
    let Pair { desk, mut computer, machine, agent } =
        Pair::in_project(near, project, AgentRuntime::Shell).await;
    let (near, desk) = (desk.server, Desk { server: far, project: desk.project });
    let (far, project) = (&desk.server, &desk.project);
    wait::until("the other replica to know", async || {
        far.client.machine(&machine).await.ok().filter(|it| it.connected)
    })
    .await;

    let request = desk.send(&agent, "echo $$ >pid; until [ -e go ]; do sleep 0.05; done").await;
    computer.pid_in("pid").await;
    let (operator, brief) = (Who::operator(far), json!({"idle_timeout_seconds": 1}));
    let witness = near.open_with(&computer::without_cloud("witness")).await;
    for project in [project, &witness] {
        operator.send(&format!("PATCH /v1/projects/{}", project.id), brief.clone()).await.ok();
    }
    far.until(&witness, "a project with no request to idle", is(ProjectState::Closed)).await;
    fs::write(computer.work().join("go"), "").unwrap();
    assert_eq!(desk.finish(&request, Decision::Deny).await.request.state, RequestState::Completed);
    far.until(project, "it to idle then", is(ProjectState::Closed)).await;

    far.client.delete_machine(&machine).await.unwrap();
    assert_eq!(computer.exit_code().await, 3);
    assert_eq!(operator.listed("/v1/machines", "id").await, [""; 0]);
}
