//! `berth cp`.

use std::process::Output;

use serde_json::{Value, json};

use super::*;

impl Files {
    /// Runs a script on the host, in the test's own directory, with `berth` set up for its server.
    async fn local(&self, script: &str) -> Output {
        let (berth, mut shell) = (self.server.cli(), tokio::process::Command::new("bash"));
        shell.envs(berth.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.args(["-ec", &format!("berth() {{ \"$0\" \"$@\"; }}; {script}")]).arg(berth.get_program());
        shell.current_dir(self.server.scratch()).output().await.unwrap()
    }

    async fn done(&self, script: &str) -> String {
        let output = self.local(script).await;
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn failed(&self, script: &str) -> String {
        let output = self.local(script).await;
        assert_eq!(output.status.code(), Some(1), "{script}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[tokio::test]
async fn files_directories_and_standard_streams_are_copied_both_ways() {
    let files = Files::open(&[]).await;
    let tree =
        "mkdir -p site/empty 'site/a b'; head -c 200000 /dev/urandom > 'site/a b/語'; echo run > site/run
        chmod +x site/run; ln -s run site/link; berth cp --json site files:";
    let tally: Value = serde_json::from_str(&files.done(tree).await).unwrap();
    assert_eq!(tally, json!({"files": 2, "directories": 3, "bytes": 200_004, "skipped": ["site/link"]}));
    files.done("rm site/link; berth cp files:site back; diff -r site back; test -x back/run").await;
    files.done("berth cp files:site back; diff -r site back/site; berth cp files:site/. flat/; diff -r site flat").await;

    files
        .done(
            "berth cp site/run files:renamed; berth cp site/run files:new/; echo piped | berth cp - files:in",
        )
        .await;
    assert_eq!(files.bash("cat renamed new/run in").await, "run\nrun\npiped\n");
    assert_eq!(
        files.done("berth cp files:/workspace/in -; berth cp files:in .; cat in").await,
        "piped\npiped\n"
    );

    for (arguments, cause) in [
        ("files:none out", "file_not_found"),
        ("none files:", "cannot read none"),
        ("in out", "CANVAS:PATH"),
        ("files:site -", "directory"),
        ("- files:site", "name the file"),
        ("--json files:in -", "standard output"),
        ("in files:../in", "outside_workspace"),
    ] {
        let said = files.failed(&format!("berth cp {arguments}")).await;
        assert!(said.contains(cause), "{arguments}: {said}");
    }
}

#[tokio::test]
async fn nothing_that_the_machine_holds_is_written_outside_the_destination() {
    let files = Files::open(&[]).await;
    files.bash(r"mkdir d; cd d; echo new > file; ln -s .. up; mkfifo $'pipe\e[2J'").await;
    files.done("mkdir out elsewhere; echo mine > elsewhere/file; ln -s ../elsewhere/file out/file; ln -s ../elsewhere out/sub").await;
    let said = String::from_utf8(files.local("berth cp files:d/. out").await.stderr).unwrap();
    assert!(said.contains("skipped d/./up") && !said.contains('\u{1b}'), "{said}");

    files.write("d/sub/file", "new").await.unwrap();
    assert!(files.failed("berth cp files:d/. out").await.contains("symlink"));
    assert_eq!(files.done("cat out/file elsewhere/*; ls -A out").await, "new\nmine\nfile\nsub\n");
}
