//! A gibibyte into a machine and out of it, beside plain HTTP on loopback.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use axum::body::Bytes;
use berth_client::CreatePreview;
use berth_harness::wait;
use reqwest::{
    Body, RequestBuilder, Url,
    header::{CONTENT_LENGTH, HOST},
};
use tempfile::TempDir;

use crate::{
    Effort, host,
    report::{Bound, Row, timed},
    rig::{Rig, daemons},
};

const MEBIBYTES: usize = 1024;

pub async fn run(effort: Effort) -> Row {
    // The machine gets this program as a tool, to be the app behind the preview.
    let (own, scratch) = (env::current_exe().unwrap(), TempDir::with_prefix("berth-bench-").unwrap());
    fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(scratch.path().join("bin")).unwrap();
    fs::copy(&own, scratch.path().join("bin/plain")).unwrap();
    let rig = Rig::start(&[("BERTH_TOOLS", scratch.path().to_str().unwrap())]).await;
    let project = rig.create().await;
    rig.exec(&project, &["sh", "-c", "plain --serve /workspace >/tmp/port 2>&1 &"]).await;
    let port = async || rig.exec(&project, &["sh", "-c", "cat /tmp/port || :"]).await.trim().parse().ok();
    let preview = CreatePreview::new(wait::until("the app's port", port).await);
    let origin = Url::parse(&rig.client.create_preview(&project.id, &preview).await.unwrap().origin).unwrap();

    let mut peer =
        Command::new(own).arg("--serve").arg(scratch.path()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(peer.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (http, url, key) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), &rig.server.url, &rig.key);
    let (plain, file) =
        (format!("http://127.0.0.1:{port}/big"), format!("{url}/v1/projects/{}/files/big", project.id));

    let watched = [("berth", rig.server.pid()), ("berthd", daemons(&project)[1])];
    let before = watched.map(|(_, pid)| (host::forget_peak(pid), host::memory(pid, "VmRSS")).1);
    let mut times = [const { Vec::new() }; 5];
    for _ in 0..effort.of(5) {
        let visit = http.get(format!("{url}/big")).header(HOST, origin.authority()).bearer_auth(key);
        let turns = [
            (upload(http.put(&plain)), 0),
            (upload(http.put(&file).bearer_auth(key)), 0),
            (http.get(&plain), MEBIBYTES),
            (http.get(&file).bearer_auth(key), MEBIBYTES),
            (visit, MEBIBYTES),
        ];
        for (samples, (request, expected)) in times.iter_mut().zip(turns) {
            host::calm().await;
            assert_eq!(timed(samples, receive(request)).await >> 20, expected);
        }
    }
    let _ = (peer.kill(), peer.wait());

    let mut row = Row::new("Files and previews, 1 GiB");
    let names = ["plain PUT", "writing a file", "plain GET", "reading a file", "through a preview"];
    let medians: Vec<_> =
        names.into_iter().zip(times).map(|(name, it)| row.measure(name, "ms", it).p50).collect();
    for (ours, peer) in [(1, 0), (3, 2), (4, 2)] {
        let what = format!("of the peer's throughput, {}", names[ours]);
        row.target(what, medians[peer] / medians[ours], Bound::AtLeast(1.0 / 3.0));
    }
    for ((name, pid), before) in watched.into_iter().zip(before) {
        let growth =
            row.figure(format!("{name}'s peak memory grows by"), "MiB", host::memory(pid, "VmHWM") - before);
        row.target(format!("MiB more in {name}"), growth, Bound::AtMost(32.0));
    }
    row
}

fn upload(request: RequestBuilder) -> RequestBuilder {
    let mebibyte = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
    let chunks = std::iter::repeat_n(mebibyte, MEBIBYTES).map(Ok::<_, std::io::Error>);
    request.header(CONTENT_LENGTH, MEBIBYTES << 20).body(Body::wrap_stream(futures::stream::iter(chunks)))
}

/// The length of the answer.
async fn receive(request: RequestBuilder) -> usize {
    let (mut response, mut length) = (request.send().await.unwrap().error_for_status().unwrap(), 0);
    while let Some(chunk) = response.chunk().await.unwrap() {
        length += chunk.len();
    }
    length
}
