//! `berth events`, and a timeline's events in words.

use std::process::ExitCode;

use berth_client::{
    Agent, AgentRequest, Approval, Artifact, Bypass, Client, CommandRun, Diff, Fault, ListTimeline, Message,
    Notice, Permission, ProjectId, RequestId, TimelineEvent, ToolCall, ToolState, Wait,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    connection::{Connection, Fallback},
    patience::Follower,
    projects::named,
    terminal::{self, Output},
};
use crate::config::Sources;

const LARGEST_PAGE: u32 = 500;
/// In characters. `--json` has the rest.
const LONGEST_SUMMARY: usize = 200;

pub async fn events(
    sources: &Sources,
    canvas: &str,
    request: Option<RequestId>,
    last: Option<u32>,
    follow: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    // A server of our own would last only until Ctrl-C, and take the others' commands with it.
    let fallback = if follow { Fallback::Refuse } else { Fallback::Host };
    Connection::with(sources, fallback, async |client| {
        let project = &named(client, canvas).await?.id;
        let ended = match &request {
            Some(request) => client.get_request(project, request, Wait::No).await?.state.has_ended(),
            None => false,
        };
        let mut filter = ListTimeline::default();
        (filter.request_id, filter.last) = (request, last);
        match follow && !ended {
            true => coming(client, project, filter, output).await?,
            false => past(client, project, filter, output).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
    .await
}

async fn past(
    client: &Client,
    project: &ProjectId,
    mut filter: ListTimeline,
    output: Output,
) -> anyhow::Result<()> {
    filter.limit = Some(LARGEST_PAGE);
    loop {
        let page = client.timeline(project, &filter).await?;
        if !print(&page.items, output).await? || page.next_cursor.is_none() {
            return Ok(());
        }
        (filter.cursor, filter.last) = (page.next_cursor, None);
    }
}

async fn coming(
    client: &Client,
    project: &ProjectId,
    filter: ListTimeline,
    output: Output,
) -> anyhow::Result<()> {
    let of_a_request = filter.request_id.is_some();
    let mut follower = Follower::new(client, project, filter);
    loop {
        let event = follower.next().await?;
        let over = of_a_request && ends_a_request(&event);
        if !print(&[event], output).await? || over {
            return Ok(());
        }
    }
}

/// Says whether anyone still reads.
async fn print(events: &[TimelineEvent], output: Output) -> anyhow::Result<bool> {
    let lines = events.iter().map(|event| output.render(event, || vec![line(event)]));
    terminal::stream(&lines.collect::<anyhow::Result<String>>()?).await
}

fn line(event: &TimelineEvent) -> String {
    let request = event.request_id.as_ref().map(|id| format!("{id}  ")).unwrap_or_default();
    let mut summary = summary(event).unwrap_or_else(|| event.payload.to_string());
    if let Some((end, _)) = summary.char_indices().nth(LONGEST_SUMMARY) {
        summary.replace_range(end.., "...");
    }
    let line = format!("{:>4}  {:.0}  {:<25}  {request}{summary}", event.id, event.at, event.kind);
    line.trim_end().to_owned()
}

pub fn ends_a_request(event: &TimelineEvent) -> bool {
    matches!(event.kind.as_str(), "request.completed" | "request.failed" | "request.cancelled")
}

/// `None` if a later release has given it another shape.
pub fn payload<T: DeserializeOwned>(event: &TimelineEvent) -> Option<T> {
    T::deserialize(&event.payload).ok()
}

/// What the payload says, if this release knows its type.
pub fn summary(event: &TimelineEvent) -> Option<String> {
    let text = |field: &str| event.payload[field].as_str().unwrap_or_default().to_owned();
    let (family, _) = event.kind.split_once('.').unwrap_or((&event.kind, ""));
    Some(match family {
        "message" => payload::<Message>(event)?.text,
        "tool_call" => {
            let call: ToolCall = payload(event)?;
            let state = if call.state == ToolState::Running {
                String::new()
            } else {
                format!(" ({})", word(call.state))
            };
            titled(&call.title, &call.paths) + &state
        }
        "diff" => {
            payload(event).map(|diff: Diff| format!("{} +{} -{}", diff.path, diff.added, diff.removed))?
        }
        "command" => {
            let run: CommandRun = payload(event)?;
            let status = run.exit_code.map(|code| format!(" (exit {code})")).unwrap_or_default();
            format!("$ {}{status}", run.command)
        }
        "notice" => payload(event).map(|notice: Notice| format!("{} ({})", notice.detail, notice.code))?,
        "artifact" => payload(event)
            .map(|it: Artifact| format!("{} ({} bytes) is kept as {}", it.path, it.bytes, it.id))?,
        "approval" => approval(&payload(event)?),
        "agent" => {
            payload(event).map(|agent: Agent| format!("{} ({}, {})", agent.name, agent.runtime, agent.id))?
        }
        "request" if event.kind == "request.queued" => payload::<AgentRequest>(event)?.prompt,
        "request" => {
            let reason: Option<Fault> = serde_json::from_value(event.payload["reason"].clone()).ok()?;
            reason.map(|reason| reason.to_string()).unwrap_or_default()
        }
        "reservation" if event.kind == "reservation.bypassed" => {
            let Bypass { holder, writer, paths, truncated, .. } = payload(event)?;
            let (writer, more) =
                (writer.map_or("someone".into(), |it| it.name), if truncated { ", ..." } else { "" });
            format!("{writer} changed what {} holds: {}{more}", holder.name, paths.join(", "))
        }
        "checkpoint" => text("commit"),
        "project" => text("reason"),
        "machine" => text("machine_id"),
        "saving" => format!("{} {}", text("stage"), text("reason")),
        _ => return None,
    })
}

pub fn approval(approval: &Approval) -> String {
    let by = match (&approval.decided_by, word(approval.state).as_str()) {
        (Some(actor), _) => format!(" by {}", actor.name),
        (None, "allowed" | "denied") => " by a rule".to_owned(),
        (None, _) => String::new(),
    };
    let Permission { title, paths, command, .. } = &approval.permission;
    let what = command.clone().unwrap_or_else(|| titled(title, paths));
    format!("{} is {}{by}: {what}", approval.id, word(approval.state))
}

/// The title, and those of the paths that it does not name.
fn titled(title: &str, paths: &[String]) -> String {
    let unnamed = paths.iter().filter(|path| !title.contains(path.as_str()));
    unnamed.fold(title.to_owned(), |text, path| text + " " + path)
}

/// How the API spells a variant.
pub fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default()
}
