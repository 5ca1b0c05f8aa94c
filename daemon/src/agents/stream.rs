//! The work stream: taking the gateway's orders, and telling it what it has not recorded.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_protocol::{
    RequestId,
    api::{Fault, Notice},
    work::{Entry, Order, Report},
};
use berth_tunnel::{Reader, Stream, Writer};

use super::request::restarted;
use crate::worker::Machine;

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

pub async fn answer(machine: &Arc<Machine>, stream: Stream) -> io::Result<()> {
    let ((reader, writer), roster) = (stream.split(), Roster::default());
    let over = machine.agents.connect();
    let ended = tokio::select! {
        biased;
        () = over.cancelled() => Ok(()),
        ended = listen(machine, reader, &roster) => ended,
        ended = tell(machine, writer, &roster) => ended,
    };
    over.cancel();
    machine.agents.changed.send_replace(());
    ended
}

async fn listen(machine: &Arc<Machine>, mut reader: Reader, roster: &Roster) -> io::Result<()> {
    let agents = &machine.agents;
    loop {
        match reader.receive().await? {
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
                super::keep_agents(machine, ids);
            }
            Order::Start(job) => {
                let mut contents = Vec::new();
                for _ in &job.attachments {
                    contents.push(reader.receive_bytes().await?);
                }
                if matches!(roster.lock().get(&job.request), Some(Progress::Sent(_))) {
                    super::start(machine, job, contents);
                }
            }
            Order::Recorded { request, index } => {
                agents.request(&request).inspect(|request| request.journal.recorded(index));
            }
            Order::Unknown => {}
        }
    }
}

async fn tell(machine: &Machine, mut writer: Writer, roster: &Roster) -> io::Result<()> {
    let mut changed = machine.agents.changed.subscribe();
    loop {
        changed.mark_unchanged();
        let (round, mut told) = (roster.lock().clone(), false);
        // A batch of each in turn, so that a talkative agent holds up no other.
        for (id, progress) in round {
            match (progress, machine.agents.request(&id)) {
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
                    writer.send(&Report::Entries { request: id.clone(), first, entries }).await?;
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
                    writer.send(&Report::Lost { request: id.clone(), fault }).await?;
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
