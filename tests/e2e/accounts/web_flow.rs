//! Owners' own forge accounts, connected through the GitHub App.

use std::time::Duration;

use berth_client::{
    AuthorizeForge, ConfirmForge, CreateProject, Error, OwnerForge, Project, ProjectState, Source, Wait,
};
use berth_harness::{
    github::{CLIENT_ID, CLIENT_SECRET, Fault, GitHub, Operation},
    server::Server,
    user::SETTLED,
    wait,
};
use futures::future::join_all;
use reqwest::{Url, redirect::Policy};
use sqlx::{Connection, SqliteConnection};

use super::{Owner, account_of, assert_refused, refusal, work_in};
use crate::{
    berth::{is, on_forge, reason},
    forge_trouble::told,
    replicas::Installation,
};

/// Nothing is sent to either: [`visit`] stands for the ingress, and follows no redirect.
const PUBLIC_URL: &str = "https://berth.test";
const RETURN_URL: &str = "https://canvas.test/settings?tab=git";
const SETTINGS: [(&str, &str); 5] = [
    ("BERTH_FORGE_CLIENT_ID", CLIENT_ID),
    ("BERTH_FORGE_CLIENT_SECRET", CLIENT_SECRET),
    ("BERTH_PUBLIC_URL", PUBLIC_URL),
    ("BERTH_CORS_ORIGINS", "https://canvas.test"),
    ("BERTH_CLOSE_PATIENCE", "2s"),
];
const EIGHT_HOURS: Option<Duration> = Some(Duration::from_secs(8 * 60 * 60));

/// The server has the App's key too, and so could mint a token for the organisation.
async fn start() -> (Server, GitHub) {
    let github = GitHub::start();
    (on_forge(&github.app_env(), &SETTINGS).await, github)
}

/// Where the callback sends the browser, if it does.
async fn visit(server: &Server, callback: &str) -> Option<String> {
    let browser = reqwest::Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
    let path = callback.strip_prefix(PUBLIC_URL).unwrap();
    let reply = browser.get(format!("{}{path}", server.url)).send().await.unwrap();
    let next = reply.headers().get("location").map(|next| next.to_str().unwrap().to_owned());
    assert_eq!(reply.status(), if next.is_some() { 303 } else { 400 });
    next
}

fn parameter(url: &str, name: &str) -> String {
    Url::parse(url).unwrap().query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned()
}

async fn execute(server: &Server, statement: &'static str) {
    let url = format!("sqlite://{}", server.data_dir.join("berth.db").display());
    let mut database = SqliteConnection::connect(&url).await.unwrap();
    assert!(sqlx::query(statement).execute(&mut database).await.unwrap().rows_affected() > 0);
}

impl Owner {
    async fn authorize_url(&self, organisation: Option<&str>) -> String {
        let mut request = AuthorizeForge::new(RETURN_URL);
        request.organisation = organisation.map(str::to_owned);
        self.client.authorize_forge(&self.id, &request).await.unwrap().authorize_url
    }

    async fn confirm(&self, returned_to: &str) -> Result<OwnerForge, Error> {
        self.client
            .confirm_forge(&self.id, &ConfirmForge::new(parameter(returned_to, "berth_confirmation")))
            .await
    }

    async fn sign_in(
        &self,
        (server, github): (&Server, &GitHub),
        login: &str,
        organisation: Option<&str>,
    ) -> Result<OwnerForge, Error> {
        let callback = github.approve(login, &self.authorize_url(organisation).await);
        self.confirm(&visit(server, &callback).await.unwrap()).await
    }

    /// Connects `ada`, with a token that is due for a refresh at its first use.
    async fn sign_in_briefly(&self, server: &Server, github: &GitHub) {
        github.set(|rules| rules.refresh_token_life = Duration::ZERO);
        self.sign_in((server, github), "ada", None).await.unwrap();
        github.set(|rules| rules.refresh_token_life = Duration::from_secs(1 << 24));
    }

    /// Has `server` use the account's token, once. One that works gives `repository_missing`.
    async fn probe(&self, server: &Server) -> String {
        let mut request = CreateProject::new("probe");
        (request.owner, request.repository) = (Some(self.id.clone()), Some(Source::new("ada/none")));
        refusal(server.client.create(&request, Wait::No).await)
    }
}

