//! Running commands.

use std::time::Duration;

use berth_client::{CreateProject, ExecEvent, ExecRequest, UpdateProject};
use berth_harness::{process, scenarios::machine, wait};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::berth::{embedded, workspace};

fn sh(script: &str) -> ExecRequest {
    ExecRequest::new(["sh", "-c", script])
}

#[tokio::test]
async fn a_command_gets_its_arguments_directory_environment_and_input() {
    let server = embedded(&[]).await;
    let mut create = CreateProject::new("exec");
    create.env = Some([("A".into(), "project".into()), ("B".into(), "project".into())].into());
    let project = server.open_with(&create).await;
    server.bash(&project, "mkdir sub").await;

    let mut request = ExecRequest::new([
        "sh",
        "-c",
        r#"pwd; echo "$A $B $0"; cat; echo oops >&2; exit 3"#,
        "$(no shell) *",
    ]);
    request.cwd = Some("sub".into());
    request.env = Some([("B".into(), "command".into())].into());
    request.stdin = Some("入力\n".into());
    let result = server.client.exec(&project.id, &request).await.unwrap();
    assert_eq!(result.stdout, "/workspace/sub\nproject command $(no shell) *\n入力\n");
    assert_eq!(
        (result.exit_code, result.stderr.as_str(), result.truncated, result.timed_out),
        (3, "oops\n", false, false)
    );

    let mut update = UpdateProject::default();
    update.env = Some([("B".into(), "patched".into())].into());
    server.client.update(&project.id, &update).await.unwrap();
    assert_eq!(server.bash(&project, "echo ${A-unset} $B").await, "unset patched\n");
}

#[tokio::test]
async fn each_way_that_a_command_can_end_is_reported() {
    let server = embedded(&[]).await;
    let project = server.open("endings").await;
    let run = async |request: ExecRequest| server.client.exec(&project.id, &request).await;

    let missing = run(ExecRequest::new(["no-such-program"])).await.unwrap();
    assert!(missing.exit_code == 127 && missing.stderr.contains("no-such-program"), "{missing:?}");
    assert_eq!(run(sh("kill -9 $$")).await.unwrap().exit_code, 137);

    let mut slow = sh("sleep 1000");
    slow.timeout_seconds = Some(1);
    assert!(run(slow).await.unwrap().timed_out);

    let flood = run(sh("yes | head -c 5000000; echo end >&2")).await.unwrap();
    assert_eq!((flood.truncated, flood.stdout.len(), flood.stderr.as_str()), (true, 1 << 20, "end\n"));

    let mut nowhere = sh("true");
    nowhere.cwd = Some("no/such/place".into());
    let error = run(nowhere).await.unwrap_err();
    assert!(error.problem().unwrap().status == 400 && error.to_string().contains("no/such/place"), "{error}");

    assert_eq!(run(sh("sleep 1000 & echo started")).await.unwrap().stdout, "started\n");
}

#[tokio::test]
async fn a_command_returns_when_it_ends_although_a_child_keeps_its_pipes_and_runs_on() {
    let server = embedded(&[]).await;
    let project = server.open("background").await;
    for child in ["sleep 1000", "setsid sleep 1000", "while sleep 0.01; do echo more; done", "timeout 60 yes"]
    {
        let mut request = sh(&format!("exec 3<&0; {{ {child}; }} <&3 >&2 & echo $!; exit 4"));
        request.stdin = Some("unread".repeat(50_000));
        let running = timeout(wait::DEADLINE, server.client.exec(&project.id, &request));
        let result = running.await.expect(child).unwrap();
        assert_eq!(result.exit_code, 4, "{child}");
        server.bash(&project, &format!("kill {}", result.stdout)).await;
    }
}

#[tokio::test]
async fn a_command_fails_promptly_when_the_tunnel_drops() {
    let server = embedded(&[]).await;
    let project = server.open("dropped").await;
    let request = sh("touch started; sleep 1000");
    let mut stream = server.client.exec_stream(&project.id, &sh("sleep 1000")).await.unwrap();
    let dropping = async {
        let started = workspace(&server, &project).join("started");
        wait::until("the command to start", async || started.exists().then_some(())).await;
        process::kill_machine(machine(&project));
        // Well short of the 45 s after which a tunnel that has only gone silent is given up.
        tokio::time::sleep(Duration::from_secs(30)).await;
    };
    let (whole, streamed) = tokio::select! {
        answers = async { tokio::join!(server.client.exec(&project.id, &request), stream.next()) } => answers,
        () = dropping => panic!("no answer"),
    };
    for error in [whole.unwrap_err(), streamed.unwrap().unwrap_err()] {
        assert_eq!(error.problem().unwrap().code, "machine_unreachable");
    }
}

#[tokio::test]
async fn orphans_are_reaped() {
    let server = embedded(&[]).await;
    let project = server.open("orphans").await;
    let pids = server
        .bash(&project, "for n in 1 2 3 4 5; do (sleep 0.1 & echo /proc/$!); done")
        .await
        .replace('\n', " ");
    wait::until("the orphans to be gone, zombies included", async || {
        server.try_bash(&project, &format!("ls -d {pids}")).await.stdout.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_stream_carries_any_bytes_exactly_and_without_a_limit() {
    let server = embedded(&[]).await;
    let project = server.open("stream").await;
    let request = ExecRequest::new(["perl", "-e", "print map(chr, 0..255) for 1..8192; exit 5"]);
    let mut events: Vec<_> =
        server.client.exec_stream(&project.id, &request).await.unwrap().try_collect().await.unwrap();
    assert!(matches!(events.pop(), Some(ExecEvent::Exit(exit)) if exit.exit_code == 5));
    let bytes = events.into_iter().flat_map(|event| match event {
        ExecEvent::Stdout(bytes) => bytes,
        other => panic!("{other:?}"),
    });
    assert!(bytes.eq((0..=255).cycle().take(256 * 8192)));
}

#[tokio::test]
async fn hanging_up_on_a_stream_kills_its_command_but_a_restart_of_the_orchestrator_does_not() {
    let mut server = embedded(&[]).await;
    let project = server.open("hang-up").await;
    let mut streams = Vec::new();
    for _ in 0..2 {
        let mut stream =
            server.client.exec_stream(&project.id, &sh("echo $$; exec sleep 1000")).await.unwrap();
        let Some(Ok(ExecEvent::Stdout(pid))) = stream.next().await else { panic!("no output") };
        streams.push((format!("kill -0 {}", String::from_utf8(pid).unwrap()), stream));
    }
    let (is_alive, stream) = streams.pop().unwrap();
    drop(stream);
    wait::until("the command to end", async || {
        (server.try_bash(&project, &is_alive).await.exit_code != 0).then_some(())
    })
    .await;

    let (is_alive, mut stream) = streams.pop().unwrap();
    server.kill();
    assert!(stream.next().await.unwrap().is_err());
    server.start_again().await;
    server.bash(&project, &is_alive).await;
}

#[tokio::test]
async fn a_flood_that_nobody_reads_does_not_stop_a_close() {
    let server = embedded(&[]).await;
    let project = server.open("flood").await;
    let mut stream = server.client.exec_stream(&project.id, &sh("echo work > work.txt; yes")).await.unwrap();
    stream.next().await.unwrap().unwrap();
    assert_eq!(crate::berth::clone(&server.close(&project).await).read("work.txt").unwrap(), "work\n");
}
