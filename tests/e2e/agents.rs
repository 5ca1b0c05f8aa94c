//! The machine's side of agents and requests, with the `shell` runtime.

mod files;
mod restarts;
mod secrets;

use berth_client::Project;
use berth_harness::{server::Server, wait};
use serde_json::{Value, json};

use crate::{
    berth::{embedded, workspace},
    callers::{Reply, Who, text},
};

/// Leaves four processes called `sleep 7001`, each of which has slipped away in its own manner.
const SCATTER: &str = "sleep 7001 & (sleep 7001 &); (setsid sh -c 'sleep 7001 &' &)
                       (trap '' TERM; env -i setsid sleep 7001 &)";

/// A running project, and what a user does with its agents.
struct Site {
    server: Server,
    project: Project,
}

impl Site {
    async fn open() -> Self {
        let server = embedded(&[]).await;
        Self { project: server.open("agents").await, server }
    }

    /// `operation` is a method and a path within the project.
    fn request(&self, operation: &str) -> reqwest::RequestBuilder {
        let operation = operation.replacen(' ', &format!(" /v1/projects/{}", self.project.id), 1);
        Who::operator(&self.server).request(&operation)
    }

    async fn call(&self, operation: &str) -> Value {
        Reply::to(self.request(operation)).await.ok()
    }

    async fn create(&self, path: &str, body: Value) -> String {
        text(&Reply::to(self.request(&format!("POST {path}")).json(&body)).await.ok()["id"])
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        self.call(&format!("GET {path}")).await["items"].as_array().unwrap().clone()
    }

    async fn agent(&self, name: &str) -> String {
        self.create("/agents", json!({"name": name, "runtime": "shell"})).await
    }

    async fn ask(&self, agent: &str, prompt: &str) -> String {
        self.create("/requests", json!({"agent_id": agent, "prompt": prompt})).await
    }

    /// Its state, with its reason's code if it has one.
    async fn end_of(&self, request: &str) -> String {
        let ended = self.call(&format!("GET /requests/{request}?wait=true&timeout_seconds=120")).await;
        let code = ended["reason"]["code"].as_str().unwrap_or_default();
        format!("{} {code}", text(&ended["state"])).trim().to_owned()
    }

    async fn events(&self, request: &str) -> Vec<Value> {
        let events = self.list(&format!("/events?request_id={request}&limit=500")).await;
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{events:?}");
        events
    }

    async fn payloads(&self, request: &str, kind: &str) -> Vec<Value> {
        let events = self.events(request).await.into_iter();
        events.filter(|event| event["type"] == kind).map(|mut event| event["payload"].take()).collect()
    }

    /// What the one command of a request that completes has printed.
    async fn output_of(&self, request: &str) -> String {
        let (ending, commands) = (self.end_of(request).await, self.payloads(request, "command").await);
        assert_eq!((ending.as_str(), commands.len()), ("completed", 1), "{commands:?}");
        text(&commands[0]["output"])
    }

    async fn run(&self, agent: &str, prompt: &str) -> String {
        self.output_of(&self.ask(agent, prompt).await).await
    }

    async fn bash(&self, script: &str) -> String {
        self.server.bash(&self.project, script).await
    }

    async fn until_exists(&self, file: &str) {
        let path = workspace(&self.server, &self.project).join(file);
        wait::until(file, async || path.exists().then_some(())).await;
    }

    async fn sleepers(&self, seconds: u32) -> usize {
        let count = format!(
            r"grep -lazxP {seconds} /proc/[0-9]*/cmdline 2>/dev/null | xargs -r grep -lazx sleep | wc -l"
        );
        self.bash(&format!("{{ {count}; }} 2>/dev/null || true")).await.trim().parse().unwrap()
    }

    async fn until_sleepers(&self, seconds: u32, count: usize) {
        wait::until("the sleepers", async || (self.sleepers(seconds).await == count).then_some(())).await;
    }
}

