//! What counts as the tools: the system's programs and libraries, and those on the owner's `PATH`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{config::Config, profile::Profile, reach::Reach, service::tool_directories};
use crate::agents::{
    acp::{detect, presets::PRESETS},
    tree,
};

const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
];
/// What programs need of `/etc`, which also holds keys. Each also stands for the names that begin with it.
const SETTINGS: &str = "alternatives bash ca-certificates crypto-policies fonts gai.conf gitconfig group host.conf \
    hosts java ld.so locale localtime mime.types nsswitch.conf os-release passwd profile protocols python \
    resolv.conf services terminfo timezone";
const CERTIFICATES: [&str; 6] = [
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
];

/// Node.js from conda does not start without the last.
const BESIDE_BIN: [&str; 6] = ["lib", "lib64", "libexec", "pyvenv.cfg", "ssl/cacert.pem", "ssl/openssl.cnf"];

/// Never the owner's home or berthd's directory, nor what holds either, whatever `PATH` has.
pub fn readable(profile: &Profile, config: &Config, reach: &Reach) -> Vec<PathBuf> {
    let mut all: Vec<_> = SYSTEM.iter().chain(&CERTIFICATES).map(PathBuf::from).collect();
    let settings = fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
        SETTINGS
            .split_whitespace()
            .any(|name| entry.file_name().as_encoded_bytes().starts_with(name.as_bytes()))
    });
    all.extend(settings.map(|entry| entry.path()));
    all.extend(
        ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"]
            .into_iter()
            .filter_map(env::var_os)
            .map(PathBuf::from),
    );
    let directories = tool_directories();
    let path = env::join_paths(&directories).unwrap_or_default();
    let programs = PRESETS
        .iter()
        .map(|preset| preset.command[0])
        .chain(["node"])
        .chain(config.acp_command.first().map(String::as_str));
    let programs =
        programs.filter_map(|program| detect::find(program, &path)).filter(|program| !reach.steers(program));
    all.extend(
        programs.filter_map(|program| program.canonicalize().ok()).flat_map(|program| installation(&program)),
    );
    let own = directories.iter().filter(|directory| !reach.fills(directory));
    all.extend(own.flat_map(|directory| installation(directory)));
    all.retain(|place| !reach.steers(place));
    let mut all: Vec<_> = all.iter().filter_map(|place| place.canonicalize().ok()).collect();
    all.retain(|place| {
        !profile.home.starts_with(place)
            && !profile.all().starts_with(place)
            && !place.starts_with(profile.all())
    });
    all.push(tree::PROGRAM.into());
    all
}

/// A program or a directory of them, with its libraries. Not the whole prefix: `~/.cargo` has a token.
fn installation(place: &Path) -> Vec<PathBuf> {
    if let Some(packages) = place.ancestors().filter(|dir| dir.ends_with("node_modules")).last() {
        return vec![packages.to_owned()];
    }
    let bin = place.ancestors().take(2).find(|dir| dir.ends_with("bin"));
    let libraries = bin.into_iter().flat_map(|bin| BESIDE_BIN.map(|name| bin.with_file_name(name)));
    libraries.chain([place.to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_comes_with_its_libraries_and_not_its_neighbours() {
        for (place, expected) in [
            ("/h/.cargo/bin", "/h/.cargo/lib /h/.cargo/bin"),
            ("/h/n/lib/node_modules/a/node_modules/b/cli.js", "/h/n/lib/node_modules"),
            ("/h/Downloads/agent", "/h/Downloads/agent"),
        ] {
            let found: Vec<_> = installation(Path::new(place))
                .iter()
                .filter(|it| !BESIDE_BIN[1..].iter().any(|end| it.ends_with(end)))
                .map(|it| it.display().to_string())
                .collect();
            assert_eq!(found.join(" "), expected);
        }
    }
}
