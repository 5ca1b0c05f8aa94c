//! The kinds of workspace on which other tools have lost work.

use berth_client::{CreateProject, LeftOut, LeftOutReason, ProjectState};
use futures::{FutureExt, StreamExt, stream};

use super::*;
use crate::berth::{clone, embedded};

const AT_ONCE: usize = 4;
/// What every script may use. `published` makes a repository that lives outside the workspace.
const PRELUDE: &str = r#"
    export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b
    commit() { git add -A; git commit -qm "$1"; }
    published() { git init -q /tmp/$1; (cd /tmp/$1; echo $1 > file; echo '*.log' > .gitignore; echo old > x.log
        git add -f x.log; commit First); git -c protocol.file.allow=always submodule -q add /tmp/$1 $1; }
    saved() { git log --format=%s origin/berth/history | grep -qF -e "$1"; }
"#;

/// Each script must succeed.
#[derive(Default)]
struct Kind {
    name: &'static str,
    env: &'static [(&'static str, &'static str)],
    keep: &'static [&'static str],
    work: &'static str,
    /// The machine is killed as soon as `work` has ended.
    killed: bool,
    /// Runs after a checkpoint of `work`.
    then: &'static str,
    /// What blocks the close, and the script that mends it.
    blocked: Option<(&'static [&'static str], &'static str)>,
    left_out: &'static [&'static str],
    /// The paths that the scripts below judge. All others must be as they were on disk.
    apart: &'static [&'static str],
    in_clone: &'static str,
    reopened: &'static str,
}

#[tokio::test]
async fn every_kind_of_workspace_is_right_in_a_clone_and_on_the_next_machine() {
    let server = embedded(&[]).await;
    let runs = kinds().into_iter().map(async |kind| {
        let run = std::panic::AssertUnwindSafe(check(&server, &kind)).catch_unwind().await;
        run.err().map(|_| kind.name).inspect(|name| eprintln!("^ that was: {name}"))
    });
    let failed: Vec<_> =
        stream::iter(runs).buffer_unordered(AT_ONCE).filter_map(async |name| name).collect().await;
    assert_eq!(failed, [""; 0]);
}

async fn check(server: &Server, kind: &Kind) {
    let script = |script: &str| format!("{PRELUDE}trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR\n{script}");
    let mut request = CreateProject::new(kind.name);
    request.env = Some(kind.env.iter().map(|&(name, value)| (name.into(), value.into())).collect());
    request.keep = Some(kind.keep.iter().map(|&path| path.into()).collect());
    let project = server.open_with(&request).await;
    if kind.work.contains("$TOKEN") {
        connect(server, &project).await;
    }
    server.bash(&project, &script(kind.work)).await;
    if kind.killed {
        reboot(server, &project).await;
    }
    if !kind.then.is_empty() {
        checkpoint(server, &project).await;
        server.bash(&project, &script(kind.then)).await;
    }
    if let Some((blocking, remedy)) = kind.blocked {
        let blocked = server.try_close(&project, None).await;
        assert_eq!(blocked.state, ProjectState::Blocked);
        let mut entries = blocked.saved.left_out;
        entries.retain(|entry| entry.reason.blocks());
        assert_eq!(listed(&entries), blocking);
        assert!(entries.iter().all(|entry| blocked.reason.as_ref().unwrap().paths.contains(&entry.path)));
        wait::until("all else to reach the forge", async || {
            let project = server.client.get(&project.id).await.ok()?;
            Checkout::try_clone(&project, Some("berth/autosave"), &[]).ok()?.read("rest")
        })
        .await;
        server.open_with(&request).await;
        server.bash(&project, &script(remedy)).await;
    }
    let on_disk = files(server, &project).await;

    let closed = server.close(&project).await;
    let left_out = &closed.receipt.as_ref().unwrap().left_out;
    assert_eq!(listed(left_out), kind.left_out);
    let entry = |path: &&str| LeftOut { path: (*path).into(), reason: LeftOutReason::Masked };
    let apart: Vec<_> = kind.apart.iter().map(entry).collect();
    let expected = on_disk.without(left_out).without(&apart);
    let clone = clone(&closed);
    clone.files().without(&apart).assert_same(&expected);
    clone.bash(&script(kind.in_clone));
    assert_nowhere_on_the_forge(&clone, TOKEN);

    let project = server.open_with(&request).await;
    let kept: Vec<_> = kind.keep.iter().map(entry).collect();
    files(server, &project).await.without(&apart).without(&kept).assert_same(&expected.without(&kept));
    server.bash(&project, &script(kind.reopened)).await;
    // A machine in which nothing happened has nothing to add, and takes nothing away.
    assert_eq!(server.close(&project).await.saved.checkpoint, closed.saved.checkpoint);
}

