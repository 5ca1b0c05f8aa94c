//! Agents using git in the machine, with the forge as their `origin`.

use berth_client::{CreateProject, Project, PutCredential, Source};
use berth_harness::{
    checkout::Checkout,
    gitea::Gitea,
    github::{Fault, Operation},
    server::Server,
    user::SETTLED,
    wait,
};

use crate::berth::{clone, embedded, on_forge, on_github};

/// `commit NAME` commits a new file of that name.
const COMMIT: &str = r#"commit() { echo "$1" > "$1"; git add "$1"; git commit -qm "$1"; }; "#;

async fn agent(server: &Server, project: &Project, script: &str) -> String {
    server.bash(project, &format!("{COMMIT}{script}")).await
}

fn owner(laptop: &Checkout, script: &str) -> String {
    laptop.bash(&format!("{COMMIT}{script}"))
}

/// The script must fail, and git must show these words.
async fn refused(server: &Server, project: &Project, script: &str, words: &str) -> String {
    let result = server.try_bash(project, &format!("{COMMIT}{script}")).await;
    assert!(result.exit_code != 0 && result.stderr.contains(words), "{script}: {result:?}");
    result.stderr
}

async fn laptop(server: &Server, project: &Project, env: &[(String, String)]) -> Checkout {
    server.client.checkpoint(&project.id, SETTLED).await.unwrap();
    Checkout::try_clone(&server.client.get(&project.id).await.unwrap(), None, env).unwrap()
}

/// The forge's branches and tags, less Berth's chains.
fn on_the_forge(laptop: &Checkout) -> String {
    laptop.bash("git ls-remote --refs origin | grep -v -e /autosave -e /history")
}

async fn work_goes_both_ways(server: &Server, env: &[(String, String)]) {
    let project = server.open("both-ways").await;
    assert_eq!(agent(server, &project, "git status -sb").await, "## main...origin/main\n");
    let first = "commit one; git status -sb; git push -q; git status -sb";
    assert_eq!(
        agent(server, &project, first).await,
        "## main...origin/main [ahead 1]\n## main...origin/main\n"
    );

    let laptop = laptop(server, &project, env).await;
    owner(&laptop, "test -f one; commit two; git tag -am first v1; git push -q origin main v1 main:theirs");
    let pull = "git pull -q; cat two; git cat-file -t v1; git for-each-ref --format='%(refname)' 'refs/remotes/*/[a-z]*' refs/remotes/origin/berth";
    assert_eq!(
        agent(server, &project, pull).await,
        "two\ntag\nrefs/remotes/origin/main\nrefs/remotes/origin/theirs\n"
    );

    let branch = "git switch -qc feature; commit three; git push -q; git tag -am second v2; git tag light
        git push -q --tags; git status -sb; git switch -q main";
    assert_eq!(agent(server, &project, branch).await, "## feature...origin/feature\n");
    assert_eq!(
        owner(&laptop, "git fetch -q; git show origin/feature:three light:three; git cat-file -t v2"),
        "three\nthree\ntag\n"
    );

    agent(server, &project, "commit four; git push -q; echo five > five").await;
    let closed = server.close(&project).await;
    assert_eq!(
        Checkout::of_receipt(&closed, env)
            .bash("git branch --show-current; git log -4 --format=%s; cat five"),
        "main\nSave the workspace at close\nfour\ntwo\none\nfive\n"
    );
}

#[tokio::test]
async fn an_agent_pulls_the_owners_work_and_pushes_branches_and_tags() {
    work_goes_both_ways(&embedded(&[]).await, &[]).await;
}

#[tokio::test]
async fn the_same_holds_on_gitea() {
    let gitea = Gitea::start().await;
    work_goes_both_ways(&on_forge(&gitea.env(), &[]).await, &gitea.git_env()).await;
}

