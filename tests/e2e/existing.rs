//! Projects that start from a repository that exists, whose owner goes on pushing to it.

use std::{fs, path::PathBuf, process::Command};

use berth_client::{CreateProject, Project, Source, Wait};
use berth_harness::{
    checkout::Checkout,
    gitea::{self, Gitea},
    github::GitHub,
    server::Server,
};
use futures::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::{
    berth::{embedded, on_forge, on_github},
    forge_trouble::pushed,
};

const HISTORY: &str =
    "echo one > a; git add a; git commit -qm One; git branch release; echo two >> a; git commit -qam Two";

/// The owner's own computer, with a clone of one repository.
struct Laptop {
    full_name: String,
    directory: PathBuf,
    env: Vec<(String, String)>,
}

impl Laptop {
    fn new(server: &Server, full_name: &str, url: &str, env: Vec<(String, String)>) -> Self {
        let laptop = Self { full_name: full_name.into(), directory: server.scratch().join(full_name), env };
        fs::create_dir_all(&laptop.directory).unwrap();
        laptop.bash(&format!(
            "git init -qb trunk; git config user.name Owner; git config user.email owner@example.invalid
             git remote add origin '{url}'"
        ));
        laptop
    }

    fn on_local(server: &Server, name: &str) -> Self {
        let bare = server.data_dir.join("repositories").join(format!("{name}.git"));
        let laptop = Self::new(server, name, bare.to_str().unwrap(), Vec::new());
        laptop.bash("git init -q --bare -b trunk \"$(git remote get-url origin)\"");
        laptop
    }

    fn on_github(server: &Server, github: &GitHub, full_name: &str) -> Self {
        github.create(full_name);
        Self::new(server, full_name, &github.url().replace("api/v3", full_name), github.git_env())
    }

    async fn on_gitea(server: &Server, gitea: &Gitea, name: &str) -> Self {
        let body = json!({ "name": name, "private": true, "default_branch": "trunk" });
        let url = gitea.api(Method::POST, "/user/repos", body).await["clone_url"].take();
        Self::new(server, &format!("{}/{name}", gitea::USER), url.as_str().unwrap(), gitea.git_env())
    }

    /// Makes a history and pushes it, with `trunk` as the default branch.
    fn publish(self, script: &str) -> Self {
        self.bash(&format!("{script}; git push -q origin trunk; git push -q --all origin"));
        self
    }

