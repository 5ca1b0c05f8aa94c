//! Which runtimes a machine has.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use berth_protocol::api::DetectedRuntime;
use nix::{
    libc::O_NONBLOCK,
    unistd::{AccessFlags, access},
};
use serde::Deserialize;
use tokio::{io::AsyncReadExt, time::timeout};

use super::presets::PRESETS;
use crate::domain::{Domain, Serves};

const VERSION_PATIENCE: Duration = Duration::from_secs(20);
const MAX_VERSION_BYTES: usize = 64;
const MAX_MANIFEST_BYTES: u64 = 256 << 10;

/// The presets on `path`, or else on the daemon's own. Only a program that npm did not install is run.
pub async fn runtimes(domain: &Domain, path: Option<String>) -> Vec<DetectedRuntime> {
    let directories = path.clone().map(OsString::from).or_else(|| env::var_os("PATH")).unwrap_or_default();
    let env: BTreeMap<_, _> = path.map(|path| ("PATH".to_owned(), path)).into_iter().collect();
    let mut found = Vec::new();
    for preset in &PRESETS {
        let Some(program) = find(preset.command[0], &directories) else { continue };
        let (package, installed) = (preset.package, program.clone());
        let mut version = domain.run(move || Ok(of_package(&installed, package))).ok().flatten();
        if version.is_none() {
            version = timeout(VERSION_PATIENCE, ask(domain, &program, &env)).await.ok().flatten();
        }
        found.push(DetectedRuntime { runtime: preset.runtime, version: version.filter(|it| is_version(it)) });
    }
    found
}

pub fn find(name: &str, directories: &OsString) -> Option<PathBuf> {
    env::split_paths(directories)
        .map(|directory| directory.join(name))
        .find(|path| path.is_absolute() && path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn of_package(program: &Path, package: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Manifest {
        name: String,
        version: String,
    }
    program.canonicalize().ok()?.ancestors().skip(1).take(4).find_map(|directory| {
        let file =
            File::options().read(true).custom_flags(O_NONBLOCK).open(directory.join("package.json")).ok()?;
        let manifest: Manifest =
            serde_json::from_str(&io::read_to_string(file.take(MAX_MANIFEST_BYTES)).ok()?).ok()?;
        (manifest.name == package).then_some(manifest.version)
    })
}

async fn ask(domain: &Domain, program: &Path, env: &BTreeMap<String, String>) -> Option<String> {
    let argv = [program.to_str()?.to_owned(), "--version".to_owned()];
    let mut command = domain.command(&argv, domain.home(), env).ok()?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = domain.spawn(command, Serves::NoRequest).ok()?;
    let mut said = String::new();
    child.stdout.take()?.take(1024).read_to_string(&mut said).await.ok()?;
    said.split_whitespace()
        .map(|word| word.trim_start_matches('v'))
        .find(|word| is_version(word))
        .map(str::to_owned)
}

fn is_version(word: &str) -> bool {
    word.len() <= MAX_VERSION_BYTES
        && word.starts_with(|first: char| first.is_ascii_digit())
        && word.contains('.')
        && word.chars().all(|it| it.is_ascii_alphanumeric() || ".-+".contains(it))
}
