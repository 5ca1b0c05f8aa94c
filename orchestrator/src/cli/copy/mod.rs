//! `berth cp`.

mod download;
mod upload;

use std::{cell::RefCell, process::ExitCode, time::Duration};

use anyhow::bail;
use berth_client::{Client, Error, FileContent, ProjectId, ReadFile};
use serde::Serialize;

use super::{
    connection::{Connection, Fallback},
    interrupt::Interrupts,
    projects::named,
    terminal::{self, Output, Progress},
};
use crate::config::Sources;

/// How many files of a directory are under way at once.
const AT_ONCE: usize = 8;
/// As deep as a workspace's files are saved.
const MAX_DEPTH: usize = 200;
/// How often a call is made again, a second later, while the server asks for a slower pace.
const RETRIES: usize = 60;

#[derive(Debug, PartialEq, Eq)]
enum End<'a> {
    /// Standard input or output.
    Standard,
    Local(&'a str),
    Machine {
        canvas: &'a str,
        path: &'a str,
    },
}

#[derive(Default, Serialize)]
struct Tally {
    files: u64,
    directories: u64,
    bytes: u64,
    /// What is neither a file nor a directory.
    skipped: Vec<String>,
}

/// One run of the command.
struct Copying<'a> {
    client: &'a Client,
    id: ProjectId,
    tally: RefCell<Tally>,
}

pub async fn copy(
    sources: &Sources,
    source: &str,
    destination: &str,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let (source, destination) = (End::read(source), End::read(destination));
    let (canvas, path, here, uploads) = match (&source, &destination) {
        (End::Machine { .. }, End::Machine { .. }) => {
            bail!("only one side can be CANVAS:PATH; copy through a local path")
        }
        (End::Machine { .. }, End::Standard) if output.json => {
            bail!("--json and - both need standard output; name a file to copy to")
        }
        (End::Machine { canvas, path }, here) => (*canvas, *path, here, false),
        (here, End::Machine { canvas, path }) => (*canvas, *path, here, true),
        _ => bail!("one side must be CANVAS:PATH, such as demo:src/main.rs"),
    };
    Connection::with(sources, Fallback::Refuse, async |client| {
        let copying = Copying { client, id: named(client, canvas).await?.id, tally: RefCell::default() };
        let work = async {
            match (here, uploads) {
                (End::Local(local), true) => Progress::during("copying", copying.upload(local, path)).await,
                (End::Local(local), false) => {
                    Progress::during("copying", copying.download(path, local)).await
                }
                (_, true) => copying.upload_input(path).await,
                (_, false) => copying.download_to_output(path).await,
            }
        };
        // Dropping the work removes the files that are half written.
        match Interrupts::catch()?.unless(work).await {
            Ok(done) => done?,
            Err(status) => return Ok(status.into()),
        }
        output.show(&copying.tally.into_inner(), Vec::new)?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

impl<'a> End<'a> {
    fn read(text: &'a str) -> Self {
        // A canvas id may have colons of its own.
        let colon = text.find(":/workspace").or_else(|| text.find(':'));
        match colon
            .filter(|&colon| colon > 0 && !["/", "./", "../"].iter().any(|start| text.starts_with(start)))
        {
            Some(colon) => Self::Machine { canvas: &text[..colon], path: &text[colon + 1..] },
            None if text == "-" => Self::Standard,
            None => Self::Local(text),
        }
    }
}

impl Copying<'_> {
    async fn read(&self, path: &str, how: &ReadFile) -> Result<FileContent, Error> {
        paced(async || self.client.read_file(&self.id, path, how).await).await
    }

    fn count_file(&self, bytes: u64) {
        let mut tally = self.tally.borrow_mut();
        tally.files += 1;
        tally.bytes += bytes;
    }

    fn skip(&self, path: String) {
        terminal::note(format_args!(
            "skipped {path}: only files and directories with UTF-8 names are copied"
        ));
        self.tally.borrow_mut().skipped.push(path);
    }
}

/// A directory of many files would otherwise run into the owner's rate limit.
async fn paced<T>(call: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 0..RETRIES {
        match call().await {
            Err(Error::Problem(problem)) if problem.status == 429 => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            outcome => return outcome,
        }
    }
    call().await
}

/// The name that a source gets in a directory. `dir/.` has none: its content is copied.
fn own_name(path: &str) -> Option<&str> {
    let path = path.trim_end_matches('/');
    path.rsplit('/').next().filter(|name| !matches!(*name, "" | "." | ".."))
}

fn join(directory: &str, name: &str) -> String {
    match directory {
        "" | "." => name.to_owned(),
        _ => format!("{}/{name}", directory.trim_end_matches('/')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_in_the_machine_if_it_has_a_colon_and_does_not_begin_as_a_local_path() {
        let machine = |canvas, path| End::Machine { canvas, path };
        for (text, end) in [
            ("-", End::Standard),
            ("a/b", End::Local("a/b")),
            ("./a:b", End::Local("./a:b")),
            ("/a:b", End::Local("/a:b")),
            ("demo:", machine("demo", "")),
            ("team/demo:a:b", machine("team/demo", "a:b")),
            ("urn:demo:/workspace/a", machine("urn:demo", "/workspace/a")),
        ] {
            assert_eq!(End::read(text), end);
        }
    }
}
