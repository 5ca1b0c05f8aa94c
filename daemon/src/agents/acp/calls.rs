//! A prompt's tool calls, as entries of the timeline.
//!
//! An agent tells of a call in pieces, which hold whole files. Only what may be shown is kept of each.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use agent_client_protocol::v1::schema::{
    self as acp, ContentBlock, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate,
};
use berth_protocol::{
    api::{AgentRuntime, CommandRun, Diff, Permission, ToolCall, ToolKind, ToolState},
    work::{Entry, MAX_ENTRIES, MAX_PATHS},
};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Trouble,
    edits::{Footprint, Knowledge},
    paths, presets, summary,
    tail::Tail,
};
use crate::agents::{Reserver, Turn};

const MAX_OPEN_CALLS: usize = 128;
pub const MAX_ID_BYTES: usize = 512;
/// Of one call.
const MAX_FILES: usize = 200;
const MAX_PATH_BYTES: usize = 4096;
/// Of a title or a command. Far more than is shown, so that a secret which the cut splits is not.
const KEPT_BYTES: usize = 64 << 10;

pub struct Calls<'a> {
    turn: &'a Turn,
    reserver: Option<&'a dyn Reserver>,
    pub knowledge: Knowledge,
    /// With nothing for one that has ended.
    calls: HashMap<ToolCallId, Option<Box<Call>>>,
    open: usize,
    numbered: u32,
}

#[derive(Default)]
struct Call {
    workspace: PathBuf,
    /// Its files can be reserved, and so it has a footprint.
    reserves: bool,
    kind: ToolKind,
    title: String,
    command: Option<String>,
    files: Vec<PathBuf>,
    /// Something of the command or the files is not kept.
    cut: bool,
    /// The lines added and removed, by file.
    edits: Vec<(PathBuf, u32, u32)>,
    /// It was once said to read or search, though Codex then asks for it as a command.
    reads: bool,
    output: Tail,
    /// The output comes in pieces, so the call's content is not that.
    streams: bool,
    exit_code: Option<i32>,
    denied: bool,
    footprint: Footprint,
    /// When the agent first spoke of it.
    since: Timestamp,
    asked: bool,
    /// Its files have been handed over to be reserved, though it did not ask.
    claimed: bool,
    recorded: Option<ToolCall>,
}

/// What an agent wants to be allowed.
pub struct Asked {
    pub permission: Permission,
    /// With its here-documents.
    pub command: Option<String>,
    pub edit: Option<Footprint>,
}

impl<'a> Calls<'a> {
    pub fn new(turn: &'a Turn, reserver: Option<&'a dyn Reserver>) -> Self {
        Self { turn, reserver, knowledge: Knowledge::default(), calls: HashMap::new(), open: 0, numbered: 0 }
    }

    /// Gives the files of an edit that the agent makes without asking.
    pub fn update(&mut self, update: ToolCallUpdate) -> Result<Option<Footprint>, Trouble> {
        let (id, status) = (update.tool_call_id.clone(), update.fields.status);
        let Some(mut call) = self.take(&id)? else { return Ok(None) };
        let runtime = self.turn.job().runtime;
        call.learn(update, runtime);
        // Codex says that an edit is in progress, and then asks for it.
        let under_way = status == Some(ToolCallStatus::Completed)
            || (status == Some(ToolCallStatus::InProgress) && runtime != AgentRuntime::Codex);
        let unasked = under_way && call.is_edit() && !call.asked && !call.claimed && !call.files.is_empty();
        call.claimed |= unasked;
        let unasked = unasked.then(|| call.footprint.clone());
        match status {
            Some(ToolCallStatus::Completed) if !call.denied => self.finish(&mut call, ToolState::Completed),
            Some(ToolCallStatus::Completed | ToolCallStatus::Failed) => {
                self.finish(&mut call, ToolState::Failed)
            }
            _ => {
                // Claude Code announces a call before it knows what that is for.
                if status == Some(ToolCallStatus::InProgress)
                    || call.command.is_some()
                    || !call.files.is_empty()
                {
                    self.record(&mut call, ToolState::Running);
                }
                self.put_back(id, call);
            }
        }
        Ok(unasked)
    }

    /// What the agent asks for, from all that it has said of the call, and its files if it is an edit.
    pub fn permission(&mut self, update: ToolCallUpdate) -> Result<Asked, Trouble> {
        let id = update.tool_call_id.clone();
        let mut call = self.take(&id)?.unwrap_or_else(|| self.blank());
        call.learn(update, self.turn.job().runtime);
        (call.denied, call.asked) = (false, true);
        self.record(&mut call, ToolState::Running);
        let command = call.command.as_deref().map(summary::without_documents);
        let permission = Permission {
            kind: call.kind,
            title: call.summary(),
            paths: call.files.iter().map(|file| call.shown(file)).collect(),
            truncated: call.cut || command != call.command,
            command,
            ..Permission::default()
        };
        let edit = call.is_edit().then(|| call.footprint.clone());
        let command = call.command.clone();
        self.put_back(id, call);
        Ok(Asked { permission, command, edit })
    }

