//! Which files are saved, and which are left out.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use nix::unistd::{Uid, setfsuid};

use super::*;

/// After `script`, the watcher alone must lead to a checkpoint that lacks just `unsaved`, and a
/// scan of everything must agree with it, on this machine and on the next.
#[track_caller]
fn check(script: &str, left_out: &[&str], unsaved: &[&str]) {
    let mut machine = Machine::new();
    machine.sh(script);
    assert_eq!(machine.save(Effort::Changes), left_out);
    assert_eq!(machine.unsaved(), unsaved);
    let checkpoint = machine.checkpoint();
    assert_eq!(machine.save(Effort::Final), left_out);

    let mut next = machine.reopen();
    next.assert_all_saved();
    assert_eq!(next.save(Effort::Full), [""; 0]);
    assert_eq!(next.checkpoint(), checkpoint);
}

macro_rules! cases {
    ($($name:ident: $script:expr, $left_out:expr, $unsaved:expr;)*) => {$(
        #[test]
        fn $name() {
            check($script, &$left_out, &$unsaved);
        }
    )*};
}

cases! {
    nested_repositories_and_worktrees_are_ordinary_files:
        "git init -q app; echo a > app/a; git init -q lib; echo b > lib/b; git -C lib add b
         git -C lib -c user.name=a -c user.email=a@b commit -qm b; git add lib 2> /dev/null
         git worktree add -q side; echo c > side/c",
        ["app/.git: unsupported", "lib/.git: unsupported"], [];
    any_name_is_saved_as_it_is:
        r#"for name in 日本語 "$(printf 'bad\377')" "$(printf 'new\nline')" -rf '*.py' '"quoted"' 'back\slash' ' ' :x .gitx
           do echo "$name" > "./$name"; mkdir -- "$name.d"; echo x > "./$name.d/$name"; done"#,
        [], [];
    modes_and_symlinks_are_kept_and_never_followed:
        "echo x > run; chmod +x run; ln -s nowhere dangling; ln -s .. outside; ln -s run link; ln -s run .env
         mkdir d; ln -s ../run d/.gitignore; ln -s ../run d/.gitattributes; touch d/x empty",
        [], [];
    attributes_change_no_byte:
        r"printf '* text=auto eol=crlf ident\n*.u working-tree-encoding=UTF-16\n' > .gitattributes
          printf 'a\r\nb\n$Id$\n' > mixed; printf 'lf\n' > lf; echo plain > x.u",
        [], [];
    large_files_are_streamed:
        "head -c 20000000 /dev/urandom > large; head -c 1048577 /dev/zero > just-large", [], [];
    a_file_over_the_limit_is_named:
        "truncate -s 104857601 huge; echo x > small", ["huge: too_large"], ["huge"];
    what_git_cannot_store_is_named:
        r#"mkfifo fifo; mkdir .GIT git~1 a b c d d/.gitmodules e; touch .GIT/x git~1/x ok d/.gitmodules/x
           touch '.git .' 'x\.git' "$(printf '.g\342\200\214it')" "$(printf '.git\377')"; ln -s ok GITMOD~1; ln -s ok a/.gitmodules
           printf '[submodule "x"]\npath = x\nurl = --upload-pack=x\n' > b/.gitmodules
           printf '[submodule "x"]\npath = x\nurl = ../x\n' > .gitmodules
           printf '%2048s\n' x > c/.gitattributes; printf '%2047s\n' x > e/.gitattributes"#,
        [
            ".GIT: unsupported", ".git .: unsupported", ".git\u{fffd}: unsupported", ".g\u{200c}it: unsupported",
            "GITMOD~1: unsupported", "a/.gitmodules: unsupported", "b/.gitmodules: unsupported",
            "c/.gitattributes: unsupported", "d/.gitmodules: unsupported", "fifo: unsupported",
            "git~1: unsupported", "x\\.git: unsupported",
        ],
        [
            ".GIT/x", ".git .", ".git\u{fffd}", ".g\u{200c}it", "GITMOD~1", "a/.gitmodules", "b/.gitmodules",
            "c/.gitattributes", "d/.gitmodules/x", "fifo", "git~1/x", "x\\.git",
        ];
    ignore_rules_are_those_of_git:
        r"printf '*.log\n!keep.log\n/top\nout/\n{a,b}\n' > .gitignore; echo private > .git/info/exclude
          mkdir -p out/deep sub; printf '!x.log\r\n/only\r\n' > sub/.gitignore
          touch x.log keep.log top private a '{a,b}' only out/1 out/deep/2 sub/top sub/out sub/x.log sub/y.log sub/only",
        [
            "out: ignored", "private: ignored", "sub/only: ignored", "sub/y.log: ignored", "top: ignored",
            "x.log: ignored", "{a,b}: ignored",
        ],
        ["out/1", "out/deep/2", "private", "sub/only", "sub/y.log", "top", "x.log", "{a,b}"];
    dependencies_are_named_once:
        "mkdir -p web/node_modules/a/node_modules .venv crate/target built/target java/target env
         touch web/node_modules/a/node_modules/x .venv/x crate/Cargo.toml crate/target/x built/target/CACHEDIR.TAG java/target/x env/x",
        [".venv: dependency", "built/target: dependency", "crate/target: dependency", "web/node_modules: dependency"],
        [".venv/x", "built/target/CACHEDIR.TAG", "crate/target/x", "web/node_modules/a/node_modules/x"];
    untracked_secrets_are_left_out:
        r"touch .env .env.local .env.example id_rsa id_rsa.pub; key='-----BEGIN OPENSSH PRIVATE KEY-----'
          printf '%s\n' $key > words; echo $key > deploy; echo '-----BEGIN CERTIFICATE-----' > cert.pem
          (cat cert.pem; echo $key) > bundle.pem; (echo '# Keys'; echo $key) > README.md",
        [".env: secret", ".env.local: secret", "bundle.pem: secret", "deploy: secret", "id_rsa: secret"],
        [".env", ".env.local", "bundle.pem", "deploy", "id_rsa"];
    tracked_files_are_always_saved_also_when_only_the_old_index_knew_them:
        "echo '*.log' > .gitignore; mkdir -p node_modules/a; echo '-----BEGIN PRIVATE KEY-----' > test.pem
         touch a.log .env node_modules/a/patched node_modules/a/other; git add -f a.log .env test.pem node_modules/a/patched",
        ["node_modules: dependency"], ["node_modules/a/other"];
    flags_in_the_index_hide_nothing:
        "echo 1 | tee a > b; git add .; git commit -qm 1; git update-index --assume-unchanged a
         git update-index --skip-worktree b; git update-index --split-index; echo 2 | tee a > b",
        [], [];
}

