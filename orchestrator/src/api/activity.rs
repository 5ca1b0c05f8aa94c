//! Putting off a project's idle timeout, for what comes too often to be written down each time.

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use berth_protocol::ProjectId;

use super::Api;
use crate::clock;

/// Under the shortest idle timeout.
const PERIOD: Duration = Duration::from_millis(500);

/// The projects whose activity has been written down since the period began.
#[derive(Default)]
pub struct Activity(Mutex<Option<(Instant, HashSet<ProjectId>)>>);

impl Activity {
    fn is_news(&self, project: &ProjectId) -> bool {
        let mut period = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        period.take_if(|(began, _)| began.elapsed() >= PERIOD);
        period.get_or_insert_with(|| (Instant::now(), HashSet::new())).1.insert(project.clone())
    }
}

impl Api {
    /// A store that is away does not interrupt someone who types.
    pub(super) async fn note_activity(&self, project: &ProjectId) {
        if self.activity.is_news(project) {
            let _ = self.store.touch(project, clock::now()).await;
        }
    }
}
