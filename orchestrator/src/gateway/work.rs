//! The work stream: giving a machine its agents' requests, and recording what it says of them.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use anyhow::ensure;
use berth_protocol::{
    RequestId,
    tunnel::ToDaemon,
    work::{Dated, Entry, MAX_BATCH, Order, Report, Underway},
};
use berth_tunnel::{Reader, Tunnel, Writer};
use tokio::time::timeout;

use super::{Caller, Gateway, bounds, pace::Pace};
use crate::{clock, store::Reported};

const STALL_LIMIT: Duration = Duration::from_secs(60);
/// A stream that lasted this long did not break from the same cause as the one before.
const STEADY: Duration = Duration::from_secs(60);

impl Caller {
    /// [`Self::keep_working`], once a cloud machine is ready for it.
    pub(super) async fn work(&self, tunnel: &Tunnel, pace: &Pace) -> Infallible {
        let mut watch = self.gateway.signals.watch(&self.project);
        while self
            .gateway
            .links
            .contact(&self.machine)
            .ready()
            .is_none_or(|status| status.abilities.is_none())
        {
            watch.signalled().await;
        }
        drop(watch);
        self.keep_working(tunnel, pace).await
    }

    /// A stream that breaks is opened again and leaves the tunnel alone, so that saving goes on.
    pub(super) async fn keep_working(&self, tunnel: &Tunnel, pace: &Pace) -> Infallible {
        let mut failing_since = None;
        loop {
            let began = clock::now();
            let Err(error) = self.keep_stream(tunnel, pace).await;
            let (project, machine, now) = (&self.project, &self.machine, clock::now());
            let since = failing_since.filter(|_| clock::between(began, now) < STEADY).unwrap_or(now);
            failing_since = Some(since);
            tokio::time::sleep(clock::between(now, clock::next_try(since, now))).await;
            // Only now, since the end of the whole tunnel is logged elsewhere.
            tracing::warn!(%project, %machine, error = format!("{error:#}"), "a machine's work stream broke");
        }
    }

    async fn keep_stream(&self, tunnel: &Tunnel, pace: &Pace) -> anyhow::Result<Infallible> {
        let mut stream = tunnel.open().await?;
        stream.send(&ToDaemon::Work).await?;
        let (reader, writer) = stream.split();
        tokio::select! {
            broken = self.give_orders(writer) => broken,
            broken = self.take_work_reports(reader, pace) => broken,
        }
    }

    async fn give_orders(&self, mut writer: Writer) -> anyhow::Result<Infallible> {
        let Gateway { store, signals, .. } = &*self.gateway;
        let mut watch = signals.watch(&self.project);
        let (mut told, mut started) = (None::<(Vec<_>, Vec<Underway>)>, HashSet::new());
        loop {
            let roster = store.roster(&self.project, &self.machine, self.kind).await?;
            if roster.deadline.is_some_and(|deadline| deadline <= clock::now()) {
                Box::pin(store.end_overdue(&self.project, clock::now())).await?;
                signals.happened(&self.project);
                continue;
            }
            if roster.startable
                && Box::pin(store.dispatch(&self.project, &self.machine, self.kind, clock::now())).await?
            {
                signals.happened(&self.project);
                continue;
            }
            let (agents, requests) = (roster.agents, roster.requests);
            let before = match &told {
                Some((known, before)) if *known == agents && alike(before, &requests) => before.as_slice(),
                other => {
                    writer
                        .send(&Order::Roster { agents: agents.clone(), requests: requests.clone() })
                        .await?;
                    other.as_ref().map_or(&[][..], |(_, before)| before)
                }
            };
            started.retain(|id| requests.iter().any(|request| request.id == *id));
            for Underway { id, recorded, .. } in &requests {
                if *recorded == 0 && started.insert(id.clone()) {
                    self.start(&mut writer, id).await?;
                } else if before.iter().any(|earlier| earlier.id == *id && earlier.recorded < *recorded) {
                    writer.send(&Order::Recorded { request: id.clone(), index: *recorded }).await?;
                }
            }
            told = Some((agents, requests));
            let wait =
                roster.deadline.map_or(Duration::MAX, |deadline| clock::between(clock::now(), deadline));
            let _ = timeout(wait, watch.signalled()).await;
        }
    }

    async fn start(&self, writer: &mut Writer, id: &RequestId) -> anyhow::Result<()> {
        if let Some((job, attachments)) = self.gateway.store.job(&self.project, &self.machine, id).await? {
            writer.send(&Order::Start(job)).await?;
            for attachment in attachments {
                writer.send_bytes(&attachment).await?;
            }
        }
        Ok(())
    }

    async fn take_work_reports(&self, mut reader: Reader, pace: &Pace) -> anyhow::Result<Infallible> {
        let Gateway { store, signals, .. } = &*self.gateway;
        loop {
            match reader.receive().await? {
                Report::Entries { request, first, entries } => {
                    Box::pin(self.take_entries(&mut reader, pace, &request, first, entries)).await?;
                }
                Report::Lost { request, fault } => {
                    let fault = bounds::reason(fault);
                    Box::pin(store.fail_request(&self.project, &self.machine, &request, fault, clock::now()))
                        .await?;
                    signals.happened(&self.project);
                }
                Report::Unknown => {}
            }
            pace.wait().await;
        }
    }

    async fn take_entries(
        &self,
        reader: &mut Reader,
        pace: &Pace,
        request: &RequestId,
        mut first: u64,
        mut entries: Vec<Dated>,
    ) -> anyhow::Result<()> {
        let Gateway { store, signals, .. } = &*self.gateway;
        ensure!(entries.len() <= MAX_BATCH, "it sent more than {MAX_BATCH} entries at once");
        entries.iter_mut().for_each(|dated| bounds::bound(&mut dated.entry));
        // An artifact takes memory and a permission takes matching, so each has a turn of its own.
        let costly = |dated: &Dated| matches!(dated.entry, Entry::Artifact { .. } | Entry::Permission(_));
        for (turn, part) in entries.split_inclusive(costly).enumerate() {
            if turn > 0 {
                pace.wait().await;
            }
            let content = match part.last().map(|dated| &dated.entry) {
                Some(Entry::Artifact { .. }) => timeout(STALL_LIMIT, reader.receive_bytes()).await??,
                _ => Vec::new(),
            };
            let reported = Reported { request: request.clone(), first, entries: part.to_vec(), content };
            let now = clock::now();
            if let Some(ended) = store.record_entries(&self.project, &self.machine, reported, now).await? {
                signals.happened(&self.project);
                if ended {
                    self.gateway.arbiter.nudge();
                    store.touch(&self.project, now).await?;
                }
            }
            first = first.saturating_add(part.len() as u64);
        }
        Ok(())
    }
}

/// Whether they differ at most in how much is recorded.
fn alike(before: &[Underway], now: &[Underway]) -> bool {
    before.len() == now.len()
        && before.iter().zip(now).all(|(a, b)| (&a.id, a.cancel, &a.answers) == (&b.id, b.cancel, &b.answers))
}
