//! GitHub and GitHub Enterprise, with a personal token or as an App.

mod api;
mod app;
mod identity;
mod oauth;

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::Context;
use async_trait::async_trait;
use http::StatusCode;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

pub use self::oauth::OAuth;
use self::{
    api::{Api, Call},
    app::{App, Scope},
};
use super::{
    Budget, Credential, Forge, ForgeError, Repository, Trouble,
    rest::{self, Described, Reply},
    token::Followed,
};
use crate::config::{GitHubAuth, GitHubForge};

/// How many repositories' last descriptions are kept for conditional requests.
const REMEMBERED: usize = 10_000;

pub struct GitHub {
    api: Api,
    auth: Auth,
    organisation: Option<String>,
    actions: bool,
    login: OnceCell<String>,
    /// One creation at a time, so that when one meets the throttle the rest are not sent.
    creating: tokio::sync::Mutex<()>,
    seen: Mutex<HashMap<u64, Seen>>,
}

enum Auth {
    Token(Followed),
    App(App),
}

#[derive(Clone)]
struct Seen {
    etag: String,
    repository: Repository,
}

#[async_trait]
impl Forge for GitHub {
    async fn create(&self, name: &str, marker: &str) -> Result<Repository, ForgeError> {
        super::check_request(name, marker)?;
        let owner = self.owner().await?;
        let _turn = rest::turn(&self.creating).await?;
        let found = match self.look(owner, name, marker).await? {
            Some(found) => found,
            None => self.post(owner, name, marker).await?,
        };
        let repository = found.repository(&self.api.base)?;
        rest::check_new(&repository)?;
        // Also when adopting: the call that created it may have died before this step.
        if !self.actions {
            self.turn_actions_off(&repository).await?;
        }
        Ok(repository)
    }

    async fn find(&self, full_name: &str) -> Result<Repository, ForgeError> {
        rest::check_full_name(full_name)?;
        let mut found = self.get(full_name).await?;
        // A token may not reach a repository that was made, or given to the App, after it was minted.
        if let (None, Auth::App(app)) = (&found, &self.auth) {
            app.forget(Scope::Account);
            found = self.get(full_name).await?;
        }
        found.ok_or_else(|| ForgeError::not_found(full_name))?.repository(&self.api.base)
    }

    async fn inspect(&self, known: &Repository) -> Result<Repository, ForgeError> {
        let id = id_of(known)?;
        let seen = self.seen().get(&id).cloned();
        let call =
            Call::get(format!("/repositories/{id}")).unless_still(seen.as_ref().map(|seen| &*seen.etag));
        // With the token that git is about to be given, so that a dead one is replaced first.
        let reply = self.send(Scope::Repository(id), call).await?;
        let found = match (reply.status, seen) {
            (StatusCode::NOT_MODIFIED, Some(seen)) => seen.repository,
            (StatusCode::NOT_FOUND, _) => return Err(ForgeError::missing(known)),
            _ => {
                let described: Described =
                    reply.json(&format!("look up the repository {}", known.full_name))?;
                let found = described.repository(&self.api.base)?;
                self.remember(id, &reply, &found);
                found
            }
        };
        // An id that was recorded on another forge means some other repository on this one.
        let related = found.full_name == known.full_name || host_of(&found) == host_of(known);
        if found.id == known.id && related { Ok(found) } else { Err(ForgeError::missing(known)) }
    }

    async fn credential(&self, repository: &Repository) -> Result<Option<Credential>, ForgeError> {
        rest::check_clone_url(&self.api.base, &repository.clone_url)?;
        let password = self.token(Scope::Repository(id_of(repository)?)).await?;
        Ok(Some(Credential { user: "x-access-token".into(), password }))
    }

    async fn check(&self) -> Result<String, ForgeError> {
        let caveat = match &self.auth {
            Auth::App(app) => app.check(&self.api, self.actions).await?,
            Auth::Token(_) => self.check_token().await?,
        };
        let place = format!("private repositories of {} at {}", self.owner().await?, self.api.base);
        Ok(caveat.map_or(place.clone(), |caveat| format!("{place} ({caveat})")))
    }

    fn budget(&self) -> Option<Budget> {
        self.api.budget()
    }
}

impl GitHub {
    pub fn new(settings: &GitHubForge) -> anyhow::Result<Self> {
        let organisation = rest::organisation(settings.organisation.as_deref())?;
        let auth = match &settings.auth {
            GitHubAuth::Token(token) => Auth::Token(Followed::new(token)?),
            GitHubAuth::App { id, key } => {
                let organisation = organisation.as_deref().context(
                    "a GitHub App cannot create repositories in a personal account; set BERTH_FORGE_ORG, or use a token",
                )?;
                Auth::App(App::new(*id, key, organisation)?)
            }
        };
        Ok(Self {
            api: Api::new(&settings.url)?,
            auth,
            organisation,
            actions: settings.actions,
            login: OnceCell::new(),
            creating: tokio::sync::Mutex::new(()),
            seen: Mutex::default(),
        })
    }

    async fn owner(&self) -> Result<&String, ForgeError> {
        let fetch = || async { rest::login(&self.send(Scope::Account, Call::get("/user")).await?) };
        match &self.organisation {
            Some(organisation) => Ok(organisation),
            None => self.login.get_or_try_init(fetch).await,
        }
    }