    pub fn deny(&mut self, id: &ToolCallId) {
        if let Some(Some(call)) = self.calls.get_mut(id) {
            call.denied = true;
        }
    }

    /// Leaves no call running on the timeline.
    pub fn end(mut self) {
        let mut open: Vec<_> = self.calls.drain().filter_map(|(_, call)| call).collect();
        open.retain(|call| call.recorded.is_some());
        open.sort_by_key(|call| call.recorded.as_ref().map(|recorded| recorded.call));
        for mut call in open {
            self.record(&mut call, ToolState::Failed);
        }
    }

    /// Marks the call as ended, unless it is put back.
    fn take(&mut self, id: &ToolCallId) -> Result<Option<Box<Call>>, Trouble> {
        if let Some(known) = self.calls.get_mut(id) {
            self.open -= usize::from(known.is_some());
            return Ok(known.take());
        }
        let excess = if self.open >= MAX_OPEN_CALLS {
            format!("has more than {MAX_OPEN_CALLS} tool calls open")
        } else if self.calls.len() as u64 >= MAX_ENTRIES {
            format!("made more than {MAX_ENTRIES} tool calls")
        } else if id.0.len() > MAX_ID_BYTES {
            format!("gave a tool call an id of more than {MAX_ID_BYTES} bytes")
        } else {
            self.calls.insert(id.clone(), None);
            return Ok(Some(self.blank()));
        };
        Err(Trouble::Nonsense(excess))
    }

    fn blank(&self) -> Box<Call> {
        let (workspace, reserves) = (self.turn.domain().workspace().to_owned(), self.reserver.is_some());
        Box::new(Call { workspace, reserves, since: Timestamp::now(), ..Call::default() })
    }

    fn put_back(&mut self, id: ToolCallId, call: Box<Call>) {
        self.open += 1;
        self.calls.insert(id, Some(call));
    }

    fn record(&mut self, call: &mut Call, state: ToolState) {
        let number = call.recorded.as_ref().map_or(self.numbered + 1, |recorded| recorded.call);
        self.numbered = self.numbered.max(number);
        let paths = call.files.iter().take(MAX_PATHS).map(|file| call.shown(file)).collect();
        let now = ToolCall { call: number, kind: call.kind, title: call.summary(), paths, state };
        if call.recorded.as_ref() != Some(&now) {
            self.turn.record(Entry::ToolCall(now.clone()));
            call.recorded = Some(now);
        }
    }

    fn finish(&mut self, call: &mut Call, state: ToolState) {
        self.record(call, state);
        if state == ToolState::Completed {
            if call.is_edit() {
                self.knowledge.wrote(&call.footprint);
                if let Some(reserver) = self.reserver.filter(|_| !call.asked) {
                    reserver.edited(&self.turn.job().agent, call.footprint.paths(), call.since);
                }
            } else if call.reads {
                self.knowledge.read(&call.footprint);
            }
            for &(ref file, added, removed) in &call.edits {
                self.turn.record(Entry::Diff(Diff { path: call.shown(file), added, removed }));
                self.turn.made(file);
            }
        }
        if call.kind == ToolKind::Execute && !call.reads && !call.denied {
            self.knowledge.ran(call.command.as_deref().unwrap_or(&call.title));
            self.turn.record(Entry::Command(CommandRun {
                command: call.summary(),
                exit_code: call.exit_code,
                output: call.output.text().into_owned(),
                truncated: call.output.is_cut(),
            }));
        }
    }
}

impl Call {
    fn is_edit(&self) -> bool {
        matches!(self.kind, ToolKind::Edit | ToolKind::Delete | ToolKind::Move) || !self.edits.is_empty()
    }

    fn learn(&mut self, update: ToolCallUpdate, runtime: AgentRuntime) {
        let fields = update.fields;
        self.kind = fields.kind.map_or(self.kind, kind);
        self.reads |= matches!(self.kind, ToolKind::Read | ToolKind::Search);
        if let Some(replaces) = presets::replaces_text(runtime, &fields) {
            self.footprint.replaces_text = replaces;
        }
        let mut command = fields.raw_input.as_ref().and_then(summary::command);
        if let Some(title) = fields.title {
            // Gemini CLI sends no input. Another agent's title may be prose, which no rule must match.
            command = command.or_else(|| (runtime == AgentRuntime::Gemini).then(|| title.clone()));
            self.title = kept(title.trim_start().lines().next().unwrap_or_default()).to_owned();
        }
        if let Some(command) = command.filter(|_| self.kind == ToolKind::Execute) {
            self.cut |= command.len() > KEPT_BYTES;
            self.command = Some(kept(&command).to_owned());
        }
        for location in fields.locations.unwrap_or_default() {
            self.touch(&location.path, None);
        }
        let content = fields.content.unwrap_or_default();
        self.learn_edits(&content, runtime);
        if self.kind == ToolKind::Execute {
            // Before a command runs, its content describes it.
            let started = fields.status.is_some_and(|status| status != ToolCallStatus::Pending);
            let content = if started { &content[..] } else { &[] };
            self.learn_output(content, &update.meta.map_or(Value::Null, Value::Object), runtime);
            self.exit_code = fields.raw_output.and_then(|output| exit_code(&output)).or(self.exit_code);
        }
    }

