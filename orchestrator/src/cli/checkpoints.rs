//! `berth checkpoints` and `berth restore`.

use std::process::ExitCode;

use anyhow::{Context, bail};
use berth_client::{CheckpointEntry, Client, CommitId, Page, ProjectId, Wait};

use super::{
    connection::{Connection, Fallback},
    projects::named,
    report,
    terminal::{Output, Progress},
};
use crate::config::Sources;

const LARGEST_PAGE: u32 = 100;

pub async fn list(sources: &Sources, canvas: &str, limit: u32, output: Output) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Host, async |client| {
        let id = named(client, canvas).await?.id;
        let mut all = Page::<CheckpointEntry> { items: Vec::new(), next_cursor: None };
        loop {
            let wanted = (limit - all.items.len() as u32).min(LARGEST_PAGE);
            let page = client.checkpoints(&id, all.next_cursor.as_deref(), Some(wanted));
            let page = Progress::during("reading the checkpoints", page).await?;
            all.items.extend(page.items);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() || all.items.len() >= limit as usize {
                break;
            }
        }
        output.show(&all, || all.items.iter().flat_map(report::checkpoint).collect())?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

pub async fn restore(
    sources: &Sources,
    canvas: &str,
    digits: &str,
    output: Output,
) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Refuse, async |client| {
        let id = named(client, canvas).await?.id;
        let commit = Progress::during("finding the checkpoint", resolve(client, &id, digits)).await?;
        let restored = Progress::during("restoring", client.restore(&id, &commit, Wait::No)).await?;
        output.show(&restored, || report::restored(canvas, &commit, &restored))?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// The newest checkpoint whose id begins with these digits.
async fn resolve(client: &Client, id: &ProjectId, digits: &str) -> anyhow::Result<CommitId> {
    if let Ok(commit) = digits.parse() {
        return Ok(commit);
    }
    let mut cursor = None;
    loop {
        let page = client
            .checkpoints(id, cursor.as_deref(), Some(LARGEST_PAGE))
            .await
            .context("cannot list the checkpoints")?;
        if let Some(entry) = page.items.into_iter().find(|entry| entry.commit.as_str().starts_with(digits)) {
            return Ok(entry.commit);
        }
        cursor = page.next_cursor;
        if cursor.is_none() {
            bail!("no checkpoint begins with {digits}; `berth checkpoints` lists them");
        }
    }
}