#[tokio::test]
async fn only_the_users_own_token_is_used_so_no_other_installation_is_within_reach() {
    let (server, github) = start().await;
    github.set(|rules| rules.members = vec!["ada"]);
    github.create("acme/plans");
    let (ada, eve) = tokio::join!(Owner::new(&server, "Ada"), Owner::new(&server, "Eve"));
    let account = ada.sign_in((&server, &github), "ada", Some("acme")).await.unwrap().account.unwrap();
    assert_eq!((&*account.login, account.web_flow, account.warning), ("ada", true, None));

    let denied = eve.sign_in((&server, &github), "eve", Some("acme")).await;
    assert_refused(denied, "422 forge_forbidden: The App is not installed on acme");
    let callback = github.approve("eve", &eve.authorize_url(None).await);
    let next = visit(&server, &format!("{callback}&installation_id=77&setup_action=install")).await.unwrap();
    eve.confirm(&next).await.unwrap();
    assert_refused(eve.start_from("acme/plans").await, "422 repository_missing");

    let (adas, eves) = tokio::join!(ada.work(&server, "adas"), eve.work(&server, "eves"));
    assert_eq!([&adas, &eves].map(account_of), ["acme", "eve"]);
    assert_eq!(work_in(&server.close(&adas).await, &github), "adas\n");
    let tokens: Vec<_> = github.log().into_iter().filter_map(|exchange| exchange.token).collect();
    assert!(!tokens.is_empty() && tokens.iter().all(|token| token.starts_with("ghu_")), "{tokens:?}");
    assert!(!server.log().contains("ghu_") && !server.log().contains(CLIENT_SECRET));
}

#[tokio::test]
async fn each_step_works_once_in_time_and_for_the_owner_who_began() {
    let (server, github) = start().await;
    let (ada, eve) = tokio::join!(Owner::new(&server, "Ada"), Owner::new(&server, "Eve"));
    let long = format!("https://canvas.test/{}", "a".repeat(2048));
    for url in [
        "https://other.test/",
        "http://canvas.test/",
        "https://canvas.test@other.test/",
        "https://canvas.test/?berth_confirmation=1",
        "blob:https://canvas.test/1",
        "/settings",
        &long,
    ] {
        let refused = ada.client.authorize_forge(&ada.id, &AuthorizeForge::new(url)).await;
        assert_refused(refused, "400 invalid_request: `return_url`");
    }

    // Ada follows Eve's link. Eve knows the state, and the canvas confirms for Ada.
    let callback = github.approve("ada", &eve.authorize_url(None).await);
    let next = visit(&server, &callback).await.unwrap();
    assert!(next.starts_with(&format!("{RETURN_URL}&berth_confirmation=")), "{next}");
    assert_eq!(visit(&server, &callback).await, None);
    let by_state = eve.client.confirm_forge(&eve.id, &ConfirmForge::new(parameter(&callback, "state"))).await;
    for refused in [by_state, ada.confirm(&next).await, eve.confirm(&next).await] {
        assert_refused(refused, "400 authorization_not_found");
    }
    assert_eq!(github.count(Operation::ExchangeCode), 0);

    // Ada's code under Eve's state lacks its verifier.
    let code = parameter(&github.approve("ada", &ada.authorize_url(None).await), "code");
    let under_eves = async |query: &str| {
        let state = parameter(&eve.authorize_url(None).await, "state");
        visit(&server, &format!("{PUBLIC_URL}/v1/forge/callback?state={state}&{query}")).await.unwrap()
    };
    assert_refused(eve.confirm(&under_eves(&format!("code={code}")).await).await, "422 forge_unauthorized");
    assert_eq!(under_eves("error=access_denied").await, format!("{RETURN_URL}&berth_error=access_denied"));
    assert_eq!(eve.client.forge(&eve.id).await.unwrap().account, None);

    let late = github.approve("ada", &ada.authorize_url(None).await);
    execute(&server, "UPDATE forge_authorizations SET expires_at = expires_at - 600000").await;
    assert_eq!(visit(&server, &late).await, None);

    github.set(|rules| rules.app_permissions = vec!["contents"]);
    assert!(refusal(ada.sign_in((&server, &github), "ada", None).await).contains("`administration`"));
    github.set(|rules| {
        (rules.app_permissions, rules.user_token_life) = (vec!["contents", "administration"], None)
    });
    let account = ada.sign_in((&server, &github), "ada", None).await.unwrap().account.unwrap();
    assert!(account.warning.unwrap().contains("Workflows"));
    assert!(ada.probe(&server).await.starts_with("422 repository_missing"));
}

