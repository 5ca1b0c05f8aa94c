//! The agents' commits and refs, and the repository that the next machine gets.

use berth_protocol::history::Head;

use super::*;

/// `main` and `side` conflict in `a`.
const DIVERGED: &str = "echo 0 | tee a > b; git add .; git commit -qm base; git branch side
    echo main > a; git commit -qam main; git checkout -q side; echo side > a; git commit -qam side";
const REFS: &str = "git for-each-ref --format='%(refname)' refs/heads refs/tags | while read -r ref
    do echo $ref $(git rev-parse $ref^{commit}); done
    git stash list --format='%H %gs'; git symbolic-ref -q HEAD || git rev-parse HEAD";

/// After `script`, the next machine must have the same files and refs in a sound repository.
#[track_caller]
fn reopened_after(script: &str) -> (Machine, Machine) {
    let mut machine = Machine::new();
    machine.sh(DIVERGED);
    machine.save(Effort::Changes);
    machine.sh(script);
    assert_eq!(machine.save(Effort::Changes), [""; 0]);
    machine.assert_all_saved();
    let next = machine.reopen();
    next.assert_all_saved();
    assert_eq!(next.sh(REFS), machine.sh(REFS));
    assert_eq!(next.sh("git fsck --strict --no-progress --unreachable; git diff --cached --name-only"), "");
    (machine, next)
}

#[test]
fn a_new_project_gets_both_chains_and_a_repository_to_commit_in() {
    let machine = Machine::new();
    assert_eq!(machine.gateway.length(Chain::Files), 1);
    assert_eq!(machine.gateway.git_state().head, Head::Branch("main".into()));
    assert_eq!(machine.sh("touch a; git add a; git commit -qm Next; git log --format=%s"), "Next\nStart");
}

#[test]
fn branches_tags_and_stashes_come_back() {
    let (_, mut next) = reopened_after(
        "git branch feature/日本; git tag light main; git tag -am inner inner; git tag -am outer outer inner 2> /dev/null
         echo 1 > a; git stash -qm 'first one'; echo 2 > a; touch new; git stash -qu; echo 3 > b",
    );
    // Plumbing does not refresh the index, so this shows that only `b` needs a look.
    assert_eq!(next.sh("git diff-files --name-only"), "b");
    let history = next.gateway.tip(Chain::History);
    next.save(Effort::Full);
    assert_eq!(next.gateway.tip(Chain::History), history);
    assert_eq!(next.sh("git stash drop -q; git stash pop -q; cat a; git stash list"), "1");
}

#[test]
fn a_detached_head_comes_back() {
    reopened_after("git checkout -q --detach; git commit -q --allow-empty -m adrift");
}

#[test]
fn an_unborn_head_comes_back() {
    reopened_after("git checkout -q --orphan fresh");
}

#[test]
fn a_merge_under_way_keeps_its_other_parent() {
    let (machine, next) = reopened_after(
        "git checkout -q --detach main; git commit -q --amend -m gone
        other=$(git rev-parse HEAD); git checkout -q side; ! git merge -q $other",
    );
    assert!(machine.gateway.git_state().unfinished);
    assert_eq!(next.sh("git log -1 --format=%s recovered/MERGE_HEAD"), "gone");
}

#[test]
fn a_rebase_under_way_keeps_its_autostash() {
    let (machine, next) = reopened_after("echo uncommitted > b; ! git rebase -q --autostash main");
    assert!(machine.gateway.git_state().unfinished);
    assert_eq!(next.sh("cat b; git show recovered/rebase-merge/autostash:b"), "0\nuncommitted");
}

#[test]
fn a_commit_in_a_detached_worktree_is_kept() {
    let (_, next) = reopened_after(
        "git worktree add -q --detach ../tree; git -C ../tree commit -q --allow-empty -m aside",
    );
    assert_eq!(next.sh("git log -1 --format=%s recovered/worktrees/tree/HEAD"), "aside");
}

