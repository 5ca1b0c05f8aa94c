//! When a project's next push is due.

use std::time::Duration;

use berth_protocol::api::ProjectState;
use jiff::Timestamp;

use crate::{clock::after, forge::Trouble, project::Project};

/// An open from the warm pool takes less work than making a repository does, and goes first.
const HEAD_START: Duration = Duration::from_secs(1);

/// `None` if there is nothing to do. `hurry` is whether someone has asked for a push now.
pub fn due_at(project: &Project, hurry: bool, interval: Duration) -> Option<Timestamp> {
    let saves = &project.saves;
    let open = !matches!(project.lifecycle.state, ProjectState::Closed | ProjectState::Failed);
    let final_push = project.undelivered();
    let lacks_repository = open && saves.repository.is_none() && !project.spec.paired_only;
    let at_once = hurry || final_push.is_some() || lacks_repository;
    if !at_once && !saves.unpushed() {
        return None;
    }
    // Neither an open nor a close sits out the pause that earlier failures have earned.
    let asked_at = final_push.map_or(project.lifecycle.opened_at, |asked| asked.asked_at);
    match &saves.trouble {
        Some(trouble) if trouble.tried_at >= asked_at => {
            let retry_at = trouble.fault.retry_at.unwrap_or(trouble.tried_at);
            // A forge that refuses one thing is well, and what has come since need not wait with it.
            let more = trouble.fault.code == Trouble::ContentRefused.code()
                && saves.files.tip_at.max(saves.history.tip_at) > Some(trouble.tried_at);
            Some(match more {
                true if at_once => Timestamp::MIN,
                true => retry_at.min(after(trouble.tried_at, interval)),
                false => retry_at,
            })
        }
        _ if hurry || final_push.is_some() => Some(Timestamp::MIN),
        _ if lacks_repository => {
            let may_be_warm = project.machine.as_ref().is_none_or(|machine| machine.claimed_at.is_some());
            Some(if may_be_warm { after(project.created_at, HEAD_START) } else { Timestamp::MIN })
        }
        _ => Some(
            saves
                .files
                .pushed_at
                .max(saves.history.pushed_at)
                .map_or(Timestamp::MIN, |at| after(at, interval)),
        ),
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::{CommitId, ProjectId, api::Fault};

    use super::*;
    use crate::project::{PushTrouble, Spec};

    #[test]
    fn a_new_repository_waits_for_the_open_unless_someone_asks() {
        let (id, created) = (ProjectId::from_bytes([1; 10]), Timestamp::from_second(100).unwrap());
        let project = Project::new(id, String::new(), String::new(), Spec::default(), created);
        let due = |hurry| due_at(&project, hurry, Duration::from_secs(10));
        assert_eq!((due(false), due(true)), (Some(after(created, HEAD_START)), Some(Timestamp::MIN)));
    }

    #[test]
    fn only_a_forge_that_is_unwell_makes_new_checkpoints_wait_for_the_retry() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (trouble, opened, checkpointed, due) in [
            (Trouble::Unavailable, 0, 101, at(160)),
            (Trouble::ContentRefused, 0, 99, at(160)),
            (Trouble::ContentRefused, 0, 101, at(110)),
            (Trouble::ContentRefused, 105, 99, Timestamp::MIN),
        ] {
            let id = ProjectId::from_bytes([1; 10]);
            let mut project = Project::new(id, String::new(), String::new(), Spec::default(), at(opened));
            project.saves.repository = Some(crate::forge::Repository {
                id: "1".into(),
                full_name: "a/b".into(),
                url: String::new(),
                clone_url: String::new(),
                private: true,
                archived: false,
            });
            project.saves.files.tip = Some(CommitId::from_bytes([2; 20]));
            project.saves.files.tip_at = Some(at(checkpointed));
            let fault = Fault { retry_at: Some(at(160)), ..Fault::new(trouble.code(), "") };
            project.saves.trouble = Some(PushTrouble { fault, since: at(0), tried_at: at(100) });
            assert_eq!(
                due_at(&project, false, Duration::from_secs(10)),
                Some(due),
                "{trouble:?} {checkpointed}"
            );
        }
    }
}
