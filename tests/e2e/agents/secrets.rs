//! What an agent cannot reach, and what of it nobody else sees.

use std::process::Command;

use berth_client::{CreateProject, PutCredential, Wait};
use berth_harness::scenarios::machine;

use super::*;
use crate::berth::clone;

/// Every canary has it.
const MARK: &str = "c4n4ry";

#[tokio::test]
async fn canaries_are_in_no_event_log_column_or_git_object() {
    let server = embedded(&[("HOST_SECRET", "c4n4ry-of-the-server")]).await;
    let mut create = CreateProject::new("canaries");
    create.env = Some([("DB_PASSWORD".into(), "c4n4ry-of-the-project".into())].into());
    server.client.create(&create, Wait::No).await.unwrap();
    let site = Site { project: server.open("canaries").await, server };
    let credential = PutCredential::new("the-connected-c4n4ry-value");
    site.server.client.put_credential(&site.project.id, "DEPLOY", &credential).await.unwrap();
    let agent = site.agent("a").await;
    let plant = r#"m=c4n; m=${m}4ry; echo "STRIPE_KEY=$m-of-dotenv" > .env; mkdir ~/.ssh
        printf -- '-----%s OPENSSH PRIVATE KEY-----\n%s\n' BEGIN ${m}OfSsh END '' > ~/.ssh/id_ed25519"#;
    site.run(&agent, plant).await;

    let mut requests = Vec::new();
    for (prompt, shown) in [
        ("echo \"[$HOST_SECRET]\" $DB_PASSWORD", "[] [masked]\n"),
        ("cut -d= -f2 .env; cat ~/.ssh/id_ed25519", "[masked]\n[masked]\n\n"),
        ("echo $DEPLOY | tee made.txt; echo made.txt", "[masked]\nmade.txt\n"),
        ("printf %.9s $DEPLOY; sleep 0.3; echo ${DEPLOY#?????????} >&2", "[masked]\n"),
        ("yes $DEPLOY | head -n 20000 | tr -d '\\n'", "[masked]"),
        ("echo the-connected-c4n4ry-value", "[masked]\n"),
    ] {
        requests.push(site.ask(&agent, prompt).await);
        assert_eq!(site.output_of(requests.last().unwrap()).await, shown, "{prompt}");
    }
    requests.push(site.ask(&agent, "env | grep -a c4n; touch running; sleep 1000").await);
    site.until_exists("running").await;

    let files_with_mark = |arguments: &[&str]| {
        let mut grep = Command::new("grep");
        let found =
            grep.args(["-rlaF", MARK]).args(arguments).current_dir(&site.server.data_dir).output().unwrap();
        assert!(found.status.code().is_some_and(|code| code < 2) || found.stderr.ends_with(b"directory\n"));
        String::from_utf8(found.stdout).unwrap()
    };
    let id = machine(&site.project);
    assert_eq!(files_with_mark(&[&format!("machines/{id}/workspace/.env")]).lines().count(), 1);
    let planted = format!("machines/{id}/state/agents/{agent}/home/.ssh/id_ed25519\n");
    assert_eq!(files_with_mark(&[&format!("machines/{id}/state")]), planted);
    let machine_log =
        Who::operator(&site.server).call(&format!("GET /v1/machines/{id}/logs")).await.ok().to_string();
    assert!(machine_log.contains("ready") && !machine_log.contains(MARK), "{machine_log}");

    let closed = site.server.close(&site.project).await;
    let mut shown = site.list("/requests").await;
    for request in &requests {
        shown.extend(site.events(request).await);
    }
    let artifact = text(&site.list("/artifacts").await[0]["id"]);
    shown.push(site.call(&format!("GET /artifacts/{artifact}")).await);
    let leaks: Vec<_> = shown.iter().filter(|it| it.to_string().contains(MARK)).collect();
    assert!(leaks.is_empty(), "{leaks:?}");
    assert!(!site.server.log().contains(MARK));
    // The database and its write-ahead log are among these.
    assert_eq!(files_with_mark(&["."]), "");
    let objects = format!(
        r#"test -e made.txt; url=$(git remote get-url origin); cd "${{url#file://}}"; set -o pipefail
        git cat-file --batch-all-objects --batch | {{ grep -acF {MARK} || true; }}"#
    );
    assert_eq!(clone(&closed).bash(&objects), "0\n");
}

#[tokio::test]
async fn an_agent_reaches_neither_another_nor_the_daemon() {
    let site = Site::open().await;
    let (one, other) = (site.agent("one").await, site.agent("other").await);
    let planted = site.run(&one, "echo mine > ~/note; sleep 7002 & echo $HOME $!").await;
    let (home, pid) = planted.trim().split_once(' ').unwrap();
    let worker =
        site.bash("grep -lazx 'worke[r]' /proc/[0-9]*/cmdline 2>/dev/null | head -1 | cut -d/ -f3").await;
    let worker: u32 = worker.trim().parse().unwrap();
    // Prints those that work.
    let attempts = |attempts: &[String]| {
        attempts
            .iter()
            .map(|it| format!("if ({it}) >/dev/null 2>&1; then echo '{it}'; fi\n"))
            .collect::<String>()
    };

    let on_the_agent = attempts(&[
        format!("cat {home}/note"),
        format!("ls {home}"),
        format!(": >> {home}/planted"),
        format!("cat /proc/{pid}/environ"),
        format!("kill -0 {pid}"),
    ]);
    assert_eq!(site.run(&one, &on_the_agent).await.lines().count(), 5);
    assert_eq!(site.run(&other, &on_the_agent).await, "");

    let mut on_the_daemon =
        ["cat /run/berth/key", "cat /var/lib/berth/markers.json", ": >> /var/lib/berth/requests/planted"]
            .map(str::to_owned)
            .to_vec();
    for daemon in [1, worker] {
        on_the_daemon.extend(
            ["cat environ", "ls fd", ": < mem", "cat root/run/berth/key"]
                .map(|it| format!("cd /proc/{daemon} && {it}")),
        );
    }
    assert_eq!(site.run(&one, &attempts(&on_the_daemon)).await, "");
    assert_eq!(site.bash(&attempts(&on_the_daemon)).await, "");

    site.run(&one, &format!("kill {pid}")).await;
    site.until_sleepers(7002, 0).await;
}
