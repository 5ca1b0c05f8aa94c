//! The edits and tools of an agent that speaks the Agent Client Protocol. The real ones are in `runtimes`.

use std::net::TcpListener;

use berth_client::{CreateReservation, Decision};
use berth_harness::scripted::steps;
use serde_json::{Value, json};

use super::assert_says;
use crate::{
    berth::{clone, embedded},
    runtimes::{Desk, Done},
};

fn call(id: &str, kind: &str, paths: &[impl AsRef<str>]) -> Value {
    let locations: Vec<_> = paths.iter().map(|path| json!({ "path": path.as_ref() })).collect();
    json!({ "toolCallId": id, "kind": kind, "locations": locations })
}

/// Tells of a call that is over, and was not asked for.
fn did(mut call: Value) -> Value {
    (call["sessionUpdate"], call["status"]) = ("tool_call_update".into(), "completed".into());
    json!({ "update": call })
}

fn edit(id: &str, path: &str, script: &str) -> Value {
    json!({ "ask": call(id, "edit", &[path]), "then": script })
}

fn notices(done: &Done) -> Vec<Value> {
    done.payloads("notice").iter().map(|notice| notice["code"].clone()).collect()
}

#[tokio::test]
async fn an_edit_waits_for_the_holder_and_never_undoes_its_work() {
    let desk = Desk::open().await;
    let (server, project) = (&desk.server, &desk.project);
    let (ann, agent) = (desk.shell("Ann").await, desk.scripted("resume").await);

    // The first edit was worked out before Ann's, and the second after reading it.
    let anns = desk.pause(&ann, "berthd reserve poem; echo ann >poem", "").await;
    let script = [
        edit("blind", "poem", "echo mine >poem"),
        edit("stubborn", "poem", "echo mine >poem"),
        did(call("read", "read", &["poem"])),
        edit("informed", "poem", "echo mine >>poem"),
    ];
    let request = desk.send(&agent, &steps(&script)).await;
    assert_says(&desk.until_it_waits(&request).await, &["600 s", "Ann", "poem"]);
    desk.go_on(anns).await;
    let done = desk.finish(&request, Decision::Allow).await;
    assert_eq!(notices(&done), ["edit_waiting", "edit_refused", "edit_refused"]);
    assert_says(&done.said(), &["reject_once file_changed: ", "`poem`", ";allow_once;"]);

    // A file that the holder left alone is edited at the first try.
    let anns = desk.pause(&ann, "berthd reserve poem", "").await;
    let script = [did(call("read", "read", &["poem"])), edit("edit", "poem", "echo more >>poem")];
    let request = desk.send(&agent, &steps(&script)).await;
    desk.until_it_waits(&request).await;
    desk.go_on(anns).await;
    assert_eq!(desk.finish(&request, Decision::Allow).await.said(), "allow_once;");

    // Nothing is held before the approval, so Ann gets in between.
    let request = desk.send(&agent, &steps(&[edit("late", "poem", "echo mine >poem")])).await;
    desk.pending(&request).await;
    desk.go_on(desk.pause(&ann, "berthd reserve --wait 60 poem", "echo meanwhile >>poem").await).await;
    desk.until_held(&[]).await;
    assert_says(&desk.finish(&request, Decision::Allow).await.said(), &["file_changed"]);

    // Only a command that names the file counts as reading it again.
    let ran = |command: &str| {
        did(
            json!({"toolCallId": command, "kind": "execute", "title": command, "rawInput": {"command": command}}),
        )
    };
    let script = [
        did(call("read", "read", &["poem"])),
        json!({"ask": call("another's", "other", &["x"]), "then": "echo between >>poem"}),
        ran("date"),
        edit("stale", "poem", "echo mine >poem"),
        ran("cat poem"),
        edit("fresh", "poem", "sed -i /between/d poem"),
    ];
    let request = desk.send(&agent, &steps(&script)).await;
    let done = desk.finish(&request, Decision::Allow).await;
    assert_says(&done.said(), &["allow_once;reject_once file_changed: ", ";allow_once;"]);

    // The file that is held comes after all that a timeline shows, and that one reservation takes.
    let pat = desk.person().await;
    let pats = pat.reserve(&project.id, &CreateReservation::new(["many/250"])).await.unwrap();
    let many: Vec<_> = (1..=250).map(|n| format!("many/{n:03}")).chain(["/tmp/outside".into()]).collect();
    let request = desk.send(&agent, &steps(&[json!({ "ask": call("many", "delete", &many) })])).await;
    assert_says(&desk.until_it_waits(&request).await, &["Pat", "many/250"]);
    assert_eq!(desk.cancel(&request).await.code(), "cancelled");
    pat.release(&project.id, &pats.id).await.unwrap();
    desk.until_held(&[]).await;

    // Ann holds one file and waits for the other, so waiting for her would never end.
    let anns = desk.pause(&ann, "berthd reserve one", "berthd reserve --wait 600 two").await;
    let (first, second) = (edit("two", "two", "touch /tmp/has-two"), edit("one", "one", "touch one"));
    let script = format!("{}until [ -e /tmp/go ]; do sleep 0.1; done\n{}", steps(&[first]), steps(&[second]));
    let request = desk.send(&agent, &script).await;
    desk.decide(&desk.pending(&request).await, Decision::Allow).await;
    desk.until("test -e /tmp/has-two").await;
    server.bash(project, &format!("echo >{}", anns.gate)).await;
    desk.until_queued(&pat, 1).await;
    server.bash(project, "touch /tmp/go").await;
    let done = desk.finish(&request, Decision::Allow).await;
    assert_says(&done.said(), &["reject_once reservation_deadlock", "Ann"]);
    assert_says(&json!(done.payloads("notice").last()).to_string(), &["edit_refused", "Ann"]);
    assert_eq!(desk.finish(&anns.request, Decision::Deny).await.code(), "");

    let forge = clone(&server.close(project).await);
    assert_eq!(forge.bash("git ls-files; cat poem"), "poem\nann\nmine\nmore\nmeanwhile\n");
}

