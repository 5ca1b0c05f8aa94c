//! Owners' own forge accounts, connected by a token.

mod web_flow;

use berth_client::{Client, ConnectForge, CreateProject, Error, Project, ProjectState, Source, Wait};
use berth_harness::{
    checkout::Checkout,
    gitea::{self, Gitea},
    github::{Fault, GitHub, Operation},
    server::Server,
    user::SETTLED,
};

use crate::{
    berth::{embedded, is, on_github, reason},
    callers::Who,
    forge_trouble::{full_name, pushed, told},
    replicas::Installation,
};

/// An owner, who calls with their own key.
struct Owner {
    id: String,
    client: Client,
}

impl Owner {
    async fn new(server: &Server, name: &str) -> Self {
        let who = Who::operator(server).owner(name).await;
        Self { client: who.client(), id: who.id }
    }

    async fn connect(&self, token: &str) {
        self.client.connect_forge(&self.id, &ConnectForge::new(token)).await.unwrap();
    }

    /// Gives the project once `work.txt`, with the canvas's name in it, is on the forge.
    async fn work(&self, server: &Server, canvas: &str) -> Project {
        let project = self.client.create(&CreateProject::new(canvas), SETTLED).await.unwrap();
        server.bash(&project, &format!("echo {canvas} > work.txt")).await;
        pushed(server, &project).await
    }

    async fn start_from(&self, repository: &str) -> Result<Project, Error> {
        let mut request = CreateProject::new(repository.replace('/', "-"));
        request.repository = Some(Source::new(repository));
        self.client.create(&request, SETTLED).await
    }
}

/// The status, code and detail.
fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    let problem = error.problem().unwrap();
    format!("{} {}: {}", problem.status, problem.code, problem.detail)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, start: &str) {
    let refusal = refusal(outcome);
    assert!(refusal.starts_with(start), "{refusal}");
}

fn account_of(project: &Project) -> &str {
    full_name(project).split('/').next().unwrap()
}

fn work_in(closed: &Project, github: &GitHub) -> String {
    Checkout::of_receipt(closed, &github.git_env()).read("work.txt").unwrap()
}

