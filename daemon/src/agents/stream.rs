//! The work stream: taking the gateway's orders, and telling it what it has not recorded.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{
    RequestId,
    api::{Fault, Notice},
    work::{Entry, MAX_ATTACHED_BYTES, Order, Report},
};
use berth_tunnel::{Reader, Stream, Writer};

use super::{Site, request::restarted};

/// How far this stream is with a request of the roster.
#[derive(Clone, Copy)]
enum Progress {
    Sent(u64),
    Lost,
    ToldLost,
}

#[derive(Default)]
struct Roster(Mutex<BTreeMap<RequestId, Progress>>);

impl Roster {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<RequestId, Progress>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advance(&self, id: &RequestId, progress: Progress) {
        self.lock().entry(id.clone()).and_modify(|known| *known = progress);
    }
}

pub async fn answer(site: Arc<dyn Site>, stream: Stream) -> io::Result<()> {
    let ((reader, writer), roster) = (stream.split(), Roster::default());
    let over = site.agents().connect();
    let ended = tokio::select! {
        biased;
        () = over.cancelled() => Ok(()),
        ended = listen(&site, reader, &roster) => ended,
        ended = tell(&*site, writer, &roster) => ended,
    };
    over.cancel();
    site.agents().changed.send_replace(());
    ended
}

async fn listen(site: &Arc<dyn Site>, mut reader: Reader, roster: &Roster) -> io::Result<()> {
    let agents = site.agents();
    loop {
        let order = reader.receive().await?;
        site.receiving(&order)?;
        match order {
            Order::Roster { agents: ids, requests } => {
                let mut roster = roster.lock();
                roster.retain(|id, _| requests.iter().any(|request| request.id == *id));
                for request in &requests {
                    roster.entry(request.id.clone()).or_insert_with(|| match agents.goes_on(request) {
                        true => Progress::Sent(request.recorded),
                        false => Progress::Lost,
                    });
                }
                agents.keep_requests(requests);
                super::keep_agents(site, ids);
            }
            Order::Start(job) => {
                let (mut contents, mut room) = (Vec::new(), MAX_ATTACHED_BYTES);
                for _ in &job.attachments {
                    let content = reader.receive_at_most(room).await?;
                    room -= content.len();
                    contents.push(content);
                }
                if matches!(roster.lock().get(&job.request), Some(Progress::Sent(_))) {
                    super::start(site, job, contents);
                }
            }
            Order::Recorded { request, index } => {
                agents.request(&request).inspect(|request| request.journal.recorded(index));
            }
            Order::Unknown => {}
        }
    }
}

async fn tell(site: &dyn Site, mut writer: Writer, roster: &Roster) -> io::Result<()> {
    let mut changed = site.agents().changed.subscribe();
    loop {
        changed.mark_unchanged();
        let (round, mut told) = (roster.lock().clone(), false);
        // A batch of each in turn, so that a talkative agent holds up no other.
        for (id, progress) in round {
            match (progress, site.agents().request(&id)) {
                (Progress::Sent(sent), Some(request)) => {
                    let (first, mut entries) = request.journal.after(sent);
                    let last = first - 1 + entries.len() as u64;
                    let Some(entry) = entries.last_mut().map(|dated| &mut dated.entry) else { continue };
                    let mut content = None;
                    if let Entry::Artifact { path } = entry {
                        content = tokio::fs::read(request.journal.artifact(last)).await.ok();
                        if content.is_none() {
                            let detail = format!("Not kept as an artifact: {path}: its copy was lost.");
                            *entry = Entry::Notice(Notice { code: "artifact_left_out".into(), detail });
                        }
                    }
                    let report = Report::Entries { request: id.clone(), first, entries };
                    site.sending(&report, content.as_ref().map(Vec::len));
                    writer.send(&report).await?;
                    if let Some(content) = content {
                        writer.send_bytes(&content).await?;
                    }
                    roster.advance(&id, Progress::Sent(last));
                    told = true;
                }
                (Progress::Lost, _) => {
                    let detail = "The machine has started this request before, and no longer has all its \
                                  events. Check what it did before you ask again.";
                    let fault = Fault { detail: detail.into(), ..restarted() };
                    let report = Report::Lost { request: id.clone(), fault };
                    site.sending(&report, None);
                    writer.send(&report).await?;
                    roster.advance(&id, Progress::ToldLost);
                }
                (Progress::Sent(_), None) | (Progress::ToldLost, _) => {}
            }
        }
        if !told {
            changed.changed().await.map_err(io::Error::other)?;
        }
    }
}
