//! Trouble in a machine, as its owner sees it on every runtime.

use berth_client::{CreateProject, Project, ProjectState, Wait};
use berth_harness::{checkout::Checkout, scenarios::machine, server::Server, wait};

pub const SMALL_DISK: (&str, &str) = ("BERTH_MACHINE_DISK", "32MiB");

pub fn keeping(canvas: &str, paths: &[&str]) -> CreateProject {
    let mut request = CreateProject::new(canvas);
    request.keep = Some(paths.iter().map(ToString::to_string).collect());
    request
}

/// Gives the project once it runs on another machine than it did.
pub async fn replaced(server: &Server, project: &Project) -> Project {
    let is_new = |now: &Project| now.state == ProjectState::Running && machine(now) != machine(project);
    server.until(project, "a new machine", is_new).await
}

pub async fn until_reason(server: &Server, project: &Project, code: Option<&str>) -> Project {
    let has_it = |now: &Project| now.reason.as_ref().map(|reason| reason.code.as_str()) == code;
    server.until(project, &format!("the reason to be {code:?}"), has_it).await
}

/// `lose` makes the project's machine vanish with no time to save.
pub async fn the_next_day(
    server: &mut Server,
    git_env: &[(String, String)],
    lose: impl AsyncFnOnce(&mut Server, &Project),
) {
    const WORK: &str = "
        echo one > a; git add a; git commit -qm One; git switch -qc side
        echo first >> a; git stash -qm first; echo second >> a; git stash -qm second; echo unstaged >> a
        echo kept-marker > .env; chmod 600 .env
        mkdir -p local/data/empty local/data/shut; printf 'kept-marker\\0' > 'local/data/shut/設 定'; chmod 500 local/data/shut
        echo kept-marker > local/data/run; chmod 750 local/data/run; ln -s /etc/passwd local/data/link; mkfifo local/data/fifo";
    const LOOK: &str = "git branch --show-current; git stash list --format=%s; cat a
        find .env local/data ! -type p -printf '%p %y %m %l\\n' | sort; find .env local -type f -exec sha1sum {} + | sort";
    let mut request = keeping("next-day", &[".env", "local/data", "never-made"]);
    request.setup = Some(["sh", "-c", "cp .env ~/seen-by-setup || true"].map(String::from).into());
    let project = server.open_with(&request).await;
    server.bash(&project, WORK).await;
    let yesterday = server.bash(&project, LOOK).await;
    assert!(yesterday.starts_with("side\nOn side: second\nOn side: first\n"), "{yesterday}");
    server.close(&project).await;

    let project = server.open_with(&request).await;
    assert_eq!(server.bash(&project, LOOK).await, yesterday);
    assert_eq!(server.bash(&project, "cat ~/seen-by-setup").await, "kept-marker\n");

    server.bash(&project, "echo kept-marker again >> .env; rm local/data/run").await;
    let today = server.bash(&project, LOOK).await;
    server.client.checkpoint(&project.id, Wait::No).await.unwrap();
    lose(server, &project).await;
    let project = replaced(server, &project).await;
    assert_eq!(server.bash(&project, LOOK).await, today);

    let clone = Checkout::of_receipt(&server.close(&project).await, git_env);
    let search = "git cat-file --batch-all-objects --batch | grep -ac -e kept-marker -e /etc/passwd || true";
    assert_eq!(clone.bash(search), "0\n", "a `keep` path reached the forge");
}

/// The server has [`SMALL_DISK`]. Each writer would end by itself, a little over the quota.
pub async fn over_the_disk_quota(server: &Server, git_env: &[(String, String)]) {
    const WRITE: &str = "head -c 20M /dev/urandom";
    let project = server.open("full").await;
    let spread =
        format!("echo work > work.txt; trap '' TERM; {WRITE} > ~/big; {WRITE} > /tmp/big; sleep 100");
    let stopped = server.try_bash(&project, &spread).await;
    assert_eq!(stopped.exit_code, 137);
    assert!(stopped.stderr.contains("disk quota of 32 MiB"), "{stopped:?}");
    let now = until_reason(server, &project, Some("disk_quota_exceeded")).await;
    assert_eq!((now.state, machine(&now)), (ProjectState::Running, machine(&project)));
    until_pushed(server, &project, git_env, "work.txt").await;

    // A command that adds nothing outlives several looks at the disk, and one that adds more does not.
    server.bash(&project, "sleep 2").await;
    assert_eq!(server.try_bash(&project, &format!("{WRITE} > /tmp/more; sleep 100")).await.exit_code, 143);
    server.bash(&project, "rm ~/big /tmp/big /tmp/more").await;
    until_reason(server, &project, None).await;

    let hidden = format!("exec 3> /tmp/hidden; rm /tmp/hidden; {WRITE} >&3; {WRITE} >&3; sleep 100");
    assert_eq!(server.try_bash(&project, &hidden).await.exit_code, 143);
    until_reason(server, &project, Some("disk_quota_exceeded")).await;
    server.bash(&project, "echo last > last.txt").await;
    until_reason(server, &project, None).await;
    assert_eq!(
        Checkout::of_receipt(&server.close(&project).await, git_env).read("last.txt").unwrap(),
        "last\n"
    );
}

/// Waits for the file to reach the autosave branch, without asking for a checkpoint.
pub async fn until_pushed(server: &Server, project: &Project, git_env: &[(String, String)], path: &str) {
    let mut looked_at = None;
    wait::until(&format!("{path} to reach the forge"), async || {
        let now = server.client.get(&project.id).await.ok()?;
        if std::mem::replace(&mut looked_at, now.saved.pushed.clone()) == now.saved.pushed {
            return None;
        }
        let branch = &now.repository.as_ref()?.autosave_branch;
        Checkout::try_clone(&now, Some(branch), git_env).expect("a clone").read(path)
    })
    .await;
}
