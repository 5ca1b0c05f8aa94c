//! When a submodule is a gitlink, and when its files are saved.

use super::*;

/// With a clean submodule at `sub`, which has one of its own.
fn machine() -> Machine {
    let mut machine = Machine::new();
    machine.sh(r#"git() { command git -c protocol.file.allow=always -c user.name=a -c user.email=a@b "$@"; }
        for name in inner sub; do
            git init -q ../$name
            (cd ../$name; echo '*.bat eol=crlf' > .gitattributes; echo one | tee a > run.bat
             [ $name = inner ] || git submodule -q add "$PWD/../inner" inner; git add .; git commit -qm A)
        done
        git submodule -q add "$PWD/../sub" sub; git submodule -q update --init --recursive; git commit -qm Sub"#);
    machine.save(Effort::Changes);
    machine
}

fn gitlinks(machine: &Machine) -> String {
    machine.gateway.sh(Chain::Files, "git ls-tree -r $TIP | sed -n 's/^160000.*\t//p'")
}

#[test]
fn a_submodule_is_a_gitlink_exactly_while_it_is_clean() {
    let mut machine = machine();
    assert_eq!(gitlinks(&machine), "sub");
    for (script, expected) in [
        ("echo two > sub/a", "sub/inner"),
        ("echo two > sub/inner/a", ""),
        ("git submodule -q foreach --recursive git checkout -q a", "sub"),
        ("git submodule -q deinit -f sub", "sub"),
        ("touch sub/stray", ""),
    ] {
        machine.sh(script);
        machine.save(Effort::Full);
        assert_eq!(gitlinks(&machine), expected, "{script}");
    }
}

#[test]
fn a_checkout_under_way_is_not_taken_for_a_change_but_a_lock_hides_none_from_a_close() {
    let mut machine = machine();
    machine.sh("touch .git/modules/sub/index.lock; rm sub/a");
    machine.save(Effort::Full);
    assert_eq!(gitlinks(&machine), "sub");
    machine.save(Effort::Final);
    assert_eq!(gitlinks(&machine), "sub/inner");
}
