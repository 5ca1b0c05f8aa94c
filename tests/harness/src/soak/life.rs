//! One project's lifecycles: open, work, a mishap, close.

use berth_client::{Force, LeftOut, LeftOutReason, MachineId, Project, ProjectState, Wait};
use fastrand::Rng;

use super::{World, faults::Mishap, ledger::Ledger};
use crate::{
    checkout::{Files, LIST_FILES},
    github::Hosted,
    patient::{A_WHILE, Outcome, is},
};

pub const OWNERS_FILE: &str = "owner.txt";
const PATHS: [&str; 6] = ["a.txt", "b.txt", "src/c.rs", "src/deep/d", "設計 図.md", "e f"];

/// Why a project's life was cut short.
pub enum Finding {
    Lost(String),
    Leaked(String),
    Stuck(String),
}

impl From<String> for Finding {
    fn from(waited: String) -> Self {
        Self::Stuck(waited)
    }
}

pub struct Life<'a> {
    pub world: &'a World<'a>,
    pub rng: Rng,
    /// As it was when it last got a machine.
    pub project: Project,
    /// The workspace after the last command.
    pub files: Files,
    pub ledger: Ledger,
}

impl<'a> Life<'a> {
    pub async fn live(world: &'a World<'a>, canvas: String, rng: Rng, mishaps: &[Mishap]) {
        let project = match world.berth.open(&canvas).await {
            Ok(project) => project,
            Err(waited) => return world.report().stuck.push(format!("{canvas}: {waited}")),
        };
        world.report().projects += 1;
        let mut life = Self { world, rng, project, files: Files::read(""), ledger: Ledger::default() };
        for (number, &mishap) in mishaps.iter().enumerate() {
            let outcome = life.cycle(number > 0, mishap).await;
            let mut report = world.report();
            let (findings, text) = match outcome {
                Ok(()) => {
                    report.lifecycles += 1;
                    report.count(mishap);
                    if report.lifecycles.is_multiple_of(100) {
                        println!("soak: {} lifecycles", report.lifecycles);
                    }
                    continue;
                }
                Err(Finding::Lost(text)) => (&mut report.lost, text),
                Err(Finding::Leaked(text)) => (&mut report.leaked, text),
                Err(Finding::Stuck(text)) => (&mut report.stuck, text),
            };
            let finding = format!("{canvas} ({}) under {:?}: {text}", life.project.id, &mishaps[..=number]);
            println!("soak: {finding}");
            return findings.push(finding);
        }
        let mut report = world.report();
        report.checkpoints += life.ledger.checkpoints.len();
        report.superseded += life.ledger.superseded;
    }

    async fn cycle(&mut self, reopen: bool, mishap: Mishap) -> Result<(), Finding> {
        if reopen {
            self.project = self.world.berth.open(&self.project.canvas_id).await?;
            self.expect_same_files("after reopening").await?;
        }
        self.edit().await?;
        if self.rng.u8(..4) == 0 {
            self.checkpoint(false).await?;
        }
        self.suffer(mishap).await
    }

    /// Does a few things that an agent does, the last of which changes a file.
    pub async fn edit(&mut self) -> Outcome<()> {
        let mut script = String::from("mkdir -p src/deep\n");
        for _ in 0..self.rng.usize(1..4) {
            let (path, word) = (PATHS[self.rng.usize(..PATHS.len())], self.rng.u32(..));
            script += &match self.rng.u8(..8) {
                0 => format!("rm -f '{path}'\n"),
                1 => format!("ln -sfn target-{word} link\n"),
                2 => format!("echo {word} > '{path}'; chmod +x '{path}'\n"),
                3 => format!("seq {word} {} > blob\n", u64::from(word) + 5000),
                // A git that was killed leaves its locks.
                4 => format!(
                    "find .git -name '*.lock' -delete; git add -A; git commit -q --allow-empty -m {word}\n"
                ),
                _ => format!("echo {word} > '{path}'\n"),
            };
        }
        let last = self.rng.u64(..);
        self.run(&format!("{script}echo {last} > last.txt")).await
    }

    /// Runs a script that may be repeated, and notes the files that it leaves.
    pub async fn run(&mut self, script: &str) -> Outcome<()> {
        let listing = self.world.berth.bash(&self.project.id, &format!("{script}\n{LIST_FILES}")).await?;
        self.files = Files::read(&listing);
        Ok(())
    }

    pub async fn expect_same_files(&mut self, when: &str) -> Result<(), Finding> {
        // A new machine follows the forge, so it may also have what the owner pushed.
        let owners = [LeftOut { path: OWNERS_FILE.into(), reason: LeftOutReason::Ignored }];
        let before = self.files.clone().without(&owners);
        self.run("").await?;
        self.files
            .clone()
            .without(&owners)
            .compare(&before)
            .map_err(|difference| Finding::Lost(format!("{when}: {difference}")))
    }

    pub async fn checkpoint(&mut self, pushed: bool) -> Outcome<()> {
        let checkpoint = self.world.berth.checkpoint(&self.project.id, pushed).await?;
        self.ledger.acknowledge(checkpoint.commit.as_ref());
        Ok(())
    }

    /// Gives the project once the request is recorded.
    pub async fn ask_to_close(&mut self, force: Option<Force>) -> Outcome<Project> {
        let project = self.world.berth.close(&self.project.id, force, Wait::No, |_| true).await?;
        self.ledger.acknowledge(project.saved.checkpoint.as_ref());
        Ok(project)
    }

    /// Gives the project once it is `closed` or `blocked`.
    pub async fn try_to_close(&mut self, force: Option<Force>) -> Outcome<Project> {
        let settled = |now: &Project| matches!(now.state, ProjectState::Closed | ProjectState::Blocked);
        let project = self.world.berth.close(&self.project.id, force, A_WHILE, settled).await?;
        self.ledger.acknowledge(project.saved.checkpoint.as_ref());
        Ok(project)
    }

    pub async fn close(&mut self) -> Result<(), Finding> {
        let project = self.try_to_close(None).await?;
        self.see_closed(project).await
    }

    /// Lets a close finish by itself, and checks what it has left.
    pub async fn see_closed(&mut self, mut project: Project) -> Result<(), Finding> {
        if project.state != ProjectState::Closed {
            project = self.world.berth.until(&project.id, "the close", is(ProjectState::Closed)).await?;
        }
        let repositories = self.repositories();
        let hosted = repositories.first().ok_or(Finding::Lost("the forge has no repository of it".into()))?;
        self.ledger.audit(&project, &self.files, &hosted.path).map_err(Finding::Lost)?;
        let digits = self.machine().digits();
        if let Some(rest) = self.world.machines.list().into_iter().find(|name| name.contains(digits)) {
            return Err(Finding::Leaked(format!("it is closed, but there is still {rest}")));
        }
        match repositories.len() {
            1 => Ok(()),
            count => Err(Finding::Leaked(format!("it has {count} repositories"))),
        }
    }

    pub fn machine(&self) -> &MachineId {
        crate::scenarios::machine(&self.project)
    }

    /// The forge's repositories that are marked as this project's.
    pub fn repositories(&self) -> Vec<Hosted> {
        let ours = |text: &String| text.contains(self.project.id.as_str());
        let all = self.world.github.repositories().into_iter();
        all.filter(|hosted| hosted.description.as_ref().is_some_and(ours)).collect()
    }
}
