//! A machine whose daemon has been replaced by a liar.

use std::{fs, io};

use berth_client::{CommitId, Project, Wait};
use berth_harness::{
    checkout::Checkout, github::GitHub, process, scenarios::machine, server::Server, user::SETTLED, wait,
};
use berth_protocol::tunnel::{Chain, Hello, ToGateway, Upload, UploadReply};
use berth_tunnel::{Incoming, Stream, Tunnel};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::net::TcpStream;

use crate::berth::on_github;

/// Each script runs in a clone of the autosave branch, writes `$PACK`, and prints the commit to announce.
const FUNCTIONS: &str = r#"
    pack() { printf '%s\n^%s\n' "$1" "$(git rev-parse HEAD)" | git pack-objects -q --revs --stdout > "$PACK"; echo "$1"; }
    on_head() { git commit-tree -p HEAD -m lie "$1"; }
    blob=$(echo lie | git hash-object -w --stdin)
    tree=$(printf '100644 blob %s\tlie\n' "$blob" | git mktree)
"#;
const BAD_PACKS: &[(&str, &str)] = &[
    ("pack signature mismatch", r#"pack "$(on_head $tree)"; head -c 500 /dev/zero > "$PACK""#),
    ("early EOF", r#"pack "$(on_head $tree)"; truncate -s -40 "$PACK""#),
    ("lacks the commit", r#"pack "$(on_head $tree)" > /dev/null; echo "$blob""#),
    ("does not follow", r#"pack "$(git commit-tree -m rewind $tree)""#),
    (
        "did not receive expected object",
        r#"on_head $tree | tee /dev/stderr | git pack-objects -q --stdout > "$PACK" 2> /dev/null; on_head $tree"#,
    ),
    ("hasDotgit", r#"pack "$(on_head "$(printf '040000 tree %s\t.git\n' $tree | git mktree)")""#),
    (
        "over 100 MiB",
        r#"big=$(head -c 101M /dev/zero | git -c core.compression=1 hash-object -w --stdin)
           pack "$(on_head "$(printf '100644 blob %s\tbig\n' "$big" | git mktree)")""#,
    ),
    (
        "names of its files",
        r#"for _ in $(seq 12); do
               tree=$(for n in $(seq 10); do printf '040000 tree %s\t%0200d\n' $tree "$n"; done | git mktree)
           done
           pack "$(on_head $tree)""#,
    ),
    // A delta whose result is to have 8 GiB.
    (
        "attempting to allocate",
        r#"perl -MCompress::Zlib -MDigest::SHA=sha1 -e '
               my $delta = "\x05" . "\x80" x 4 . "\x20" . "\x90\x05";
               my $pack = pack("a4NN", "PACK", 2, 1) . chr(0x70 | length $delta) . pack("H*", shift) . compress($delta);
               print $pack, sha1($pack)' "$(git rev-parse HEAD:good)" > "$PACK"
           on_head $tree"#,
    ),
];

struct Liar {
    server: Server,
    github: GitHub,
    project: Project,
    /// The last honest checkpoint, and a clone that is at it.
    good: (CommitId, Checkout),
    tunnel: (Tunnel, Incoming),
}

impl Liar {
    /// Takes the place of a daemon that has saved the file `good`.
    async fn new() -> Self {
        let (server, github) = on_github(&[("BERTH_GATEWAY_LISTEN", "127.0.0.1:0")]).await;
        let project = server.open("liar").await;
        server.bash(&project, "echo good > good").await;
        let commit = server.client.checkpoint(&project.id, SETTLED).await.unwrap().commit.unwrap();
        let project = server.client.get(&project.id).await.unwrap();
        let clone = Checkout::try_clone(&project, Some("berth/autosave"), &github.git_env()).unwrap();
        signal(&project, Signal::SIGSTOP);
        let tunnel = dial(&server, &project, &project).await.unwrap();
        Self { server, github, project, good: (commit, clone), tunnel }
    }

    fn make(&self, script: &str) -> (CommitId, Vec<u8>) {
        let pack = self.server.scratch().join("pack");
        let dates = "export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'";
        let commit = self.good.1.bash(&format!("PACK={}; {dates}\n{FUNCTIONS}\n{script}", pack.display()));
        (commit.trim().parse().unwrap(), fs::read(pack).unwrap())
    }

    async fn offer(&self, upload: Upload) -> (Stream, UploadReply) {
        let mut stream = self.tunnel.0.open().await.unwrap();
        stream.send(&ToGateway::Upload(upload)).await.unwrap();
        let reply = stream.receive().await.unwrap();
        (stream, reply)
    }

    async fn upload(&self, chain: Chain, parent: &CommitId, (commit, pack): (CommitId, Vec<u8>)) {
        let upload = Upload { chain, parent: Some(parent.clone()), commit, bytes: pack.len() as u64 };
        let (mut stream, reply) = self.offer(upload).await;
        assert_eq!(reply, UploadReply::Send);
        stream.send_body(&pack[..]).await.unwrap();
        assert_eq!(stream.receive::<UploadReply>().await.unwrap(), UploadReply::Accepted);
    }

    fn on_forge(&self, branch: &str) -> String {
        self.good.1.bash(&format!("git fetch -q; git rev-parse origin/{branch}")).trim().to_owned()
    }

    /// The honest daemon comes back, and its work ends on the forge as if nothing had happened.
    async fn confess(self) {
        self.tunnel.0.close();
        signal(&self.project, Signal::SIGCONT);
        let later = berth_client::ExecRequest::new(["sh", "-c", "echo later > later"]);
        wait::until("the daemon", async || self.server.client.exec(&self.project.id, &later).await.ok())
            .await;
        let clone = Checkout::of_receipt(&self.server.close(&self.project).await, &self.github.git_env());
        assert_eq!(clone.bash("ls; cat good later"), "good\nlater\ngood\nlater\n");
    }
}

fn signal(project: &Project, signal: Signal) {
    process::of_machine(machine(project)).into_iter().for_each(|pid| process::signal(pid, signal));
}

async fn dial(server: &Server, name: &Project, key: &Project) -> io::Result<(Tunnel, Incoming)> {
    let key =
        fs::read_to_string(server.data_dir.join("machines").join(machine(key).as_str()).join("run/key"))?;
    let socket = TcpStream::connect(server.gateway_address.unwrap()).await?;
    berth_tunnel::dial(socket, "gateway", &Hello { machine: machine(name).clone(), key }).await
}

#[tokio::test]
async fn a_bad_pack_is_thrown_out_with_its_cause_and_the_last_good_checkpoint_stays() {
    let liar = Liar::new().await;
    let good = &liar.good.0;
    for (cause, script) in BAD_PACKS {
        liar.upload(Chain::Files, good, liar.make(script)).await;
        let refused = |project: &Project| {
            let error = project.saved.error.as_ref();
            error.is_some_and(|error| error.code == "checkpoint_refused" && error.detail.contains(cause))
        };
        let saved = liar.server.until(&liar.project, cause, refused).await.saved;
        assert_eq!((saved.checkpoint.as_ref(), saved.pushed.as_ref()), (Some(good), Some(good)), "{cause}");
        assert_eq!(liar.on_forge("berth/autosave"), good.as_str());
    }
    liar.confess().await;
}

#[tokio::test]
async fn a_good_checkpoint_in_the_outbox_outlives_whatever_is_put_behind_it() {
    let liar = Liar::new().await;
    let secret = "a-text-that-the-forge-refuses";
    liar.github.set(|rules| rules.secret = Some(secret.into()));
    let refused = format!(
        r#"pack "$(on_head "$(printf '100644 blob %s\tkey\n' "$(echo {secret} | git hash-object -w --stdin)" | git mktree)")""#
    );
    for (round, lie) in [BAD_PACKS[0].1, &refused].into_iter().enumerate() {
        liar.github.set(|rules| rules.down = true);
        let parent = liar.good.1.bash("git rev-parse HEAD").trim().parse().unwrap();
        let honest = liar.make(&format!(
            r#"echo {round} > more; git add more; commit=$(on_head "$(git write-tree)"); pack "$commit"; git reset -q "$commit""#
        ));
        let commit = honest.0.clone();
        liar.upload(Chain::Files, &parent, honest).await;
        liar.upload(Chain::Files, &commit, liar.make(lie)).await;
        liar.github.set(|rules| rules.down = false);
        let drained = |project: &Project| project.saved.checkpoint == project.saved.pushed;
        liar.server.until(&liar.project, "the outbox to drain", drained).await;
        liar.good
            .1
            .bash(&format!("git fetch -q; git merge-base --is-ancestor {commit} origin/berth/autosave"));
    }
    liar.confess().await;
}

#[tokio::test]
async fn a_pack_that_is_endless_or_announced_as_huge_until_cut_off() {
    let liar = Liar::new().await;
    let (commit, _) = liar.make(BAD_PACKS[0].1);
    let upload = |bytes| Upload {
        chain: Chain::Files,
        parent: Some(liar.good.0.clone()),
        commit: commit.clone(),
        bytes,
    };
    let (_, reply) = liar.offer(upload(u64::MAX)).await;
    assert!(
        matches!(&reply, UploadReply::Refused { fault } if fault.code == "checkpoint_too_large"),
        "{reply:?}"
    );

    let (mut stream, reply) = liar.offer(upload(1 << 20)).await;
    assert_eq!(reply, UploadReply::Send);
    let mut sent = 0;
    while stream.send_bytes(&[0; 1 << 16]).await.is_ok() {
        sent += 1 << 16;
        assert!(sent < 64 << 20, "the gateway keeps reading");
    }
    let saved = liar.server.client.get(&liar.project.id).await.unwrap().saved;
    assert_eq!(saved.checkpoint.as_ref(), Some(&liar.good.0));
    liar.confess().await;
}

#[tokio::test]
async fn a_machine_reaches_no_ref_and_no_project_but_its_own() {
    let liar = Liar::new().await;
    let other = liar.server.open("other").await;
    liar.server.bash(&other, "echo private > private").await;
    let theirs = liar.server.client.checkpoint(&other.id, Wait::No).await.unwrap().commit.unwrap();
    let refusal = dial(&liar.server, &other, &liar.project).await.err().unwrap();
    assert_eq!(refusal.kind(), io::ErrorKind::PermissionDenied);

    let (commit, pack) = liar.make(r#"pack "$(on_head $tree)""#);
    let call = |chain, parent| json!({"type": "upload", "chain": chain, "project": other.id, "parent": parent, "commit": commit, "bytes": pack.len()});
    let mut stream = liar.tunnel.0.open().await.unwrap();
    stream.send(&call("refs/heads/main", &liar.good.0)).await.unwrap();
    stream.receive_bytes().await.unwrap_err();
    let mut stream = liar.tunnel.0.open().await.unwrap();
    stream.send(&call("files", &theirs)).await.unwrap();
    let own_tip = UploadReply::Stale { tip: Some(liar.good.0.clone()) };
    assert_eq!(stream.receive::<UploadReply>().await.unwrap(), own_tip);

    assert_eq!(liar.server.client.get(&other.id).await.unwrap().saved.checkpoint, Some(theirs));
    liar.confess().await;
}

#[tokio::test]
async fn a_final_push_moves_none_of_berths_own_branches_whatever_the_machine_has_checked_out() {
    for head in ["berth/history", "../../HEAD"] {
        let mut liar = Liar::new().await;
        let parent: CommitId = liar.on_forge("berth/history").parse().unwrap();
        let history = liar.make(&format!(
            r#"git checkout -q {parent}
               echo '{{"head": {{"branch": "{head}"}}, "branches": {{"{head}": "{parent}"}}}}' > state.json
               git add state.json; pack "$(on_head "$(git write-tree)")""#
        ));
        let tip = history.0.clone();
        liar.upload(Chain::History, &parent, history).await;
        liar.server.client.close(&liar.project.id, &Default::default(), Wait::No).await.unwrap();
        liar.server.kill();
        process::end_machines_in(&liar.server.data_dir);
        fs::remove_dir_all(liar.server.data_dir.join("machines")).unwrap();
        liar.server.start_again().await;

        let closed = liar.server.close(&liar.project).await;
        assert!(closed.receipt.as_ref().unwrap().branch.as_ref().unwrap().starts_with("berth/closed-"));
        assert_eq!(Checkout::of_receipt(&closed, &liar.github.git_env()).read("good").unwrap(), "good\n");
        assert_eq!(liar.on_forge("berth/history"), tip.as_str());
    }
}
