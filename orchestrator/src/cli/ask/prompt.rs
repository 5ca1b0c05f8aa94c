//! A request's prompt and attachments, which are read before anything is sent.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use berth_client::Attachment;
use tokio::io::AsyncReadExt;

use crate::cli::terminal;

const LARGEST_PROMPT: u64 = 100 << 10;
const MOST_ATTACHED_BYTES: u64 = 8 << 20;

pub async fn text(words: &[String]) -> anyhow::Result<String> {
    let mut bytes = words.join(" ").into_bytes();
    if bytes == b"-" {
        if io::stdin().is_terminal() {
            terminal::note("type the prompt, and end it with Ctrl-D");
        }
        bytes.clear();
        let mut stdin = tokio::io::stdin().take(LARGEST_PROMPT + 1);
        stdin.read_to_end(&mut bytes).await.context("cannot read the prompt from standard input")?;
    }
    ensure!(
        bytes.len() as u64 <= LARGEST_PROMPT,
        "the prompt is over the limit of 100 KiB; send the rest with --attach"
    );
    ensure!(!bytes.trim_ascii().is_empty(), "the prompt is empty");
    String::from_utf8(bytes).ok().context("the prompt is not UTF-8; send binary data with --attach")
}

pub fn attachments(paths: &[PathBuf]) -> anyhow::Result<Option<Vec<Attachment>>> {
    let (mut attachments, mut room) = (Vec::new(), MOST_ATTACHED_BYTES);
    for path in paths {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(room + 1).read_to_end(&mut bytes));
        let length = read.with_context(|| format!("cannot attach {}", path.display()))?;
        room = room.checked_sub(length as u64).with_context(|| {
            format!(
                "with {} the attachments are over the limit of 8 MiB; `berth cp` takes larger files",
                path.display()
            )
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        attachments.push(Attachment::new(name, STANDARD.encode(bytes)));
    }
    Ok(Some(attachments).filter(|attachments| !attachments.is_empty()))
}
