//! The paired daemon's log. Each message is in it before it is sent, as a summary, a tab and its JSON.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{
    one_line,
    profile::{Profile, private},
};

/// At this size it becomes `log.1`, in the place of the one before.
const MAX_BYTES: u64 = 32 << 20;
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Log {
    path: Arc<Mutex<PathBuf>>,
    crossings: PathBuf,
}

impl Log {
    pub fn of(profile: &Profile) -> Self {
        Self { path: Arc::new(Mutex::new(profile.log_file())), crossings: profile.crossings_file() }
    }

    /// Takes the daemon's own remarks too, and shows them on the standard error.
    pub fn install(&self) {
        let log = self.clone();
        let logs =
            tracing_subscriber::fmt().with_writer(move || Remarks(log.clone())).log_internal_errors(false);
        logs.without_time().with_level(false).with_ansi(false).with_target(false).init();
    }

    pub fn sent(&self, message: &impl Serialize, artifact_bytes: Option<usize>) {
        let Ok(mut body) = serde_json::to_value(message) else { return };
        for secret in ["key", "code"] {
            body.get_mut(secret).into_iter().for_each(|value| *value = "[masked]".into());
        }
        let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut summary = format!("sent {}", word(&body["type"]));
        summary.extend(body.get("request").map(|request| format!(" request={}", word(request))));
        if let Some(entries) = body["entries"].as_array() {
            let types: Vec<_> = entries.iter().map(|dated| word(&dated["entry"]["type"])).collect();
            summary += &format!(" events={}", types.join(","));
        }
        summary.extend(artifact_bytes.map(|bytes| format!(" artifact_bytes={bytes}")));
        self.append(&format!("{summary}\t{}", one_line(&body.to_string())));
    }

    /// It also goes to a file that is never rotated, so that no flood can push it out. A command must
    /// not run if this fails.
    pub fn crossing(&self, text: &str) -> io::Result<()> {
        tracing::info!("{text}");
        let mut file = private().open(&self.crossings)?;
        file.write_all(dated(&one_line(text)).as_bytes())?;
        file.sync_data()
    }

    /// A full disk does not stop the daemon.
    fn append(&self, line: &str) {
        let path = self.path.lock().unwrap_or_else(PoisonError::into_inner);
        if fs::metadata(&*path).is_ok_and(|file| file.len() > MAX_BYTES) {
            let _ = fs::rename(&*path, path.with_extension("1"));
        }
        let _ = private().open(&*path).and_then(|mut file| file.write_all(dated(line).as_bytes()));
    }
}

/// It is given one whole remark at a time.
struct Remarks(Log);

impl Write for Remarks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let remark = one_line(String::from_utf8_lossy(bytes).trim());
        self.0.append(&remark);
        let _ = io::stderr().write_all(dated(&remark).as_bytes());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn dated(line: &str) -> String {
    format!("{:.3} {line}\n", Timestamp::now())
}

/// `berthd logs`.
pub fn show(profile: &Profile, follow: bool, bodies: bool) -> anyhow::Result<()> {
    let path = profile.log_file();
    let file =
        File::open(&path).with_context(|| format!("there is no log at {}; pair first", path.display()))?;
    let (mut reader, mut line, mut out) = (BufReader::new(file), Vec::new(), io::stdout().lock());
    loop {
        // Before the last read of the old file, so that none of its lines is missed.
        let inode = reader.get_ref().metadata()?.ino();
        let rotated = fs::metadata(&path).is_ok_and(|now| now.ino() != inode);
        while reader.read_until(b'\n', &mut line)? > 0 && line.pop_if(|last| *last == b'\n').is_some() {
            let text = String::from_utf8_lossy(&line);
            writeln!(
                out,
                "{}",
                text.split_once('\t').filter(|_| !bodies).map_or(&*text, |(summary, _)| summary)
            )?;
            line.clear();
        }
        match (follow, rotated) {
            (false, _) => return Ok(()),
            (true, true) => reader = BufReader::new(File::open(&path)?),
            (true, false) => thread::sleep(FOLLOW_PAUSE),
        }
    }
}