#[tokio::test]
async fn a_push_that_would_destroy_or_leak_something_is_refused_in_words() {
    const SECRET: &str = "a-credential-of-the-owner";
    let server = embedded(&[]).await;
    let project = server.open("refused").await;
    server.client.put_credential(&project.id, "KEY", &PutCredential::new(SECRET)).await.unwrap();
    agent(&server, &project, "commit one; commit two; git tag v1; git push -q origin main main:other v1")
        .await;
    let laptop = laptop(&server, &project, &[]).await;
    let before = on_the_forge(&laptop);

    let malformed = r#"git push origin "$(printf 'tree %s\nauthor x\ncommitter x\n\nx\n' "$(git write-tree)" |
        git hash-object -t commit -w --stdin --literally)":refs/heads/new"#;
    for (script, words) in [
        ("git push --force origin HEAD~:main", "rewind or rewrite a branch"),
        ("git commit -q --amend -m again; git push --force-with-lease origin HEAD:main", "rewind or rewrite"),
        ("git push --atomic origin HEAD:refs/heads/new +HEAD~:main", "Another ref of this atomic push"),
        ("git push origin --delete other", "delete a branch or a tag"),
        ("git push origin :refs/tags/v1", "delete a branch or a tag"),
        ("git push --force origin HEAD~:refs/tags/v1", "move a tag"),
        ("git push --force origin HEAD:refs/heads/berth/autosave", "keeps this name for itself"),
        ("git push origin HEAD:refs/notes/commits", "Only branches and tags"),
        ("git push origin HEAD:refs/heads/$KEY", "The name holds a connected credential"),
        (
            "echo $KEY > leak; git add leak; git commit -qm add; git rm -q leak; git commit -qm remove
            git push origin HEAD:main",
            "The file leak holds a connected credential",
        ),
        ("git commit -q --allow-empty -m $KEY; git push origin HEAD:main", "holds a connected credential"),
        ("touch $KEY; git add .; git commit -qm name; git push origin HEAD:main", "A file's name holds"),
        ("git tag -am $KEY v2; git push origin v2", "holds a connected credential"),
        (malformed, "Git refused the pack"),
        ("git push origin $(seq -f HEAD:refs/heads/b%g 101)", "A push may move 100 refs"),
        (
            "truncate -s 101M huge; git add huge; git commit -qm huge; rm huge; git push origin HEAD:main",
            "The file huge is over 100 MiB",
        ),
    ] {
        // In a clone, so that the workspace's own history stays fit to be saved.
        let script = format!("cd $(mktemp -d); git clone -q berth::origin .; {script}");
        refused(&server, &project, &script, words).await;
    }
    agent(&server, &project, "commit three; git push -q --dry-run").await;
    assert_eq!(on_the_forge(&laptop), before);

    // Berth refuses one ref and the forge another, and the third goes through.
    let mixed = "git push origin main :other main:other/below";
    refused(&server, &project, mixed, "does not accept a branch of this name").await;
    assert_eq!(agent(&server, &project, "git status -sb").await, "## main...origin/main\n");
    assert_eq!(owner(&laptop, "git pull -q --prune; cat three; git show origin/other:two"), "three\ntwo\n");
}

#[tokio::test]
async fn a_pack_of_many_frames_goes_both_ways_and_a_shallow_clone_gets_everything() {
    let server = embedded(&[]).await;
    let project = server.open("frames").await;
    let script =
        "git clone -q berth::origin /tmp/a; cd /tmp/a; head -c 3M /dev/urandom > noise; git add noise
        commit one; git push -q; git clone -q --depth=1 --filter=blob:none berth::origin /tmp/b
        cd /tmp/b; cmp noise ../a/noise; git fsck --strict; git rev-list --count HEAD";
    assert_eq!(agent(&server, &project, script).await, "2\n");
}

#[tokio::test]
async fn a_credential_that_the_forge_has_already_can_be_pushed_away() {
    let server = embedded(&[]).await;
    let project = server.open("mended").await;
    agent(
        &server,
        &project,
        "(seq 500; echo a-value-that-becomes-secret) > f; git add f; git commit -qm f; git push -q",
    )
    .await;
    let credential = PutCredential::new("a-value-that-becomes-secret");
    server.client.put_credential(&project.id, "KEY", &credential).await.unwrap();
    agent(&server, &project, "seq 500 > f; git commit -qam mend; git push -q").await;
    assert_eq!(laptop(&server, &project, &[]).await.bash("tail -1 f"), "500\n");
}

#[tokio::test]
async fn git_shows_what_is_wrong_with_the_forge_and_the_machine_never_has_its_token() {
    let (server, github) = on_github(&[]).await;
    github.set(|rules| rules.down = true);
    let project = server.open("troubled").await;
    let mut shown = refused(&server, &project, "commit one; git push", "has no repository yet").await;
    github.set(|rules| rules.down = false);
    let laptop = laptop(&server, &project, &github.git_env()).await;

    github.set(|rules| rules.protected_branches = vec!["main".into()]);
    shown += &refused(&server, &project, "git push", "The branch is protected").await;
    let status =
        agent(&server, &project, "git push -q origin main:free; git status -sb; git show origin/free:one")
            .await;
    assert_eq!(status, "## main...origin/main [ahead 1]\none\n");
    github.set(|rules| rules.protected_branches.clear());

    github.set(|rules| rules.down = true);
    shown += &refused(&server, &project, "git fetch", "Try again later").await;
    github.set(|rules| rules.down = false);
    github.fail_always(Operation::Push, Fault::ServerError(500));
    shown += &refused(&server, &project, "git push", "Try again later").await;
    github.heal();

    let name = github.repositories()[0].full_name.clone();
    github.set_visibility(&name, "public");
    shown += &refused(&server, &project, "git push", "is public").await;
    github.set_visibility(&name, "private");
    assert_eq!(owner(&laptop, "git pull -q; ls"), "");

    shown += &agent(
        &server,
        &project,
        "GIT_TRACE=1 GIT_TRANSPORT_HELPER_DEBUG=1 git push 2>&1; git config -l; env",
    )
    .await;
    assert!(!shown.contains(&github.token()) && !shown.contains("Basic "), "{shown}");
    assert_eq!(owner(&laptop, "git pull -q; ls"), "one\n");
}

