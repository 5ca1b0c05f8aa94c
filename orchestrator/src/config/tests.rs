//! Settings, from flags, variables and a file to a `Config` or a message.

use std::fs;

use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::*;

const SECRET: &str = "hunter2-hunter2-hunter2";
/// Needs no `berthd`, which a unit test's binary does not have beside it.
const CLUSTER: &str =
    "BERTH_RUNTIME=kubernetes BERTH_NAMESPACE=n BERTH_IMAGE=i BERTH_GATEWAY_URL=http://gw:7421/";

/// `flags` and `variables` are separated by spaces, and `DIR` in them is the directory of `files`.
fn load(flags: &str, variables: &str, files: &[(&str, &str)]) -> Result<Config, String> {
    let scratch = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(scratch.path().join(name), text).unwrap();
    }
    let directory = scratch.path().to_str().unwrap();
    let all = super::flags(Scope::Everywhere).chain(super::flags(Scope::Server));
    let command = clap::Command::new("berth").no_binary_name(true).args(all);
    let matches = command.try_get_matches_from(flags.replace("DIR", directory).split_whitespace());
    let variables =
        format!("BERTH_DATA_DIR={directory}/data {CLUSTER} {}", variables.replace("DIR", directory));
    let variable = |name: &str| {
        variables.rsplit(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
    };
    let config = Sources::gather(&matches.map_err(|error| error.to_string())?, variable)
        .and_then(|sources| sources.log_filter().and_then(|_| sources.config()));
    assert_eq!(config.is_ok(), scratch.path().join("data").exists(), "bad settings leave nothing behind");
    config.map_err(|error| format!("{error:#}"))
}

