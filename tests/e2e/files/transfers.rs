//! Transfers that are large, break off, or meet a limit or a close.

use std::fs;

use berth_client::{ExecRequest, Wait};
use berth_harness::{memory::Gauge, process, scenarios::machine, wait};
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream},
    task::JoinHandle,
    time::timeout,
};

use super::*;
use crate::{berth::workspace, machine_cases::SMALL_DISK};

const MIB: u64 = 1 << 20;

impl Files {
    /// An upload that has reached the machine, and goes on for as long as the pipe is open.
    async fn begin_upload(
        &self,
        path: &'static str,
    ) -> (DuplexStream, JoinHandle<Result<WrittenFile, Error>>) {
        let (mut pipe, source) = io::duplex(1024);
        let (client, id) = (self.server.client.clone(), self.project.id.clone());
        let upload = tokio::spawn(async move {
            client.write_file_from(&id, path, source, None, &WriteFile::default()).await
        });
        // More than the sockets and the tunnel hold.
        pipe.write_all(&vec![b'x'; 16 * MIB as usize]).await.unwrap();
        (pipe, upload)
    }

    async fn write_zeros(&self, path: &str, bytes: u64, length: Option<u64>) -> Result<WrittenFile, Error> {
        let (source, how) = (io::repeat(0).take(bytes), WriteFile::default());
        self.server.client.write_file_from(&self.project.id, path, source, length, &how).await
    }

    /// The size of a download, during which `meanwhile` happens.
    async fn download(&self, path: &str, meanwhile: impl AsyncFnOnce()) -> Result<u64, Error> {
        let FileContent::File(mut download) = self.get(path).await? else { panic!("{path} is no file") };
        let first = download.try_next().await?.unwrap().len() as u64;
        meanwhile().await;
        download.try_fold(first, async |size, chunk| Ok(size + chunk.len() as u64)).await
    }

    fn daemon(&self) -> u32 {
        let is_worker = |pid: &u32| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"worker\0"))
        };
        process::of_machine(machine(&self.project)).into_iter().find(is_worker).unwrap()
    }
}

#[tokio::test]
async fn a_large_file_goes_both_ways_in_flat_memory() {
    let files = Files::open(&[]).await;
    files.write(".gitignore", "large").await.unwrap();
    let peaks = || [files.server.pid(), files.daemon()].map(|pid| Gauge::watch(pid).stop().process);
    let before = peaks();
    assert_eq!(files.write_zeros("large", 96 * MIB, None).await.unwrap().entry.size, 96 * MIB);
    assert_eq!(files.download("large", async || {}).await.unwrap(), 96 * MIB);
    let growth: Vec<_> =
        peaks().iter().zip(before).map(|(after, before)| after.saturating_sub(before) / MIB).collect();
    eprintln!("peak memory of berth and berthd grew by {growth:?} MiB");
    assert!(growth.iter().all(|&mib| mib < 40), "{growth:?}");
}

#[tokio::test]
async fn an_upload_that_is_unfinished_or_broken_off_shows_nowhere() {
    let files = Files::open(&[]).await;
    files.write("f", "old").await.unwrap();
    let (_pipe, broken) = files.begin_upload("f").await;
    broken.abort();
    let (mut pipe, overtaken) = files.begin_upload("new/f").await;
    assert_eq!(files.bash("ls -A; cat f").await, ".git\nf\nold");
    files.server.client.checkpoint(&files.project.id, Wait::No).await.unwrap();

    let clone = clone(&files.server.close(&files.project).await);
    let _ = pipe.shutdown().await;
    assert!(overtaken.await.unwrap().is_err());
    assert_eq!(clone.bash("git log --format= --name-only origin/berth/autosave; cat f"), "f\nold");
}

#[tokio::test]
async fn what_a_killed_daemon_left_is_never_saved_and_is_cleared_away() {
    let files = Files::open(&[]).await;
    let draft = format!(".berth-draft-{}", "0".repeat(32));
    files.bash(&format!("echo half > {draft}; touch .berth-draft-mine")).await;
    assert_eq!(refusal(files.write(&draft, "").await), "400 invalid_path");
    files.server.client.checkpoint(&files.project.id, Wait::No).await.unwrap();
    let (_pipe, upload) = files.begin_upload("f").await;
    process::kill_machine(machine(&files.project));
    assert!(upload.await.unwrap().is_err());
    let left = workspace(&files.server, &files.project).join(draft);
    wait::until("the draft to go", async || (!left.exists()).then_some(())).await;
    let request = ExecRequest::new(["true"]);
    wait::until("the machine", async || files.server.client.exec(&files.project.id, &request).await.ok())
        .await;
    let clone = clone(&files.server.close(&files.project).await);
    assert_eq!(clone.bash("git log --format= --name-only origin/berth/autosave"), ".berth-draft-mine\n");
}

