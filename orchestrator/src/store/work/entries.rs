//! Recording what a machine says that a request did, each entry exactly once.

use anyhow::{Context, ensure};
use berth_protocol::{
    MachineId, ProjectId, RequestId,
    work::{Dated, Ending, Entry, MAX_ENTRIES, MAX_ENTRY_BYTES},
};
use jiff::Timestamp;

use super::{
    MOST_REQUEST_BYTES, Store, happening,
    requests::{open_requests, stored_bytes},
};

/// Entries of one request, already cut to the limits.
pub struct Reported {
    pub request: RequestId,
    /// The index of the first.
    pub first: u64,
    pub entries: Vec<Dated>,
    /// Of the one artifact among them, if there is one.
    pub content: Vec<u8>,
}

impl Store {
    /// Skips those that are recorded, and fails at a gap. Says whether the request has ended by them, or
    /// `None` if nothing was new or the request is not under way on that machine.
    pub async fn record_entries(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        Reported { request: id, first, entries, content }: Reported,
        now: Timestamp,
    ) -> anyhow::Result<Option<bool>> {
        let mut transaction = self.begin_work(project).await?;
        let open = open_requests(&mut transaction, project).await?;
        let Some(open) = open.iter().find(|open| open.id == id && open.machine.as_ref() == Some(machine))
        else {
            return Ok(None);
        };
        let (mut recorded, mut reported) = (open.recorded, open.reported);
        ensure!(
            (1..=recorded + 1).contains(&first),
            "entry {first} of {id} does not follow entry {recorded}"
        );
        let known = usize::try_from(recorded + 1 - first)?;
        if known >= entries.len() {
            return Ok(None);
        }
        let mut stored =
            self.stored(&mut transaction, project, &id).await?.context("an open request is gone")?;
        let room = MOST_REQUEST_BYTES.saturating_sub(stored_bytes(&mut transaction, project).await?);
        let (mut events, mut ending) = (Vec::new(), None);
        for Dated { at, entry } in entries.into_iter().skip(known) {
            // The machine's clock is believed only as far as it can be right.
            let at = at.min(now).max(stored.request.started_at.unwrap_or(now));
            let bytes = reported + serde_json::to_vec(&entry)?.len() as u64;
            if !matches!(entry, Entry::Ended(_)) {
                ending = over_limit(recorded + 1, bytes, bytes - open.reported > room);
                if ending.is_some() {
                    break;
                }
            }
            (recorded, reported) = (recorded + 1, bytes);
            let request = &stored.request;
            match entry {
                Entry::Message(message) => events.push(happening(request, "message", &message, at)?),
                Entry::ToolCall(call) => events.push(happening(request, "tool_call", &call, at)?),
                Entry::Diff(diff) => events.push(happening(request, "diff", &diff, at)?),
                Entry::Command(command) => events.push(happening(request, "command", &command, at)?),
                Entry::Notice(notice) => events.push(happening(request, "notice", &notice, at)?),
                Entry::Artifact { path } => {
                    events.push(
                        self.add_artifact(&mut transaction, project, request, path, &content, now).await?,
                    );
                }
                Entry::Permission(permission) => {
                    if !events.is_empty() {
                        self.append(&mut transaction, project, std::mem::take(&mut events)).await?;
                    }
                    ending =
                        self.ask(&mut transaction, project, &mut stored, recorded, permission, now).await?;
                }
                Entry::Decided { index, allow } if open.paired.is_some() => {
                    if !events.is_empty() {
                        self.append(&mut transaction, project, std::mem::take(&mut events)).await?;
                    }
                    self.decided_at_machine(&mut transaction, project, &mut stored, index, allow, now)
                        .await?;
                }
                Entry::Ended(said) => ending = Some(said),
                Entry::Decided { .. } | Entry::Unknown => {}
            }
            if ending.is_some() {
                break;
            }
        }
        if !events.is_empty() {
            self.append(&mut transaction, project, events).await?;
        }
        sqlx::query("UPDATE requests SET recorded = $1, reported = $2 WHERE id = $3")
            .bind(i64::try_from(recorded)?)
            .bind(i64::try_from(reported)?)
            .bind(id.as_str())
            .execute(&mut *transaction)
            .await?;
        let ended = ending.is_some();
        if let Some(ending) = ending {
            self.end(&mut transaction, project, &id, ending, now).await?;
        }
        transaction.commit().await?;
        Ok(Some(ended))
    }
}

fn over_limit(entries: u64, bytes: u64, project_full: bool) -> Option<Ending> {
    if entries > MAX_ENTRIES || bytes > MAX_ENTRY_BYTES {
        let detail = format!(
            "A request may make {MAX_ENTRIES} events, of {} MiB together. Split the work into several.",
            MAX_ENTRY_BYTES >> 20
        );
        return Some(Ending::failed("too_much_output", detail));
    }
    let detail =
        "The project's requests fill the space that they may have, until the oldest are past retention.";
    project_full.then(|| Ending::failed("storage_full", detail))
}