#[rustfmt::skip]
fn kinds() -> Vec<Kind> {
    let kind = |name, work| Kind { name, work, ..Kind::default() };
    vec![
        Kind {
            blocked: Some((&[".git: too_large", "committed: too_large", "untracked: too_large"], "git reset -q HEAD~; rm committed untracked")),
            ..kind("files over the limit", "truncate -s 101M committed; commit Huge; truncate -s 101M untracked; echo rest > rest")
        },
        Kind {
            left_out: &["app/.git: unsupported", "lib/.git: unsupported"],
            in_clone: "saved Detached; ! git ls-files -s | grep ^16",
            ..kind("nested repositories and a linked worktree", "
                git init -q app; echo a > app/a; git init -q lib; (cd lib; echo b > b; commit B); git add lib 2> /dev/null
                git worktree add -q --detach side; (cd side; echo c > c; commit Detached; echo d > d)")
        },
        Kind {
            left_out: &["sub/new.log: ignored"], apart: &["sub"],
            in_clone: "test $(git log -1 --format=%s) = Submodule; git ls-tree origin/berth/autosave sub | grep ^160000",
            reopened: "test -d sub; test -z \"$(git status --short; ls -A sub)\"",
            ..kind("a clean submodule", "published sub; commit Submodule; touch sub/new.log")
        },
        Kind {
            then: "echo more >> edited/x.log; echo new > edited/new; (cd ahead; echo own > own; commit Own)
                   git -C mended checkout -q file",
            apart: &["mended"],
            in_clone: "git ls-tree HEAD mended | grep ^160000; git ls-tree HEAD~ edited | grep ^160000
                       git branch --show-current | grep ^berth/closed-",
            ..kind("dirty submodules", "published edited; published ahead; published mended; commit Submodules; echo x > mended/file")
        },
        Kind {
            env: &[("GIT_DIR", "/nowhere")],
            then: "test ! -e ran; echo later >> a",
            ..kind("hooks, filters and GIT_DIR", r#"
                unset GIT_DIR; echo '* filter=f text=auto' > .gitattributes; echo a > a; published sub; commit A; echo b > a; echo b > sub/file
                printf '#!/bin/sh\ntouch /workspace/ran; exit 1\n' > .git/run; chmod +x .git/run
                for hook in pre-commit post-index-change reference-transaction; do cp .git/run .git/hooks/$hook; done
                for dir in sub .; do for key in filter.f.clean core.fsmonitor gpg.program; do git -C $dir config $key /workspace/.git/run; done; done
                git config commit.gpgSign true"#)
        },
        Kind {
            killed: true, then: "test $(cat .git/index.lock) = mine; echo b > b",
            ..kind("a lock, and a checkpoint killed midway", "echo mine > .git/index.lock; head -c 8M /dev/urandom > a; sleep 0.2")
        },
        Kind {
            in_clone: "grep '^<<<<<<<' a; for subject in Side Ours Theirs 'On main: one' 'On main: two'; do saved \"$subject\"; done",
            reopened: "test $(git stash list | wc -l) = 2; git rev-parse side recovered/MERGE_HEAD",
            ..kind("mid-merge, with stashes and a side branch", "
                echo a > a; commit A; for n in one two; do echo $n > a; git stash push -qm $n; done
                git switch -qc side; echo s > s; commit Side; git switch -q --detach main; echo t > a; commit Theirs; theirs=$(git rev-parse HEAD)
                git switch -q main; echo o > a; commit Ours; ! git merge $theirs")
        },
        Kind {
            in_clone: "saved Ours; saved Theirs; saved autostash",
            reopened: "test $(git show recovered/rebase-merge/autostash:b) = uncommitted",
            ..kind("mid-rebase with an autostash", "
                echo a | tee a > b; commit A; git switch -qc other; echo t > a; commit Theirs
                git switch -q main; echo o > a; commit Ours; echo uncommitted > b; ! git rebase --autostash other")
        },
        Kind { in_clone: "saved Loose", ..kind("a detached HEAD", "git switch -q --detach; echo a > a; commit Loose; echo b > b") },
        Kind { reopened: "test $(git branch --show-current) = new", ..kind("an unborn HEAD", "git switch -q --orphan new; echo a > a") },
        Kind { then: "rm -rf .git; echo b > b", in_clone: "saved Earlier", ..kind("no .git", "echo a > a; commit Earlier") },
        Kind {
            then: "rm -rf .git; git init -qb main; echo b > b; commit Later", in_clone: "saved Earlier; saved Later",
            ..kind("a new .git", "echo a > a; commit Earlier")
        },
        Kind {
            then: "git reset -q HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now; echo b > b", in_clone: "saved Earlier",
            ..kind("a pruned .git", "echo a > a; commit Earlier")
        },
        Kind {
            then: "find . -mindepth 1 -delete", in_clone: "git log --format=%h origin/berth/autosave -- d/a | grep .",
            ..kind("everything deleted", "mkdir d; echo a > d/a")
        },
        Kind {
            then: "echo new | tee a.log assumed > skipped",
            ..kind("tracked files that git overlooks", "
                echo '*.log' > .gitignore; echo old | tee a.log assumed > skipped; git add -f a.log; commit A
                git update-index --assume-unchanged assumed; git update-index --skip-worktree skipped")
        },
        Kind {
            then: r"printf 'b\r\n' >> changed; printf 'a\r\n' | tee staged > raw.bin; git add staged",
            apart: &["same", "large", "run.bat"],
            in_clone: "test \"$(git diff --name-only HEAD~ | xargs)\" = 'changed raw.bin staged'",
            reopened: "test -z \"$(git status --short)\"",
            ..kind("CRLF under text=auto", r"
                printf '* text=auto\n*.bat eol=crlf\n*.bin -text\n' > .gitattributes; echo a > raw.bin
                printf 'a\r\n' | tee same changed > run.bat; seq 200000 | sed 's/$/\r/' > large; commit A")
        },
        Kind {
            then: "echo real > replaced.bin", in_clone: "test $(git diff --name-only HEAD~) = replaced.bin",
            ..kind("pointers of Git LFS", r"
                echo '*.bin filter=lfs diff=lfs merge=lfs -text' > .gitattributes
                printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 9\n' 7 | tee model.bin > replaced.bin; commit A")
        },
        Kind {
            then: "echo two > same; touch -r stamp same; n=$(wc -l < log); until test $(wc -l < log) -gt $n; do :; done",
            apart: &["churn", "log"], in_clone: "test -s log",
            ..kind("writers that never pause", "
                echo one > same; touch -r same stamp log
                (while :; do mkdir -p churn/d; touch churn/d/{1..9}; rm -r churn; echo x >> log; sleep 0.01; done) &> /dev/null &")
        },
        kind("names, modes and links", r"
            touch 文件 $'not-\xff' $'new\nline' ./-rf '*.py' a.py ':(top)x' '\'; echo x > run; chmod +x run
            ln -s run link; ln -s nowhere dangling; ln -s /usr outside"),
        Kind {
            blocked: Some((&["closed: unreadable", "private: unreadable"], "chmod 700 closed private")),
            left_out: &[".GIT: unsupported", ".gitmodules: unsupported", "fifo: unsupported", "git~1: unsupported", "socket: unsupported"],
            ..kind("what git cannot store or Berth cannot read", r#"
                mkfifo fifo; perl -MSocket -e 'socket(S, PF_UNIX, SOCK_STREAM, 0); bind(S, sockaddr_un("socket")) or die'
                mkdir git~1 .GIT; touch git~1/x .GIT/x; printf '[submodule "x"]\nurl = -x\n' > .gitmodules; echo rest > rest
                mkdir closed; touch closed/x private; chmod 0 closed private"#)
        },
        Kind {
            left_out: &[".venv: dependency", "node_modules: dependency", "out: ignored", "target: dependency"],
            apart: &["node_modules/patched"], in_clone: "test -f node_modules/patched", reopened: "test -f node_modules/patched",
            ..kind("ignored files and dependencies", "
                echo out > .gitignore; touch Cargo.toml; for dir in out node_modules .venv target; do mkdir -p $dir/d; touch $dir/a $dir/d/b; done
                touch node_modules/patched; git add node_modules/patched")
        },
        Kind {
            keep: &["local", "tracked"],
            left_out: &[".env: secret", ".env.local: secret", "id_rsa: secret", "key: secret", "local: secret"],
            ..kind("secrets and kept paths", "
                touch .env .env.local .env.example id_rsa locally tracked; echo '-----BEGIN PRIVATE KEY-----' > key
                mkdir local; touch local/a; git add -f tracked")
        },
        Kind {
            keep: &["local", "[a]* #!"], left_out: &["[a]* #!: secret", "local: secret"],
            in_clone: "test -z \"$(git log --all --format=%h -- local ':(literal)[a]* #!')\"",
            reopened: "test -f local/a; rm -rf .git; git init -q; git check-ignore -q local; rm -rf .git",
            ..kind("kept paths and git add -A", "
                git config --global core.excludesFile /dev/null; mkdir -p local d; touch local/a d/local '[a]* #!' 'ab #!'
                commit All; test $(git ls-files | wc -l) = 2")
        },
        Kind {
            then: "git sparse-checkout set --sparse-index a; test ! -e b; echo 2 > a/f", apart: &["b"],
            in_clone: "test $(git diff --name-only HEAD~) = a/f", reopened: "test -f b/f",
            ..kind("a sparse checkout", "mkdir a b; echo 1 | tee a/f > b/f; commit A")
        },
        Kind {
            left_out: &[".git: masked", "committed: masked", "loose: masked"], apart: &["committed", "loose"],
            in_clone: r"saved Leak; grep -x 'key=\*\{24\}' committed; cmp committed loose", reopened: "cmp committed loose",
            ..kind("a credential", "echo key=$TOKEN > committed; commit Leak; cp committed loose")
        },
    ]
}
