//! The daemon's half of `berthd ask`: one command outside the confinement, for one approval.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_protocol::{
    api::{Approver, CommandRun, Permission, RuleAction, Subject, ToolKind},
    rules,
    work::Entry,
};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{ChildStderr, ChildStdout},
    sync::Mutex,
    time::{interval, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    ask::{DID_NOT_RUN, MAX_WISH_BYTES, OUTCOME, Part, WISH, Wish},
    desk::Desk,
    one_line, plain,
    quarters::asks,
};
use crate::agents::{
    Turn,
    acp::{paths, summary::quoted},
    tree::Tree,
};

const POLL: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 4;
/// Of the directories in which a wish is looked for.
const MAX_LOOKS: usize = 256;
/// How often a silent command's asker is checked to be still there.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a child in the background may keep the command's output open.
const LINGER: Duration = Duration::from_secs(1);

/// Takes the agent's wishes until its request is `over`. By its return none of their commands runs.
pub async fn serve(desk: &Desk, turn: &Turn, over: &CancellationToken) {
    let (mut crossings, mut looks, mut trees) = (FuturesUnordered::new(), interval(POLL), Vec::new());
    loop {
        tokio::select! {
            biased;
            () = over.cancelled() => break,
            Some(tree) = crossings.next() => trees.push(tree),
            _ = looks.tick(), if crossings.len() < AT_ONCE => {
                // With the agent's own rights, since it may have put links there.
                let dir = asks(turn.domain().home());
                if let Ok(Some((wish, fifo))) = turn.domain().run(move || take(&dir))
                    && let Ok(asker) = pipe::Sender::from_file(fifo)
                {
                    crossings.push(cross(desk, turn, over, wish, Asker(asker.into())));
                }
            }
        }
    }
    trees.extend(crossings.collect::<Vec<_>>().await);
    join_all(trees.iter().flatten().map(Tree::kill)).await;
}

fn take(asks: &Path) -> io::Result<Option<(Wish, File)>> {
    let read = |dir: PathBuf| {
        let open = |name, write: bool| {
            File::options()
                .read(!write)
                .write(write)
                .custom_flags(O_NOFOLLOW | O_NONBLOCK)
                .open(dir.join(name))
        };
        let (file, fifo) = (open(WISH, false).ok()?, open(OUTCOME, true));
        fs::remove_file(dir.join(WISH)).ok()?;
        let json = io::read_to_string(file.take(MAX_WISH_BYTES as u64)).ok()?;
        serde_json::from_str(&json).ok().zip(fifo.ok())
    };
    Ok(fs::read_dir(asks)?.flatten().take(MAX_LOOKS).find_map(|entry| read(entry.path())))
}

/// Gives what the command may have left running.
async fn cross(desk: &Desk, turn: &Turn, over: &CancellationToken, wish: Wish, asker: Asker) -> Option<Tree> {
    let (job, workspace) = (turn.job(), turn.domain().workspace());
    let cwd =
        wish.cwd.canonicalize().ok().filter(|cwd| cwd.starts_with(workspace)).unwrap_or(workspace.to_owned());
    let command = quoted(&wish.command);
    let note = |what: &str| {
        desk.log.crossing(&format!(
            "ask {what}: {} of {} in {}: {command}",
            job.request,
            job.name,
            cwd.display()
        ))
    };
    let approved = async {
        note("wanted")?;
        let allowed = approves(desk, turn, &command, &cwd).await;
        // One who has left is owed nothing, and the owner's yes is not kept for another.
        asker.send(Part::Stdout, &[]).await?;
        if !allowed {
            return Err(io::Error::other("it was denied"));
        }
        note("allowed")?;
        Tree::start(&desk.quarters.outside()?, &wish.command, &cwd, &BTreeMap::new())
    };
    let started =
        over.run_until_cancelled(approved).await.unwrap_or(Err(io::Error::other("its request ended")));
    let (exit_code, tree) = match started {
        Ok((tree, stdin, stdout, stderr)) => {
            drop(stdin);
            let ended =
                over.run_until_cancelled(asker.relay(&tree, stdout, stderr)).await.and_then(Result::ok);
            if ended.is_none() {
                tree.kill().await;
            }
            let exit_code = tree.wait().await;
            let _ = note(&format!("exited with {exit_code}"));
            let run = CommandRun {
                command: format!("berthd ask -- {command}"),
                exit_code: Some(exit_code),
                output: String::new(),
                truncated: false,
            };
            turn.record(Entry::Command(run));
            (u8::try_from(exit_code).unwrap_or(u8::MAX), Some(tree))
        }
        Err(error) => {
            let _ = note(&format!("did not run, as {error}"));
            let said = format!("berthd: the command did not run: {error}\n");
            over.run_until_cancelled(asker.send(Part::Stderr, said.as_bytes())).await;
            (DID_NOT_RUN, None)
        }
    };
    over.run_until_cancelled(asker.send(Part::Exit, &[exit_code])).await;
    tree
}

/// No rule can allow it.
async fn approves(desk: &Desk, turn: &Turn, command: &str, cwd: &Path) -> bool {
    let asked = Permission {
        kind: ToolKind::Execute,
        title: "Run a command outside the confinement".into(),
        paths: vec![paths::shown(turn.domain().workspace(), cwd)],
        command: Some(plain(command)),
        truncated: false,
        about: Subject::Crossing,
        needs: desk.owner(),
    };
    if rules::judge(&desk.config.rules, false, &asked) == RuleAction::Deny {
        return false;
    }
    let whole = format!(
        "{} asks to run this with all your rights, in {}:\n{command}",
        one_line(&turn.job().name),
        cwd.display()
    );
    let Entry::Permission(mut shown) = turn.fitted(Entry::Permission(asked)) else { return false };
    // What was masked or cut could be anything, and only this computer can show it.
    if shown.truncated {
        shown.needs = Approver::OwnerAtMachine;
    }
    desk.consent.ask(turn.request(), turn.job(), shown, &whole).await
}

/// The `berthd ask` that waits for the outcome.
struct Asker(Mutex<pipe::Sender>);

impl Asker {
    async fn send(&self, part: Part, bytes: &[u8]) -> io::Result<()> {
        let frame = [&[part as u8][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
        self.0.lock().await.write_all(&frame).await
    }

    /// Until the command ends. It fails if the asker has left.
    async fn relay(&self, tree: &Tree, stdout: ChildStdout, stderr: ChildStderr) -> io::Result<()> {
        let watching = async {
            loop {
                tokio::select! {
                    _ = tree.wait() => return Ok(()),
                    () = sleep(PROBE_INTERVAL) => self.send(Part::Stdout, &[]).await?,
                }
            }
        };
        tokio::try_join!(
            self.pass_on(Part::Stdout, stdout, tree),
            self.pass_on(Part::Stderr, stderr, tree),
            watching
        )
        .map(drop)
    }

    async fn pass_on(&self, part: Part, mut output: impl AsyncRead + Unpin, tree: &Tree) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        let mut lingered = std::pin::pin!(async {
            tree.wait().await;
            sleep(LINGER).await;
        });
        loop {
            tokio::select! {
                biased;
                read = output.read(&mut buffer) => match read? {
                    0 => return Ok(()),
                    length => self.send(part, &buffer[..length]).await?,
                },
                () = &mut lingered => return Ok(()),
            }
        }
    }
}
