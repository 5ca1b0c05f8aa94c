//! Bringing the gateway's end of a chain up to the daemon's.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use berth_protocol::{
    CommitId,
    api::Fault,
    tunnel::{Chain, Restore, Upload, UploadReply},
};

use super::{
    Effort,
    failure::{Failure, Result},
    files, history,
    store::Store,
};
use crate::markers::{Markers, Tips};

/// After a refusal, edits alone do not cause another offer for this long.
const HOLD_OFF: Duration = Duration::from_secs(2);
/// One answer of `Stale` is to be expected. More mean that the chain keeps moving.
const MAX_OFFERS: usize = 4;

/// The gateway, as the engine needs it. Each call blocks.
pub trait Gateway: Send {
    /// Fails if a call would, so that no pack is built in vain.
    fn check_connection(&self) -> Result<()>;
    /// Gives the gateway's last answer, which is never [`UploadReply::Send`].
    fn upload(&self, upload: &Upload, pack: &File) -> Result<UploadReply>;
    fn restore(&self, pack: &File) -> Result<Restore>;
}

pub struct Uploader {
    chain: Chain,
    /// The last offer that was not accepted, whose pack need not be built again.
    offer: Option<(Upload, File)>,
    refusal: Option<(Instant, Fault)>,
    /// The gateway may have moved the chain's end.
    doubted: bool,
}

impl Uploader {
    pub fn new(chain: Chain) -> Self {
        Self { chain, offer: None, refusal: None, doubted: false }
    }

    /// Has the chain's end offered even if it was accepted before.
    pub fn doubt(&mut self) {
        (self.doubted, self.refusal) = (true, None);
    }

    /// Returns once the gateway's chain ends where the daemon's does.
    pub fn flush(
        &mut self,
        store: &Store,
        markers: &Markers,
        gateway: &dyn Gateway,
        effort: Effort,
    ) -> Result<()> {
        let requested = effort >= Effort::Requested;
        if let Some((since, fault)) = &self.refusal
            && since.elapsed() < HOLD_OFF
            && !requested
        {
            return Err(Failure::Gateway(fault.clone()));
        }
        self.refusal = None;
        for _ in 0..MAX_OFFERS {
            let Tips { local: Some(local), uploaded } = markers.tips(self.chain) else { return Ok(()) };
            // On request, even an accepted commit is offered, in case the gateway's chain has moved.
            let accepted = uploaded.as_ref() == Some(&local);
            if accepted && !requested && !self.doubted {
                return Ok(());
            }
            let tips = match self.offer(store, gateway, &local, uploaded.as_ref()) {
                Ok(UploadReply::Accepted) => {
                    (self.offer, self.doubted) = (None, false);
                    markers.set_tips(self.chain, Tips::at(Some(local)));
                    return Ok(());
                }
                Ok(UploadReply::Stale { tip }) => self.catch_up(store, gateway, local, uploaded, tip)?,
                _ if accepted && !self.doubted => return Ok(()),
                Ok(UploadReply::Refused { fault }) => {
                    // One commit needs less room in the outbox than a backlog.
                    if store.since(&local, uploaded.as_ref())?.len() > 1 {
                        markers.set_tips(self.chain, self.squash(store, &local, uploaded)?);
                    }
                    self.refusal = Some((Instant::now(), fault.clone()));
                    return Err(Failure::Gateway(fault));
                }
                Ok(UploadReply::Send) => break,
                Err(failure) => return Err(failure),
            };
            markers.set_tips(self.chain, tips);
        }
        let detail = "The orchestrator neither accepts nor refuses the checkpoint. The machine keeps trying.";
        Err(Failure::Gateway(Fault::new("checkpoint_failed", detail)))
    }

    fn offer(
        &mut self,
        store: &Store,
        gateway: &dyn Gateway,
        commit: &CommitId,
        parent: Option<&CommitId>,
    ) -> Result<UploadReply> {
        gateway.check_connection()?;
        let built =
            self.offer.take().filter(|(last, _)| last.commit == *commit && last.parent.as_ref() == parent);
        let offer = match built {
            Some(offer) => offer,
            None => {
                let pack = store.pack(commit, parent, None)?;
                let bytes = pack.metadata()?.len();
                (Upload { chain: self.chain, parent: parent.cloned(), commit: commit.clone(), bytes }, pack)
            }
        };
        let (upload, pack) = self.offer.insert(offer);
        gateway.upload(upload, pack)
    }

    /// The tips with which to go on, now that the gateway's chain is known to end in `tip`.
    fn catch_up(
        &self,
        store: &Store,
        gateway: &dyn Gateway,
        local: CommitId,
        uploaded: Option<CommitId>,
        mut tip: Option<CommitId>,
    ) -> Result<Tips> {
        if let Some(commit) = &tip {
            // Only the answer to an earlier upload was lost, so the backlog can stay as it is.
            if store.since(&local, uploaded.as_ref())?.contains(commit) {
                return Ok(Tips { local: Some(local), uploaded: tip });
            }
            if !store.has(commit)? {
                let pack = store.scratch_file()?;
                let restore = gateway.restore(&pack)?;
                store.add(pack)?;
                tip = match self.chain {
                    Chain::Files => restore.checkpoint,
                    Chain::History => restore.history,
                };
            }
        }
        self.squash(store, &local, tip)
    }

    fn squash(&self, store: &Store, local: &CommitId, onto: Option<CommitId>) -> Result<Tips> {
        let squashed = match self.chain {
            Chain::Files => files::squash(store, local, onto.as_ref())?,
            Chain::History => history::squash(store, local, onto.as_ref())?,
        };
        Ok(Tips { local: Some(squashed), uploaded: onto })
    }
}
