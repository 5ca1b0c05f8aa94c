//! The owner's approval: through the server, or with `berthd allow` at this computer.
//!
//! What waits is a file in the profile, and an answer renames it. So nothing listens, and only who can
//! write there can answer.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use berth_protocol::{
    api::{Approver, Permission},
    work::{Entry, Job},
};
use tokio::time::sleep;

use super::{
    plain,
    profile::{Profile, replace},
};
use crate::agents::Request;

const POLL: Duration = Duration::from_millis(100);

pub struct Consent {
    dir: PathBuf,
    /// As [`Profile::option`].
    option: String,
}

/// A question's file, which goes with this.
struct Posted(PathBuf);

impl Consent {
    /// What an earlier daemon asked is void.
    pub fn open(profile: &Profile) -> io::Result<Self> {
        let dir = directory(profile);
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir)?;
        Ok(Self { dir, option: profile.option() })
    }

    /// `shown` goes to the server as it is. `whole` is the same with nothing masked or cut, and stays here.
    pub async fn ask(&self, request: &Request, job: &Job, shown: Permission, whole: &str) -> bool {
        let (needs, title) = (shown.needs, shown.title.clone());
        let Some(index) = request.append(Entry::Permission(shown)) else { return false };
        if needs == Approver::Admin {
            return request.answer(index).await;
        }
        let id = format!("{}-{index}", job.request.digits());
        let posted = Posted(self.dir.join(&id));
        if let Err(error) = replace(&posted.0, whole) {
            tracing::warn!(%error, "{id} cannot be answered at this computer");
        }
        tracing::info!("waiting for approval {id} (see `berthd approvals{}`): {title}", self.option);
        let remotely = async {
            match request.answer(index).await {
                true if needs != Approver::Owner => {
                    tracing::warn!("ignored the server's approval of {id}");
                    request.stopped.cancelled().await;
                    false
                }
                allow => allow,
            }
        };
        let (allow, place) = tokio::select! {
            biased;
            allow = posted.answered() => {
                request.append(Entry::Decided { index, allow });
                (allow, "at this computer")
            }
            allow = remotely => (allow, "through the server"),
        };
        if request.stopped.is_cancelled() {
            return false;
        }
        tracing::info!("{id} was {} {place}", if allow { "allowed" } else { "denied" });
        allow
    }
}

impl Posted {
    async fn answered(&self) -> bool {
        loop {
            if let Some(allow) = [false, true].into_iter().find(|allow| self.answer(*allow).exists()) {
                return allow;
            }
            sleep(POLL).await;
        }
    }

    fn answer(&self, allow: bool) -> PathBuf {
        self.0.with_extension(extension(allow))
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        for path in [self.0.clone(), self.answer(true), self.answer(false)] {
            let _ = fs::remove_file(path);
        }
    }
}

/// `berthd approvals`.
pub fn list(profile: &Profile) -> anyhow::Result<()> {
    let entries = profile.running().and_then(|_| fs::read_dir(directory(profile)).ok());
    let mut waiting: Vec<_> = entries.into_iter().flatten().flatten().collect();
    waiting.retain(|entry| entry.file_name().to_str().is_some_and(is_id));
    waiting.sort_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
    let mut out = io::stdout().lock();
    for entry in &waiting {
        let Ok(text) = fs::read_to_string(entry.path()) else { continue };
        // Indented, so that no line of it can pass for an id.
        writeln!(out, "{}\n    {}\n", entry.file_name().display(), plain(&text).replace('\n', "\n    "))?;
    }
    match (waiting.is_empty(), profile.option()) {
        (true, _) => writeln!(out, "Nothing waits for approval.")?,
        (false, option) => {
            writeln!(out, "Answer with `berthd allow ID{option}` or `berthd deny ID{option}`.")?
        }
    }
    Ok(())
}

/// `berthd allow` and `berthd deny`.
pub fn decide(profile: &Profile, id: &str, allow: bool) -> anyhow::Result<()> {
    ensure!(profile.running().is_some(), "berthd is not running, so nothing waits for approval");
    let question = directory(profile).join(id);
    let answered = is_id(id).then(|| fs::rename(&question, question.with_extension(extension(allow))).ok());
    answered
        .flatten()
        .with_context(|| format!("nothing waits as {id:?}; `berthd approvals` lists what does"))?;
    Ok(writeln!(io::stdout(), "{id} is {}.", extension(allow))?)
}

fn directory(profile: &Profile) -> PathBuf {
    profile.dir.join("waiting")
}

fn extension(allow: bool) -> &'static str {
    if allow { "allowed" } else { "denied" }
}

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