#[tokio::test]
async fn every_write_that_is_acknowledged_during_a_close_is_on_the_forge() {
    let files = Files::open(&[]).await;
    let writers = join_all((0..4).map(async |writer| {
        let mut paths = (0..).map(|number| format!("{writer}-{number}"));
        let mut acknowledged = Vec::new();
        while let Some(path) = paths.next()
            && files.write(&path, &path).await.is_ok()
        {
            acknowledged.push(path);
        }
        acknowledged
    }));
    // It is sealed with time to spare, and must refuse its last step.
    let (mut pipe, slow) = files.begin_upload("slow").await;
    files.bash("(trap 'touch sealed; sleep 3' TERM; sleep 1000 & wait) &").await;
    let finishing = async {
        let sealed = workspace(&files.server, &files.project).join("sealed");
        wait::until("the seal", async || (sealed.exists() || slow.is_finished()).then_some(())).await;
        let _ = pipe.shutdown().await;
        slow.await.unwrap()
    };
    let closing = async {
        wait::until("some writes", async || files.read("0-3").await.ok()).await;
        files.server.close(&files.project).await
    };
    let (acknowledged, slow, closed) = tokio::join!(writers, finishing, closing);
    let clone = clone(&closed);
    for path in acknowledged.concat() {
        assert_eq!(clone.read(&path), Some(path));
    }
    assert!(slow.is_err() && clone.read("slow").is_none(), "{slow:?}");
}

#[tokio::test]
async fn a_download_is_whole_or_fails() {
    let files = Files::open(&[]).await;
    files.bash("echo f > .gitignore; truncate -s 24M f").await;
    let during = async |script| files.download("f", async || drop(files.bash(script).await)).await;
    assert_eq!(during("echo appended >> f").await.unwrap(), 24 * MIB);
    assert!(during("echo over 1<> f").await.is_err());
    assert!(during("truncate -s 0 f").await.is_err());
    files.bash("truncate -s 10G f").await;
    assert!(files.download("f", async || process::kill_machine(machine(&files.project))).await.is_err());
}

#[tokio::test]
async fn transfers_end_when_their_token_is_revoked() {
    let mut files = Files::open(&[]).await;
    files.bash("echo f > .gitignore; truncate -s 1T f").await;
    let (operator, id) = (Who::operator(&files.server), files.project.id.to_string());
    files.server.client = operator.person(&id, "mel", "member").await.client();
    let (_pipe, upload) = files.begin_upload("new").await;
    let revoke =
        async || drop(operator.call(&format!("DELETE /v1/projects/{id}/tokens?subject=mel")).await.ok());
    assert!(timeout(wait::DEADLINE, files.download("f", revoke)).await.unwrap().is_err());
    assert_eq!(refusal(upload.await.unwrap()), "401 key_revoked");
}

#[tokio::test]
async fn the_size_limit_and_the_disk_quota_hold() {
    let files = Files::open(&[SMALL_DISK]).await;
    files.write(".gitignore", "*").await.unwrap();
    let over = 1024 * MIB + 1;
    assert_eq!(refusal(files.write_zeros("f", over, Some(over)).await), "413 too_large");
    files.write_zeros("first", 20 * MIB, None).await.unwrap();
    for length in [Some(20 * MIB), None] {
        assert_eq!(refusal(files.write_zeros("second", 20 * MIB, length).await), "413 disk_quota_exceeded");
    }
    assert_eq!(files.bash("ls -A").await, ".git\n.gitignore\nfirst\n");
    files.delete("first", false).await.unwrap();
    let racing = ["a", "b"].map(|path| files.write_zeros(path, 20 * MIB, Some(20 * MIB)));
    assert_eq!(join_all(racing).await.iter().filter(|outcome| outcome.is_ok()).count(), 1);
}

#[tokio::test]
async fn a_write_that_is_never_saved_still_counts_as_activity() {
    let files = Files::open(&[]).await;
    let first = files.project.closes_at.unwrap();
    wait::until("the idle timeout to move by seconds", async || {
        files.write(".git/note", "").await.unwrap();
        let now = files.server.client.get(&files.project.id).await.unwrap().closes_at?;
        (now.duration_since(first).as_secs() >= 2).then_some(())
    })
    .await;
}
