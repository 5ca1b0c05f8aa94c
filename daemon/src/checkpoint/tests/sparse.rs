//! Files that git keeps off the disk.

use super::{assignment::secret, *};

#[test]
fn what_a_sparse_checkout_hides_is_saved_as_the_index_has_it() {
    for option in ["--no-sparse-index", "--sparse-index", "--no-cone"] {
        let mut machine = Machine::new();
        machine.sh("mkdir -p a b/c; echo 1 | tee a/f b/f > b/c/x; chmod +x b/c/x; ln -s f b/link
                    git add .; git commit -qm A");
        let whole = snapshot(&machine.workspace());
        // No checkpoint has seen these files on disk.
        machine.sh(&format!("git sparse-checkout set {option} a; test ! -e b"));
        for effort in [Effort::Changes, Effort::Final] {
            assert_eq!(machine.save(effort), [""; 0]);
            assert_eq!(machine.gateway.files(), whole, "{option}");
        }
        for (script, content) in [("mkdir b; echo 2 > b/f", "2\n"), ("rm -r b", "1\n")] {
            machine.sh(script);
            machine.save(Effort::Changes);
            assert_eq!(machine.saved("b/f").unwrap(), content, "{option}");
            assert_eq!(machine.gateway.files().len(), whole.len());
        }
        machine.sh("git rm -rq --sparse b");
        machine.save(Effort::Changes);
        machine.assert_all_saved();
    }
}

#[test]
fn a_credential_is_masked_in_a_file_that_only_the_index_has() {
    let mut machine = Machine::new();
    machine.assign(secret());
    let value = &secret().secrets[0];
    machine.sh(&format!("echo {value} > a; git add a; git update-index --skip-worktree a; rm a"));
    assert_eq!(machine.save(Effort::Changes), ["a: masked"]);
    assert_eq!(machine.saved("a").unwrap(), "*".repeat(value.len()) + "\n");
}
