//! `berthd reserve`, `release` and `reservations`, and whom the daemon takes their caller for.

use berth_client::{Arbiter, CreateProject, CreateReservation, CreateTerminal, Decision};
use berth_harness::{process, user::SETTLED, wait};
use futures::TryStreamExt;
use nix::sys::signal::Signal;
use serde_json::Value;

use super::assert_says;
use crate::{berth::embedded, runtimes::Desk};

impl Desk {
    pub(super) async fn until_queued(&self, arbiter: &Arbiter, count: usize) {
        wait::until(&format!("{count} to be in the queue"), async || {
            let now = arbiter.follow(&self.project.id).await.ok()?.try_next().await.ok()??;
            (now.waiting.len() == count).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn the_commands_reserve_release_list_and_say_what_is_wrong() {
    let server = embedded(&[]).await;
    let mut request = CreateProject::new("commands");
    request.env = Some([("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into());
    let desk = Desk { project: server.open_with(&request).await, server };
    let (ann, bob) = (desk.shell("Ann").await, desk.shell("Bob").await);
    desk.server.bash(&desk.project, "mkdir -p src/deep; ln -s src/deep alias; ln -s /tmp out").await;

    let holding = desk.pause(&ann, "cd src; berthd reserve ../alias new/ a.txt /workspace/b", "").await;
    let [held] = &desk.held().await[..] else { panic!("not one reservation") };
    assert_eq!(held.paths, ["b", "src/a.txt", "src/deep/", "src/new/"]);
    assert_eq!((held.holder.id.as_str(), held.request_id.as_ref()), (ann.as_str(), Some(&holding.request)));

    let (release_anns, as_ann) = (format!("release {}", held.id), format!("reserve --agent {ann} b"));
    let cases: &[(&str, u8, &[&str])] = &[
        ("reservations", 0, &[held.id.as_str(), "Ann", "b, src/a.txt"]),
        ("reserve mine alias/x", 3, &["Ann", "src/deep/", "reservation_conflict"]),
        ("reserve --wait 1 src", 3, &["waiting: ", "Ann"]),
        ("reserve --json b", 3, &[r#""code":"reservation_conflict""#, r#""name":"Ann""#]),
        ("release --all", 0, &["You hold nothing."]),
        ("release b", 1, &["held by Ann"]),
        (&release_anns, 1, &["held by Ann"]),
        ("release mine", 1, &["no reservation of `mine`"]),
        ("reserve mine src2/x", 0, &["Reserved mine, src2/x as ", "until the request ends"]),
        ("reserve --json also", 0, &[r#""paths":["also"]"#, r#""fence":"#]),
        ("release also b", 1, &["held by Ann"]),
        ("release src2/", 0, &["Released mine, src2/x"]),
        ("release --json --all", 0, &[r#"{"items":[{"#, r#"["also"]"#]),
        ("reserve out/x", 2, &["`out/x` is outside the workspace"]),
        ("reserve ''", 2, &["is empty"]),
        ("reserve $(seq 101)", 2, &["1 to 100 paths"]),
        ("reserve --ttl 0 x", 2, &["1 to 86400"]),
        ("reserve --wait 601 x", 2, &["at most 600"]),
        ("reserve", 2, &["Usage"]),
        ("release --all x", 2, &["Usage"]),
        (&as_ann, 2, &["unexpected argument"]),
    ];
    // All that a program could say of itself is Ann's.
    let mut script = format!(
        "export HOME=/var/lib/berth/agents/{ann}/home BERTH_AGENT_ID={ann} BERTH_REQUEST_ID={}\n",
        holding.request
    );
    script.extend(
        cases.iter().map(|(args, ..)| format!("berthd {args} >>/tmp/said 2>&1; echo \"=$?#\" >>/tmp/said\n")),
    );
    desk.output(&bob, &script).await;
    let said = desk.server.bash(&desk.project, "cat /tmp/said").await;
    assert_eq!(said.matches("#\n").count(), cases.len());
    for (said, (args, status, words)) in said.split("#\n").zip(cases) {
        assert!(said.ends_with(&format!("={status}")), "{args}: {said}");
        assert_says(said, words);
    }

    for args in ["reserve x", "release --all"] {
        let refused = desk.server.try_bash(&desk.project, &format!("berthd {args}")).await;
        assert_eq!(refused.exit_code, 1);
        assert_says(&refused.stderr, &["not_an_agent", "arbiter's API"]);
    }
    desk.until_held(&["Ann: b src/a.txt src/deep/ src/new/"]).await;
    desk.go_on(holding).await;
    desk.until_held(&[]).await;

    let cancelled = desk.pause(&ann, "berthd reserve .", "").await;
    desk.until_held(&["Ann: ./"]).await;
    desk.cancel(&cancelled.request).await;
    desk.until_held(&[]).await;
}

#[tokio::test]
async fn a_process_is_its_agents_however_it_was_started() {
    let desk = Desk::open().await;
    let (server, project) = (&desk.server, &desk.project);
    let ann = desk.shell("Ann").await;
    let orphan = |then: &str| format!("(env -i setsid sh -c '{then}' >/dev/null 2>&1 &)");
    let reserve = |name: &str| format!("/opt/berth/bin/berthd reserve /workspace/{name}");
    let later = |name: &str| orphan(&format!("read _ </tmp/{name}; {}", reserve(name)));
    let wake = async |name: &str| server.bash(project, &format!("echo >/tmp/{name}")).await;
    server.bash(project, "cd /tmp; mkfifo left typed stray survivor").await;

    desk.output(&ann, &format!("{}; {}", later("left"), later("survivor"))).await;
    let running = desk.pause(&ann, &orphan(&reserve("forked")), "").await;
    desk.until_held(&["Ann: forked"]).await;
    wake("left").await;
    desk.until_held(&["Ann: forked", "Ann: left"]).await;

    let terminal = async |agent, script: String| {
        let mut request = CreateTerminal::default();
        (request.agent_id, request.command) = (agent, Some(vec!["sh".into(), "-c".into(), script]));
        server.client.create_terminal(&project.id, &request).await.unwrap().id
    };
    let script = format!("{}; {}; touch /tmp/open; sleep 1000", later("typed"), later("stray"));
    let anns = terminal(Some(ann.clone()), script).await;
    desk.until("test -e /tmp/open").await;
    wake("typed").await;
    desk.until_held(&["Ann: forked", "Ann: left", "Ann: typed"]).await;
    let requests: Vec<_> = desk.held().await.into_iter().map(|it| it.request_id).collect();
    assert_eq!(requests, [Some(running.request.clone()), None, None]);
    terminal(None, "berthd reserve x --json >/tmp/persons".into()).await;
    desk.until("grep -q not_an_agent /tmp/persons").await;

    desk.go_on(running).await;
    desk.until_held(&["Ann: left", "Ann: typed"]).await;
    server.client.delete_terminal(&project.id, &anns).await.unwrap();
    wake("stray").await;
    desk.until_held(&["Ann: left", "Ann: typed", "Ann: stray"]).await;

    let worker = desk.worker().unwrap();
    process::signal(worker, Signal::SIGKILL);
    wait::until("a new daemon", async || desk.worker().filter(|&new| new != worker)).await;
    desk.output(&ann, "true").await;
    wake("survivor").await;
    desk.until_held(&["Ann: left", "Ann: typed", "Ann: stray", "Ann: survivor"]).await;

    server.client.delete_agent(&project.id, &ann).await.unwrap();
    desk.until_held(&[]).await;
}

#[tokio::test]
async fn waits_hold_nothing_up_end_with_their_command_and_outlast_the_orchestrator() {
    let mut desk = Desk::open().await;
    let (ann, pat) = (desk.shell("Ann").await, desk.person().await);
    let id = desk.project.id.clone();
    let pats = pat.reserve(&id, &CreateReservation::new(["src/"])).await.unwrap();

    // More than the daemon's socket takes callers, and than the gateway takes other calls.
    let many = "for n in $(seq 18); do berthd reserve --wait 600 src/$n 2>/dev/null & all=\"$all $!\"; done";
    let mut waiting = Vec::new();
    for agent in [&ann, &desk.shell("Bob").await] {
        waiting.push(desk.pause(agent, many, "kill $all; sleep 1000").await);
    }
    desk.until_queued(&pat, 36).await;
    desk.server.bash(&desk.project, "echo work >saved; git ls-remote origin").await;
    assert!(desk.server.client.checkpoint(&id, SETTLED).await.unwrap().pushed);
    for (paused, left) in waiting.iter().zip([18, 0]) {
        desk.server.bash(&desk.project, &format!("echo >{}", paused.gate)).await;
        desk.until_queued(&pat, left).await;
        desk.cancel(&paused.request).await;
    }

    // The second command runs once the orchestrator has gone, which the host tells it.
    let script = "berthd reserve --wait 600 src/a & until [ -e down ]; do sleep 0.1; done; \
                  berthd reserve --json --wait 600 other >/tmp/refused; echo $? >status; wait $!";
    let patient = desk.send(&ann, script).await;
    desk.until_queued(&pat, 1).await;
    desk.server.stop().await;
    let workspace = crate::berth::workspace(&desk.server, &desk.project);
    std::fs::write(workspace.join("down"), "").unwrap();
    let status = async || std::fs::read_to_string(workspace.join("status")).ok().filter(|it| !it.is_empty());
    assert_eq!(wait::until("the command to give up", status).await, "4\n");
    desk.server.start_again().await;
    desk.until_queued(&pat, 1).await;
    pat.release(&id, &pats.id).await.unwrap();
    let done = desk.finish(&patient, Decision::Deny).await;
    assert_says(done.payloads("command")[0]["output"].as_str().unwrap(), &["Pat", "Reserved src/a"]);
    let refused: Value =
        serde_json::from_str(&desk.server.bash(&desk.project, "cat /tmp/refused").await).unwrap();
    assert_eq!(refused["code"], "machine_disconnected");
}
