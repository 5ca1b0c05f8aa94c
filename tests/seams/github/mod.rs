//! GitHub's traps, set by the stand-in.

mod app;
mod creation;
mod limits;
mod openapi;
mod pushes;
mod smoke;

use std::{ops::Deref, sync::Arc};

use berth_harness::github::{APP_ID, GitHub, ORGANISATION};
use berth_orchestrator::{
    config::{ForgeSettings, GitHubAuth, GitHubForge},
    forge::{self, Forge},
};

/// Whose repositories, and with which credential.
#[derive(Debug, Clone, Copy)]
pub enum Account {
    User,
    Organisation,
    App,
}

/// The stand-in. When a test ends, all that it heard and said is checked against GitHub's
/// OpenAPI description.
pub struct StandIn(GitHub);

impl StandIn {
    pub fn start() -> Self {
        Self(GitHub::start())
    }

    pub fn settings(&self, account: Account) -> GitHubForge {
        GitHubForge {
            url: self.url().parse().unwrap(),
            auth: match account {
                Account::App => GitHubAuth::App { id: APP_ID, key: self.app_key().into() },
                _ => GitHubAuth::Token(self.token().into()),
            },
            organisation: (!matches!(account, Account::User)).then(|| ORGANISATION.to_owned()),
            actions: false,
        }
    }
}

impl Deref for StandIn {
    type Target = GitHub;

    fn deref(&self) -> &GitHub {
        &self.0
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for exchange in self.log().iter().filter(|exchange| !exchange.is_git()) {
                openapi::check(exchange)
                    .unwrap_or_else(|why| panic!("{} {}: {why}", exchange.method, exchange.path));
            }
        }
    }
}

fn start(account: Account) -> (StandIn, Arc<dyn Forge>) {
    let github = StandIn::start();
    let forge = connect(github.settings(account));
    (github, forge)
}

fn connect(settings: GitHubForge) -> Arc<dyn Forge> {
    forge::connect(&ForgeSettings::GitHub(settings)).unwrap()
}
