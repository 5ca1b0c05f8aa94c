//! Random work, with git's own view of the workspace as the judge.

use fastrand::Rng;

use super::*;

const NAMES: [&str; 5] = ["a", "b", "c.log", "out", "é f"];

#[test]
fn after_any_sequence_of_changes_the_checkpoint_is_what_git_would_add() {
    for seed in 0..4 {
        let mut random = Rng::with_seed(seed);
        let mut machine = Machine::new();
        let mut script = String::new();
        for _ in 0..15 {
            let steps: String =
                (0..random.usize(1..8)).map(|_| format!("({}) || true\n", step(&mut random))).collect();
            machine.sh(&steps);
            script += &steps;
            if random.u8(..5) == 0 {
                machine.gateway.state().offline = true;
                machine.engine.save(Effort::Changes);
                machine.gateway.state().offline = false;
                continue;
            }
            let left_out = machine.save(Effort::Changes);
            let unsaved = machine.unsaved();
            let ignored = machine.sh("git ls-files -z --others --ignored --exclude-standard");
            assert_eq!(unsaved, Vec::from_iter(ignored.split_terminator('\0')), "seed {seed}:\n{script}");
            for path in unsaved {
                let names =
                    |entry: &String| Path::new(&path).starts_with(entry.trim_end_matches(": ignored"));
                assert!(left_out.iter().any(names), "seed {seed}: {path} is not in {left_out:?}\n{script}");
            }
        }
        machine.save(Effort::Final);
        let next = machine.reopen();
        next.assert_all_saved();
        let refs = "git show-ref --head; git stash list --format='%H %gs'";
        assert_eq!(next.sh(refs), machine.sh(refs), "seed {seed}:\n{script}");
    }
}

fn step(random: &mut Rng) -> String {
    let mut path = || {
        let names: Vec<_> = (0..random.usize(1..4)).map(|_| NAMES[random.usize(..NAMES.len())]).collect();
        format!("'{}'", names.join("/"))
    };
    let (one, other) = (path(), path());
    let number = random.u8(..);
    let parent = format!("mkdir -p \"$(dirname {one})\"");
    let pattern = ["*.log", "out/", "/a", "!c.log", "b/*", ""][random.usize(..6)];
    match random.u8(..16) {
        0..=4 => format!("{parent} && rm -rf {one} && echo {number} > {one}"),
        5 => format!("rm -rf {one}"),
        6 => format!("{parent} && mv -T {other} {one}"),
        7 => format!("{parent} && ln -sT nowhere/{number} {one}"),
        8 => format!("chmod +x {one}"),
        9 => format!("{parent} && echo '{pattern}' > \"$(dirname {one})/.gitignore\""),
        10 => format!("echo '{pattern}' >> .gitignore"),
        11 => "git add -A && git commit -qm work".into(),
        12 => format!("git add -f {one}"),
        13 => format!("git rm -rqf --cached {one}"),
        14 => "git stash -q".into(),
        _ => format!("git checkout -q b{0} || git checkout -qb b{0}", number % 3),
    }
}
