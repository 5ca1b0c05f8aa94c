//! `berthd git-remote`: the remote helper, as gitremote-helpers(7) describes it. It runs as the agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, Read, Seek, Write},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, anyhow, bail, ensure};
use berth_protocol::{
    CommitId,
    origin::{GitReply, GitRequest, MAX_HAVES, Push},
};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::socket::{Call, Daemon};

const CHUNK_BYTES: usize = 64 << 10;
const UNEXPECTED: &str = "The orchestrator's answer is not one that this berthd knows.";

#[derive(Default)]
struct Helper {
    /// What `origin` had when it was last listed.
    listed: Vec<CommitId>,
    atomic: bool,
    dry_run: bool,
}

pub fn run() -> ExitCode {
    match Helper::default().converse() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "fatal: {error:#}");
            ExitCode::from(128)
        }
    }
}

impl Helper {
    fn converse(&mut self) -> anyhow::Result<()> {
        let mut lines = io::stdin().lock().split(b'\n').map(|line| {
            String::from_utf8(line?)
                .map_err(|_| anyhow!("The name of a branch or tag must be UTF-8. Rename it."))
        });
        while let Some(line) = lines.next().transpose()?.filter(|line| !line.is_empty()) {
            let (command, argument) = line.split_once(' ').unwrap_or((&line, ""));
            let answer = match command {
                "capabilities" => "fetch\npush\noption\n".to_owned(),
                "option" => self.option(argument).to_owned(),
                "list" => self.list(argument == "for-push")?,
                "fetch" | "push" => {
                    let mut batch = vec![argument.to_owned()];
                    while let Some(line) = lines.next().transpose()?.filter(|line| !line.is_empty()) {
                        batch.extend(line.split_once(' ').map(|(_, argument)| argument.to_owned()));
                    }
                    if command == "push" {
                        self.push(&batch)?
                    } else {
                        fetch(&batch).map(|()| String::new())?
                    }
                }
                _ => {
                    bail!("This is git's helper for berth::origin, and does not know the command {command}.")
                }
            };
            writeln!(io::stdout(), "{answer}")?;
        }
        Ok(())
    }

    fn option(&mut self, option: &str) -> &'static str {
        match option.split_once(' ').unwrap_or((option, "")) {
            ("atomic", value) => self.atomic = value == "true",
            ("dry-run", value) => self.dry_run = value == "true",
            // Git has checked the lease, and no push is ever forced.
            ("cas" | "force-if-includes" | "verbosity" | "progress" | "followtags", _) => {}
            _ => return "unsupported",
        }
        "ok"
    }

    fn list(&mut self, for_push: bool) -> anyhow::Result<String> {
        let (_, GitReply::Refs { head, refs }) = ask(GitRequest::List)? else { bail!(UNEXPECTED) };
        let head = head.filter(|head| !for_push && refs.contains_key(head));
        let mut answer = head.map(|head| format!("@{head} HEAD\n")).unwrap_or_default();
        // Git expects what a tag points to straight after the tag.
        for (name, id) in refs.iter().filter(|(name, _)| !name.ends_with("^{}")) {
            answer += &format!("{id} {name}\n");
            if let Some((name, id)) = refs.get_key_value(&format!("{name}^{{}}")).filter(|_| !for_push) {
                answer += &format!("{id} {name}\n");
            }
        }
        self.listed = refs.into_values().collect();
        Ok(answer)
    }

    /// Each of the batch is `[+]SOURCE:DESTINATION`. Whether it is forced makes no difference.
    fn push(&self, batch: &[String]) -> anyhow::Result<String> {
        let mut updates = BTreeMap::new();
        for update in batch {
            let (source, name) =
                update.trim_start_matches('+').rsplit_once(':').context("git named no ref")?;
            let id = match source {
                "" => None,
                _ => Some(present([source])?.pop().context("Only a SHA-1 repository can push to origin.")?),
            };
            updates.insert(name.to_owned(), id);
        }
        let refused = self.send(updates.clone()).unwrap_or_else(|error| {
            updates.keys().map(|name| (name.clone(), format!("{error:#}"))).collect()
        });
        let report = updates.keys().map(|name| match refused.get(name) {
            Some(reason) => format!("error {name} {}\n", reason.replace(char::is_control, " ")),
            None => format!("ok {name}\n"),
        });
        Ok(report.collect())
    }

    /// Gives the refs that were refused, each with the reason.
    fn send(&self, updates: BTreeMap<String, Option<CommitId>>) -> anyhow::Result<BTreeMap<String, String>> {
        let mut range: String = updates.values().flatten().map(|id| format!("{id}\n")).collect();
        range.extend(present(self.listed.iter().map(CommitId::as_str))?.iter().map(|id| format!("^{id}\n")));
        let mut pack =
            tempfile::tempfile().context("There is no room for the pack in the temporary directory")?;
        let mut packing =
            git(&["pack-objects", "--quiet", "--revs", "--thin", "--delta-base-offset", "--stdout"]);
        let status = packing.stdin(input(&range)?).stdout(pack.try_clone()?).status()?;
        ensure!(status.success(), "Git could not pack the commits.");
        pack.rewind()?;

        let push =
            Push { updates, bytes: pack.metadata()?.len(), atomic: self.atomic, dry_run: self.dry_run };
        let (mut daemon, GitReply::Send) = ask(GitRequest::Push(push))? else { bail!(UNEXPECTED) };
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = pack.read(&mut chunk)?;
            daemon.send_bytes(&chunk[..length]).map_err(cut_off)?;
            if length == 0 {
                let GitReply::Pushed { refused } = reply(&mut daemon)? else { bail!(UNEXPECTED) };
                return Ok(refused);
            }
        }
    }
}