#[test]
fn nothing_of_the_agents_config_runs_and_their_repository_is_untouched() {
    let mut machine = Machine::new();
    machine.sh(
        r#"echo 1 > a; echo '*.log' > .gitignore; touch b.log; git add -f .; git commit -qm 1; echo 2 > a; git stash -q
        printf '#!/bin/sh\ntouch "%s/../ran"; exit 1\n' "$PWD" > ../trap; chmod +x ../trap
        for hook in pre-commit post-index-change reference-transaction; do cp ../trap .git/hooks/$hook; done
        for key in core.fsmonitor core.pager gpg.program filter.x.clean filter.x.smudge diff.external
        do git config $key "$PWD/../trap"; done
        git config commit.gpgSign true; git config log.showSignature true
        echo '* filter=x' > .gitattributes; echo 3 > a; echo mine > .git/index.lock"#,
    );
    let fingerprint = "find .git -printf '%p %s %T@ %C@\n' | sort";
    let before = machine.sh(fingerprint);
    assert_eq!(machine.save(Effort::Final), [""; 0]);
    machine.assert_all_saved();
    assert_eq!(machine.gateway.git_state().stashes.len(), 1);
    assert_eq!(machine.sh(fingerprint), before);
    assert!(!machine.dir.path().join("ran").exists());
}

#[test]
fn a_change_of_the_rules_applies_to_files_that_did_not_change() {
    let mut machine = Machine::new();
    for (script, left_out, unsaved) in [
        ("mkdir -p a/out; touch a/out/x a/out/y", &[][..], &[][..]),
        ("echo out > .gitignore", &["a/out: ignored"], &["a/out/x", "a/out/y"]),
        ("git add -f a/out/x", &["a/out: ignored"], &["a/out/y"]),
        ("echo more >> a/out/x", &["a/out: ignored"], &["a/out/y"]),
        ("git rm -qf --cached a/out/x", &["a/out: ignored"], &["a/out/x", "a/out/y"]),
        ("git add -f a/out/y", &["a/out: ignored"], &["a/out/x"]),
        ("rm -r .git; echo more >> a/out/y", &["a/out: ignored"], &["a/out/x"]),
        ("mv a b", &["b/out: ignored"], &["b/out/x", "b/out/y"]),
        ("rm .gitignore", &[], &[]),
        ("echo more >> b/out/x", &[], &[]),
    ] {
        machine.sh(script);
        assert_eq!(machine.save(Effort::Changes), left_out, "{script}");
        assert_eq!(machine.unsaved(), unsaved, "{script}");
    }
}

