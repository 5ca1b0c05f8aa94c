//! A stand-in for GitHub: real git behind smart HTTP, the REST routes that Berth uses, and faults.
//!
//! Where GitHub's behaviour is not documented it takes the case that is worst for its client.

mod account;
mod auth;
mod faults;
mod git;
mod oauth;
mod rest;
mod server;
mod shapes;

use std::{
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use tempfile::TempDir;
use tokio::sync::oneshot;

use self::account::Account;
pub use self::{
    account::Hosted,
    faults::{Fault, Operation, Rules},
    server::Exchange,
};

pub const USER: &str = "octocat";
pub const ORGANISATION: &str = "acme";
pub const APP_ID: u64 = 4242;
pub const CLIENT_ID: &str = "Iv23liStandIn";
pub const CLIENT_SECRET: &str = "the-stand-ins-client-secret";

/// It has a thread of its own, so a test may block on git while it serves.
pub struct GitHub {
    account: Arc<Mutex<Account>>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _directory: TempDir,
}

impl GitHub {
    /// On loopback, with its API under `/api/v3` as on GitHub Enterprise Server.
    pub fn start() -> Self {
        let directory = tempfile::Builder::new().prefix("berth-github-").tempdir().expect("a directory");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound address"));
        let account = Arc::new(Mutex::new(Account::new(url, directory.path().to_owned())));
        let (stop, stopped) = oneshot::channel();
        let served = account.clone();
        let thread = thread::spawn(move || server::run(listener, served, stopped));
        Self { account, running: Some((stop, thread)), _directory: directory }
    }

    /// The API's base.
    pub fn url(&self) -> String {
        self.account().api_url()
    }

    /// The user's personal token.
    pub fn token(&self) -> String {
        self.account().personal_token.clone()
    }

    /// The App's private key, in PEM.
    pub fn app_key(&self) -> String {
        auth::app_key_pem()
    }

    /// Points `berth serve` at the user's account.
    pub fn env(&self) -> Vec<(String, String)> {
        self.env_with([("BERTH_FORGE_TOKEN", self.token())])
    }

    /// Points `berth serve` at the organisation, with the user's token.
    pub fn organisation_env(&self) -> Vec<(String, String)> {
        self.env_with([("BERTH_FORGE_TOKEN", self.token()), ("BERTH_FORGE_ORG", ORGANISATION.into())])
    }

    /// Points `berth serve` at the organisation, as the App.
    pub fn app_env(&self) -> Vec<(String, String)> {
        self.env_with([
            ("BERTH_FORGE_APP_ID", APP_ID.to_string()),
            ("BERTH_FORGE_APP_KEY", self.app_key()),
            ("BERTH_FORGE_ORG", ORGANISATION.into()),
        ])
    }

    /// Lets git clone and push as the owner, whom no fault or rule touches and no log records.
    pub fn git_env(&self) -> Vec<(String, String)> {
        git_env(USER, &self.account().owner_token)
    }

    /// Changes how it behaves from now on.
    pub fn set(&self, change: impl FnOnce(&mut Rules)) {
        change(&mut self.account().rules);
    }

    /// Spoils the next request of this kind. Several faults take their turns.
    pub fn fail_once(&self, operation: Operation, fault: Fault) {
        self.account().next_faults.push((operation, fault));
    }

    /// Spoils every request of this kind until [`Self::heal`].
    pub fn fail_always(&self, operation: Operation, fault: Fault) {
        self.account().lasting_faults.insert(operation, fault);
    }

    /// Ends every [`Fault`]. The [`Rules`] stay.
    pub fn heal(&self) {
        let mut account = self.account();
        account.next_faults.clear();
        account.lasting_faults.clear();
    }

    /// Revokes the personal token, and gives the one that replaces it.
    pub fn replace_token(&self) -> String {
        self.account().personal_token = format!("ghp_{}", auth::random_text(36));
        self.token()
    }

    /// Makes every installation token that has been minted so far worthless.
    pub fn expire_app_tokens(&self) {
        self.account().app_tokens.clear();
    }

    /// Every request so far, in order of arrival.
    pub fn log(&self) -> Vec<Exchange> {
        self.account().log.clone()
    }

    /// How many requests of this kind have arrived.
    pub fn count(&self, operation: Operation) -> usize {
        self.account().log.iter().filter(|exchange| exchange.operation == operation).count()
    }

    pub fn repositories(&self) -> Vec<Hosted> {
        self.account().repositories.values().cloned().collect()
    }

    /// Panics if there is none.
    pub fn repository(&self, full_name: &str) -> Hosted {
        self.account().named(full_name).unwrap_or_else(|| panic!("GitHub has no {full_name}")).clone()
    }

    /// The bare repository.
    pub fn bare(&self, full_name: &str) -> PathBuf {
        self.repository(full_name).path
    }

    /// Makes a private repository as its owner would, with no marker.
    pub fn create(&self, full_name: &str) -> Hosted {
        self.account().create(full_name, None, true)
    }

    /// The old name redirects until it is used again.
    pub fn rename(&self, full_name: &str, new_full_name: &str) {
        let id = self.edit(full_name, |hosted| hosted.full_name = new_full_name.to_owned());
        self.account().redirects.insert(full_name.to_ascii_lowercase(), id);
    }

    pub fn delete(&self, full_name: &str) {
        let id = self.repository(full_name).id;
        self.account().repositories.remove(&id);
    }

    /// Deletes the repository and makes another of the same name.
    pub fn replace(&self, full_name: &str) -> Hosted {
        self.delete(full_name);
        self.create(full_name)
    }

    pub fn set_archived(&self, full_name: &str, archived: bool) {
        self.edit(full_name, |hosted| hosted.archived = archived);
    }

    /// `private`, `internal` or `public`.
    pub fn set_visibility(&self, full_name: &str, visibility: &'static str) {
        self.edit(full_name, |hosted| hosted.visibility = visibility);
    }

    fn edit(&self, full_name: &str, change: impl FnOnce(&mut Hosted)) -> u64 {
        let id = self.repository(full_name).id;
        self.account().repositories.entry(id).and_modify(change);
        id
    }

    fn env_with<const N: usize>(&self, more: [(&str, String); N]) -> Vec<(String, String)> {
        let forge = [("BERTH_FORGE", "github".to_owned()), ("BERTH_FORGE_URL", self.url())];
        forge.into_iter().chain(more).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        account::lock(&self.account)
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// The environment in which git sends this HTTP Basic credential and asks for no other.
pub fn git_env(user: &str, password: &str) -> Vec<(String, String)> {
    let header = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    [
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_0", &header),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()))
    .into()
}
