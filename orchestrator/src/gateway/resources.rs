//! Asking a machine what it uses, and believing only what could be true.

use std::io;

use berth_protocol::{
    MachineId,
    api::Resources,
    tunnel::{Load, ToDaemon},
};

use super::Links;
use crate::clock;

const LONGEST_ANSWER: usize = 4096;
const MOST_MILLICORES: u64 = 4096 * 1000;
/// A pebibyte, which is still exact as a number in JavaScript.
const MOST_BYTES: u64 = 1 << 50;

impl Links {
    /// Fails if the machine is out of touch. A daemon that does not know the call, or answers it with
    /// nonsense, has told nothing.
    pub async fn resources(&self, machine: &MachineId) -> io::Result<Resources> {
        let (mut reader, _writer) = self.call(machine, &ToDaemon::Resources).await?.split();
        let answer = reader.receive_at_most(LONGEST_ANSWER).await.unwrap_or_default();
        Ok(bounded(serde_json::from_slice(&answer).unwrap_or_default()))
    }
}

fn bounded(load: Load) -> Resources {
    let cores = |millicores: Option<u64>| Some(millicores.filter(|n| *n <= MOST_MILLICORES)? as f64 / 1000.0);
    let bytes = |bytes: Option<u64>| bytes.filter(|n| *n <= MOST_BYTES);
    // Callers divide by a limit.
    let limit = |limit: Option<u64>| limit.filter(|n| *n > 0);
    Resources {
        at: clock::now(),
        cpu_cores: cores(load.millicores),
        cpu_limit_cores: cores(limit(load.limit_millicores)),
        memory_bytes: bytes(load.memory_bytes),
        memory_limit_bytes: bytes(limit(load.memory_limit_bytes)),
        disk_bytes: bytes(load.disk_bytes),
        disk_limit_bytes: bytes(limit(load.disk_limit_bytes)),
    }
}