    fn bash(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(&self.directory).envs(self.env.iter().cloned());
        let output =
            bash.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Pushes a commit on top of one of the forge's branches, and gives it.
    fn push_to(&self, branch: &str, change: &str) -> String {
        self.bash(&format!(
            "git fetch -q; git switch -q --detach origin/{branch}; {change}; git add -A; git commit -qm Owner
             git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD | tr -d '\\n'"
        ))
    }

    async fn open(&self, server: &Server, canvas: &str, branch: Option<&str>) -> Project {
        server.open_with(&request(canvas, &self.full_name, branch)).await
    }

    async fn close(&self, server: &Server, project: &Project) -> Checkout {
        Checkout::of_receipt(&server.close(project).await, &self.env)
    }
}

fn request(canvas: &str, full_name: &str, branch: Option<&str>) -> CreateProject {
    let (mut request, mut source) = (CreateProject::new(canvas), Source::new(full_name));
    source.branch = branch.map(str::to_owned);
    request.repository = Some(source);
    request
}

/// Two projects share the repository: one on a branch of Berth's, and one on the owner's.
async fn share(server: &Server, laptop: Laptop) {
    let laptop = laptop.publish(HISTORY);
    let (own, named) =
        tokio::join!(laptop.open(server, "own", None), laptop.open(server, "named", Some("release")));
    let branch = &own.repository.as_ref().unwrap().branch;
    assert!(branch.starts_with("berth/") && branch.ends_with("/work"), "{branch}");
    let look = "git branch --show-current; git status --porcelain; git log --format=%s";
    assert_eq!(server.bash(&own, &format!("{look}; echo own > b")).await, format!("{branch}\nTwo\nOne\n"));
    assert_eq!(
        server.bash(&named, &format!("{look}; git commit -qm Named --allow-empty")).await,
        "release\nOne\n"
    );
    let owners = laptop.push_to("trunk", "echo mine > c");

    let (own, named) = tokio::join!(laptop.close(server, &own), laptop.close(server, &named));
    assert_eq!(
        own.bash(&format!("{look}; cat *")),
        format!("{branch}\nSave the workspace at close\nTwo\nOne\none\ntwo\nown\n")
    );
    assert_eq!(named.bash(look), "release\nNamed\nOne\n");
    assert_eq!(named.bash("git rev-parse origin/HEAD origin/trunk"), format!("{owners}\n{owners}\n"));

    laptop.push_to(branch, "echo mine >> b");
    assert_eq!(server.bash(&server.open("own").await, "git status --porcelain; cat b").await, "own\nmine\n");
}

#[tokio::test]
async fn two_projects_share_an_existing_repository_on_the_local_forge() {
    let server = embedded(&[]).await;
    share(&server, Laptop::on_local(&server, "shop")).await;
}

#[tokio::test]
async fn two_projects_share_an_existing_repository_on_gitea() {
    let gitea = Gitea::start().await;
    let server = on_forge(&gitea.env(), &[]).await;
    share(&server, Laptop::on_gitea(&server, &gitea, "shop").await).await;
}

#[tokio::test]
async fn two_projects_share_an_existing_repository_as_a_github_app() {
    let github = GitHub::start();
    let server = on_forge(&github.app_env(), &[]).await;
    // The token that this makes Berth ask for is older than the repository.
    server.client.create(&request("early", "acme/shop", None), Wait::No).await.unwrap_err();
    share(&server, Laptop::on_github(&server, &github, "acme/shop")).await;
    assert_eq!(github.repositories().len(), 1);
}

#[tokio::test]
async fn a_repository_or_branch_that_cannot_be_used_is_refused_and_leaves_no_project() {
    let (server, github) = on_github(&[]).await;
    for name in ["acme/public", "acme/archived", "acme/sound"] {
        github.create(name);
    }
    github.set_visibility("acme/public", "public");
    github.set_archived("acme/archived", true);
    let (missing, invalid) = ((422, "repository_missing"), (400, "invalid_request"));
    let names = ["acme/absent", "sound", "acme/..", "acme/sound/x", "acme/sound?x", "acme/so und"];
    let branches = ["", "a..b", "-x", "HEAD", "a b", "x.lock", "berth", "berth/autosave"];
    let cases = [
        ("acme/public", None, (422, "repository_public")),
        ("acme/archived", None, (422, "repository_archived")),
        ("", None, invalid),
    ];
    let cases = cases.into_iter().chain(names.map(|name| (name, None, missing)));
    for (name, branch, expected) in cases.chain(branches.map(|branch| ("acme/sound", Some(branch), invalid)))
    {
        let error = server.client.create(&request("refused", name, branch), Wait::No).await.unwrap_err();
        let problem = error.problem().unwrap();
        assert_eq!((problem.status, problem.code.as_str()), expected, "{name} {branch:?}: {problem}");
    }
    assert!(server.client.list(&Default::default()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn an_empty_repository_is_begun_and_a_new_branch_starts_from_the_default() {
    let (server, github) = on_github(&[]).await;
    let laptop = |name| Laptop::on_github(&server, &github, name);
    let cases = [
        (laptop("acme/empty"), None, "main", "Start the project\n"),
        (laptop("acme/named"), Some("dev"), "dev", "Start the project\n"),
        (laptop("acme/full").publish(HISTORY), Some("feature/x"), "trunk", "Two\nOne\n"),
    ];
    let cases = cases.map(async |(laptop, branch, default, log)| {
        let project = laptop.open(&server, &laptop.full_name, branch).await;
        server.bash(&project, "echo work > work.txt").await;
        let expected = &project.repository.as_ref().unwrap().branch;
        assert_eq!(branch.unwrap_or(expected), expected);
        assert_eq!(
            laptop
                .close(&server, &project)
                .await
                .bash("git branch --show-current; cat work.txt; git log --format=%s @~"),
            format!("{expected}\nwork\n{log}")
        );
        assert_eq!(github.repository(&laptop.full_name).default_branch(), default);
    });
    join_all(cases).await;
}

#[tokio::test]
async fn an_owner_who_pushes_to_every_branch_of_berths_loses_nothing_and_costs_the_agents_nothing() {
    let server = embedded(&[]).await;
    let laptop = Laptop::on_local(&server, "busy").publish(HISTORY);
    let project = laptop.open(&server, "busy", Some("trunk")).await;
    let autosave = project.repository.as_ref().unwrap().autosave_branch.clone();
    let history = autosave.replace("autosave", "history");
    let mut kept = Vec::new();
    for branch in ["trunk", &autosave, &history] {
        kept.push((branch, laptop.push_to(branch, "echo mine > owner.txt")));
    }
    server
        .bash(&project, "git branch side; echo agents > b; git add b; git commit -qm Agents; echo more >> b")
        .await;
    let checkpoint = server.client.checkpoint(&project.id, Wait::No).await.unwrap().commit.unwrap();
    kept.push((&autosave, checkpoint.to_string()));
    pushed(&server, &project).await;
    server.bash(&project, "echo last >> b").await;

    let clone = laptop.close(&server, &project).await;
    let aside = clone.bash("git branch --show-current").trim().to_owned();
    assert!(aside.starts_with("berth/closed-"), "{aside}");
    assert_eq!(clone.bash("ls; cat b; git log -1 --format=%s @~"), "a\nb\nagents\nmore\nlast\nAgents\n");

    kept.push((&aside, laptop.push_to(&aside, "echo mine > owner.txt")));
    kept.push((&history, laptop.push_to(&history, "rm state.json")));
    let again = server.open("busy").await;
    assert_eq!(server.bash(&again, "git log -1 --format=%s side; cat b").await, "Two\nagents\nmore\nlast\n");
    let commit = server.close(&again).await.receipt.unwrap().commit.unwrap();
    assert_eq!(laptop.bash(&format!("git fetch -q; git show {commit}:b")), "agents\nmore\nlast\n");
    for (branch, commit) in kept {
        laptop.bash(&format!("git merge-base --is-ancestor {commit} origin/{branch}"));
    }
}

#[tokio::test]
async fn lfs_pointers_submodules_and_a_flawed_old_history_come_back_undamaged() {
    let (server, github) = on_github(&[]).await;
    let laptop = Laptop::on_github(&server, &github, "acme/old");
    // It went in before the forge checked such things, so it is not pushed.
    laptop.bash(&format!(
        r#"truncate -s 101M huge.bin; git add .; tree=$(git write-tree); git rm -qf huge.bin
        printf "tree $tree\nauthor Nobody 1 +0000\ncommitter Nobody 1 +0000\n\nFlawed\n" |
            git hash-object -t commit -w --literally --stdin | xargs git update-ref HEAD
        echo '*.psd filter=lfs diff=lfs merge=lfs -text' > .gitattributes
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 12345\n' 7 > art.psd
        printf '[submodule "lib"]\n\tpath = vendor/lib\n\turl = ../lib.git\n' > .gitmodules
        git add .; git update-index --add --cacheinfo 160000,{gitlink},vendor/lib; git commit -qm Present
        git --git-dir={bare} fetch -q . trunk:main"#,
        gitlink = "5".repeat(40),
        bare = github.bare("acme/old").display(),
    ));
    let project = laptop.open(&server, "old", Some("main")).await;
    server
        .bash(&project, "echo one > new.txt; git add new.txt; git commit -qm New; echo two >> new.txt")
        .await;
    assert_eq!(server.bash(&project, "git status --porcelain").await, " M new.txt\n");
    let receipt = server.close(&project).await.receipt.unwrap();
    assert_eq!(
        (receipt.branch.as_deref(), receipt.left_out.iter().any(|entry| entry.reason.blocks())),
        (Some("main"), false)
    );
    assert_eq!(
        laptop.bash("git fetch -q --no-recurse-submodules; git diff --name-status trunk origin/main; git show origin/main:new.txt"),
        "A\tnew.txt\none\ntwo\n"
    );
}

#[tokio::test]
async fn a_branch_that_cannot_exist_beside_one_of_the_owners_is_refused() {
    let (server, github) = on_github(&[]).await;
    let laptop =
        Laptop::on_github(&server, &github, "acme/shop").publish(&format!("{HISTORY}; git branch a/b"));
    for (branch, other) in [("trunk/x", "`trunk`"), ("a", "`a/b`"), ("a/b/c/d", "`a/b`")] {
        let error =
            server.client.create(&request("x", "acme/shop", Some(branch)), Wait::No).await.unwrap_err();
        let problem = error.problem().unwrap();
        assert_eq!((problem.status, problem.code.as_str()), (422, "branch_conflict"));
        assert!(problem.detail.contains(other), "{problem}");
    }
    laptop.open(&server, "x", Some("a/bc")).await;
}

#[tokio::test]
async fn the_command_line_names_and_makes_the_move_that_frees_a_blocked_close() {
    let (server, github) = on_github(&[]).await;
    let berth = async |action: &str| {
        let output =
            tokio::process::Command::from(server.cli()).args([action, "shop"]).output().await.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let project =
        Laptop::on_github(&server, &github, "acme/shop").publish(HISTORY).open(&server, "shop", None).await;
    github.set_archived("acme/shop", true);
    server.bash(&project, "git switch -q --detach; echo work > b").await;
    let (closed, said) = berth("close").await;
    assert!(!closed && said.contains("`berth move shop`"), "{said}");
    let (moved, said) = berth("move").await;
    assert!(moved && github.repositories().len() == 2, "{said}");
    let (closed, said) = berth("close").await;
    assert!(closed && said.contains("a submodule was dirty, HEAD was detached"), "{said}");
}
