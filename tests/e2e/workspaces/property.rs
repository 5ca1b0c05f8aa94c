//! Random work in a machine, and then a close.

use fastrand::Rng;
use futures::future::join_all;

use super::*;
use crate::berth::{clone, embedded};

const NAMES: [&str; 8] = ["a", "b", "c.log", "out", "é f", "-n", ".env", "node_modules"];
/// All that the agents' repository has, apart from its objects, down to the inodes.
const REPOSITORY: &str =
    "find .git -name objects -prune -o -type f -printf '%p %i %C@ ' -exec sha1sum {} ';' | sort";

#[tokio::test]
async fn after_any_work_the_clone_is_the_workspace_less_what_is_left_out() {
    let server = embedded(&[]).await;
    join_all((0..4).map(|seed| live(&server, seed))).await;
}

async fn live(server: &Server, seed: u64) {
    let mut random = Rng::with_seed(seed);
    // The second machine works on what the first one left.
    for _ in 0..2 {
        let project = server.open(&format!("seed {seed}")).await;
        for _ in 0..4 {
            let steps: String =
                (0..10).map(|_| format!("({}) &> /dev/null || true\n", step(&mut random))).collect();
            println!("seed {seed}:\n{steps}");
            let before = server.bash(&project, &(steps + REPOSITORY)).await;
            checkpoint(server, &project).await;
            assert_eq!(server.bash(&project, REPOSITORY).await, before, "seed {seed}");
        }
        let on_disk = files(server, &project).await;
        let tracked = server.bash(&project, "git ls-files -z | tr '\\0' '\\n'").await;
        let closed = server.close(&project).await;
        let (left_out, clone) = (&closed.receipt.as_ref().unwrap().left_out, clone(&closed));
        println!("seed {seed} leaves out {:?}", listed(left_out));
        // A directory that is left out may have tracked files, which are saved all the same.
        let saved = clone.files();
        saved.clone().without(left_out).assert_same(&on_disk.clone().without(left_out));
        let in_clone = clone.bash("git ls-files -z | tr '\\0' '\\n'");
        let wanted =
            |path: &[u8]| tracked.lines().chain(in_clone.lines()).any(|line| line.as_bytes() == path);
        saved.assert_same(&on_disk.only(wanted));
    }
}

fn step(random: &mut Rng) -> String {
    let mut path = || {
        let names: Vec<_> = (0..random.usize(1..4)).map(|_| NAMES[random.usize(..NAMES.len())]).collect();
        format!("'./{}'", names.join("/"))
    };
    let (one, other, number) = (path(), path(), random.u8(..));
    let make_way = format!("mkdir -p \"$(dirname {one})\" && rm -rf {one}");
    let any =
        format!("\"$(find . -name .git -prune -o -type f -print | sort | sed -n {}p)\"", number % 5 + 1);
    let (pattern, branch) = (["*.log", "out/", "/a", "!c.log", "b/*"][random.usize(..5)], number % 3);
    match random.u8(..24) {
        0..=5 => format!("{make_way} && printf '{number}\\r\\n\\0' > {one}"),
        6 | 7 => format!("echo {number} >> {any}"),
        8 => format!("rm -rf {one}"),
        9 => format!("{make_way} && mv -T {any} {one}"),
        10 => format!("{make_way} && ln -sT {other} {one}"),
        11 => format!("chmod +x {any}"),
        12 => format!("echo '{pattern}' >> .gitignore"),
        13..=15 => "git add -A && git commit -qm work".into(),
        16 => format!("git add -f {any}"),
        17 => format!("git rm -qf --cached {any}"),
        18 => "git stash -u".into(),
        19 => "git stash pop".into(),
        20 => format!("git merge --no-edit b{branch}"),
        21 => format!("git reset {} HEAD~", ["--soft", "--mixed", "--hard"][usize::from(branch)]),
        22 => "git switch --detach".into(),
        _ => format!("git switch b{branch} || git switch -c b{branch}"),
    }
}
