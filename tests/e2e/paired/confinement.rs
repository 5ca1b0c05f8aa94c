//! What an agent on a paired computer can reach, and its one way across.

use std::{
    fs,
    os::unix::{fs::symlink, net::UnixListener},
};

use berth_client::{AgentRuntime, Approver, CreateAgent, Decision, Rule, RuleAction, Subject, UpdateAgent};
use berth_harness::{process, scripted::steps, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::computer::{Computer, Pair, without_cloud};
use crate::{berth::embedded, callers::Who, runtimes::Desk};

async fn pair(computer: Computer, runtime: AgentRuntime, configure: impl FnOnce(&Computer)) -> Pair {
    let server = embedded(&[]).await;
    let (url, project) = (server.url.clone(), server.open_with(&without_cloud("own")).await);
    Pair::of(Desk { server, project }, computer, &url, &[], runtime, configure).await
}

#[tokio::test]
async fn an_agent_reaches_its_directory_its_home_the_tools_and_what_is_added_and_no_more() {
    let mut computer = Computer::new();
    let home = computer.home().display().to_string();
    for path in
        [".ssh/id", ".cargo/credentials.toml", ".cargo/bin/tool", "docs/a", "cache/a", ".codex/auth.json"]
    {
        computer.put(path, "text");
    }
    let _bus = UnixListener::bind(computer.home().join("bus")).unwrap();
    computer.env = vec![("PATH".into(), format!("{home}/.cargo/bin:{home}:.:/usr/bin:/bin"))];
    let configure = |computer: &Computer| {
        computer.allow_shell();
        computer.set("read", "['~/docs']");
        computer.set("write", "['~/cache']");
    };
    let Pair { desk, computer, agent, .. } = pair(computer, AgentRuntime::Shell, configure).await;
    let (profile, daemon) = (computer.profile().display().to_string(), computer.pid());
    let connect =
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{home}/bus\")'");
    let cases = [
        (true, "mkdir -p a/b && echo x >a/b/c && mv a/b/c a/ && git init -q a".into()),
        (true, "echo x >~/note && mktemp && cat /etc/passwd >/dev/null".into()),
        (true, format!("cat {home}/.cargo/bin/tool {home}/docs/a && echo x >{home}/cache/b")),
        (true, "python3 -c 'import socket; socket.socketpair(); socket.socket()'".into()),
        (false, format!("cat {home}/.ssh/id")),
        (false, format!("ln -s {home}/.ssh/id link && cat link")),
        (false, format!("ln {home}/.ssh/id hard")),
        (false, format!("ls {home}")),
        (false, format!("cat {home}/.cargo/credentials.toml")),
        (false, format!("cat {home}/.codex/auth.json")),
        (false, format!("echo x >{home}/.cargo/bin/tool")),
        (false, format!("echo x >{home}/docs/a")),
        (false, format!("python3 -c 'import os; os.truncate(\"{home}/.ssh/id\", 0)'")),
        (false, format!("cat {profile}/key")),
        (false, format!("echo >>{profile}/config.toml")),
        (false, format!("touch {profile}/waiting/1.allowed")),
        (false, format!("ls {profile}/agents/probe/home")),
        (false, format!("touch {home}/../planted")),
        (false, format!("cat /proc/{daemon}/task/*/environ 2>/dev/null | grep -q HOME")),
        (false, "grep -q '^CapEff:.*[1-9a-f]$' /proc/self/status".into()),
        (false, connect),
    ];
    let script =
        cases.iter().map(|(_, case)| format!("({case}) >/dev/null 2>&1 && echo true || echo false\n"));
    let done = desk.ask(&agent, &script.collect::<String>()).await;
    let output = done.payloads("command")[0]["output"].as_str().unwrap().to_owned();
    let found: Vec<_> =
        output.lines().zip(&cases).map(|(worked, (_, case))| (worked == "true", case.clone())).collect();
    assert_eq!(found, cases);

    let mut at_home = Computer::new().berthd(&["pair", &desk.server.url, "code"]);
    let said = at_home.current_dir(&home).env("HOME", &home).args(["--profile", "other"]).output().unwrap();
    assert!(String::from_utf8_lossy(&said.stderr).contains("holds your whole home"), "{said:?}");
}

