//! Running npm and Vite, and telling what the computer lacks from what is wrong with the sources.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
};

pub const APPS: [&str; 2] = ["dashboard", "canvas"];
/// The lock file as it was last installed. `./dev` keeps the same copy.
const INSTALLED: &str = "node_modules/.installed-lock.json";

/// The npm project.
pub struct Project<'a> {
    pub directory: &'a Path,
    /// Where Node.js and npm are looked for.
    pub path: OsString,
}

#[derive(Debug)]
pub enum Failure {
    /// `what` follows a "because", and is shown to whoever opens the page.
    Lacking {
        what: String,
        output: String,
    },
    Broken(String),
}

impl Project<'_> {
    /// Builds each of [`APPS`] into a directory of that name in `out`.
    pub fn build(&self, out: &Path) -> Result<(), Failure> {
        let version = self.run("node", &["--version"]).map_err(lacking("Node.js was not found"))?;
        if !is_new_enough(&version) {
            return Err(lacking(&format!("Node.js {} is too old", version.trim()))(String::new()));
        }
        self.run("npm", &["--version"]).map_err(lacking("npm was not found"))?;

        // Builds for other profiles and target directories share node_modules and the generated types.
        let _turn = File::open(self.directory)
            .and_then(|directory| directory.lock().map(|()| directory))
            .map_err(|error| lacking("web/ could not be locked")(error.to_string()))?;
        self.install()?;
        self.run("npm", &["run", "generate"]).map_err(Failure::Broken)?;
        for app in APPS {
            let into = out.join(app);
            let into =
                into.to_str().ok_or_else(|| lacking("the build's path is not UTF-8")(String::new()))?;
            let vite = ["--no", "--", "vite", "build", "--mode", app, "--outDir", into, "--emptyOutDir"];
            self.run("npx", &vite).map_err(Failure::Broken)?;
        }
        Ok(())
    }

    fn install(&self) -> Result<(), Failure> {
        let (lock, installed) = (self.directory.join("package-lock.json"), self.directory.join(INSTALLED));
        let wanted =
            fs::read(&lock).map_err(|error| Failure::Broken(format!("{}: {error}", lock.display())))?;
        if fs::read(&installed).is_ok_and(|present| present == wanted) {
            return Ok(());
        }
        let arguments = ["ci", "--ignore-scripts", "--include=dev", "--no-audit", "--no-fund"];
        self.run("npm", &arguments).map_err(|output| {
            // The first is a lock file that does not match package.json.
            match ["code EUSAGE", "code EJSONPARSE"].iter().any(|code| output.contains(code)) {
                true => Failure::Broken(output),
                false => lacking("`npm ci` could not fetch or install the packages of web/")(output),
            }
        })?;
        // Without the copy, the next build only installs again.
        let _ = fs::write(installed, wanted);
        Ok(())
    }

    /// Gives the standard output or, after a failure, all that was printed.
    fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.directory).stdin(Stdio::null());
        command.env("PATH", &self.path).env("NO_COLOR", "1").env("npm_config_update_notifier", "false");
        // Any other value would make Vite build for development.
        command.env_remove("NODE_ENV");
        let failed = format!("`{program} {}` failed in {}", arguments.join(" "), self.directory.display());
        let output = command.output().map_err(|error| format!("{failed}: {error}"))?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        match output.status.success() {
            true => Ok(stdout),
            false => Err(format!("{failed}:\n{stdout}\n{}", String::from_utf8_lossy(&output.stderr))),
        }
    }
}

fn lacking(what: &str) -> impl FnOnce(String) -> Failure {
    move |output| Failure::Lacking { what: what.to_owned(), output }
}

/// What Vite asks for.
pub fn is_new_enough(version: &str) -> bool {
    let mut numbers = version.trim().trim_start_matches('v').split('.').map(str::parse::<u32>);
    let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else { return false };
    (major == 20 && minor >= 19) || (major, minor) >= (22, 12)
}