#[test]
fn starting_the_repository_over_keeps_the_old_commits_reachable() {
    let (machine, _) = reopened_after("rm -rf .git; git init -q -b trunk");
    assert!(machine.gateway.git_state().branches.is_empty());
    machine.gateway.sh(Chain::History, "git log --format=%s $TIP | grep -x side");
}

#[test]
fn without_a_repository_the_history_stays_as_it_was() {
    let mut machine = Machine::new();
    let history = machine.gateway.tip(Chain::History);
    machine.sh("rm -rf .git; touch a; git init -q ..; git -C .. -c user.name=a -c user.email=a@b commit -qm x --allow-empty");
    assert_eq!(machine.save(Effort::Final), [""; 0]);
    machine.assert_all_saved();
    assert_eq!(machine.gateway.tip(Chain::History), history);
}

#[test]
fn a_commit_that_is_pruned_before_it_could_be_uploaded_still_arrives() {
    let mut machine = Machine::new();
    machine.gateway.state().offline = true;
    machine.sh("git checkout -qb brief; echo x > a; git add a; git commit -qm brief");
    assert!(machine.engine.save(Effort::Changes).checkpoint.is_err());
    machine.sh("git checkout -q main; git branch -qD brief; git reflog expire --expire=now --all; git gc -q --prune=now");
    machine.gateway.state().offline = false;
    machine.save(Effort::Changes);
    machine.gateway.sh(Chain::History, "git log --format=%s $TIP | grep -x brief");
}

#[test]
fn a_history_that_would_be_refused_is_named_and_stops_no_file() {
    for (spoil, left_out, mend) in [
        (
            "mkdir d; truncate -s 101M d/huge; git add d; git commit -qm huge; git rm -qr d; git commit -qm gone",
            ".git: too_large, d/huge: too_large",
            "git reset -q HEAD~2",
        ),
        (
            "printf '[submodule \"x\"]\\nurl = -x\\n' > .gitmodules; git add .gitmodules; git commit -qm bad; rm .gitmodules",
            ".git: unreadable",
            "git reset -q HEAD~",
        ),
        (
            "echo lost > c; git add c; git commit -qm c; rm -f c .git/objects/$(git rev-parse :c | sed 's|..|&/|')",
            ".git: unreadable",
            "echo lost | git hash-object -w --stdin",
        ),
        ("cp .git/config ..; echo '[' >> .git/config", ".git: unreadable", "cp ../config .git"),
        (
            "git commit -qm 1 --allow-empty; git commit -qm 2 --allow-empty; mv .git ../origin
             git clone -q --depth 1 \"file://$PWD/../origin\" ../clone; mv ../clone/.git .",
            ".git: unsupported",
            "git fetch -q --unshallow",
        ),
    ] {
        let mut machine = Machine::new();
        let history = machine.gateway.tip(Chain::History);
        machine.sh(&format!("{spoil}; echo work > a"));
        for effort in [Effort::Changes, Effort::Full, Effort::Final] {
            assert_eq!(machine.save(effort).join(", "), left_out, "{spoil}");
        }
        machine.assert_all_saved();
        assert_eq!(machine.gateway.tip(Chain::History), history);

        machine.sh(mend);
        assert_eq!(machine.save(Effort::Requested), [""; 0], "{mend}");
        assert_eq!(
            machine.gateway.git_state().head_commit().unwrap().as_str(),
            machine.sh("git rev-parse HEAD")
        );
    }
}

#[test]
fn a_history_that_the_gateway_refuses_is_named_until_it_is_accepted() {
    let mut machine = Machine::new();
    machine.gateway.state().refused = vec![Chain::History];
    machine.sh(DIVERGED);
    let report = machine.engine.save(Effort::Final);
    assert_eq!(left_out(&report), [".git: unreadable"]);
    assert_eq!(
        (report.checkpoint.is_ok(), report.failure().unwrap().fault().code),
        (true, "outbox_full".into())
    );
    machine.gateway.state().refused.clear();
    assert_eq!(machine.save(Effort::Requested), [""; 0]);
    assert_eq!(machine.gateway.git_state().branches.len(), 2);
}
