//! Workspaces at the stated limits and past them. `./dev soak --large` runs the ignored tests.

use std::time::{Duration, Instant};

use berth_client::{CloseProject, Project, ProjectState, Wait};
use berth_harness::{
    checkout::Checkout,
    gitea::Gitea,
    github::GitHub,
    memory::Gauge,
    server::{Binaries, Server},
};

use crate::berth::{BERTH, clone, embedded, is, reason};

const MIB: u64 = 1 << 20;
const PATIENTLY: Wait = Wait::For(Duration::from_secs(3600));
/// The number of files, and one line for their names and contents: a command's output is cut at 1 MiB.
const DIGEST: &str = "files() { find . -name .git -prune -o -type f -print0; }
                      files | grep -zc .; files | LC_ALL=C sort -z | xargs -0 sha1sum | sha1sum";

#[tokio::test]
#[ignore = "takes minutes: ./dev soak --large"]
async fn a_gibibyte_is_saved_and_reopened_in_150_mib() {
    let fill =
        "for n in $(seq 136); do head -c $((n <= 8 ? 64 : 4))M /dev/urandom > node_modules/$n.bin; done";
    // The stand-in is silent while it takes in a push, and for this one longer than git waits.
    let gitea = Gitea::start().await;
    round_trip("1 GiB in 136 files", fill, 136, &gitea.env(), &gitea.git_env()).await;
}

#[tokio::test]
#[ignore = "takes minutes: ./dev soak --large"]
async fn two_hundred_thousand_files_are_saved_and_reopened_in_150_mib() {
    let fill = r#"perl -e 'for $d (1..2000) { mkdir "node_modules/$d"; for $f (1..100) {
                      open(F, ">", "node_modules/$d/$f.txt") or die; print F "file $f of directory $d\n" x 10 } }'"#;
    let github = GitHub::start();
    round_trip("200,000 files", fill, 200_000, &github.env(), &github.git_env()).await;
}

type Variables = [(String, String)];

/// Every setting is the default. The forge is a server, so that its git is no child of Berth's.
async fn round_trip(title: &str, fill: &str, files: usize, forge: &Variables, git_env: &Variables) {
    let binaries = Binaries::copy(BERTH);
    let forge: Vec<_> = forge.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let server = Server::start(binaries.berth(), &forge).await;
    let gauge = Gauge::watch(server.pid());
    let project = server.open("large").await;
    // It is written where nothing is saved and then moved, so that one checkpoint has to carry it all.
    let before =
        server.bash(&project, &format!("mkdir node_modules; {fill}; mv node_modules all; {DIGEST}")).await;
    assert_eq!(before.lines().next(), Some(files.to_string().as_str()));

    let began = Instant::now();
    assert!(server.client.checkpoint(&project.id, PATIENTLY).await.unwrap().pushed);
    let saved = began.elapsed();
    let closed = server.client.close(&project.id, &CloseProject::default(), PATIENTLY).await.unwrap();
    assert_eq!(closed.state, ProjectState::Closed, "{:?}", closed.reason);
    let closing = began.elapsed() - saved;
    let reopened = server.client.open(&project.id, PATIENTLY).await.unwrap();
    assert_eq!(reopened.state, ProjectState::Running, "{:?}", reopened.reason);
    let reopening = began.elapsed() - saved - closing;
    assert_eq!(server.bash(&project, DIGEST).await, before);
    let peaks = gauge.stop();
    println!("{title}: saved in {saved:.0?}, closed in {closing:.0?}, reopened in {reopening:.0?}\n{peaks}");
    assert_eq!(Checkout::of_receipt(&closed, git_env).bash(DIGEST), before);
    assert!(peaks.process < 150 * MIB && peaks.largest_git < 150 * MIB);
}

#[tokio::test]
async fn a_checkpoint_over_the_outbox_limit_is_refused_by_name_and_blocks_a_close_until_it_fits() {
    let server = embedded(&[("BERTH_OUTBOX_LIMIT", "1MiB")]).await;
    let project = server.open("too-large").await;
    server.bash(&project, "echo small > small.txt; head -c 2M /dev/urandom > large.bin").await;

    // It is an answer, and not the end of the wait.
    let refusal = server.client.checkpoint(&project.id, PATIENTLY).await.unwrap_err();
    let problem = refusal.problem().unwrap();
    assert_eq!(problem.code, "checkpoint_too_large");
    assert!(problem.detail.contains("1048576") && problem.detail.contains("BERTH_OUTBOX_LIMIT"), "{problem}");
    let shown = |now: &Project| now.saved.error.as_ref().is_some_and(|error| error.code == problem.code);
    server.until(&project, "saved.error to say so", shown).await;
    let blocked = server.try_close(&project, None).await;
    assert_eq!((blocked.state, reason(&blocked)), (ProjectState::Blocked, "checkpoint_too_large"));

    server.bash(&project, "rm large.bin").await;
    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(clone(&closed).bash("ls"), "small.txt\n");
}