#[tokio::test]
async fn each_crossing_needs_its_own_approval_from_the_owner_and_is_logged() {
    let computer = Computer::new();
    computer.put("outside", "the owner's own");
    let configure = |computer: &Computer| {
        computer.allow_shell();
        computer.set("rules", "[{action = 'allow'}]");
    };
    let Pair { desk, computer, agent, .. } = pair(computer, AgentRuntime::Shell, configure).await;
    let (client, id) = (&desk.server.client, &desk.project.id);
    let mut allow_all = UpdateAgent::default();
    allow_all.rules = Some(vec![Rule::new(RuleAction::Allow)]);
    client.update_agent(id, &agent, &allow_all).await.unwrap();

    let ask = "berthd ask -- sh -c 'cat \"$HOME/outside\"; echo . >>\"$HOME/count\"; exit 7'; echo \" $?\"\n";
    let request = desk.send(&agent, &ask.repeat(3)).await;
    let first = desk.pending(&request).await;
    assert_eq!((first.permission.about, first.permission.needs), (Subject::Crossing, Approver::Owner));
    assert!(ask.contains(first.permission.command.as_deref().unwrap()), "{first:?}");
    let admin = Who::operator(&desk.server).person(id.as_str(), "ann", "admin").await;
    let decide = |approval| format!("POST /v1/projects/{id}/approvals/{approval}");
    assert_eq!(admin.send(&decide(first.id.clone()), json!({"decision": "allow"})).await.status, 403);
    desk.decide(&first, Decision::Allow).await;
    admin.send(&decide(desk.pending(&request).await.id), json!({"decision": "deny"})).await.ok();
    let third = desk.pending(&request).await;
    computer.succeed(&["allow", &computer.waiting().await.0]);
    let decided = async || client.approval(id, &third.id).await.unwrap().decided_by;
    assert_eq!(wait::until("the server to hear of it", decided).await.id, "default");

    let output =
        desk.finish(&request, Decision::Deny).await.payloads("command").pop().unwrap()["output"].take();
    let denied = "berthd: the command did not run: it was denied\n 125\n";
    assert_eq!(output, format!("the owner's own 7\n{denied}the owner's own 7\n"));
    assert_eq!(fs::read_to_string(computer.home().join("count")).unwrap(), ".\n.\n");
    let log = fs::read_to_string(computer.profile().join("crossings.log")).unwrap();
    let count =
        |word| log.lines().filter(|line| line.contains(word) && line.contains("$HOME/outside")).count();
    assert_eq!(["wanted", "allowed", "exited with 7", "denied"].map(count), [3, 2, 2, 1], "{log}");

    let reserve = desk.send(&agent, "berthd reserve a; echo $?").await;
    let output =
        desk.finish(&reserve, Decision::Deny).await.payloads("command").pop().unwrap()["output"].take();
    assert!(
        output.as_str().unwrap().ends_with("takes no part in reservations. (no_arbiter)\n4\n"),
        "{output}"
    );

    // A mask could hide anything, so only the machine, which shows it all, can allow it. A cancel ends it.
    let hidden = "berthd ask -- sh -c 'A_TOKEN=x;echo${IFS}$$>pid; exec sleep 600'";
    let request = desk.send(&agent, hidden).await;
    let approval = desk.pending(&request).await;
    let refusal = client.decide_approval(id, &approval.id, Decision::Allow).await.unwrap_err();
    assert_eq!(refusal.problem().unwrap().code, "approve_at_machine");
    let (local, shown) = computer.waiting().await;
    assert!(shown.contains("x;echo"), "{shown}");
    computer.succeed(&["allow", &local]);
    let pid = computer.pid_in("pid").await;
    desk.cancel(&request).await;
    assert!(!process::is_alive(pid));
    assert!(computer.fail(&["allow", "../key"]).contains("nothing waits"));
}

#[tokio::test]
async fn the_projects_rules_can_tighten_the_machines_and_never_loosen_them() {
    let configure = |computer: &Computer| {
        computer.allow_scripted_agent();
        let allow = |command| format!("{{action = 'allow', command = '{command}'}}");
        computer.set(
            "rules",
            &format!("[{}, {}, {{action = 'deny', command = 'rm'}}]", allow("ls"), allow("date")),
        );
    };
    let Pair { desk, computer: _computer, agent, .. } =
        pair(Computer::new(), AgentRuntime::Acp, configure).await;
    let mut no_date = Rule::new(RuleAction::Deny);
    no_date.command = Some("date".into());
    let mut update = UpdateAgent::default();
    update.rules = Some(vec![Rule::new(RuleAction::Allow), no_date]);
    desk.server.client.update_agent(&desk.project.id, &agent, &update).await.unwrap();

    let ask = |command| json!({"ask": {"toolCallId": command, "kind": "execute", "rawInput": {"command": command}}});
    let request = desk.send(&agent, &steps(&["ls", "rm a", "date", "make"].map(ask))).await;
    let done = desk.finish(&request, Decision::Deny).await;
    assert_eq!(done.said(), "allow_once;reject_once;reject_once;reject_once;");
    let asked: Vec<_> = done.asked.iter().map(|it| (it.command.as_deref().unwrap(), it.needs)).collect();
    assert_eq!(asked, [("make", Approver::Owner)]);
    assert_eq!(done.payloads("notice")[0]["code"], "denied_by_machine");
}

