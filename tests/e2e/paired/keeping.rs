//! `berthd status`, `logs -f`, `service` and `unpair`.

use std::{fs, os::unix::fs::symlink, process::Stdio};

use berth_client::{AgentRuntime, MachineState};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::computer::{BERTHD, Pair, without_cloud};
use crate::berth::embedded;

#[tokio::test]
async fn an_owner_looks_at_the_daemon_makes_it_a_service_and_unpairs() {
    let server = embedded(&[]).await;
    let project = server.open_with(&without_cloud("own")).await;
    let Pair { desk, mut computer, machine, agent } =
        Pair::in_project(server, project, AgentRuntime::Shell).await;
    computer.prints("connected and approved").await;
    let status: Value = serde_json::from_str(&computer.succeed(&["status", "--json"])).unwrap();
    assert_eq!(
        (&status["pid"], &status["log"]),
        (&json!(computer.pid()), &json!(computer.profile().join("log")))
    );
    assert_eq!(status["config"]["directory"], json!(computer.work()));
    assert!(computer.fail(&["run"]).contains(&format!("already, as process {}", computer.pid())));
    assert!(computer.fail(&["pair", &desk.server.url, "code"]).contains("paired already"));

    let mut follower = Command::from(computer.berthd(&["logs", "-f"]))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(lines.next_line().await.unwrap().unwrap().ends_with(" sent pair"));
    let request = desk.ask(&agent, "touch kept").await.request.id;
    while !lines.next_line().await.unwrap().unwrap().contains(&format!("request={request} events=command")) {}

    let tools = computer.put("my tools/claude", "").with_file_name("");
    symlink(&tools, computer.home().join("alias")).unwrap();
    let home = computer.home().display().to_string();
    let path = format!("{home}/my tools:/usr/bin:.:{home}/alias:{home}/none:/usr/bin:{home}/my tools/");
    computer.env = vec![("PATH".into(), path), ("API_KEY".into(), "CANARY".into())];
    let file = computer.home().join(".config/systemd/user/berthd.service");
    computer.succeed(&["service", "install", "--no-start"]);
    let unit = fs::read_to_string(&file).unwrap();
    computer.succeed(&["service", "install", "--no-start"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), unit);
    let recorded = unit.lines().find_map(|line| line.strip_prefix("Environment=\"PATH=")).unwrap();
    let others = recorded.strip_prefix(&format!("{home}/my tools:/usr/bin:")).expect(recorded);
    assert!(!others.contains(&home) && !others.contains("/usr/bin") && !unit.contains("CANARY"), "{unit}");
    assert!(unit.contains(&format!("ExecStart=\"{BERTHD}\" \"run\" \"--service\"")), "{unit}");

    // With no systemctl in reach, so that no real service manager is spoken to.
    computer.env = vec![("PATH".into(), format!("{home}/none"))];
    computer.succeed(&["unpair"]);
    assert_eq!(computer.exit_code().await, 0);
    assert_eq!(desk.server.client.machine(&machine).await.unwrap().state, MachineState::Revoked);
    let left: Vec<_> =
        fs::read_dir(computer.profile()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!((left, computer.files(), file.exists()), (vec!["log".into()], vec!["kept".into()], false));
}