#[test]
fn the_defaults_are_those_of_the_manual() {
    let config = load("", "", &[]).unwrap();
    assert_eq!(config.listen.to_string(), "127.0.0.1:7420");
    assert_eq!(config.gateway_listen.unwrap().to_string(), "127.0.0.1:7421");
    assert_eq!((config.push_interval.as_secs(), config.outbox_limit), (30, 2 << 30));
    assert_eq!(config.limits.idle_timeout, Some(Duration::from_secs(1800)));
    assert_eq!(config.limits.max_lifetime, None);
    assert!(matches!(config.database, Database::Sqlite(file) if file == config.data_dir.join("berth.db")));
    assert!(
        matches!(config.runtime, RuntimeSettings::Kubernetes(cluster) if cluster.gateway_url == "ws://gw:7421")
    );
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file_unless_it_is_empty() {
    let file = "push_interval = '3s'\nclose_patience = '3s'\nstart_timeout = '3s'";
    let variables = "BERTH_CONFIG=DIR/c BERTH_PUSH_INTERVAL=2s BERTH_CLOSE_PATIENCE=2s BERTH_START_TIMEOUT=";
    let config = load("--push-interval 250ms", variables, &[("c", file)]).unwrap();
    let lengths = [config.push_interval, config.limits.close_patience, config.limits.start_timeout];
    assert_eq!(lengths.map(|length| length.as_millis()), [250, 2000, 3000]);
}

#[test]
fn files_from_a_windows_editor_are_read_and_name_paths_from_where_they_are() {
    let file = "\u{feff}forge = 'GitHub'\r\nforge_token_file = 'token'\r\nforge_actions = true\r\n";
    let config = load("--config DIR/c", "", &[("c", file), ("token", &format!("\u{feff}{SECRET}\r\n"))]);
    let ForgeSettings::GitHub(github) = config.unwrap().forge else { panic!("not GitHub") };
    assert!(matches!(github.auth, GitHubAuth::Token(token) if token.expose_secret() == SECRET));
    assert!(github.actions);
}

#[test]
fn a_stronger_choice_sets_the_weaker_ones_settings_aside() {
    let config = load("--forge local", &format!("BERTH_FORGE=github BERTH_FORGE_TOKEN={SECRET}"), &[]);
    assert!(matches!(config.unwrap().forge, ForgeSettings::Local(_)));
}

#[test]
fn a_bad_setting_is_named_with_its_remedy_and_no_secret() {
    let github = "BERTH_FORGE=github";
    for (flags, variables, file, expected) in [
        ("--push-interval 30", "", "", "--push-interval: \"30\" is not a duration; write it like 500ms"),
        ("--push-interval never", "", "", "is not a duration"),
        ("--push-interval 0s", "", "", "longer than zero"),
        ("", "BERTH_IDLE_TIMEOUT=30M", "", "BERTH_IDLE_TIMEOUT: \"30M\" is not a duration"),
        ("", "BERTH_MAX_LIFETIME=9999years", "", "more than ten years; give less, or never"),
        ("", "BERTH_OUTBOX_LIMIT=99999999999GiB", "", "is not a size"),
        ("", "BERTH_MACHINE_MEMORY=512m", "", "like 512Mi"),
        ("", "BERTH_LISTEN=7420", "", "like 127.0.0.1:7420"),
        ("", "BERTH_LISTEN=localhost:7421", "", "a port of its own"),
        ("", "BERTH_LOG=verbose", "", "is not a log filter"),
        ("", "BERTH_IMAGE=", "", "the kubernetes runtime needs BERTH_IMAGE"),
        ("", "BERTH_RUNTIME=docker", "", "not one of local, kubernetes"),
        ("", "BERTH_RUNTIME=local", "", "BERTH_NAMESPACE would have no effect"),
        ("", "BERTH_GATEWAY_URL=tcp://gw", "", "like ws://HOST:PORT"),
        ("", "BERTH_FORGE_TOKEN=SECRET", "", "remove it, or set BERTH_FORGE to github or gitea"),
        ("", "BERTH_FORGE=gitea BERTH_FORGE_URL=https://me:SECRET@git", "", "may have no user, password"),
        ("", "BERTH_DATABASE_URL=mysql://me:SECRET@db/x", "", "like postgres://"),
        ("", "BERTH_OPERATOR_KEY=short", "", "shorter than 16"),
        ("", "BERTH_OPERATOR_KEY=SECRET BERTH_OPERATOR_KEY_FILE=/x", "", "are both set; keep one"),
        ("", github, "", "the github forge needs BERTH_FORGE_TOKEN"),
        ("--forge-app-id 7", github, "", "a GitHub App needs BERTH_FORGE_APP_KEY"),
        ("--forge-app-id 7", github, "forge_token = 'SECRET'", "are both set; keep one"),
        ("--forge-token=SECRET", github, "", "--forge-token-file"),
        ("--forge-token-file SECRET", github, "", "--forge-token-file names: cannot read it"),
        ("--forge-token-file /dev/null", github, "", "is empty"),
        ("--forge-token-file /dev/zero", github, "", "larger than 64 KiB"),
        ("", "", "idle-timeout = '1h'", "did you mean `idle_timeout`?"),
        ("", "", "\nforge_token = SECRET", "line 2 is not TOML"),
        ("", "", "[forge]\ntoken = 'SECRET'", "[forge] is a section"),
        ("", "", "idle_timeout = 30", "`idle_timeout` in "),
    ] {
        let [flags, variables, file] = [flags, variables, file].map(|text| text.replace("SECRET", SECRET));
        let message = load(&format!("--config DIR/c {flags}"), &variables, &[("c", &file)]).unwrap_err();
        assert!(message.contains(expected), "{flags} {variables} {file}: {message}");
        assert!(!message.contains(SECRET), "{message}");
    }
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    let manual = include_str!("../../../docs/configuration.md");
    for setting in table::ALL {
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{}`", setting.variable())));
        let row = row.unwrap_or_else(|| panic!("docs/configuration.md lacks {}", setting.variable()));
        assert!(setting.default.is_none_or(|default| row.contains(&format!("`{default}`"))), "{row}");
    }
}