#[tokio::test]
async fn a_request_ends_as_its_command_does_and_shows_its_last_lines() {
    let site = Site::open().await;
    let agent = site.agent("a").await;
    assert_eq!(
        site.run(&agent, "pwd; echo err >&2; cat; printf 'end\\377'").await,
        "/workspace\nerr\nend\u{fffd}"
    );

    let long = site.ask(&agent, "seq 500000\nexit 3").await;
    assert_eq!(site.end_of(&long).await, "failed command_failed");
    let last: String = (499_961..=500_000).map(|number| format!("{number}\n")).collect();
    let expected = json!({"command": "seq 500000", "exit_code": 3, "output": last, "truncated": true});
    assert_eq!(site.payloads(&long, "command").await, [expected]);

    for (prompt, exit_code) in [("kill 0", 143), ("kill -9 $PPID; sleep 1000", 137), ("--help", 127)] {
        let request = site.ask(&agent, prompt).await;
        assert_eq!(site.end_of(&request).await, "failed command_failed", "{prompt}");
        assert_eq!(site.call(&format!("GET /requests/{request}")).await["exit_code"], exit_code, "{prompt}");
    }
    site.run(&agent, "(until [ -e go ]; do sleep 0.02; done; seq 100000 && touch done) &").await;
    site.run(&agent, "touch go").await;
    site.until_exists("done").await;
}

#[tokio::test]
async fn an_agent_takes_one_request_at_a_time_and_holds_up_no_other() {
    let site = Site::open().await;
    let (slow, other) = (site.agent("slow").await, site.agent("other").await);
    site.ask(&slow, "until [ -e go ]; do sleep 0.02; done; echo first >> log").await;
    let second = site.ask(&slow, "echo second >> log; cat log").await;
    site.run(&other, "echo other >> log; touch go").await;
    assert_eq!(site.output_of(&second).await, "other\nfirst\nsecond\n");
}

#[tokio::test]
async fn what_a_person_installs_is_every_agents_tool() {
    let site = Site::open().await;
    let agent = site.agent("a").await;
    for word in ["first", "second"] {
        site.bash(&format!(
            "rm -rf ~/.local; mkdir -p $NPM_CONFIG_PREFIX/bin; cd $_; echo 'echo {word}' > tool; chmod +x tool"
        ))
        .await;
        assert_eq!(site.run(&agent, "tool").await.trim(), word);
    }
}

#[tokio::test]
async fn a_cancel_or_a_timeout_kills_the_whole_tree_and_a_deletion_all_that_is_left() {
    let site = Site::open().await;
    let (agent, other) = (site.agent("a").await, site.agent("other").await);
    let home = site.run(&agent, "(setsid sleep 7002 &); printf %s $HOME").await;
    site.run(&other, "sleep 7003 &").await;

    let request = site.ask(&agent, &format!("echo begun; {SCATTER}; wait")).await;
    site.until_sleepers(7001, 4).await;
    site.call(&format!("POST /requests/{request}/cancel")).await;
    assert_eq!(site.end_of(&request).await, "cancelled cancelled");
    assert_eq!((site.sleepers(7001).await, site.sleepers(7002).await), (0, 1));
    assert_eq!(site.payloads(&request, "command").await[0]["output"], "begun\n");

    let slow = json!({"agent_id": agent, "prompt": "(setsid sleep 7001 &); yes", "timeout_seconds": 1});
    assert_eq!(site.end_of(&site.create("/requests", slow).await).await, "failed timed_out");
    assert_eq!(site.sleepers(7001).await, 0);

    let detached = ["sh", "-c", "setsid sleep 7002 & sleep 7002"];
    site.create("/terminals", json!({"agent_id": agent, "command": detached})).await;
    site.until_sleepers(7002, 3).await;
    site.call(&format!("DELETE /agents/{agent}")).await;
    site.until_sleepers(7002, 0).await;
    let machine = workspace(&site.server, &site.project).with_file_name("");
    let name = home.rsplit('/').find(|name| name.contains(&agent[4..])).expect("a home that is named for it");
    wait::until("its home to go", async || {
        let found = std::process::Command::new("find").arg(&machine).args(["-name", name]).output().unwrap();
        found.stdout.is_empty().then_some(())
    })
    .await;
    assert_eq!(site.sleepers(7003).await, 1);
}

#[tokio::test]
async fn a_shell_with_rules_runs_only_what_is_allowed() {
    let site = Site::open().await;
    let rules = json!([{"action": "ask", "command": "touch"}, {"action": "deny", "command": "mkdir"}]);
    let agent = site.create("/agents", json!({"name": "a", "runtime": "shell", "rules": rules})).await;
    assert_eq!(site.end_of(&site.ask(&agent, "mkdir denied").await).await, "failed permission_denied");
    let request = site.ask(&agent, "touch allowed").await;
    let approval =
        wait::until("the question", async || site.list("/approvals?state=pending").await.pop()).await;
    assert_eq!(site.bash("ls").await, "");
    site.create(&format!("/approvals/{}", text(&approval["id"])), json!({"decision": "allow"})).await;
    site.output_of(&request).await;
    assert_eq!(site.bash("ls").await, "allowed\n");
}