#[tokio::test]
async fn pushes_that_hang_hold_up_neither_a_checkpoint_nor_the_close() {
    let (server, github) = on_github(&[("BERTH_PUSH_INTERVAL", "1h"), ("BERTH_CLOSE_PATIENCE", "2m")]).await;
    let project = server.open("hanging").await;
    agent(&server, &project, "commit one").await;
    server.client.checkpoint(&project.id, SETTLED).await.unwrap();

    let pushes = github.count(Operation::Push);
    github.fail_once(Operation::Push, Fault::Hang);
    agent(&server, &project, "for n in $(seq 8); do git push origin main:b$n > /dev/null 2>&1 & done").await;
    wait::until("a push to hang", async || (github.count(Operation::Push) > pushes).then_some(())).await;

    agent(&server, &project, "echo two > two").await;
    assert!(server.client.checkpoint(&project.id, SETTLED).await.unwrap().pushed);
    let closed = server.close(&project).await;
    let clone = Checkout::of_receipt(&closed, &github.git_env());
    assert_eq!(
        clone.bash("git branch --show-current; cat one two; git ls-remote origin 'b[0-9]'"),
        "main\none\ntwo\n"
    );
}

#[tokio::test]
async fn origin_outlasts_a_reopening_a_restart_and_a_new_git_directory() {
    let mut server = embedded(&[]).await;
    let project = server.open("lasting").await;
    agent(&server, &project, "commit one; git switch -qc side; git push -q; commit two; git switch -q main")
        .await;
    owner(&clone(&server.close(&project).await), "commit theirs; git push -q");

    let project = server.open("lasting").await;
    let status = "git status -sb; git switch -q side; git status -sb; git push -q; git switch -q main";
    assert_eq!(
        agent(&server, &project, status).await,
        "## main...origin/main\n## side...origin/side [ahead 1]\n"
    );

    server.kill();
    server.start_again().await;
    server
        .until(&project, "the machine to be back", |project| {
            project.machine.as_ref().is_some_and(|machine| machine.connected)
        })
        .await;
    let elsewhere = "mkdir sub; (cd sub; env -i /usr/bin/git fetch -q)
        git clone -q $(git remote get-url origin) /tmp/x; cd /tmp/x; git show origin/side:two; commit three; git push -q
        cd /; git ls-remote --symref berth::origin HEAD | head -1";
    assert_eq!(agent(&server, &project, elsewhere).await, "two\nref: refs/heads/main\tHEAD\n");

    let anew =
        "rm -rf .git *; git init -qb main; git remote add origin berth::origin; git pull -q origin main
        commit four; git push -q origin main";
    agent(&server, &project, anew).await;
    assert_eq!(clone(&server.close(&project).await).bash("ls"), "four\none\ntheirs\nthree\n");
}

#[tokio::test]
async fn a_project_from_an_existing_repository_pulls_and_pushes_its_own_branch() {
    let (server, github) = on_github(&[]).await;
    let first = server.open("first").await;
    agent(&server, &first, "commit one").await;
    let first = server.close(&first).await;
    let laptop = Checkout::of_receipt(&first, &github.git_env());

    let mut request = CreateProject::new("second");
    request.repository = Some(Source::new(&first.repository.as_ref().unwrap().full_name));
    let project = server.open_with(&request).await;
    let work = format!("berth/{}/work", &project.id.digits()[..10]);
    let start = agent(&server, &project, "git status -sb; git show origin/main:one; git pull -q").await;
    assert_eq!(start, format!("## {work}...origin/{work}\none\n"));

    let names = "git ls-remote --heads origin | cut -f2";
    assert_eq!(agent(&server, &project, names).await, format!("refs/heads/{work}\nrefs/heads/main\n"));

    agent(&server, &project, "commit two; git push -q").await;
    owner(&laptop, &format!("git fetch -q; git switch -q {work}; test -f two; commit three; git push -q"));
    assert_eq!(agent(&server, &project, "git pull -q; cat three; echo four > four").await, "three\n");
    let chain = format!("git push origin HEAD:refs/heads/{}", work.replace("work", "history"));
    refused(&server, &project, &chain, "keeps this name for itself").await;

    let closed = server.close(&project).await;
    assert_eq!(
        Checkout::of_receipt(&closed, &github.git_env())
            .bash("git branch --show-current; ls; git ls-tree --name-only origin/main"),
        format!("{work}\nfour\none\nthree\ntwo\none\n")
    );
}

#[tokio::test]
async fn a_bare_pull_merges_and_a_global_identity_holds() {
    let server = embedded(&[]).await;
    let project = server.open("diverged").await;
    owner(&laptop(&server, &project, &[]).await, "commit theirs; git push -q origin main");
    let script = "commit ours; git log -1 --format=%an; git config --global user.name Mine
        git pull -q; git push -q; git log -1 --merges --format=%an";
    assert_eq!(agent(&server, &project, script).await, "Berth agent\nMine\n");
}
