//! A request runs once and ends, whatever restarts.

use std::fs;

use berth_harness::{process, scenarios::machine};
use nix::sys::signal::Signal;

use super::*;
use crate::berth::clone;

fn kill_worker(site: &Site) {
    let is_worker =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"\0worker\0"));
    let worker = process::of_machine(machine(&site.project)).into_iter().find(is_worker);
    process::signal(worker.expect("a worker"), Signal::SIGKILL);
}

/// Whether the machine has written down an ending that the store does not have.
fn holds_an_ending(site: &Site, request: &str) -> bool {
    let state = workspace(&site.server, &site.project).with_file_name("state");
    fs::read_to_string(state.join(format!("requests/{request}/entries")))
        .is_ok_and(|it| it.contains("\"ended\""))
}

#[tokio::test]
async fn what_happens_while_the_orchestrator_is_down_arrives_once_even_if_the_daemon_restarts_too() {
    let mut site = Site::open().await;
    let (agent, other) = (site.agent("a").await, site.agent("other").await);
    let waits =
        |name: &str| format!("echo ran >> {name}; until [ -e {name}.go ]; do sleep 0.02; done; echo {name}");
    let lasting = site.ask(&other, &waits("lasting")).await;
    site.until_exists("lasting").await;
    for (name, daemon_too) in [("one", false), ("two", true)] {
        let request = site.ask(&agent, &waits(name)).await;
        site.until_exists(name).await;
        site.server.kill();
        fs::write(workspace(&site.server, &site.project).join(format!("{name}.go")), "").unwrap();
        wait::until("the request to end", async || holds_an_ending(&site, &request).then_some(())).await;
        if daemon_too {
            kill_worker(&site);
        }
        site.server.start_again().await;
        assert_eq!(site.output_of(&request).await, format!("{name}\n"));
        assert_eq!(site.list(&format!("/artifacts?request_id={request}")).await.len(), 1);
        wait::until("the journal to go", async || (!holds_an_ending(&site, &request)).then_some(())).await;
        if !daemon_too {
            site.bash("touch lasting.go").await;
            assert_eq!(site.output_of(&lasting).await, "lasting\n");
        }
    }
    assert_eq!(site.bash("cat lasting one two").await, "ran\n".repeat(3));
}

#[tokio::test]
async fn a_restart_of_the_daemon_or_the_machine_fails_what_ran_and_the_queue_goes_on() {
    let site = Site::open().await;
    let agent = site.agent("a").await;
    site.run(&agent, "sleep 7002 &").await;
    for whole_machine in [false, true] {
        let prompt = format!("echo $BERTH_ATTACHMENTS >> log; {SCATTER}; wait");
        let body = json!({"agent_id": agent, "prompt": prompt, "attachments": [{"name": "a", "base64": ""}]});
        let request = site.create("/requests", body).await;
        let queued = site.ask(&agent, "test ! -e $(cat log) && wc -l < log && rm log").await;
        site.until_sleepers(7001, 4).await;
        if whole_machine {
            process::kill_machine(machine(&site.project));
        } else {
            kill_worker(&site);
        }
        assert_eq!(site.end_of(&request).await, "failed machine_restarted");
        assert_eq!(site.output_of(&queued).await, "1\n");
        assert_eq!((site.sleepers(7001).await, site.sleepers(7002).await), (0, usize::from(!whole_machine)));
    }
}

#[tokio::test]
async fn a_close_cancels_a_request_and_keeps_its_last_words_and_work() {
    let site = Site::open().await;
    let agent = site.agent("a").await;
    let prompt = "trap 'echo tidy > work; echo stopping; exit' TERM; sleep 7001 & wait";
    let request = site.ask(&agent, prompt).await;
    site.until_sleepers(7001, 1).await;
    let closed = site.server.close(&site.project).await;
    assert_eq!(site.end_of(&request).await, "cancelled project_closed");
    assert_eq!(site.payloads(&request, "command").await[0]["output"], "stopping\n");
    assert_eq!(clone(&closed).read("work").as_deref(), Some("tidy\n"));
    site.server.open("agents").await;
    assert_eq!(site.run(&agent, "cat work").await, "tidy\n");
}
