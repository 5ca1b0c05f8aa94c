//! Builds the apps into `OUT_DIR`, and writes the Rust that embeds them, or says why they are missing.

mod apps;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use apps::{APPS, Failure, Project};

const SWITCH: &str = "BERTH_BUILD_WEB";
/// What the build itself writes, or never reads.
const NOT_SOURCES: &[&str] = &["node_modules", "dist", "generated", "embed"];

fn main() {
    if let Err(error) = run() {
        for line in error.to_string().lines().filter(|line| !line.trim().is_empty()) {
            println!("cargo::error={line}");
        }
    }
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("Cargo has set no OUT_DIR")?);
    let own = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").ok_or("Cargo has set no CARGO_MANIFEST_DIR")?);
    let web = own.parent().ok_or("this crate belongs in web/")?;
    println!("cargo::rerun-if-env-changed={SWITCH}");
    let required = match env::var(SWITCH).unwrap_or_default().as_str() {
        "" => false,
        "true" => true,
        "false" => return embed(&out, Some(&format!("{SWITCH} was false"))),
        other => return Err(format!("{SWITCH} is {other:?}; give true or false, or leave it unset").into()),
    };
    // Cargo cannot watch a directory less some of its contents. A new file matters only once an old one names it.
    let descriptions = ["../openapi.json", "../arbiter/openapi.json"].map(|name| web.join(name));
    for source in files(web, NOT_SOURCES)?.iter().chain(&descriptions) {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    match (Project { directory: web, path: env::var_os("PATH").unwrap_or_default() }).build(&out) {
        Ok(()) => embed(&out, None),
        Err(Failure::Lacking { what, .. }) if !required => {
            println!(
                "cargo::warning=the dashboard and the canvas are left out, because {what}. \
                 Mend that and build with {SWITCH}=true, or set it to false to do without them."
            );
            embed(&out, Some(&what))
        }
        Err(Failure::Lacking { what, output }) => {
            Err(format!("{SWITCH} is true, but {what}\n{output}").into())
        }
        Err(Failure::Broken(output)) => Err(output.into()),
    }
}

fn embed(out: &Path, missing: Option<&str>) -> Result<(), Box<dyn std::error::Error>> {
    let mut rust = String::new();
    for app in APPS {
        let content = match missing {
            Some(why) => format!("Err({why:?})"),
            None => {
                let (root, mut entries) = (out.join(app), String::new());
                for file in files(&root, &[])? {
                    let name = file.strip_prefix(&root)?;
                    entries += &format!("({name:?}, include_bytes!({file:?})),");
                }
                format!("Ok(&[{entries}])")
            }
        };
        rust += &format!("pub static {}: Built = {content};\n", app.to_uppercase());
    }
    Ok(fs::write(out.join("apps.rs"), rust)?)
}

/// In order, and without hidden ones.
fn files(directory: &Path, except: &[&str]) -> std::io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_str().is_none_or(|name| name.starts_with('.') || except.contains(&name)) {
            continue;
        }
        match entry.file_type()?.is_dir() {
            true => found.extend(files(&entry.path(), except)?),
            false => found.push(entry.path()),
        }
    }
    found.sort();
    Ok(found)
}
