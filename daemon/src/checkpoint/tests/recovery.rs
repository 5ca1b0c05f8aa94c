//! Outages, restarts and damage.

use super::*;
use crate::markers::Workspace;

const COMMIT: &str = "date +%N >> a; git add a; git commit -qm a";

impl Machine {
    /// Three edits, each with a save that fails with `code`.
    #[track_caller]
    fn work_in_vain(&mut self, code: &str) {
        for _ in 0..3 {
            self.sh(COMMIT);
            assert_eq!(self.engine.save(Effort::Requested).failure().unwrap().fault().code, code);
        }
    }

    #[track_caller]
    fn assert_caught_up(&mut self) {
        assert_eq!(self.save(Effort::Requested), [""; 0]);
        self.assert_all_saved();
        assert_eq!(self.gateway.git_state().head_commit().unwrap().as_str(), self.sh("git rev-parse HEAD"));
    }
}

#[test]
fn a_backlog_survives_a_restart_and_arrives_whole() {
    let mut machine = Machine::new();
    machine.gateway.state().offline = true;
    machine.work_in_vain("offline");
    machine.restart();
    machine.gateway.state().offline = false;
    machine.assert_caught_up();
    assert_eq!(machine.gateway.length(Chain::Files), 4);
}

#[test]
fn a_lost_answer_costs_no_checkpoint() {
    let mut machine = Machine::new();
    machine.gateway.state().loses_answers = true;
    machine.work_in_vain("offline");
    machine.gateway.state().loses_answers = false;
    machine.assert_caught_up();
    assert_eq!(machine.gateway.length(Chain::Files), 4);
}

#[test]
fn a_refused_backlog_becomes_one_checkpoint() {
    let mut machine = Machine::new();
    machine.gateway.state().refused = vec![Chain::Files, Chain::History];
    machine.work_in_vain("outbox_full");
    machine.gateway.state().refused.clear();
    machine.assert_caught_up();
    assert_eq!(machine.gateway.length(Chain::Files), 2);
}

#[test]
fn the_present_state_goes_on_a_tip_that_the_daemon_has_never_seen() {
    let mut machine = Machine::new();
    machine.sh(COMMIT);
    machine.save(Effort::Changes);
    let mut other = machine.reopen();
    other.sh(&format!("touch theirs; {COMMIT}"));
    other.save(Effort::Full);
    machine.assert_caught_up();
    assert_eq!(machine.gateway.length(Chain::Files), 4);
    machine.sh(COMMIT);
    machine.assert_caught_up();
}

#[test]
fn a_gateway_that_has_lost_everything_gets_it_again() {
    let mut machine = Machine::new();
    machine.sh(COMMIT);
    machine.save(Effort::Changes);
    for chain in [Chain::Files, Chain::History] {
        machine.gateway.sh(chain, "rm -f objects/pack/*");
        machine.gateway.state().tips.remove(&chain);
    }
    machine.assert_caught_up();
}

#[test]
fn saving_goes_on_whatever_happens_to_the_daemons_state() {
    for damage in [
        "rm -rf ../state",
        "rm -rf ../state/git/objects/pack/*",
        "echo junk > ../state/markers.json",
        "chmod u+w ../state/git/objects/pack/*; truncate -s 20 ../state/git/objects/pack/*.pack",
    ] {
        for restart in [false, true] {
            let mut machine = Machine::new();
            machine.sh(COMMIT);
            machine.save(Effort::Changes);
            machine.sh(&format!("{COMMIT}; echo unsaved > b; {damage}"));
            if restart {
                machine.restart();
            }
            machine.assert_caught_up();
            assert_eq!(machine.sh("cat b"), "unsaved", "{damage}");
            assert_eq!(machine.gateway.length(Chain::Files), 3, "{damage}");
        }
    }
}

#[test]
fn a_restart_leaves_even_an_emptied_workspace_alone() {
    let mut machine = Machine::new();
    machine.sh(COMMIT);
    machine.save(Effort::Changes);
    machine.sh("rm -rf a .git");
    machine.restart();
    assert_eq!(machine.sh("ls -A"), "");
}

#[test]
fn an_interrupted_restore_is_done_again() {
    let mut first = Machine::new();
    first.sh(&format!("{COMMIT}; echo whole > b"));
    first.save(Effort::Changes);
    let mut machine = first.reopen();
    machine.engine.markers.note(|marks| marks.workspace = Workspace::Restoring);
    machine.sh("rm a; printf wh > b; touch .git/index.lock");
    machine.restart();
    machine.assert_all_saved();
    assert_eq!(machine.sh("git status --short; git add b"), "?? b");
}

#[test]
fn the_workspace_and_the_store_may_be_on_different_volumes() {
    let volume = tempfile::tempdir_in("/dev/shm").expect("this test needs a writable /dev/shm");
    let mut machine = Machine::blank(TestGateway::new());
    std::os::unix::fs::symlink(volume.path(), machine.dir.path().join("state")).unwrap();
    machine.engine.restore().unwrap();
    machine.sh(COMMIT);
    machine.assert_caught_up();
}

#[test]
fn a_restore_without_the_gateway_writes_nothing() {
    let mut machine = Machine::blank(TestGateway::new());
    machine.gateway.state().offline = true;
    assert_eq!(machine.engine.restore().unwrap_err().fault().code, "offline");
    assert!(!machine.engine.holds_work());
    assert_eq!(machine.sh("ls -A"), "");
}

#[test]
fn files_newer_than_the_checkpoint_become_the_next_checkpoint() {
    let mut first = Machine::new();
    first.sh(&format!("{COMMIT}; echo newer > b; git add b; git commit -qm b; rm b"));
    first.save(Effort::Changes);
    first.gateway.state().newer_files = first.sh("git rev-parse HEAD").parse().ok();
    let mut machine = first.reopen();
    machine.assert_caught_up();
    assert_eq!(
        machine.gateway.sh(Chain::Files, "git show $TIP:b; git rev-parse $TIP~"),
        format!("newer\n{}", { first.engine.markers.tips(Chain::Files).uploaded.unwrap() })
    );
}

#[test]
fn the_store_stays_small() {
    let mut first = Machine::new();
    first.sh(COMMIT);
    first.save(Effort::Changes);
    // This machine's store lacks the ancestors of its first checkpoint.
    let mut machine = first.reopen();
    let measure = |machine: &Machine, script| machine.sh(script).parse::<u32>().unwrap();
    for round in 0..50 {
        fs::write(machine.workspace().join("b"), round.to_string()).unwrap();
        machine.save(Effort::Changes);
        machine.engine.tidy();
    }
    assert!(measure(&machine, "find ../state/git/objects -type f | wc -l") < 40);
    for _ in 0..5 {
        machine.sh("head -c 17000000 /dev/urandom > large");
        machine.save(Effort::Requested);
        machine.engine.tidy();
    }
    assert!(measure(&machine, "du -sm ../state | cut -f1") < 40);
    machine.sh(COMMIT);
    machine.assert_caught_up();
    assert!(machine.engine.rebuilt_at.is_none());
}