#[tokio::test]
async fn an_agent_has_the_tools_and_what_it_edits_unasked_is_reserved_or_told() {
    let desk = Desk::open().await;
    let (ann, agent) = (desk.shell("Ann").await, desk.scripted("load").await);
    // Ann is wide awake, so only the agent's own word can tell whose the change is.
    desk.pause(&ann, "berthd reserve anns; (while sleep 0.05; do :; done) & :", "").await;
    let tool =
        |name, arguments| json!({ "mcp": "tools/call", "with": { "name": name, "arguments": arguments } });
    let script = steps(&[
        json!({ "mcp": "tools/list" }),
        tool("reserve", json!({ "paths": ["a", "/workspace/b/"] })),
        tool("reserve", json!({ "paths": ["anns"], "wait_seconds": 1 })),
        tool("reserve", json!({ "paths": ["../x"] })),
        tool("reservations", json!({})),
        tool("release", json!({ "reservations": ["anns"] })),
        tool("release", json!({})),
        tool("release", json!({ "reservations": ["a"] })),
    ]);
    // The second time, the conversation is a loaded one.
    for _ in 0..2 {
        let done = desk.ask(&agent, &script).await;
        let results: Vec<Value> =
            done.said().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let names: Vec<_> = results[0]["tools"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
        assert_eq!(names, ["release", "reservations", "reserve"]);
        let expected: [(bool, &[&str]); 7] = [
            (false, &["Reserved a, b/", "until the request ends"]),
            (true, &["Ann", "reservation_conflict"]),
            (true, &["outside the workspace"]),
            (false, &["Ann", "scripted load", "a, b/"]),
            (true, &["held by Ann"]),
            (true, &["Either name"]),
            (false, &["Released a, b/"]),
        ];
        assert_eq!(results.len(), 1 + expected.len());
        for (result, (failed, words)) in results[1..].iter().zip(expected) {
            assert_eq!(result["isError"] == true, failed, "{result}");
            assert_says(result["content"][0]["text"].as_str().unwrap(), words);
        }
        desk.ask(&agent, &steps(&[json!({ "exit": 0 })])).await;
    }

    let mut impostor = call("tool", "other", &[""; 0]);
    impostor["title"] = "mcp__berth__reserve".into();
    impostor["_meta"] =
        json!({ "gemini-cli": { "mcp": { "server_name": "berth", "tool_name": "reserve" } } });
    assert_eq!(desk.ask(&agent, &steps(&[json!({ "ask": impostor })])).await.asked.len(), 1);

    let unasked = steps(&[did(call("free", "edit", &["free"])), did(call("taken", "edit", &["anns"]))]);
    let request = desk.send(&agent, &format!("touch free anns; {unasked}sleep 1000")).await;
    desk.until_held(&["Ann: anns", "scripted load: free"]).await;
    let bypass = desk.bypass("anns").await;
    assert_eq!([&bypass["holder"]["name"], &bypass["writer"]["name"]], ["Ann", "scripted load"]);
    assert_says(
        &json!(desk.cancel(&request).await.payloads("notice")).to_string(),
        &["edit_unreserved", "Ann"],
    );
}

#[tokio::test]
async fn an_edit_is_refused_while_the_arbiter_is_down_and_goes_ahead_if_there_is_none() {
    let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    for (variable, code, edited) in [
        (
            ("BERTH_ARBITER_URL", closed.as_str()),
            "arbiter_unavailable",
            "reject_once arbiter_unavailable: The arbiter",
        ),
        (("BERTH_ARBITER", "false"), "no_arbiter", "allow_once;"),
    ] {
        let server = embedded(&[variable]).await;
        let desk = Desk { project: server.open("down").await, server };
        let said =
            desk.output(&desk.shell("Ann").await, "berthd reserve --wait 600 a; echo $? | tee status").await;
        assert_says(&said, &[code, "\n4\n"]);
        let script = steps(&[edit("outside", "/tmp/a", "true"), edit("inside", "a", "touch a")]);
        let said = desk.ask(&desk.scripted("").await, &script).await.said();
        assert!(said.starts_with(&format!("allow_once;{edited}")), "{said}");
        let files = clone(&desk.server.close(&desk.project).await).bash("git ls-files");
        assert_eq!(files, if code == "no_arbiter" { "a\nstatus\n" } else { "status\n" });
    }
}