    /// Notes a file of the call's, and gives where it is.
    fn touch(&mut self, path: &Path, patched: Option<bool>) -> Option<PathBuf> {
        if self.reserves {
            self.footprint.add(path, patched);
        }
        if self.files.len() >= MAX_FILES || path.as_os_str().len() > MAX_PATH_BYTES {
            self.cut = true;
            return None;
        }
        let mut places = paths::resolve(&self.workspace, path);
        for place in &places {
            if !self.files.contains(place) {
                self.files.push(place.clone());
            }
        }
        places.pop()
    }

    fn learn_edits(&mut self, content: &[ToolCallContent], runtime: AgentRuntime) {
        let mut edits: Vec<(PathBuf, u32, u32)> = Vec::new();
        for item in content {
            let ToolCallContent::Diff(diff) = item else { continue };
            let patched = presets::is_hunk(runtime, diff.meta.as_ref());
            let Some(file) = self.touch(&diff.path, Some(patched)) else { continue };
            let (added, removed) =
                summary::count(diff.old_text.as_deref().unwrap_or_default(), &diff.new_text);
            match edits.iter_mut().find(|(known, ..)| *known == file) {
                Some(edit) => {
                    (edit.1, edit.2) = (edit.1.saturating_add(added), edit.2.saturating_add(removed))
                }
                None => edits.push((file, added, removed)),
            }
        }
        if !edits.is_empty() {
            self.edits = edits;
        }
    }

    fn learn_output(&mut self, content: &[ToolCallContent], meta: &Value, runtime: AgentRuntime) {
        // Codex streams output through this extension of the protocol.
        if let Some(piece) = meta["terminal_output_delta"]["data"].as_str() {
            self.output.push(piece.as_bytes());
            self.streams = true;
        }
        self.exit_code = exit_code(&meta["terminal_exit"]).or(self.exit_code);
        if self.streams || content.is_empty() {
            return;
        }
        self.output = Tail::default();
        for item in content {
            let ToolCallContent::Content(acp::Content { content: ContentBlock::Text(text), .. }) = item
            else {
                continue;
            };
            let mut text = summary::unfenced(&text.text);
            if runtime == AgentRuntime::ClaudeCode
                && let Some((code, rest)) = text.strip_prefix("Exit code ").and_then(|it| it.split_once('\n'))
                && let Ok(code) = code.parse()
            {
                (self.exit_code, text) = (Some(code), rest);
            }
            self.output.push(text.as_bytes());
        }
    }

    fn shown(&self, file: &Path) -> String {
        paths::shown(&self.workspace, file)
    }

    /// One line. An agent's own title for work on a file may quote it, as Gemini CLI's does.
    fn summary(&self) -> String {
        let verb = match self.kind {
            ToolKind::Execute => {
                let command = self.command.as_ref().unwrap_or(&self.title);
                return command.trim_start().lines().next().unwrap_or_default().to_owned();
            }
            ToolKind::Read => "Read",
            ToolKind::Edit => "Edit",
            ToolKind::Delete => "Delete",
            ToolKind::Move => "Move",
            _ if !self.edits.is_empty() => "Edit",
            // What follows is the tool's input as JSON.
            _ => return self.title.split("{\"").next().unwrap_or_default().trim_end().to_owned(),
        };
        match &self.files[..] {
            [] => verb.to_owned(),
            [file] => format!("{verb} {}", self.shown(file)),
            files => format!("{verb} {} files", files.len()),
        }
    }
}

fn kind(kind: acp::ToolKind) -> ToolKind {
    match kind {
        acp::ToolKind::Read => ToolKind::Read,
        acp::ToolKind::Edit => ToolKind::Edit,
        acp::ToolKind::Delete => ToolKind::Delete,
        acp::ToolKind::Move => ToolKind::Move,
        acp::ToolKind::Search => ToolKind::Search,
        acp::ToolKind::Execute => ToolKind::Execute,
        acp::ToolKind::Fetch => ToolKind::Fetch,
        _ => ToolKind::Other,
    }
}

fn exit_code(holder: &Value) -> Option<i32> {
    holder["exit_code"].as_i64()?.try_into().ok()
}

fn kept(text: &str) -> &str {
    &text[..text.floor_char_boundary(KEPT_BYTES)]
}
