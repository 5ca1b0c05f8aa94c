//! Measuring the machine's CPU, memory and disk, only when the gateway asks.

mod sample;

use std::{io, path::Path, sync::Arc, time::Duration};

use berth_protocol::tunnel::Load;
use berth_tunnel::Stream;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};

use self::sample::Sample;
use crate::{chore, guard, worker::Machine};

/// Those who ask within this time get the same answer.
const FRESH: Duration = Duration::from_secs(1);
/// The use of CPU is the mean since the last answer, unless that is older than this.
const LONGEST_SPAN: Duration = Duration::from_secs(15);
const SHORTEST_SPAN: Duration = Duration::from_millis(300);
/// An answer waits this long for a walk of the disk, and then gives the figure of the one before.
const WALK_WAIT: Duration = Duration::from_secs(2);
/// Walks take one part in this many of a core, however often anyone asks.
const WALK_SHARE: u32 = 50;

#[derive(Default)]
pub struct Meter {
    last: Mutex<Option<Answer>>,
    /// When the next walk may begin. Held throughout one.
    walk_due: Arc<Mutex<Option<Instant>>>,
    disk_bytes: watch::Sender<Option<u64>>,
}

#[derive(Clone, Copy)]
struct Answer {
    at: Instant,
    sample: Sample,
    load: Load,
}

pub async fn answer(machine: &Machine, mut stream: Stream) -> io::Result<()> {
    let load = machine.meter.read().await;
    stream.send(&Load { disk_limit_bytes: machine.disk_quota, ..load }).await
}

impl Meter {
    async fn read(&self) -> Load {
        let mut last = self.last.lock().await;
        if let Some(answer) = last.filter(|answer| answer.at.elapsed() < FRESH) {
            return answer.load;
        }
        // First, so that a first answer does not count the walk as the machine's use of CPU.
        let disk_bytes = self.disk().await;
        let (began, before) = match last.filter(|answer| answer.at.elapsed() < LONGEST_SPAN) {
            Some(answer) => (answer.at, answer.sample),
            None => {
                let first = take().await;
                sleep(SHORTEST_SPAN).await;
                first
            }
        };
        let (at, sample) = take().await;
        let cores = sample.cpu_time.saturating_sub(before.cpu_time).div_duration_f64(at - began);
        let load = Load {
            millicores: Some((cores * 1000.0).round() as u64),
            limit_millicores: sample.limit_millicores,
            memory_bytes: Some(sample.memory_bytes),
            memory_limit_bytes: sample.memory_limit_bytes,
            disk_bytes,
            disk_limit_bytes: None,
        };
        last.insert(Answer { at, sample, load }).load
    }

    async fn disk(&self) -> Option<u64> {
        if let Ok(mut due) = self.walk_due.clone().try_lock_owned()
            && due.is_none_or(|due| due <= Instant::now())
        {
            let found = self.disk_bytes.clone();
            let walk = tokio::spawn(async move {
                let (bytes, cost) = chore::run(guard::used).await;
                found.send_replace(Some(bytes));
                *due = Some(Instant::now() + cost * WALK_SHARE);
            });
            let _ = timeout(WALK_WAIT, walk).await;
        }
        *self.disk_bytes.borrow()
    }
}

async fn take() -> (Instant, Sample) {
    chore::run(|| (Instant::now(), Sample::take(Path::new("/sys/fs/cgroup")))).await.0
}