#[tokio::test]
async fn replicas_that_race_to_refresh_use_the_refresh_token_once() {
    let installation = Installation::start(&SETTINGS).await;
    let ([one, other], github) = (&installation.replicas, &installation.github);
    let ada = Owner::new(one, "Ada").await;
    for round in 1..=3 {
        ada.sign_in_briefly(other, github).await;
        let answers = join_all([one, other].repeat(6).into_iter().map(|server| ada.probe(server))).await;
        assert!(answers.iter().all(|answer| answer.starts_with("422 repository_missing")), "{answers:?}");
        assert_eq!(github.count(Operation::RefreshToken), round);
    }
}

#[tokio::test]
async fn a_token_that_is_about_to_expire_is_replaced_and_a_revoked_grant_says_what_to_do() {
    let (server, github) = start().await;
    let ada = Owner::new(&server, "Ada").await;
    github.set(|rules| rules.user_token_life = Some(Duration::from_secs(4)));
    // On a busy host, so short a token can expire while it is being checked.
    wait::until("a sign-in", async || ada.sign_in((&server, &github), "ada", None).await.ok()).await;
    github.set(|rules| rules.user_token_life = EIGHT_HOURS);
    let project = ada.client.create(&CreateProject::new("work"), SETTLED).await.unwrap();
    wait::until("a push to refresh the token", async || {
        server.bash(&project, "echo work > work.txt; date +%s > time").await;
        (github.count(Operation::RefreshToken) == 1).then_some(())
    })
    .await;
    let well = |project: &Project| project.saved.error.is_none() && project.saved.pushed.is_some();
    server.until(&project, "a push", well).await;

    github.revoke("ada");
    server.bash(&project, "echo more >> work.txt").await;
    let advice = format!("POST /v1/owners/{}/forge/authorize", ada.id);
    told(&server, &project, "forge_unauthorized", &advice).await;
    assert_eq!(reason(&server.try_close(&project, None).await), "forge_unauthorized");
    ada.sign_in((&server, &github), "ada", None).await.unwrap();
    let closed = server.until(&project, "the close to finish", is(ProjectState::Closed)).await;
    assert_eq!(work_in(&closed, &github), "work\nmore\n");
}

#[tokio::test]
async fn a_refresh_survives_an_outage_and_a_crash_and_a_lost_reply_is_reported() {
    let (mut server, github) = start().await;
    let ada = Owner::new(&server, "Ada").await;
    let refreshes = async |count| {
        wait::until("a refresh", async || (github.count(Operation::RefreshToken) == count).then_some(()))
            .await
    };
    ada.sign_in_briefly(&server, &github).await;
    github.fail_once(Operation::RefreshToken, Fault::ServerError(502));
    assert!(ada.probe(&server).await.starts_with("422 repository_missing"), "the old token still works");

    // A server that starts renews what no project asks for. This one dies with the lease.
    github.fail_once(Operation::RefreshToken, Fault::Hang);
    server.kill();
    server.start_again().await;
    refreshes(2).await;
    server.kill();
    execute(&server, "UPDATE forge_accounts SET leased_until = leased_until - 30000 WHERE leased_until > 0")
        .await;
    server.start_again().await;
    refreshes(3).await;
    assert!(ada.probe(&server).await.starts_with("422 repository_missing"));

    let ada = Owner::new(&server, "Ada again").await;
    ada.sign_in_briefly(&server, &github).await;
    github.fail_once(Operation::RefreshToken, Fault::LoseReply);
    let mut request = CreateProject::new("lost");
    request.owner = Some(ada.id.clone());
    let project = server.client.create(&request, Wait::No).await.unwrap();
    let revoked = async || ada.client.forge(&ada.id).await.unwrap().account.filter(|account| account.revoked);
    wait::until("the account to show as revoked", revoked).await;
    told(&server, &project, "forge_unauthorized", "Authorise it again").await;
    assert_eq!(github.count(Operation::RefreshToken), 5);
}
