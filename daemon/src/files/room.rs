//! Keeping uploads within the disk quota, which the guard can enforce only on commands.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use berth_protocol::api::Fault;
use tokio::{sync::Mutex, time::Instant};

use crate::{chore, guard};

/// How long a walk of the disk is relied on, while what has been added since is far from the quota.
const WALK_LIFE: Duration = Duration::from_secs(30);
/// An upload of unknown length asks for this much at a time.
const STEP: u64 = 256 << 10;

pub struct Room {
    quota: Option<u64>,
    walk: Mutex<Option<Walk>>,
    /// By the uploads under way, whose drafts a walk does not see.
    claimed: AtomicU64,
    /// By all those that have ended.
    released: AtomicU64,
}

struct Walk {
    at: Instant,
    used: u64,
    /// Both as of just before the walk.
    level: Option<u64>,
    released: u64,
}

/// The room that one upload has.
pub struct Claim<'a> {
    room: &'a Room,
    bytes: u64,
}

impl Room {
    pub fn new(quota: Option<u64>) -> Self {
        Self { quota, walk: Mutex::default(), claimed: AtomicU64::new(0), released: AtomicU64::new(0) }
    }

    pub fn claim(&self) -> Claim<'_> {
        Claim { room: self, bytes: 0 }
    }

    /// Only a fresh walk refuses, so that room which was made counts at once.
    async fn take(&self, bytes: u64) -> Result<(), Fault> {
        let mut last = self.walk.lock().await;
        let taken = |walk: &Walk| {
            walk.used + self.claimed.load(Relaxed) + self.released.load(Relaxed) - walk.released
        };
        let level = guard::level();
        if let Some(quota) = self.quota
            && last.as_ref().is_none_or(|walk| {
                let growth = level.zip(walk.level).map_or(0, |(now, then)| now.saturating_sub(then));
                walk.at.elapsed() > WALK_LIFE
                    || taken(walk).saturating_add(growth).saturating_add(bytes) > quota
            })
        {
            let (at, released) = (Instant::now(), self.released.load(Relaxed));
            let taken =
                taken(last.insert(Walk { at, used: chore::run(guard::used).await.0, level, released }));
            if taken.saturating_add(bytes) > quota {
                let detail = format!(
                    "The file does not fit in the machine's disk quota of {} MiB. Remove files, or have the \
                     operator raise BERTH_MACHINE_DISK and then close and open the project.",
                    quota.div_ceil(1 << 20)
                );
                return Err(Fault::new("disk_quota_exceeded", detail));
            }
        }
        self.claimed.fetch_add(bytes, Relaxed);
        Ok(())
    }
}

impl Claim<'_> {
    pub async fn grow_to(&mut self, length: u64) -> Result<(), Fault> {
        if length > self.bytes {
            let more = (length - self.bytes).max(if self.bytes > 0 { STEP } else { 0 });
            self.room.take(more).await?;
            self.bytes += more;
        }
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.room.released.fetch_add(self.bytes, Relaxed);
        self.room.claimed.fetch_sub(self.bytes, Relaxed);
    }
}