/// Each of the batch is `ID NAME`.
fn fetch(batch: &[String]) -> anyhow::Result<()> {
    let wants = batch.iter().map(|line| line.split(' ').next().unwrap_or_default().parse());
    let wants = Vec::from_iter(wants.collect::<Result<BTreeSet<CommitId>, _>>()?);
    let (mut daemon, GitReply::Pack) = ask(GitRequest::Fetch { wants, haves: haves()? })? else {
        bail!(UNEXPECTED)
    };
    let mut indexing =
        git(&["index-pack", "--stdin", "--fix-thin"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let mut pack = indexing.stdin.take().context("git takes no input")?;
    let received = loop {
        match daemon.receive_bytes() {
            // If git has stopped reading, it has said why.
            Ok(frame) if frame.is_empty() || pack.write_all(&frame).is_err() => break Ok(()),
            Ok(_) => {}
            Err(error) => break Err(cut_off(error)),
        }
    };
    drop(pack);
    let status = indexing.wait()?;
    received?;
    ensure!(status.success(), "Git could not store what it fetched.");
    Ok(())
}

/// The commits that `origin` is likeliest to know: where its branches were, and the newest of all.
fn haves() -> anyhow::Result<Vec<CommitId>> {
    // A shallow repository lacks what its commits are taken to reach.
    if output(git(&["rev-parse", "--is-shallow-repository"]).stdin(Stdio::null()))?.trim() == "true" {
        return Ok(Vec::new());
    }
    let mut haves = BTreeSet::new();
    for which in [&["--no-walk", "--remotes"][..], &["--all"]] {
        let mut list = git(&["rev-list"]);
        // `--max-count` would turn `--no-walk` off if it came after it.
        list.arg(format!("--max-count={}", MAX_HAVES / 2)).args(which).stdin(Stdio::null());
        haves.extend(output(&mut list)?.lines().filter_map(|line| line.parse().ok()));
    }
    Ok(haves.into_iter().take(MAX_HAVES).collect())
}

/// The ids of those of the revisions that this repository has.
fn present<'a>(revisions: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Vec<CommitId>> {
    let questions: String = revisions.into_iter().map(|revision| format!("{revision}\n")).collect();
    let answers = output(git(&["cat-file", "--batch-check=%(objectname)"]).stdin(input(&questions)?))?;
    Ok(answers.lines().filter_map(|line| line.parse().ok()).collect())
}

fn ask(request: GitRequest) -> anyhow::Result<(Daemon, GitReply)> {
    let mut daemon = Daemon::call(&Call::Git(request))
        .context("berth::origin works only in a Berth machine, and its daemon does not answer")?;
    let reply = reply(&mut daemon)?;
    Ok((daemon, reply))
}

fn reply(daemon: &mut Daemon) -> anyhow::Result<GitReply> {
    match daemon.receive().map_err(cut_off)? {
        GitReply::Refused { fault } => bail!(fault.detail),
        reply => Ok(reply),
    }
}

fn cut_off(_: io::Error) -> anyhow::Error {
    anyhow!("The connection to the orchestrator broke before it had answered. Try again.")
}

/// Git has named the repository in the environment.
fn git(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.args(arguments).env("GIT_NO_REPLACE_OBJECTS", "1").stderr(Stdio::inherit());
    command
}

fn input(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("git", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().context("git cannot be run")?;
    ensure!(output.status.success(), "Git could not read this repository.");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
