//! Going back to a checkpoint without harming what no checkpoint has.

use super::{assignment::secret, *};

impl Machine {
    fn rewind(&mut self, commit: &CommitId) -> Report {
        let pack = self.dir.path().join("pack");
        let script =
            format!("printf '%s\\n' '--shallow {commit}' {commit} | git pack-objects -q --revs --stdout");
        self.gateway.sh(Chain::Files, &format!("{script} > {}", pack.display()));
        self.engine.rewind(commit, fs::File::open(pack).unwrap())
    }
}

/// A machine that did `earlier`, then `later`, and went back.
fn rewound(earlier: &str, later: &str) -> Machine {
    let mut machine = Machine::new();
    machine.assign(secret());
    machine.sh(earlier);
    machine.save(Effort::Full);
    let target = machine.checkpoint();
    machine.sh(later);
    assert_eq!(machine.rewind(&target).checkpoint.unwrap(), machine.checkpoint());
    machine
}

#[test]
fn what_was_never_saved_is_left_alone() {
    let machine = rewound(
        "echo old | tee ignored directory huge other > fifo",
        "echo ignored > .git/info/exclude; echo new | tee ignored other; rm directory fifo; mkfifo fifo
         mkdir -p directory gone/d; echo new | tee directory/.env directory/saved gone/d/x; truncate -s 101M huge",
    );
    let found =
        machine.sh("cat ignored other directory/.env; stat -c %s huge; test -p fifo; ls . directory | xargs");
    assert_eq!(found, "new\nold\nnew\n105906176\n.: directory fifo huge ignored other directory:");
}

#[test]
fn nothing_is_written_through_a_link() {
    let machine = rewound(
        "mkdir saved ignored; echo old | tee saved/x ignored/x soft > hard",
        "mkdir ../out; echo new > ../out/x; rm -r saved ignored soft hard; echo ignored > .git/info/exclude
         ln -s ../out saved; ln -s ../out ignored; ln -s ../out/x soft; ln ../out/x hard",
    );
    assert_eq!(machine.sh("cat ../out/x saved/x soft hard; readlink ignored"), "new\nold\nold\nold\n../out");
}

#[test]
fn a_live_credential_and_private_permissions_survive() {
    let value = &secret().secrets[0];
    let machine = rewound(
        &format!("echo {value} | tee same > mode; echo old > private"),
        "chmod +x mode; echo new > private; chmod 600 private",
    );
    assert_eq!(
        machine.sh("test ! -x mode; cat same mode private; stat -c %a private"),
        format!("{value}\n{value}\nold\n600")
    );
}

#[test]
fn a_submodule_is_never_emptied_and_its_lost_changes_come_back() {
    let mut machine = Machine::new();
    machine.sh("git init -q ../up; cd ../up; echo one > a; git add a; git -c user.name=a -c user.email=a@b commit -qm A");
    machine.sh("git -c protocol.file.allow=always submodule -q add \"$PWD/../up\" sub");
    machine.save(Effort::Changes);
    let clean = machine.checkpoint();
    assert_eq!(machine.reopen().sh("git ls-files -s sub"), machine.sh("git ls-files -s sub"));
    machine.sh("echo two > sub/a");
    machine.save(Effort::Changes);
    let dirty = machine.checkpoint();
    machine.rewind(&clean).checkpoint.unwrap();
    assert_eq!(machine.sh("cat sub/a; git -C sub checkout -q a"), "two");
    machine.rewind(&dirty).checkpoint.unwrap();
    assert_eq!(machine.sh("cat sub/a"), "two");
}

#[test]
fn nothing_changes_if_the_present_files_cannot_be_saved_first() {
    let mut machine = Machine::new();
    let empty = machine.checkpoint();
    machine.sh("echo new > a");
    machine.gateway.state().offline = true;
    assert!(machine.rewind(&empty).checkpoint.is_err());
    assert_eq!(machine.sh("cat a"), "new");
}

#[test]
fn the_paths_that_are_left_alone_and_differ_are_reported() {
    let mut machine = Machine::new();
    machine.sh("mkdir link; echo old | tee ignored same directory huge link/x other > fifo");
    machine.save(Effort::Full);
    let target = machine.checkpoint();
    machine.sh("printf '%s\\n' ignored same link > .git/info/exclude; echo new | tee ignored > other
                rm -r directory fifo link; mkfifo fifo; mkdir directory; ln -s .. link; touch directory/.env
                truncate -s 101M huge");
    assert_eq!(machine.rewind(&target).left_alone, ["directory", "fifo", "huge", "ignored", "link/x"]);
}
