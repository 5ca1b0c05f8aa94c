//! `berthd pair` and `berthd unpair`.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use berth_protocol::paired::{Admission, Knock};
use nix::sys::signal::{Signal, kill};
use tokio::time::{sleep, timeout};

use super::{
    config::{Config, Pairing, Place, check_directory},
    host,
    log::Log,
    one_line,
    profile::{Profile, replace},
    server::{Server, own_proxy_variables},
    service,
};
use crate::{agents::tree, domain::remove_tree};

const MAX_CODE_BYTES: usize = 256;
/// Longer than a daemon takes to end its requests.
const STOP_LIMIT: Duration = Duration::from_secs(30);
const STOP_POLL: Duration = Duration::from_millis(20);

pub async fn pair(
    profile: &Profile,
    url: &str,
    code: &str,
    ca: Option<PathBuf>,
    approve_here: bool,
) -> anyhow::Result<()> {
    let option = profile.option();
    ensure!(
        !profile.key_file().exists(),
        "this computer is paired already; run `berthd unpair{option}` first, or add a pairing with --profile NAME"
    );
    // All that can fail here comes before the code is spent.
    let (variables, ca) = (own_proxy_variables(), ca.map(std::path::absolute).transpose()?);
    let server = Server::new(url, ca.as_deref(), &variables)?;
    ensure!(code.len() <= MAX_CODE_BYTES, "a code has at most {MAX_CODE_BYTES} bytes");
    let directory = check_directory(&env::current_dir()?, profile)?;
    profile.create()?;
    let _lock = profile.lock()?;

    let knock = Knock::Pair { code: code.trim().to_owned(), host: host::describe(Vec::new(), false) };
    let answer = server.knock(&knock, &Log::of(profile)).await;
    let (machine, key, owner) = match answer.with_context(|| format!("cannot reach Berth at {url}"))?.0 {
        Admission::Paired { machine, key, owner } => (machine, key, owner),
        Admission::Refused { fault } => bail!("the server refused: {}", one_line(&fault.detail)),
        Admission::Welcome => bail!("the server's answer does not fit the question"),
    };
    let variable = |name| variables.iter().find(|(given, _)| given == name).map(|(_, value)| value.clone());
    let (proxy, no_proxy) = (variable("HTTPS_PROXY"), variable("NO_PROXY"));
    let pairing = Pairing { url: url.to_owned(), machine, directory, ca, proxy, no_proxy };
    Config::create(profile, &pairing, if approve_here { Place::Here } else { Place::Anywhere })?;
    replace(&profile.key_file(), &format!("{key}\n"))?;

    let config = Config::load(profile)?;
    println!("Paired as {}, for the owner {}.", config.machine, one_line(&owner));
    match config.confine {
        true => println!("Agents will work in {}, and are confined to it.", config.directory.display()),
        false => {
            println!("Agents will work in {}. This system cannot confine them.", config.directory.display())
        }
    }
    for (runtime, files) in &config.logins {
        files
            .iter()
            .for_each(|file| println!("Those of {runtime} will use your login in {}.", file.display()));
    }
    println!("What they may do is in {}.\n", profile.config_file().display());
    println!("1. Approve the machine in the web app or the API, after checking its id.");
    println!("2. Run `berthd run{option}`, or `berthd service install{option}`.");
    Ok(())
}

/// It goes through whatever is broken or out of reach, and says what is left to do.
pub async fn unpair(profile: &Profile) -> anyhow::Result<()> {
    service::uninstall(profile)?;
    if let Some(daemon) = profile.running() {
        let _ = kill(daemon, Signal::SIGTERM);
        let stopped = async {
            while profile.running().is_some() {
                sleep(STOP_POLL).await;
            }
        };
        let late = || format!("process {daemon} does not stop; kill it, and unpair again");
        timeout(STOP_LIMIT, stopped).await.ok().with_context(late)?;
    }
    let _lock = profile.lock()?;
    // A daemon that was killed has left its work running.
    tree::kill_where(|owner| owner.home.starts_with(&profile.dir)).await;
    match leave(profile).await {
        Ok(()) => println!("The machine is revoked."),
        Err(error) => {
            println!(
                "The server was not told ({}). Revoke the machine in the web app.",
                one_line(&format!("{error:#}"))
            );
        }
    }
    fs::remove_file(profile.key_file())?;
    for entry in fs::read_dir(&profile.dir)? {
        let path = entry?.path();
        let is_log = path == profile.crossings_file() || path.with_extension("") == profile.log_file();
        if path.is_dir() {
            remove_tree(path).await?;
        } else if !is_log {
            fs::remove_file(path)?;
        }
    }
    println!("Unpaired. The working directory is as it was, and the logs stay in {}.", profile.dir.display());
    Ok(())
}

async fn leave(profile: &Profile) -> anyhow::Result<()> {
    let config = Config::load(profile)?;
    let knock = Knock::Leave { machine: config.machine.clone(), key: profile.key()? };
    Ok(Server::of(&config)?.knock(&knock, &Log::of(profile)).await.map(drop)?)
}
