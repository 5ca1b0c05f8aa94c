//! Since when each agent, and people, have certainly done nothing.
//!
//! A thread that has run between two looks is running still, or has been switched out once more, or
//! has gone. So whoever looks the same both times, and has had nothing started, wrote no file.

use std::{
    collections::HashMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Mutex, PoisonError},
};

use berth_protocol::AgentId;
use jiff::Timestamp;
use nix::unistd::Pid;

use crate::domain::Domains;

/// People's is `None`.
type Party = Option<AgentId>;

#[derive(Default)]
pub struct Presence(Mutex<Option<Looks>>);

struct Looks {
    first: Timestamp,
    /// How each looked last, and since when. One that is not here has never had a process.
    parties: HashMap<Party, (Option<u64>, Timestamp)>,
}

impl Presence {
    /// It reads all of `/proc`, so it blocks.
    pub fn look(&self, domains: &Domains) {
        let mut looks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier_starts = domains.starts();
        let mut processes: HashMap<Party, Vec<Pid>> = HashMap::new();
        for (party, process) in domains.census() {
            processes.entry(party).or_default().push(process);
        }
        let marks: HashMap<_, _> = processes.into_iter().map(|(party, own)| (party, mark(own))).collect();
        // Last, so that it counts whatever has come and gone meanwhile.
        let starts = domains.starts();
        let now = Timestamp::now();
        let Looks { parties, .. } =
            looks.get_or_insert_with(|| Looks { first: now, parties: HashMap::new() });
        let mut known: Vec<_> = marks.keys().chain(starts.keys()).chain(parties.keys()).cloned().collect();
        known.sort();
        known.dedup();
        for party in known {
            let mark = marks.get(&party).copied().unwrap_or(Some(0));
            // What was started during this look may be missing from the census, and still have work to do.
            let mark = mark.filter(|_| starts.get(&party) == earlier_starts.get(&party));
            let mark = mark.map(|mark| mark.wrapping_add(starts.get(&party).copied().unwrap_or(0)));
            if mark.is_none() || parties.get(&party).is_none_or(|(before, _)| *before != mark) {
                parties.insert(party, (mark, now));
            }
        }
    }

    /// The agents that may have done something since `then`, and whether people may have. It is as of
    /// the last look, and absent for a time before the first.
    pub fn at_work_since(&self, then: Timestamp) -> Option<(Vec<AgentId>, bool)> {
        let looks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Looks { parties, .. } = looks.as_ref().filter(|looks| looks.first < then)?;
        let at_work = || parties.iter().filter(|(_, (_, since))| *since >= then).map(|(party, _)| party);
        Some((at_work().flatten().cloned().collect(), at_work().any(Option::is_none)))
    }
}

/// It differs once any of these has run. There is none unless they all sleep.
fn mark(mut processes: Vec<Pid>) -> Option<u64> {
    processes.sort();
    let mut hasher = DefaultHasher::new();
    for process in processes {
        for thread in fs::read_dir(format!("/proc/{process}/task")).ok()? {
            let thread = thread.ok()?.path();
            let status = fs::read(thread.join("status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            // gVisor counts no switches, and says 0.
            let sleeps = field("voluntary_ctxt_switches:").filter(|count| *count != "0")?;
            field("State:").filter(|state| state.starts_with(['S', 'T', 'Z']))?;
            (thread, sleeps, field("nonvoluntary_ctxt_switches:")).hash(&mut hasher);
        }
    }
    Some(hasher.finish())
}