    async fn get(&self, full_name: &str) -> Result<Option<Described>, ForgeError> {
        let reply = self.send(Scope::Account, Call::get(format!("/repos/{full_name}"))).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        reply.json(&format!("look up the repository {full_name}")).map(Some)
    }

    async fn look(&self, owner: &str, name: &str, marker: &str) -> Result<Option<Described>, ForgeError> {
        let full_name = format!("{owner}/{name}");
        self.get(&full_name).await?.map_or(Ok(None), |found| found.adopt(&full_name, marker))
    }

    async fn post(&self, owner: &str, name: &str, marker: &str) -> Result<Described, ForgeError> {
        self.api.creations().check()?;
        let route =
            self.organisation.as_ref().map_or("/user/repos".into(), |name| format!("/orgs/{name}/repos"));
        let body = json!({ "name": name, "description": marker, "private": true, "auto_init": false });
        let outcome = self.api.send(&self.token(Scope::Account).await?, Call::post(route, body)).await;
        let exists = outcome.as_ref().is_ok_and(|reply| reply.says("name already exists"));
        if let Auth::App(app) = &self.auth {
            match &outcome {
                Ok(reply) if reply.status.is_client_error() && !exists => {
                    app.excuse(Scope::Account, reply)?
                }
                Err(error) if error.trouble == Trouble::RateLimited => {}
                // The repository may exist now, and a token may not reach one younger than itself.
                _ => app.forget(Scope::Account),
            }
        }
        let reply = outcome?;
        if exists {
            return self
                .look(owner, name, marker)
                .await?
                .ok_or_else(|| rest::unseen(&format!("{owner}/{name}")));
        }
        if reply.status == StatusCode::NOT_FOUND {
            return Err(rest::no_such_owner(owner));
        }
        let created = reply.json(&format!("create the repository {owner}/{name}"))?;
        self.api.creations().forgive();
        Ok(created)
    }

    /// Otherwise a workflow that an agent writes would run with the account's secrets and runners.
    async fn turn_actions_off(&self, repository: &Repository) -> Result<(), ForgeError> {
        let name = &repository.full_name;
        let call = Call::put(format!("/repos/{name}/actions/permissions"), json!({ "enabled": false }));
        let reply = self.send(Scope::Account, call).await?;
        match reply.status {
            StatusCode::NO_CONTENT => Ok(()),
            StatusCode::NOT_FOUND => Err(rest::unseen(name)),
            _ => {
                Err(reply.error(&format!("turn Actions off in {name}, which BERTH_FORGE_ACTIONS would skip")))
            }
        }
    }

    /// Checks what can be known of a personal token without using it, and says what cannot.
    async fn check_token(&self) -> Result<Option<&'static str>, ForgeError> {
        let user = self.send(Scope::Account, Call::get("/user")).await?;
        rest::login(&user)?;
        if let Some(organisation) = &self.organisation {
            let reply = self.send(Scope::Account, Call::get(format!("/orgs/{organisation}"))).await?;
            if reply.status == StatusCode::NOT_FOUND {
                return Err(rest::no_such_owner(organisation));
            }
            reply.json::<Value>(&format!("look up the organisation {organisation}"))?;
        }
        let Some(scopes) = user.header("x-oauth-scopes") else {
            return Ok(Some(
                "GitHub does not show a fine-grained token's permissions, so they are unchecked",
            ));
        };
        let has = |wanted| scopes.split(',').any(|scope| scope.trim() == wanted);
        if !has("repo") {
            return Err(ForgeError::new(Trouble::Forbidden, "The token lacks the `repo` scope. Add it."));
        }
        Ok((!has("workflow"))
            .then_some("the token lacks the `workflow` scope, so workflow files will be refused"))
    }

    async fn send(&self, scope: Scope, call: Call<'_>) -> Result<Reply, ForgeError> {
        let reply = self.api.send(&self.token(scope).await?, call).await?;
        if let Auth::App(app) = &self.auth {
            app.excuse(scope, &reply)?;
        }
        Ok(reply)
    }

    async fn token(&self, scope: Scope) -> Result<SecretString, ForgeError> {
        match &self.auth {
            Auth::Token(token) => Ok(token.current().await),
            Auth::App(app) => app.token(&self.api, scope).await,
        }
    }

    fn remember(&self, id: u64, reply: &Reply, repository: &Repository) {
        let Some(etag) = reply.header("etag") else { return };
        let mut seen = self.seen();
        // Starting afresh costs each live project one counted request.
        if seen.len() >= REMEMBERED {
            seen.clear();
        }
        seen.insert(id, Seen { etag: etag.to_owned(), repository: repository.clone() });
    }

    fn seen(&self) -> MutexGuard<'_, HashMap<u64, Seen>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn id_of(repository: &Repository) -> Result<u64, ForgeError> {
    repository.id.parse().map_err(|_| ForgeError::missing(repository))
}

fn host_of(repository: &Repository) -> Option<url::Origin> {
    Url::parse(&repository.clone_url).ok().map(|url| url.origin())
}
