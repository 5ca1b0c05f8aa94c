//! Bounding what a machine says that it can do.

use berth_protocol::work::Abilities;

const MOST_RUNTIMES: usize = 16;
const LONGEST_VERSION: usize = 100;

pub fn bounded_abilities(mut abilities: Abilities) -> Abilities {
    abilities.runtimes.truncate(MOST_RUNTIMES);
    for version in abilities.runtimes.iter_mut().filter_map(|runtime| runtime.version.as_mut()) {
        version.truncate(version.floor_char_boundary(LONGEST_VERSION));
    }
    abilities
}