#[tokio::test]
async fn a_project_stays_with_the_account_that_it_began_on_until_it_is_moved() {
    let (server, github) = on_github(&[]).await;
    let owner = Owner::new(&server, "Ada").await;
    let shared = owner.work(&server, "shared").await;
    let token = github.token_of("ada");
    owner.connect(&token).await;
    let first = owner.work(&server, "first").await;
    owner.connect(&github.token_of("bob")).await;
    let second = owner.work(&server, "second").await;
    server.bash(&first, "echo more >> work.txt").await;
    let first = pushed(&server, &first).await;
    assert_eq!([&shared, &first, &second].map(account_of), ["octocat", "ada", "bob"]);

    let forge = owner.client.forge(&owner.id).await.unwrap();
    assert_eq!((&*forge.account.as_ref().unwrap().login, &*forge.earlier[0].login), ("bob", "ada"));
    let files = ["berth.db", "berth.db-wal"].map(|name| std::fs::read(server.data_dir.join(name)).unwrap());
    for text in [format!("{forge:?}"), server.log(), String::from_utf8_lossy(&files.concat()).into_owned()] {
        assert!(!text.contains(&token));
    }

    owner.client.disconnect_forge(&owner.id, Some(&forge.earlier[0].id)).await.unwrap();
    server.bash(&first, "echo last >> work.txt").await;
    told(&server, &first, "forge_disconnected", "ada at ").await;
    for (project, work) in [(&shared, "shared\n"), (&first, "first\nmore\nlast\n")] {
        assert_eq!(account_of(&owner.client.move_repository(&project.id).await.unwrap()), "bob");
        assert_eq!(work_in(&server.close(project).await, &github), work);
    }

    owner.client.disconnect_forge(&owner.id, None).await.unwrap();
    let repositories = github.repositories().len();
    assert_eq!(reason(&server.try_close(&second, None).await), "forge_disconnected");
    assert_refused(owner.client.move_repository(&second.id).await, "409 forge_not_connected");
    assert_eq!(github.repositories().len(), repositories);
    owner.connect(&github.token_of("bob")).await;
    let closed = server.until(&second, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(work_in(&closed, &github), "second\n");
}

#[tokio::test]
async fn a_token_that_is_replaced_on_one_replica_counts_at_once_on_the_other() {
    let installation = Installation::start(&[]).await;
    let ([one, other], github) = (&installation.replicas, &installation.github);
    let owner = Owner::new(one, "Ada").await;
    owner.connect(&github.token_of("ada")).await;
    github.create("ada/public");
    github.set_visibility("ada/public", "public");
    // Only a token that works can learn that it is public.
    let mut request = CreateProject::new("probe");
    (request.owner, request.repository) = (Some(owner.id.clone()), Some(Source::new("ada/public")));
    assert_refused(other.client.create(&request, Wait::No).await, "422 repository_public");
    let project = owner.work(one, "work").await;

    github.revoke("ada");
    one.bash(&project, "echo more >> work.txt").await;
    told(one, &project, "forge_unauthorized", "token for ada").await;
    owner.connect(&github.token_of("ada")).await;
    assert_refused(other.client.create(&request, Wait::No).await, "422 repository_public");
    assert_eq!(work_in(&other.close(&project).await, github), "work\nmore\n");
}

#[tokio::test]
async fn a_token_is_checked_at_once_and_leads_to_no_other_address() {
    let ((server, github), elsewhere) = (on_github(&[]).await, GitHub::start());
    let owner = Owner::new(&server, "Ada").await;
    let token = github.token_of("ada");
    let connect = async |token: &str, url: Option<&str>, organisation: Option<&str>| {
        let mut request = ConnectForge::new(token);
        (request.url, request.organisation) = (url.map(str::to_owned), organisation.map(str::to_owned));
        owner.client.connect_forge(&owner.id, &request).await
    };
    assert_refused(connect("wrong", None, None).await, "422 forge_unauthorized");
    assert_refused(connect("two words", None, None).await, "400 invalid_request: `token`");
    assert_refused(connect(&token, None, Some("../user")).await, "400 invalid_request: `organisation`");
    assert!(refusal(connect(&token, None, Some("nobody")).await).contains("Check `organisation`"));
    for url in [elsewhere.url(), github.url() + "/../v4", github.url() + "?x"] {
        assert_refused(connect(&token, Some(&url), None).await, "422 forge_not_allowed");
    }
    github.set(|rules| rules.elsewhere = Some(elsewhere.url().replace("/api/v3", "")));
    for status in [301, 302, 303, 307, 308] {
        github.fail_once(Operation::GetUser, Fault::Redirect(status));
        assert_refused(connect(&token, None, None).await, "503 forge_unavailable");
    }
    assert_eq!(owner.client.forge(&owner.id).await.unwrap().account, None);

    connect(&token, Some(&(github.url() + "/")), None).await.unwrap();
    let project = owner.client.create(&CreateProject::new("lured"), Wait::No).await.unwrap();
    told(&server, &project, "forge_forbidden", "clone URL").await;
    for status in [301, 303, 307] {
        let before = github.count(Operation::CreateRepository);
        github.fail_once(Operation::CreateRepository, Fault::Redirect(status));
        assert_refused(owner.client.move_repository(&project.id).await, "503 forge_unavailable");
        assert_eq!(github.count(Operation::CreateRepository), before + 1);
    }
    assert_eq!(elsewhere.log().len(), 0);
}

#[tokio::test]
async fn an_owner_starts_from_a_repository_only_of_their_own_account() {
    let (server, github) = on_github(&[]).await;
    let owner = Owner::new(&server, "Ada").await;
    github.create("octocat/theirs");
    github.create("ada/mine");
    assert_refused(owner.start_from("octocat/theirs").await, "403 forbidden");
    assert_eq!(github.log().len(), 0);
    owner.connect(&github.token_of("ada")).await;
    assert_refused(owner.start_from("octocat/theirs").await, "422 repository_missing");
    let project = owner.start_from("ada/mine").await.unwrap();
    server.bash(&project, "echo mine > work.txt").await;
    let closed = server.close(&project).await;
    assert_eq!((full_name(&closed), &*work_in(&closed, &github)), ("ada/mine", "mine\n"));
    assert!(github.log().iter().all(|exchange| exchange.token != Some(github.token())));
}

#[tokio::test]
async fn without_a_shared_forge_an_owner_brings_a_gitea_for_as_long_as_the_operator_allows_it() {
    let gitea = Gitea::start().await;
    let allowed = format!("gitea={}", gitea.url());
    let mut server = embedded(&[("BERTH_FORGE_SHARED", "false"), ("BERTH_OWNER_FORGES", &allowed)]).await;
    let owner = Owner::new(&server, "Ada").await;
    assert_refused(
        owner.client.create(&CreateProject::new("early"), Wait::No).await,
        "409 forge_not_connected",
    );
    server.client.create(&CreateProject::new("the-operators-own"), Wait::No).await.unwrap();

    let weak = ConnectForge::new(gitea.token_with("read:user"));
    assert_refused(owner.client.connect_forge(&owner.id, &weak).await, "422 forge_forbidden");
    let mut request = ConnectForge::new(gitea.token());
    request.organisation = Some(gitea::ORGANISATION.into());
    owner.client.connect_forge(&owner.id, &request).await.unwrap();
    let closed = server.close(&owner.work(&server, "theirs").await).await;
    assert_eq!(account_of(&closed), gitea::ORGANISATION);
    assert_eq!(Checkout::of_receipt(&closed, &gitea.git_env()).read("work.txt").unwrap(), "theirs\n");

    server.kill();
    server.set("BERTH_FORGE_SHARED", "true");
    server.set("BERTH_OWNER_FORGES", "");
    server.start_again().await;
    let mut late = CreateProject::new("late");
    late.owner = Some(owner.id.clone());
    let project = server.client.create(&late, Wait::No).await.unwrap();
    told(&server, &project, "forge_disconnected", "BERTH_OWNER_FORGES").await;
}
