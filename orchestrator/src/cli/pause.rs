//! `berth pause` and `berth resume`, for a long outage of the forge.

use std::process::ExitCode;

use berth_client::{Client, Freeing, KeptBlocked, ProjectState, PutPause};
use serde_json::json;

use super::{
    connection::{Connection, Fallback},
    projects::settle,
    terminal::{Output, clean},
};
use crate::config::Sources;

pub async fn pause(
    sources: &Sources,
    note: Option<String>,
    free_blocked: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Host, async |client| {
        let mut request = PutPause::default();
        request.note = note;
        let pause = client.pause(&request).await?;
        let Freeing { freeing: freed, kept } =
            if free_blocked { free(client).await? } else { Freeing::default() };
        output.show(&json!({ "pause": pause, "freed": freed, "kept": kept }), || {
            let mut lines = vec!["Opens are paused until `berth resume`.".to_owned()];
            let summary =
                format!("Machines freed: {}. Their work is pushed when the forge is back.", freed.len());
            lines.extend(free_blocked.then_some(summary));
            lines.extend(kept.iter().map(|KeptBlocked { project, reason }| {
                let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                clean(&format!("{project} keeps its machine{reason}"))
            }));
            lines
        })?;
        Ok(if kept.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
    .await
}

pub async fn resume(sources: &Sources, output: Output) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Host, async |client| {
        output.show(&client.resume().await?, || vec!["Projects can be opened.".to_owned()])?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// Follows each close to its end, since a last scan may find a reason to keep the machine.
async fn free(client: &Client) -> anyhow::Result<Freeing> {
    let Freeing { freeing, mut kept } = client.free_blocked().await?;
    let mut freed = Vec::new();
    for id in freeing {
        let project = settle(client, client.get(&id).await?).await?;
        match project.state {
            ProjectState::Closed => freed.push(id),
            _ => kept.push(KeptBlocked { project: id, reason: project.reason }),
        }
    }
    Ok(Freeing { freeing: freed, kept })
}