#[test]
fn a_path_that_cannot_be_saved_keeps_its_last_version() {
    let mut machine = Machine::new();
    machine.sh("mkdir dir; echo 1 | tee file grows dir/a > other");
    machine.save(Effort::Changes);
    machine
        .sh("echo 2 | tee file dir/a > other; truncate -s 101M grows; chmod -R a+rwX ..; chmod 0 file dir");
    // Root may read anything. This applies to the one thread, and does nothing for other users.
    let own = setfsuid(Uid::from_raw(65534));
    let report = machine.engine.save(Effort::Changes);
    setfsuid(own);
    assert_eq!(left_out(&report), ["dir: unreadable", "file: unreadable", "grows: too_large"]);
    let saved = machine.gateway.sh(Chain::Files, "git show $TIP:file $TIP:grows $TIP:dir/a $TIP:other");
    assert_eq!(saved, "1\n1\n1\n2");

    machine.sh("chmod 755 file dir; rm grows");
    assert_eq!(machine.save(Effort::Changes), [""; 0]);
    machine.assert_all_saved();
}

#[test]
fn a_directory_too_deep_for_git_stops_nothing_else() {
    let mut machine = Machine::new();
    machine.sh("deep=$(printf 'd/%.0s' $(seq 200)); mkdir -p $deep/d; touch $deep/fits $deep/d/not");
    assert_eq!(machine.save(Effort::Changes), [format!("{}d: unsupported", "d/".repeat(200))]);
    assert_eq!(machine.unsaved().len(), 1);
    machine.reopen().assert_all_saved();
}

#[test]
fn deleting_everything_is_saved_and_the_checkpoint_before_remains() {
    let mut machine = Machine::new();
    machine.sh("mkdir a; echo work > a/b");
    machine.save(Effort::Changes);
    machine.sh("rm -r a .git");
    machine.save(Effort::Changes);
    assert!(machine.gateway.files().is_empty());
    assert_eq!(machine.gateway.sh(Chain::Files, "git show $TIP~:a/b"), "work");
}

#[test]
fn more_changes_than_the_watcher_can_queue_are_all_found() {
    let mut machine = Machine::new();
    machine.sh("mkdir quiet");
    machine.save(Effort::Changes);
    let queue: usize = machine.sh("cat /proc/sys/fs/inotify/max_queued_events").parse().unwrap();
    let mut busy = ["a", "b"].map(|name| fs::File::create(machine.workspace().join(name)).unwrap());
    for turn in 0..=queue {
        std::io::Write::write_all(&mut busy[turn % 2], b"x").unwrap();
    }
    machine.sh("echo unheard > quiet/file");
    machine.save(Effort::Changes);
    machine.assert_all_saved();
}

#[test]
fn a_rewrite_with_the_same_size_and_mtime_is_noticed() {
    let mut machine = Machine::new();
    for round in 0..10 {
        machine.sh(&format!("echo {round} > a; touch -d 2020-01-01 a"));
        machine.save(Effort::Full);
        machine.assert_all_saved();
    }
}

#[test]
fn a_large_file_that_keeps_changing_waits_unless_a_checkpoint_is_requested() {
    let mut machine = Machine::new();
    let mut rounds = 0;
    while !machine.engine.has_postponed() {
        assert!(rounds < 7, "every version is saved");
        machine.sh("head -c 10000000 /dev/zero > db; date +%N >> db");
        machine.save(Effort::Changes);
        rounds += 1;
    }
    assert_eq!(machine.gateway.length(Chain::Files), rounds);
    machine.save(Effort::Requested);
    machine.assert_all_saved();
}

#[test]
fn a_writer_that_never_pauses_fails_no_checkpoint_and_leaves_nothing_stale() {
    let mut machine = Machine::new();
    let (workspace, stop) = (machine.workspace(), AtomicBool::new(false));
    let reports: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !stop.load(Ordering::Relaxed) {
                let path = workspace.join(format!("{}", random.u8(..8)));
                // Many of these fail, on a path that is of another kind by now.
                let _ = match random.u8(..7) {
                    0 => fs::create_dir(&path).and_then(|()| fs::write(path.join("inner"), "x")),
                    1 => fs::remove_dir_all(&path),
                    2 => fs::remove_file(&path),
                    3 => fs::rename(&path, workspace.join(format!("{}", random.u8(..8)))),
                    4 => std::os::unix::fs::symlink("inner", &path),
                    5 => fs::write(&path, vec![random.u8(..); random.usize(..3 << 20)]),
                    _ => fs::write(&path, random.u64(..).to_string()),
                };
            }
        });
        let reports = (0..20).map(|_| machine.engine.save(Effort::Requested)).collect();
        stop.store(true, Ordering::Relaxed);
        reports
    });
    assert!(reports.iter().all(|report| report.failure().is_none()));
    assert_eq!(machine.save(Effort::Requested), [""; 0]);
    machine.assert_all_saved();
}
