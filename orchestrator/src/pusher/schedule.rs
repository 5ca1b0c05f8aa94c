//! When a project's next push is due.

use std::time::Duration;

use berth_protocol::api::ProjectState;
use jiff::Timestamp;

use crate::{clock::after, project::Project};

/// `None` if there is nothing to do. `hurry` is whether someone has asked for a push now.
pub fn due_at(project: &Project, hurry: bool, interval: Duration) -> Option<Timestamp> {
    let saves = &project.saves;
    let open = !matches!(project.lifecycle.state, ProjectState::Closed | ProjectState::Failed);
    let final_push = project.undelivered();
    let at_once = hurry || final_push.is_some() || (open && saves.repository.is_none());
    if !at_once && !saves.unpushed() {
        return None;
    }
    match &saves.trouble {
        // A close does not sit out the pause that earlier failures have earned.
        Some(trouble) if final_push.is_none_or(|asked| trouble.tried_at >= asked.asked_at) => {
            Some(trouble.fault.retry_at.unwrap_or(trouble.tried_at))
        }
        _ if at_once => Some(Timestamp::MIN),
        _ => Some(
            saves
                .files
                .pushed_at
                .max(saves.history.pushed_at)
                .map_or(Timestamp::MIN, |at| after(at, interval)),
        ),
    }
}
