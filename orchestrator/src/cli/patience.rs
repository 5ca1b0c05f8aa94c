//! Outlasting a server that is away, as it is during a restart.

use std::time::Duration;

use berth_client::{Client, Error, ListTimeline, ProjectId, TimelineEvent, TimelineStream};
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::terminal;

const PATIENCE: Duration = Duration::from_secs(300);
pub const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A proxy answers in its own words while the server restarts.
pub fn may_pass(error: &Error) -> bool {
    error.problem().is_none_or(|problem| matches!(problem.status, 408 | 429 | 503))
}

/// Repeats `call` while its failure may pass, for up to five minutes.
pub async fn patiently<T>(mut call: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
    loop {
        match call().await {
            Err(error) if may_pass(&error) && Instant::now() < deadline => sleep(pause).await,
            outcome => return outcome,
        }
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

/// A timeline's events, each once, over as many connections as that takes.
pub struct Follower<'a> {
    client: &'a Client,
    project: &'a ProjectId,
    rest: ListTimeline,
    stream: Option<TimelineStream>,
    lost: bool,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, project: &'a ProjectId, filter: ListTimeline) -> Self {
        Self { client, project, rest: filter, stream: None, lost: false }
    }

    /// Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<TimelineEvent, Error> {
        loop {
            let Some(stream) = &mut self.stream else {
                self.connect().await?;
                continue;
            };
            match stream.next().await {
                Some(Ok(event)) => return Ok(event),
                // An event that cannot be read would only come again.
                Some(Err(error)) if !may_pass(&error) || matches!(error, Error::Unexpected(_)) => {
                    return Err(error);
                }
                _ => self.rest = stream.rest().clone(),
            }
            (self.stream, self.lost) = (None, true);
            terminal::note("the connection is lost; connecting again");
        }
    }

    async fn connect(&mut self) -> Result<(), Error> {
        if self.lost {
            sleep(FIRST_PAUSE).await;
        }
        let stream = patiently(async || self.client.follow_timeline(self.project, &self.rest).await).await?;
        self.stream = Some(stream);
        if self.lost {
            terminal::note("connected again");
        }
        Ok(())
    }
}
