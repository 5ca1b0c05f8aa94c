//! The stories that must come true on every runtime, told through the public API.

use std::{env, path::PathBuf, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_client::{CloseProject, ExecRequest, MachineId, Project, ProjectState, Wait};

use crate::{
    checkout::{Checkout, Files, LIST_FILES},
    server::Server,
    wait,
};

/// An installation, and a way to look at it that does not ask Berth.
pub struct Stage<'a> {
    /// Its push interval should be short.
    pub server: &'a mut Server,
    /// What git needs to clone from the forge.
    pub git_env: Vec<(String, String)>,
    /// Whether any of the machine is left: a process, its disk or its key.
    pub remains: &'a dyn Fn(&MachineId) -> bool,
}

impl Stage<'_> {
    /// Open, edit, autosave, close, clone and reopen. Gives the project as it was when closed.
    pub async fn main_job(&self) -> Project {
        let first = self.server.open("main-job").await;
        assert!((self.remains)(machine(&first)));
        let edits = "mkdir -p src/deep; echo one > src/deep/a.txt; printf 'crlf\\r\\n' > '設計 図.md'
                     printf '#!/bin/sh\\n' > run; chmod +x run; ln -s src/deep/a.txt link; head -c 3000000 /dev/urandom > blob";
        self.server.bash(&first, edits).await;
        self.autosaved(&first).await;
        self.server.bash(&first, "rm blob; echo two >> src/deep/a.txt").await;
        self.autosaved(&first).await;

        let listing = self.server.bash(&first, &format!("echo last > last.txt; {LIST_FILES}")).await;
        let files = Files::read(&listing);
        assert_eq!(files.count(), 5);
        self.close_and_reopen(&first, &files).await
    }

    /// The main job on the sources of some of Berth's own dependencies.
    pub async fn real_tree(&self) {
        let project = self.server.open("real-tree").await;
        for piece in crate_sources().chunks(700_000) {
            let mut request = ExecRequest::new(["sh", "-c", "base64 -d >> /tmp/tree.tgz"]);
            request.stdin = Some(STANDARD.encode(piece));
            assert_eq!(self.server.client.exec(&project.id, &request).await.expect("an upload").exit_code, 0);
        }
        self.server.bash(&project, "tar xzf /tmp/tree.tgz").await;
        self.autosaved(&project).await;
        let files =
            Files::read(&self.server.bash(&project, &format!("echo last > last.txt; {LIST_FILES}")).await);
        assert!(files.count() > 2000, "only {} files", files.count());
        self.close_and_reopen(&project, &files).await;
    }

    /// After `kill -9`, the next orchestrator adopts a running machine and finishes a close.
    pub async fn orchestrator_killed(&mut self) {
        let (running, closing) = tokio::join!(self.server.open("running"), self.server.open("closing"));
        let survivor = "echo before > before.txt; setsid sleep 1000 &>/dev/null & echo $!";
        let pid = self.server.bash(&running, survivor).await;
        // A process that ignores SIGTERM keeps the close from ending before the kill.
        self.server
            .bash(&closing, "echo work > work.txt; trap '' TERM; setsid sleep 1000 &>/dev/null &")
            .await;
        let asked = self.server.client.close(&closing.id, &CloseProject::default(), Wait::No).await;
        assert_eq!(asked.expect("the close is accepted").state, ProjectState::Closing);
        self.server.kill();
        assert!((self.remains)(machine(&running)) && (self.remains)(machine(&closing)));
        self.server.start_again().await;

        let closed =
            self.server.until(&closing, "the close to finish", |p| p.state == ProjectState::Closed).await;
        assert_eq!(Checkout::of_receipt(&closed, &self.git_env).read("work.txt").as_deref(), Some("work\n"));
        assert!(!(self.remains)(machine(&closing)));

        let connected = |project: &Project| project.machine.as_ref().is_some_and(|machine| machine.connected);
        let adopted = self.server.until(&running, "the machine to reconnect", connected).await;
        assert_eq!((adopted.state, machine(&adopted)), (ProjectState::Running, machine(&running)));
        self.server.bash(&adopted, &format!("kill -0 {pid}\necho after > after.txt")).await;
        let clone = Checkout::of_receipt(&self.server.close(&adopted).await, &self.git_env);
        assert_eq!(clone.bash("cat before.txt after.txt"), "before\nafter\n");
    }

    /// Two machines share no file and no process.
    pub async fn neighbours(&self) {
        let (one, other) = tokio::join!(self.server.open("one"), self.server.open("other"));
        let plant = "for place in /workspace ~ /tmp /dev/shm; do touch $place/planted-file; done
                     setsid sleep 424242 &>/dev/null &";
        self.server.bash(&one, plant).await;
        let search = "find / \\( -path /proc -o -path /sys -o -path /usr \\) -prune -o -name planted-file -print 2>/dev/null | wc -l
                      cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | grep -cx '42424[2]' || true";
        wait::until("the search to find what was planted", async || {
            (self.server.bash(&one, search).await == "4\n1\n").then_some(())
        })
        .await;
        assert_eq!(self.server.bash(&other, search).await, "0\n0\n");
    }

    /// Waits, asking Berth for nothing, until the autosave branch has the workspace as it is now.
    async fn autosaved(&self, project: &Project) {
        let files = Files::read(&self.server.bash(project, LIST_FILES).await);
        let mut looked_at = None;
        wait::until("the edits to reach the autosave branch", async || {
            let project = self.server.client.get(&project.id).await.ok()?;
            if std::mem::replace(&mut looked_at, project.saved.pushed.clone()) == project.saved.pushed {
                return None;
            }
            let branch = &project.repository.as_ref()?.autosave_branch;
            let clone = Checkout::try_clone(&project, Some(branch), &self.git_env).expect("a clone");
            (clone.files() == files.clone().without(&project.saved.left_out)).then_some(())
        })
        .await;
    }

    async fn close_and_reopen(&self, project: &Project, files: &Files) -> Project {
        let closed = self.server.close(project).await;
        let receipt = closed.receipt.as_ref().expect("a receipt");
        assert_eq!((receipt.branch.as_deref(), receipt.forced, receipt.lost), (Some("main"), None, false));
        assert!(receipt.pushed_at.is_some() && receipt.pushed_at <= receipt.destroyed_at);
        assert!(closed.machine.is_none() && !(self.remains)(machine(project)));
        assert!(closed.repository.as_ref().is_some_and(|repository| repository.private));

        let saved = files.clone().without(&receipt.left_out);
        assert!(saved.count() * 100 >= files.count() * 99, "too much is left out: {:?}", receipt.left_out);
        let clone = Checkout::try_clone(&closed, None, &self.git_env).expect("a plain clone");
        clone.files().assert_same(&saved);
        for (name, commit) in &receipt.refs {
            assert_eq!(clone.bash(&format!("git ls-remote origin {name}")), format!("{commit}\t{name}\n"));
        }

        let again = self.server.open(&project.canvas_id).await;
        assert!(again.id == project.id && machine(&again) != machine(project) && again.receipt.is_none());
        Files::read(&self.server.bash(&again, LIST_FILES).await).assert_same(&saved);
        let head = self.server.bash(&again, "git status --short; git rev-parse HEAD").await;
        assert_eq!(
            head,
            clone.bash("git rev-parse HEAD"),
            "the reopened workspace is clean, at the receipt's commit"
        );
        let unchanged = self.server.close(&again).await.receipt.expect("a receipt");
        assert_eq!(unchanged.commit, receipt.commit, "a close with nothing new makes no commit");
        closed
    }
}

pub fn machine(project: &Project) -> &MachineId {
    &project.machine.as_ref().expect("the project has a machine").id
}

/// A compressed tar of crates that building Berth has put in Cargo's cache.
fn crate_sources() -> Vec<u8> {
    let home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cargo")));
    let script = "for registry in registry/src/*/; do
                      cd \"$registry\"
                      if crates=$(ls -d k8s-openapi-0* tokio-1* libc-0* 2>/dev/null); then exec tar czf - $crates; fi
                      cd \"$OLDPWD\"
                  done; exit 1";
    let tar = Command::new("sh").args(["-c", script]).current_dir(home.expect("a home for Cargo")).output();
    let tar = tar.expect("Cargo's home exists");
    assert!(tar.status.success(), "Cargo's cache lacks the sources of k8s-openapi, tokio and libc");
    tar.stdout
}
