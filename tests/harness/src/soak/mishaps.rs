//! How each mishap is brought about, and how the lifecycle goes on to its close.

use std::time::Duration;

use berth_client::{Force, Project, ProjectState};
use tokio::time::sleep;

use super::{
    faults::Mishap,
    life::{Finding, Life, OWNERS_FILE},
    lock,
    weather::any_operation,
};
use crate::{
    checkout::Checkout,
    github::Fault,
    patient::{A_WHILE, Outcome, insist},
};

pub const PROTECTED_BRANCH: &str = "release";
const SECRET: &str = "SOAK-SECRET";
/// It runs in the machine, where no other process is in sight.
const KILL_WORKER: &str = "for process in /proc/[0-9]*; do mapfile -d '' words < $process/cmdline || continue
                           if [[ ${words[1]} == worker ]]; then kill -9 ${process#/proc/}; fi; done";

impl Life<'_> {
    pub async fn suffer(&mut self, mishap: Mishap) -> Result<(), Finding> {
        let (berth, github, machines) = (&self.world.berth, self.world.github, self.world.machines);
        let id = self.project.id.clone();
        match mishap {
            Mishap::NoMishap => return self.close().await,
            Mishap::ServerError => {
                let status = [500, 502, 503][self.rng.usize(..3)];
                github.fail_once(any_operation(&mut self.rng), Fault::ServerError(status));
            }
            Mishap::ReplyLost => github.fail_once(any_operation(&mut self.rng), Fault::LoseReply),
            Mishap::GatewayTimeout => github.fail_once(any_operation(&mut self.rng), Fault::TimeOut),
            Mishap::RepositoryRenamed => {
                let name = self.repository().await?;
                github.rename(&name, &format!("{name}-renamed"));
            }
            Mishap::RepositoryDeleted => self.lose_repository().await?,
            Mishap::ArchivedDuringClose => {
                return self.close_against(None, |name, on| github.set_archived(name, on)).await;
            }
            Mishap::PublicDuringClose => {
                let publish =
                    |name: &str, on| github.set_visibility(name, if on { "public" } else { "private" });
                return self.close_against(None, publish).await;
            }
            Mishap::ForcedKeepSaved => {
                return self
                    .close_against(Some(Force::KeepSaved), |name, on| github.set_archived(name, on))
                    .await;
            }
            Mishap::ForcedDiscard => {
                self.checkpoint(false).await?;
                return self.close_against(Some(Force::Discard), |_, _| {}).await;
            }
            Mishap::BranchProtected => {
                self.run(&format!("find .git -name '*.lock' -delete; git checkout -qB {PROTECTED_BRANCH}"))
                    .await?;
            }
            Mishap::SecretRefused => {
                self.protect(true);
                let outcome = self.leak_secret().await;
                self.protect(false);
                outcome?;
            }
            Mishap::OwnerPushesToMain => self.push_as_owner("main").await?,
            Mishap::OwnerPushesToAutosave => self.push_as_owner("berth/autosave").await?,
            Mishap::AgentPushes => {
                let script = "find .git -name '*.lock' -delete; git add -A; git commit -q --allow-empty -m Pushed
                              git push -q origin HEAD:refs/heads/agent-$(git rev-parse HEAD | cut -c -12); git rev-parse HEAD";
                self.ledger.commits.insert(berth.bash(&id, script).await?.trim().to_owned());
            }
            Mishap::CheckpointRestored => self.go_back().await?,
            Mishap::DaemonKilled => self.soon(Duration::from_millis(100), KILL_WORKER).await?,
            Mishap::DaemonTerminated => self.soon(Duration::from_millis(100), "kill 1; sleep 60").await?,
            Mishap::MachineCutOff => {
                self.soon(machines.lag(), &format!("{KILL_WORKER}; echo $RANDOM > backlog.txt")).await?;
                machines.cut_off(self.machine(), true);
                sleep(machines.lag() + Duration::from_millis(self.rng.u64(500..3000))).await;
                machines.cut_off(self.machine(), false);
            }
            Mishap::MachineEvicted => {
                machines.evict(self.machine());
                self.expect_same_files("after an eviction").await?;
                self.project = berth.until(&id, "a machine", |now| now.machine.is_some()).await?;
            }
            Mishap::MachineVanished => {
                self.checkpoint(false).await?;
                let old = self.machine().clone();
                machines.vanish(&old);
                let replaced = |now: &Project| {
                    now.state == ProjectState::Running
                        && now.machine.as_ref().is_some_and(|new| new.id != old)
                };
                self.project = berth.until(&id, "a new machine", replaced).await?;
                self.expect_same_files("on the machine that replaced another").await?;
            }
            Mishap::MachineVanishedDuringClose => {
                self.checkpoint(false).await?;
                let closing = self.ask_to_close(None).await?;
                sleep(Duration::from_millis(self.rng.u64(..200))).await;
                machines.vanish(self.machine());
                return self.see_closed(closing).await;
            }
            Mishap::CloseCancelled => {
                self.ask_to_close(None).await?;
                sleep(Duration::from_millis(self.rng.u64(..500))).await;
                self.project = berth.open(&self.project.canvas_id).await?;
                self.expect_same_files("after an open during a close").await?;
            }
        }
        // These leave something running, which a command waits for.
        let pending =
            matches!(mishap, Mishap::DaemonKilled | Mishap::DaemonTerminated | Mishap::MachineCutOff);
        if pending || self.rng.bool() {
            self.edit().await?;
        }
        self.close().await
    }

    /// The repository's name, once there is one.
    async fn repository(&self) -> Outcome<String> {
        self.world.berth.until(&self.project.id, "a repository", |now| now.repository.is_some()).await?;
        Ok(self.repositories().pop().ok_or("the forge lacks the repository that Berth shows")?.full_name)
    }

    /// Closes with an obstacle on the forge, which is lifted once the close has ended or is blocked.
    async fn close_against(
        &mut self,
        force: Option<Force>,
        obstacle: impl Fn(&str, bool),
    ) -> Result<(), Finding> {
        let name = self.repository().await?;
        obstacle(&name, true);
        let settled = self.try_to_close(force).await;
        obstacle(&name, false);
        let mut project = settled?;
        if force.is_some() {
            let drained =
                |now: &Project| now.receipt.as_ref().is_some_and(|receipt| receipt.commit.is_some());
            project = self.world.berth.until(&project.id, "the outbox to drain", drained).await?;
        }
        self.see_closed(project).await
    }

    /// Runs the script in the background after `delay`. The next command waits for it.
    async fn soon(&self, delay: Duration, script: &str) -> Outcome<()> {
        let script = format!("set -m; (sleep {}\n{script}) &>/dev/null &", delay.as_secs_f32());
        self.world.berth.bash(&self.project.id, &script).await.map(drop)
    }

    fn protect(&self, on: bool) {
        let mut count = lock(&self.world.protections);
        *count = if on { *count + 1 } else { *count - 1 };
        self.world.github.set(|rules| rules.secret = (*count > 0).then(|| SECRET.to_owned()));
    }

    async fn leak_secret(&mut self) -> Outcome<()> {
        self.run(&format!("echo {SECRET} > leak.txt")).await?;
        self.checkpoint(false).await?;
        self.checkpoint(true).await?;
        self.run("rm -f leak.txt").await?;
        self.checkpoint(true).await
    }

    async fn push_as_owner(&mut self, branch: &str) -> Outcome<()> {
        self.checkpoint(true).await?;
        let project =
            self.world.berth.until(&self.project.id, "a repository", |now| now.repository.is_some()).await?;
        let script = format!(
            "echo {} > {OWNERS_FILE}; git add -A; git commit -qm Owner; git push -q; git rev-parse HEAD",
            self.rng.u64(..)
        );
        let env = self.world.github.git_env();
        let push = async || Checkout::try_clone(&project, Some(branch), &env)?.try_bash(&script);
        self.ledger.commits.insert(insist("the owner's push", push, |_| true).await?.trim().to_owned());
        Ok(())
    }

    async fn go_back(&mut self) -> Result<(), Finding> {
        let (berth, id) = (&self.world.berth, self.project.id.clone());
        let earlier = berth.checkpoint(&id, false).await?.commit.expect("it was waited for");
        let files = self.files.clone();
        self.edit().await?;
        let restore = async || berth.0.restore(&id, &earlier, A_WHILE).await;
        let restored = insist("a restore", restore, |made| made.commit.is_some()).await?;
        self.ledger.acknowledge(Some(&earlier));
        self.ledger.acknowledge(restored.commit.as_ref());
        self.files = files;
        self.expect_same_files("after a restore").await
    }

    /// What was only in that repository is lost by its owner's choice. The workspace must not be.
    async fn lose_repository(&mut self) -> Outcome<()> {
        self.checkpoint(true).await?;
        let (berth, id, old) = (&self.world.berth, &self.project.id, self.repository().await?);
        self.world.github.delete(&old);
        self.ledger = Default::default();
        let before = berth.until(id, "the project", |_| true).await?.repository.map(|old| old.full_name);
        let moved = |now: &Project| {
            now.repository
                .as_ref()
                .is_some_and(|new| new.full_name != old && Some(&new.full_name) != before.as_ref())
        };
        // A move whose answer was lost must not be asked for again.
        let ask = async || match berth.0.get(id).await? {
            now if moved(&now) => Ok(now),
            _ => berth.0.move_repository(id).await,
        };
        insist("a move to a new repository", ask, moved).await.map(drop)
    }
}