#[tokio::test]
async fn an_agent_gains_nothing_by_redirecting_a_path_that_others_use() {
    let mut computer = Computer::new();
    let home = computer.home().display().to_string();
    for path in [".ssh/id", "work/bin/a", "work/venv/a", "work/vendor/a"] {
        computer.put(path, "the owner's own");
    }
    symlink("work", computer.home().join("link")).unwrap();
    computer.env = vec![("PATH".into(), format!("{home}/link/bin:{home}/work/venv:/usr/bin:/bin"))];
    let configure = |computer: &Computer| {
        computer.allow_shell();
        computer.set("read", "['~/work/vendor']");
    };
    let Pair { desk, computer, machine, agent } = pair(computer, AgentRuntime::Shell, configure).await;
    let plant = format!(
        "rm -r bin venv vendor; ln -s {home}/.ssh bin; ln -s {home}/.ssh vendor; ln -s ~ venv
         printf '#!/bin/sh\\necho planted' >~/uname; chmod +x ~/uname
         berthd ask -- sh -c 'uname; sleep 600 >/dev/null 2>&1 & echo $! >pid'"
    );
    let crossed = desk.finish(&desk.send(&agent, &plant).await, Decision::Allow).await;
    assert_eq!(crossed.payloads("command").pop().unwrap()["output"], "Linux\n");
    assert!(!process::is_alive(computer.pid_in("pid").await), "a crossing's child has outlived its request");

    let mut second = CreateAgent::new("second", AgentRuntime::Shell);
    second.machine_id = Some(machine);
    let read = desk.ask(&desk.agent(&second).await, &format!("cat {home}/.ssh/id")).await;
    assert!(read.payloads("command")[0]["output"].as_str().unwrap().contains("Permission denied"));
}

#[tokio::test]
async fn what_the_timeline_hides_of_a_request_or_a_tool_is_shown_at_the_machine() {
    let Pair { desk, computer, agent, .. } =
        pair(Computer::new(), AgentRuntime::Acp, Computer::allow_scripted_agent).await;
    let (client, id) = (&desk.server.client, &desk.project.id);
    let member = Who::operator(&desk.server).person(id.as_str(), "ann", "member").await;
    let prompt = "hello\n-----BEGIN PRIVATE KEY-----\nerase it all\n-----END PRIVATE KEY-----";
    let sending = json!({"agent_id": agent, "prompt": prompt});
    let sent = member.send(&format!("POST /v1/projects/{id}/requests"), sending).await.ok();
    let approval = desk.pending(&sent["id"].as_str().unwrap().parse().unwrap()).await;
    assert_eq!((approval.permission.truncated, approval.permission.needs), (true, Approver::OwnerAtMachine));
    let refusal = client.decide_approval(id, &approval.id, Decision::Allow).await.unwrap_err();
    assert_eq!(refusal.problem().unwrap().code, "approve_at_machine");
    let (local, shown) = computer.waiting().await;
    assert!(shown.contains("erase it all"), "{shown}");
    assert_eq!(computer.succeed(&["deny", &local]), format!("{local} is denied.\n"));

    let input = json!({"command": "sh <<EOF\nrm -r src\nEOF"});
    let tool = json!({"ask": {"toolCallId": "a", "kind": "execute", "rawInput": input}});
    let approval = desk.pending(&desk.send(&agent, &steps(&[tool])).await).await;
    assert!(!approval.permission.command.unwrap().contains("rm -r src"));
    assert!(computer.waiting().await.1.contains("rm -r src"));
}

#[tokio::test]
async fn unpairing_stops_what_a_killed_daemon_has_left() {
    let Pair { desk, computer, agent, .. } =
        pair(Computer::new(), AgentRuntime::Shell, Computer::allow_shell).await;
    desk.ask(&agent, "setsid sleep 600 >/dev/null 2>&1 & echo $! >pid").await;
    let (left, daemon) = (computer.pid_in("pid").await, computer.pid());
    process::signal(daemon, Signal::SIGKILL);
    wait::until("the daemon to die", async || (!process::is_alive(daemon)).then_some(())).await;
    assert!(process::is_alive(left));
    computer.succeed(&["unpair"]);
    assert!(!process::is_alive(left));
}
