//! `berthd service`: a systemd user unit, or on macOS a launchd agent.

use std::{
    collections::HashSet,
    env, fs,
    path::{Path, PathBuf},
    process::{self, Stdio},
};

use anyhow::{Context, ensure};

use super::{
    config::Config,
    profile::{DEFAULT, Profile, Which, directory_in, replace},
};
use crate::domain::own_program;

const LAUNCHD: bool = cfg!(target_os = "macos");
/// For a `PATH` that has none of them.
const USUAL_DIRECTORIES: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the service with this shell's PATH, and start it. Run it again after moving a tool
    Install {
        /// Only write its file
        #[arg(long)]
        no_start: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Stop the service and remove its file
    Uninstall(Which),
}

/// What both kinds of file say.
struct Service {
    name: String,
    arguments: Vec<String>,
    env: Vec<(&'static str, String)>,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Install { no_start, which } => install(&Profile::paired(&which)?, !no_start),
        Command::Uninstall(which) => {
            let profile = Profile::named(&which)?;
            ensure!(file(&profile).exists(), "there is no service at {}", file(&profile).display());
            uninstall(&profile)
        }
    }
}

/// The directories of `PATH` that exist, in order, each once under whichever name it has first.
pub fn tool_directories() -> Vec<PathBuf> {
    let (path, mut seen) = (env::var_os("PATH").unwrap_or_default(), HashSet::new());
    let all = env::split_paths(&path).chain(USUAL_DIRECTORIES.map(PathBuf::from));
    all.filter(|dir| {
        dir.is_absolute() && dir.canonicalize().is_ok_and(|real| real.is_dir() && seen.insert(real))
    })
    .collect()
}

pub fn file(profile: &Profile) -> PathBuf {
    match LAUNCHD {
        true => profile.home.join(format!("Library/LaunchAgents/{}.plist", name(profile))),
        false => {
            let settings = directory_in("XDG_CONFIG_HOME").unwrap_or_else(|| profile.home.join(".config"));
            settings.join(format!("systemd/user/{}.service", name(profile)))
        }
    }
}

fn name(profile: &Profile) -> String {
    if profile.name == DEFAULT { "berthd".into() } else { format!("berthd-{}", profile.name) }
}

fn install(profile: &Profile, start: bool) -> anyhow::Result<()> {
    let config = Config::load(profile)?;
    let text = |path: &Path| {
        let plain = path.to_str().filter(|text| !text.contains(char::is_control));
        plain.map(str::to_owned).with_context(|| format!("a service's file cannot name {path:?}"))
    };
    let mut env =
        vec![("PATH", text(env::join_paths(tool_directories())?.as_ref())?), ("HOME", text(&profile.home)?)];
    env.extend(
        directory_in("XDG_STATE_HOME").map(|dir| text(&dir)).transpose()?.map(|dir| ("XDG_STATE_HOME", dir)),
    );
    let arguments =
        [&text(&own_program())?, "run", "--service", "--profile", &profile.name].map(str::to_owned).into();
    let (service, file) = (Service { name: name(profile), arguments, env }, file(profile));
    fs::create_dir_all(file.parent().unwrap_or(&file))
        .and_then(|()| replace(&file, &if LAUNCHD { service.plist() } else { service.unit() }))
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!("Wrote {}.", file.display());
    if !config.pass_env.is_empty() {
        println!("A service has no shell's variables, so give those of `pass_env` under [env] instead.");
    }
    let (name, target) = (&*service.name, launchd_domain());
    if !start {
        return Ok(());
    }
    if LAUNCHD {
        let _ = manage(&["bootout", &format!("{target}/{name}")]);
        manage(&["bootstrap", &target, &text(&file)?])?;
    } else if let Err(error) = manage(&["daemon-reload"]) {
        println!("It is not started: {error:#}");
        println!("In a session with systemd, run `systemctl --user enable --now {name}`.");
        return Ok(());
    } else {
        manage(&["enable", name]).and_then(|()| manage(&["restart", name]))?;
        println!("To keep it running after you log out, run `loginctl enable-linger`.");
    }
    println!("It is started; see `berthd status{}`.", profile.option());
    Ok(())
}

/// Nothing, if there is no such service.
pub fn uninstall(profile: &Profile) -> anyhow::Result<()> {
    let (file, name) = (file(profile), name(profile));
    if file.exists() {
        // It may never have been started.
        let _ = match LAUNCHD {
            true => manage(&["bootout", &format!("{}/{name}", launchd_domain())]),
            false => manage(&["disable", "--now", &name]),
        };
        fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        println!("Removed {}.", file.display());
    }
    Ok(())
}

fn launchd_domain() -> String {
    format!("gui/{}", nix::unistd::getuid())
}

fn manage(arguments: &[&str]) -> anyhow::Result<()> {
    let (program, first) = if LAUNCHD { ("launchctl", None) } else { ("systemctl", Some("--user")) };
    let ran = process::Command::new(program).args(first).args(arguments).stdin(Stdio::null()).output();
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    ensure!(ran.status.success(), "{program} says: {}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(())
}

impl Service {
    fn unit(&self) -> String {
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
        };
        let command: Vec<_> = self.arguments.iter().map(|argument| quoted(argument)).collect();
        let env = self
            .env
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))));
        format!(
            "[Unit]\nDescription=Berth paired machine\n\n[Service]\nExecStart={}\n{}\
             Restart=on-failure\nRestartSec=5\nKillMode=mixed\n\n[Install]\nWantedBy=default.target\n",
            command.join(" "),
            env.collect::<String>()
        )
    }

    fn plist(&self) -> String {
        let string = |text: &str| {
            format!(
                "<string>{}</string>",
                text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
            )
        };
        let arguments: String = self.arguments.iter().map(|argument| string(argument)).collect();
        let env: String =
            self.env.iter().map(|(name, value)| format!("<key>{name}</key>{}", string(value))).collect();
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0"><dict>
<key>Label</key>{}
<key>ProgramArguments</key><array>{arguments}</array>
<key>EnvironmentVariables</key><dict>{env}</dict>
<key>RunAtLoad</key><true/>
<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
</dict></plist>
"#,
            string(&self.name)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_stay_text_in_both_kinds_of_file() {
        let odd = r#"/a b/100%/<"&\>"#;
        let arguments = vec!["/my bin/berthd".into(), "run".into()];
        let service = Service { name: "berthd".into(), arguments, env: vec![("PATH", odd.into())] };
        let unit = service.unit();
        assert!(unit.contains("ExecStart=\"/my bin/berthd\" \"run\"\n"), "{unit}");
        assert!(unit.contains(r#"Environment="PATH=/a b/100%%/<\"&\\>""#), "{unit}");

        let read = "import plistlib, sys; it = plistlib.loads(sys.argv[1].encode()); \
                    print(it['Label'], it['ProgramArguments'], it['EnvironmentVariables']['PATH'], it['KeepAlive'])";
        let ran = process::Command::new("python3").args(["-c", read, &service.plist()]).output().unwrap();
        let expected = format!("berthd ['/my bin/berthd', 'run'] {odd} {{'SuccessfulExit': False}}\n");
        assert_eq!(String::from_utf8_lossy(&ran.stdout), expected, "{ran:?}");
    }
}
