//! Showing a request as it goes: the reply on standard output, and all else on standard error.

use std::{
    collections::{HashSet, VecDeque},
    pin::pin,
};

use berth_client::{
    Agent, AgentRuntime, AgentState, Approval, Approver, Client, CommandRun, Decision, ListTimeline, Message,
    Project, RequestId, TimelineEvent, ToolCall, ToolState,
};

use super::{
    Stop,
    approvals::{Keyboard, question},
};
use crate::cli::{
    READER_LEFT,
    patience::{Follower, patiently},
    report,
    terminal::{self, Output},
    timeline::{ends_a_request, payload, summary},
};

pub struct Watch<'a> {
    client: &'a Client,
    project: &'a Project,
    agent: &'a Agent,
    stop: &'a Stop,
    output: Output,
    follower: Follower<'a>,
    /// Events that came during a question. Shown at once, they could bury it or pose as it.
    held: VecDeque<TimelineEvent>,
    keyboard: Keyboard,
    /// The tool calls that have had their line.
    announced: HashSet<u32>,
    /// The reply so far does not end with a line break.
    mid_line: bool,
}

impl<'a> Watch<'a> {
    pub fn new(
        client: &'a Client,
        project: &'a Project,
        agent: &'a Agent,
        request: &RequestId,
        stop: &'a Stop,
        output: Output,
    ) -> Self {
        let mut filter = ListTimeline::default();
        filter.request_id = Some(request.clone());
        let follower = Follower::new(client, &project.id, filter);
        let (held, keyboard, announced, mid_line) = Default::default();
        Self { client, project, agent, stop, output, follower, held, keyboard, announced, mid_line }
    }

    /// Returns at the request's end, and for `--json` with its events.
    pub async fn follow(mut self) -> anyhow::Result<Vec<TimelineEvent>> {
        if self.agent.state == AgentState::Working {
            terminal::note(format_args!("{} is busy; this request waits for its turn", self.agent.name));
        }
        let (mut events, mut ended) = (Vec::new(), false);
        while !ended {
            let event = match self.held.pop_front() {
                Some(event) => event,
                None => self.follower.next().await?,
            };
            if event.kind == "approval.requested"
                && let Some(approval) = payload(&event)
            {
                self.consult(&approval).await?;
            } else if !self.output.json {
                self.show(&event).await?;
            }
            ended = ends_a_request(&event);
            events.extend(self.output.json.then_some(event));
        }
        self.end_line().await?;
        Ok(events)
    }

    async fn show(&mut self, event: &TimelineEvent) -> anyhow::Result<()> {
        let summarised = match event.kind.as_str() {
            "message" => {
                return self.reply(&payload(event).map(|said: Message| said.text).unwrap_or_default()).await;
            }
            "command" if self.agent.runtime == AgentRuntime::Shell => {
                let Some(run) = payload::<CommandRun>(event) else { return Ok(()) };
                if run.truncated && self.agent.machine_id.is_some() {
                    terminal::note("the paired machine sends none of the output, or only its end");
                } else if run.truncated {
                    terminal::note("only the end of the output is kept; `berth exec` passes on all of it");
                }
                return self.reply(&run.output).await;
            }
            "tool_call" => payload(event).is_some_and(|call: ToolCall| {
                self.announced.insert(call.call) || call.state == ToolState::Failed
            }),
            kind => !kind.starts_with("request."),
        };
        if summarised && let Some(summary) = summary(event) {
            self.end_line().await?;
            terminal::aside(&[format!("  {summary}")]);
        }
        Ok(())
    }

    async fn reply(&mut self, text: &str) -> anyhow::Result<()> {
        let text = terminal::clean_lines(text);
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
            if !terminal::stream(&text).await? {
                self.stop.wish(READER_LEFT);
            }
        }
        Ok(())
    }

    async fn end_line(&mut self) -> anyhow::Result<()> {
        if self.mid_line { self.reply("\n").await } else { Ok(()) }
    }

    /// Has the user decide, or else says how an admin can.
    async fn consult(&mut self, approval: &Approval) -> anyhow::Result<()> {
        if self.held.iter().any(|event| settles(event, approval)) {
            return Ok(());
        }
        self.end_line().await?;
        let attended = self.keyboard.is_attended();
        if attended {
            self.keyboard.discard();
        }
        terminal::aside(&question(&self.agent.name, &approval.permission));
        if attended && let Some(decision) = self.answer(approval).await? {
            let (client, project) = (self.client, &self.project.id);
            match patiently(async || client.decide_approval(project, &approval.id, decision).await).await {
                Ok(_) => return Ok(()),
                Err(error) => {
                    terminal::note(&error);
                    if error.problem().is_some_and(|problem| problem.status == 409) {
                        return Ok(());
                    }
                }
            }
        }
        if !self.held.iter().any(|event| settles(event, approval)) {
            let who = match approval.permission.needs {
                Approver::Admin => "an admin",
                Approver::Owner => "the machine's owner",
                _ => {
                    terminal::note(
                        "waiting for the machine's owner: `berthd approvals` there says how to answer",
                    );
                    return Ok(());
                }
            };
            terminal::note(format_args!(
                "waiting for {who}: `berth approve {} {}` allows it, and with --deny denies it",
                report::quoted(&self.project.canvas_id),
                approval.id
            ));
        }
        Ok(())
    }

    /// `None` if the input ends, or if the approval is settled elsewhere first.
    async fn answer(&mut self, approval: &Approval) -> anyhow::Result<Option<Decision>> {
        let mut typed = pin!(self.keyboard.decision());
        let decision = loop {
            tokio::select! {
                biased;
                decision = &mut typed => break decision,
                event = self.follower.next() => self.held.push_back(event?),
            }
            if self.held.back().is_some_and(|event| settles(event, approval)) {
                break None;
            }
        };
        if decision.is_none() {
            terminal::ask("\n");
        }
        Ok(decision)
    }
}

fn settles(event: &TimelineEvent, approval: &Approval) -> bool {
    ends_a_request(event) || (event.kind == "approval.decided" && event.payload["id"] == approval.id.as_str())
}
