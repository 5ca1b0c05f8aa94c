//! Obeying the assignment: secrets, kept paths, refusals, and chains that the gateway has moved.

use berth_protocol::tunnel::{Assignment, RefusedFile};

use super::*;

const SECRET: &str = "made-up-value-0123456789";

impl Machine {
    pub(super) fn assign(&mut self, assignment: Assignment) {
        self.engine.follow(tokio::sync::watch::channel(Some(assignment)).1);
    }

    pub(super) fn saved(&self, path: &str) -> Option<String> {
        self.gateway.files().remove(path.as_bytes()).map(|(_, content)| String::from_utf8(content).unwrap())
    }

    fn refuse(&mut self, path: &str, instead: Option<&str>) {
        let blob = self.sh(&format!("git hash-object {path}"));
        let instead = instead.map(|content| self.sh(&format!("echo {content} | git hash-object --stdin")));
        let refused = vec![RefusedFile { path: path.into(), blob, instead }];
        self.assign(Assignment { refused, ..Assignment::default() });
    }

    /// Moves a chain to a commit with the tree of `commit`, of which the daemon knows nothing.
    fn move_chain(&self, chain: Chain, commit: &CommitId) -> CommitId {
        let script = format!(
            "git -c user.name=a -c user.email=a@b commit-tree -m Other -p {commit} {commit}^{{tree}}"
        );
        let other: CommitId = self.gateway.sh(chain, &script).parse().unwrap();
        self.gateway.state().tips.insert(chain, other.clone());
        other
    }
}

pub fn secret() -> Assignment {
    Assignment { secrets: vec![SECRET.into()], ..Assignment::default() }
}

#[test]
fn a_new_secret_is_masked_only_in_versions_that_were_not_saved_before() {
    let mut machine = Machine::new();
    machine.sh(&format!("echo {SECRET} > small; head -c 2M /dev/zero | cat - small > large; sleep 0.1"));
    machine.save(Effort::Full);
    for mut machine in [machine.reopen(), machine] {
        machine.assign(secret());
        assert_eq!(machine.save(Effort::Final), [""; 0]);
        machine.assert_all_saved();

        machine.sh("cp small copy; echo | tee -a small >> large");
        assert_eq!(machine.save(Effort::Requested), ["copy: masked", "large: masked", "small: masked"]);
        let mask = "*".repeat(SECRET.len()) + "\n\n";
        assert!(machine.saved("large").unwrap().ends_with(&mask));
        assert_eq!(machine.saved("small"), Some(mask));

        machine.sh("rm copy; truncate -s -1 small large");
        assert_eq!(machine.save(Effort::Requested), [""; 0]);
        machine.assert_all_saved();
    }
}

#[test]
fn a_secret_that_arrives_during_a_save_is_masked_in_that_save() {
    let mut machine = Machine::new();
    // Looking for a stand-in is the one step between taking up the assignment and the scan.
    let refused = vec![RefusedFile { path: "x".into(), blob: "1".repeat(40), instead: Some("2".repeat(40)) }];
    let (assigner, assignments) =
        tokio::sync::watch::channel(Some(Assignment { refused, ..Assignment::default() }));
    machine.engine.follow(assignments);
    machine.gateway.state().during_restore = Some(Box::new(move || drop(assigner.send(Some(secret())))));
    machine.sh(&format!("echo {SECRET} > a"));
    assert_eq!(machine.save(Effort::Changes), ["a: masked"]);
    assert!(!machine.gateway.sh(Chain::Files, "git cat-file --batch-all-objects --batch").contains(SECRET));
}

#[test]
fn a_restarted_daemon_masks_the_history_in_the_same_way() {
    let mut machine = Machine::new();
    machine.assign(secret());
    machine.sh(&format!(
        "git commit -qm {SECRET} --allow-empty; git branch {SECRET}; git branch {}",
        "x".repeat(24)
    ));
    assert_eq!(machine.save(Effort::Full), [".git: masked"]);
    assert_eq!(machine.gateway.git_state().branches.len(), 3);
    let history = machine.gateway.tip(Chain::History);
    machine.restart();
    machine.assign(secret());
    assert_eq!(machine.save(Effort::Full), [".git: masked"]);
    assert_eq!(machine.gateway.tip(Chain::History), history);
    machine.sh(&format!("git reset -q HEAD~; git branch -qD {SECRET} {}", "x".repeat(24)));
    assert_eq!(machine.save(Effort::Full), [""; 0]);
}

#[test]
fn a_path_that_becomes_kept_leaves_the_checkpoints_unless_it_is_tracked() {
    let mut first = Machine::new();
    first.sh("mkdir d; touch d/tracked; git add d; git commit -qm d; touch d/loose dd");
    first.save(Effort::Full);
    let mut machine = first.reopen();
    machine.assign(Assignment { keep: vec!["d".into()], ..Assignment::default() });
    assert_eq!(machine.save(Effort::Changes), ["d: secret"]);
    assert_eq!(machine.unsaved(), ["d/loose"]);
}

#[test]
fn only_the_refused_version_stays_out_and_only_while_it_is_refused() {
    let mut machine = Machine::new();
    for (content, instead) in [("good", None), ("bad", Some("good"))] {
        machine.sh(&format!("echo {content} > a; sleep 0.1"));
        assert_eq!(machine.save(Effort::Changes), [""; 0]);
        machine.assert_all_saved();
        machine.refuse("a", instead);
        assert_eq!(machine.save(Effort::Changes), ["a: refused"]);
        assert_eq!(machine.saved("a"), instead.map(|content| format!("{content}\n")));
    }
    machine.assign(Assignment::default());
    assert_eq!(machine.save(Effort::Changes), [""; 0]);
    machine.assert_all_saved();
}

#[test]
fn a_stand_in_that_the_store_lacks_is_fetched() {
    let mut first = Machine::new();
    first.sh("echo good > a");
    first.save(Effort::Full);
    let good = first.checkpoint();
    first.sh("echo bad > a");
    first.save(Effort::Full);
    let mut machine = first.reopen();
    let stand_in = machine.move_chain(Chain::Files, &good);
    machine.refuse("a", Some("good"));
    assert_eq!(machine.save(Effort::Changes), ["a: refused"]);
    assert_eq!(machine.checkpoint(), stand_in);
}

#[test]
fn after_a_move_both_chains_are_offered_again_without_an_edit() {
    let mut first = Machine::new();
    let earlier = [Chain::Files, Chain::History].map(|chain| (chain, first.gateway.tip(chain).unwrap()));
    first.sh("echo a > a; git add a; git commit -qm A");
    first.save(Effort::Full);
    let (mut machine, state) = (first.reopen(), first.gateway.git_state());
    machine.save(Effort::Full);
    for moves in [1, 2] {
        for (chain, commit) in &earlier {
            match moves {
                1 => drop(machine.move_chain(*chain, commit)),
                _ => drop(machine.gateway.state().tips.remove(chain)),
            }
        }
        machine.assign(Assignment { moves, ..Assignment::default() });
        machine.gateway.state().offline = true;
        assert!(machine.engine.save(Effort::Changes).failure().is_some());
        machine.gateway.state().offline = false;
        machine.save(Effort::Changes);
        machine.assert_all_saved();
        assert_eq!(machine.gateway.git_state(), state);
    }
}
