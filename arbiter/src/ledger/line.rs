//! Who is in whose way.
//!
//! A waiter is behind every other holder's reservation and every earlier waiter that it overlaps. It passes
//! an earlier waiter that cannot go on anyway until it lets go of something, provided that it asked for
//! that before the other arrived. Such reservations can only get fewer, so the passing ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use berth_protocol::{
    api::Conflict,
    arbiter::{EVERYTHING, covers, overlap},
};

use super::{Held, Waiting, Want, Who};

const MOST_CONFLICTS: usize = 20;

/// The reservations, and the front of the queue. Nobody's fate depends on those who came later.
pub struct Line<'a> {
    held: Vec<&'a Held>,
    held_paths: Index<'a>,
    places: Vec<Place<'a>>,
    wanted_paths: Index<'a>,
}

struct Place<'a> {
    waiting: &'a Waiting,
    /// The reservations in its way.
    held: BTreeSet<usize>,
    /// The places that it may not pass.
    ahead: BTreeSet<usize>,
    /// Whom it or those ahead of it wait for, each with the earliest ticket of their reservations in the way.
    awaited: BTreeMap<Who<'a>, u64>,
}

impl<'a> Line<'a> {
    pub fn new(held: Vec<&'a Held>) -> Self {
        let mut held_paths = Index::default();
        for (number, &held) in held.iter().enumerate() {
            held_paths.add(&held.want, number);
        }
        Self { held, held_paths, places: Vec::new(), wanted_paths: Index::default() }
    }

    /// Waiters are pushed in the order of their tickets.
    pub fn push(&mut self, waiting: &'a Waiting) {
        let who = waiting.want.who();
        let (mut held, mut ahead) = (BTreeSet::new(), BTreeSet::new());
        for path in &waiting.want.paths {
            let mut has_it = false;
            for (other, number) in self.held_paths.overlapping(path) {
                if self.held[number].want.who() == who {
                    has_it |= covers(other, path);
                } else {
                    held.insert(number);
                }
            }
            // To have a path twice takes nothing from those who wait for it.
            if !has_it {
                ahead.extend(self.wanted_paths.overlapping(path).map(|(_, number)| number));
            }
        }
        ahead.retain(|&number| {
            let Place { waiting: other, awaited, .. } = &self.places[number];
            other.want.who() != who && awaited.get(&who).is_none_or(|&ticket| ticket > other.ticket)
        });

        let direct = held.iter().map(|&number| self.held[number]).map(|held| (held.want.who(), held.ticket));
        let inherited = ahead.iter().flat_map(|&number| &self.places[number].awaited);
        let mut awaited = BTreeMap::new();
        for (holder, ticket) in direct.chain(inherited.map(|(&holder, &ticket)| (holder, ticket))) {
            let earliest: &mut u64 = awaited.entry(holder).or_insert(ticket);
            *earliest = ticket.min(*earliest);
        }
        self.wanted_paths.add(&waiting.want, self.places.len());
        self.places.push(Place { waiting, held, ahead, awaited });
    }

    pub fn last_is_free(&self) -> bool {
        self.places.last().is_some_and(|last| last.held.is_empty() && last.ahead.is_empty())
    }

    /// Whether it waits for itself, given that a holder who waits releases nothing meanwhile.
    pub fn last_closes_a_cycle(&self) -> bool {
        let Some((last, earlier)) = self.places.split_last() else {
            return false;
        };
        let mut next: Vec<_> = last.awaited.keys().copied().collect();
        let mut seen = BTreeSet::new();
        while let Some(holder) = next.pop() {
            if holder == last.waiting.want.who() {
                return true;
            }
            if seen.insert(holder) {
                let waits = earlier.iter().filter(|place| place.waiting.want.who() == holder);
                next.extend(waits.flat_map(|place| place.awaited.keys().copied()));
            }
        }
        false
    }

    pub fn conflicts_of_last(&self) -> Vec<Conflict> {
        let Some(last) = self.places.last() else {
            return Vec::new();
        };
        let held = last.held.iter().map(|&number| self.held[number]);
        let held = held.map(|held| (&held.want, Some(held.want.id.clone()), held.expires_at));
        let ahead = last.ahead.iter().map(|&number| self.places[number].waiting);
        let all = held.chain(ahead.map(|waiting| (&waiting.want, None, waiting.until)));
        let is_wanted = |path: &&String| last.waiting.want.paths.iter().any(|wanted| overlap(wanted, path));
        all.take(MOST_CONFLICTS)
            .map(|(want, reservation_id, expires_at)| Conflict {
                reservation_id,
                holder: want.holder.clone(),
                paths: want.paths.iter().filter(is_wanted).cloned().collect(),
                expires_at,
            })
            .collect()
    }
}

/// Paths, each with the numbers of those that have it. It saves comparing every path with every other.
#[derive(Default)]
struct Index<'a>(BTreeMap<&'a str, Vec<usize>>);

impl<'a> Index<'a> {
    fn add(&mut self, want: &'a Want, number: usize) {
        for path in &want.paths {
            self.0.entry(path).or_default().push(number);
        }
    }

    /// All for which [`overlap`] is true, some perhaps twice.
    fn overlapping(&self, path: &str) -> impl Iterator<Item = (&'a str, usize)> {
        let name = path.strip_suffix('/').unwrap_or(path);
        let as_directory = format!("{name}/");
        let above = name.match_indices('/').map(|(end, _)| &name[..=end]);
        let exact = above.chain([EVERYTHING, name, as_directory.as_str()]);
        let mut found: Vec<_> = exact.filter_map(|path| self.0.get_key_value(path)).collect();
        if path.ends_with('/') {
            let start = if path == EVERYTHING { "" } else { path };
            let after = self.0.range::<str, _>((Bound::Excluded(start), Bound::Unbounded));
            found.extend(after.take_while(|(other, _)| other.starts_with(start)));
        }
        found.into_iter().flat_map(|(&path, numbers)| numbers.iter().map(move |&number| (path, number)))
    }
}
