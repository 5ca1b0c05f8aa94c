//! Setup, the limits on a project's life, and what a close does to its processes.

use berth_client::{CreateProject, ExecRequest, ProjectState, UpdateProject, Wait};
use berth_harness::{process, user::SETTLED, wait};

use crate::berth::{clone, embedded, is, reason, remains, workspace};

fn with_setup(canvas: &str, script: &str) -> CreateProject {
    let mut request = CreateProject::new(canvas);
    request.setup = Some(["sh", "-c", script].map(String::from).into());
    request.env = Some([("WORD".into(), "from env".into())].into());
    request
}

#[tokio::test]
async fn setup_runs_once_on_each_machine_after_the_files_are_back() {
    let mut server = embedded(&[]).await;
    let project = server.open_with(&with_setup("set-up", "echo $WORD >> runs.txt")).await;
    server.kill();
    process::kill_machine(&project.machine.as_ref().unwrap().id);
    server.start_again().await;
    assert_eq!(server.bash(&project, "cat runs.txt").await, "from env\n");
    server.close(&project).await;
    assert_eq!(server.bash(&server.open("set-up").await, "cat runs.txt").await, "from env\nfrom env\n");
}

#[tokio::test]
async fn a_setup_that_fails_leaves_the_project_running_and_says_why() {
    let server = embedded(&[]).await;
    let project = server.open_with(&with_setup("broken", "echo no such package >&2; exit 7")).await;
    let detail = &project.reason.as_ref().unwrap().detail;
    assert!(
        reason(&project) == "setup_failed" && detail.contains("no such package") && detail.contains('7'),
        "{detail}"
    );
    assert_eq!(server.bash(&project, "echo usable").await, "usable\n");
}

#[tokio::test]
async fn a_close_during_setup_leaves_no_machine() {
    let server = embedded(&[]).await;
    let project = server.client.create(&with_setup("slow", "sleep 1000"), Wait::No).await.unwrap();
    let connected =
        |project: &berth_client::Project| project.machine.as_ref().is_some_and(|machine| machine.connected);
    let starting = server.until(&project, "the machine to connect", connected).await;
    let refusal = server.client.exec(&project.id, &ExecRequest::new(["true"])).await.unwrap_err();
    assert_eq!(
        (refusal.problem().unwrap().status, refusal.problem().unwrap().code.as_str()),
        (409, "project_not_running")
    );
    server.close(&project).await;
    assert!(!remains(&server, &starting));
}

#[tokio::test]
async fn an_idle_project_is_closed_as_usual_but_not_while_a_command_runs() {
    let server = embedded(&[("BERTH_CLOSE_PATIENCE", "2s")]).await;
    let project = server.open("idle").await;
    let command = server.bash(&project, "touch started; sleep 7; echo work > work.txt");
    let shorten = async {
        let workspace = workspace(&server, &project);
        wait::until("the command to start", async || workspace.join("started").exists().then_some(())).await;
        let mut update = UpdateProject::default();
        update.idle_timeout_seconds = Some(4);
        server.client.update(&project.id, &update).await.unwrap()
    };
    let (_, shortened) = tokio::join!(command, shorten);
    assert_eq!(shortened.idle_timeout_seconds, 4);

    let closed = server.until(&project, "the idle close", is(ProjectState::Closed)).await;
    assert_eq!((reason(&closed), closed.receipt.as_ref().unwrap().forced), ("idle_timeout", None));
    assert_eq!(clone(&closed).read("work.txt").unwrap(), "work\n");
}

#[tokio::test]
async fn a_keepalive_puts_off_the_idle_timeout_but_not_the_maximum_lifetime() {
    let server = embedded(&[]).await;
    let project = server.open("mortal").await;
    let before = server.client.get(&project.id).await.unwrap().closes_at.unwrap();
    wait::until("a keepalive to move closes_at", async || {
        (server.client.keepalive(&project.id).await.unwrap().closes_at.unwrap() > before).then_some(())
    })
    .await;

    server.bash(&project, "echo work > work.txt").await;
    let mut update = UpdateProject::default();
    update.max_lifetime_seconds = Some(1);
    server.client.update(&project.id, &update).await.unwrap();
    let closed = wait::until("the lifetime to end", async || {
        server.client.keepalive(&project.id).await.ok().filter(is(ProjectState::Closed))
    })
    .await;
    assert_eq!(reason(&closed), "max_lifetime");
    assert_eq!(clone(&closed).read("work.txt").unwrap(), "work\n");
}

#[tokio::test]
async fn a_close_saves_what_processes_write_as_they_are_told_to_stop() {
    let server = embedded(&[]).await;
    let project = server.open("farewell").await;
    let agent =
        "trap 'echo farewell > farewell.txt; exit' TERM; touch /tmp/ready; while :; do sleep 0.05; done";
    server
        .bash(
            &project,
            &format!(
                "setsid bash -c \"{agent}\" &>/dev/null & until test -e /tmp/ready; do sleep 0.01; done"
            ),
        )
        .await;
    assert_eq!(clone(&server.close(&project).await).read("farewell.txt").unwrap(), "farewell\n");
}

#[tokio::test]
async fn opens_and_closes_in_quick_succession_lose_nothing_and_leave_nothing() {
    let server = embedded(&[]).await;
    let mut random = fastrand::Rng::with_seed(2);
    let mut project = server.open("fickle").await;
    for round in 0..12 {
        server.bash(&project, &format!("echo {round} >> rounds.txt")).await;
        server.client.close(&project.id, &Default::default(), Wait::No).await.unwrap();
        // This only varies how far the close has got; every outcome must be right.
        tokio::time::sleep(std::time::Duration::from_millis(random.u64(0..400))).await;
        project = server.client.open(&project.id, SETTLED).await.unwrap();
        assert_eq!(project.state, ProjectState::Running);
    }
    let expected: String = (0..12).map(|round| format!("{round}\n")).collect();
    let clone = clone(&server.close(&project).await);
    assert_eq!(clone.bash("git branch --show-current; cat rounds.txt"), format!("main\n{expected}"));
    assert_eq!(process::machines_in(&server.data_dir), []);
}

#[tokio::test]
async fn what_a_setup_has_half_done_is_not_saved() {
    let server = embedded(&[]).await;
    let project =
        server.open_with(&with_setup("half", "if test -e f; then rm f; touch half; sleep 1000; fi")).await;
    server.bash(&project, "echo good > f").await;
    let before = server.close(&project).await.receipt.unwrap().commit;
    server.client.open(&project.id, Wait::No).await.unwrap();
    let starting = server.until(&project, "a machine", |project| project.machine.is_some()).await;
    wait::until("setup to begin", async || workspace(&server, &starting).join("half").exists().then_some(()))
        .await;
    let closed = server.close(&project).await;
    assert_eq!((clone(&closed).bash("ls").as_str(), closed.receipt.unwrap().commit), ("f\n", before));
}
