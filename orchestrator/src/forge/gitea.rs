//! Gitea and Forgejo, which have the same API.

use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode, header};
use reqwest::redirect::Policy;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};

use super::{
    Credential, Forge, ForgeError, Repository, Trouble,
    hold::Hold,
    rest::{self, Described, Identity, Reply},
    token::Followed,
};
use crate::config::GiteaForge;

pub struct Gitea {
    client: reqwest::Client,
    base: String,
    token: Followed,
    organisation: Option<String>,
    actions: bool,
    login: OnceCell<String>,
    /// Gitea answers simultaneous creations of one name with a server error.
    creating: Mutex<()>,
    /// Gitea has no rate limit, but a proxy before it may.
    limit: Hold,
}

#[async_trait]
impl Forge for Gitea {
    async fn create(&self, name: &str, marker: &str) -> Result<Repository, ForgeError> {
        super::check_request(name, marker)?;
        let owner = self.owner().await?;
        let _turn = rest::turn(&self.creating).await?;
        let found = match self.look(owner, name, marker).await? {
            Some(found) => found,
            None => self.post(owner, name, marker).await?,
        };
        let repository = found.repository(&self.base)?;
        rest::check_new(&repository)?;
        if found.has_actions && !self.actions {
            self.turn_actions_off(&repository).await?;
        }
        Ok(repository)
    }

    async fn find(&self, full_name: &str) -> Result<Repository, ForgeError> {
        rest::check_full_name(full_name)?;
        self.get(full_name).await?.ok_or_else(|| ForgeError::not_found(full_name))?.repository(&self.base)
    }

    /// Asks by name, which Gitea redirects after a rename. Its ids count up from 1, so once a
    /// server has been rebuilt, asking by id would find somebody else's repository.
    async fn inspect(&self, known: &Repository) -> Result<Repository, ForgeError> {
        let found =
            self.get(&known.full_name).await?.map(|found| found.repository(&self.base)).transpose()?;
        found.filter(|found| found.id == known.id).ok_or_else(|| ForgeError::missing(known))
    }

    async fn credential(&self, repository: &Repository) -> Result<Option<Credential>, ForgeError> {
        rest::check_clone_url(&self.base, &repository.clone_url)?;
        // Gitea ignores the user's name when the password is a token.
        Ok(Some(Credential { user: "x-access-token".into(), password: self.token.current().await }))
    }

    async fn check(&self) -> Result<String, ForgeError> {
        let login = self.fetch_login().await?;
        let owner = self.organisation.as_ref().unwrap_or(&login);
        if let Some(organisation) = &self.organisation {
            self.check_membership(&login, organisation).await?;
        }
        // Gitea does not list a token's scopes, but checks them before it finds that a request is
        // void: the first of these has no name, and the second a name that is reserved.
        for (method, route, void, action) in [
            (Method::POST, self.creation_route(), StatusCode::UNPROCESSABLE_ENTITY, "create repositories"),
            (Method::PATCH, format!("/repos/{owner}/-"), StatusCode::NOT_FOUND, "write to repositories"),
        ] {
            let reply = self.send(method, &route, Some(json!({}))).await?;
            if reply.status != void {
                return Err(reply.error(action));
            }
        }
        Ok(format!("private repositories of {owner} at {}", self.base))
    }
}

impl Gitea {
    pub fn new(settings: &GiteaForge) -> anyhow::Result<Self> {
        let base = rest::base(&settings.url)?;
        let origin = settings.url.origin();
        let same_origin = Policy::custom(move |attempt| {
            if attempt.url().origin() == origin && attempt.previous().len() <= 5 {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        Ok(Self {
            client: rest::client(same_origin)?,
            base: format!("{}/api/v1", base.strip_suffix("/api/v1").unwrap_or(&base)),
            token: Followed::new(&settings.token)?,
            organisation: rest::organisation(settings.organisation.as_deref())?,
            actions: settings.actions,
            login: OnceCell::new(),
            creating: Mutex::new(()),
            limit: Hold::new("The forge is limiting Berth's requests", Duration::from_secs(10)),
        })
    }

    /// Whose the token is, if it will do.
    pub async fn identify(&self) -> Result<Identity, ForgeError> {
        self.check().await?;
        let user = self.send(Method::GET, "/user", None).await?;
        let login = rest::login(&user)?;
        let id = match &self.organisation {
            None => rest::account_id(&user, &login)?,
            Some(name) => {
                rest::account_id(&self.send(Method::GET, &format!("/orgs/{name}"), None).await?, name)?
            }
        };
        Ok(Identity { id, login, warning: None })
    }

    async fn owner(&self) -> Result<&String, ForgeError> {
        match &self.organisation {
            Some(organisation) => Ok(organisation),
            None => self.login.get_or_try_init(|| self.fetch_login()).await,
        }
    }

    async fn fetch_login(&self) -> Result<String, ForgeError> {
        rest::login(&self.send(Method::GET, "/user", None).await?)
    }

    async fn check_membership(&self, login: &str, organisation: &str) -> Result<(), ForgeError> {
        #[derive(Deserialize)]
        struct Permissions {
            can_create_repository: bool,
        }
        let reply =
            self.send(Method::GET, &format!("/users/{login}/orgs/{organisation}/permissions"), None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Err(rest::no_such_owner(organisation));
        }
        if reply.json::<Permissions>("read the token's rights in the organisation")?.can_create_repository {
            return Ok(());
        }
        let detail =
            format!("{login} may not create repositories in {organisation}. Add it to a team that may.");
        Err(ForgeError::new(Trouble::Forbidden, detail))
    }

    async fn get(&self, full_name: &str) -> Result<Option<Described>, ForgeError> {
        let reply = self.send(Method::GET, &format!("/repos/{full_name}"), None).await?;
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
        let body = json!({ "name": name, "description": marker, "private": true, "default_branch": "main" });
        let reply = self.send(Method::POST, &self.creation_route(), Some(body)).await?;
        match reply.status {
            StatusCode::CONFLICT => {
                self.look(owner, name, marker).await?.ok_or_else(|| rest::unseen(&format!("{owner}/{name}")))
            }
            StatusCode::NOT_FOUND => Err(rest::no_such_owner(owner)),
            _ => reply.json(&format!("create the repository {owner}/{name}")),
        }
    }

    fn creation_route(&self) -> String {
        self.organisation.as_ref().map_or("/user/repos".into(), |name| format!("/orgs/{name}/repos"))
    }

    async fn turn_actions_off(&self, repository: &Repository) -> Result<(), ForgeError> {
        let name = &repository.full_name;
        let reply = self
            .send(Method::PATCH, &format!("/repos/{name}"), Some(json!({ "has_actions": false })))
            .await?;
        if reply.json::<Described>(&format!("turn Actions off in {name}"))?.has_actions {
            let detail = format!(
                "Actions stayed on in {name}. Turn them off there, or allow them with BERTH_FORGE_ACTIONS."
            );
            return Err(ForgeError::new(Trouble::Forbidden, detail));
        }
        Ok(())
    }

    async fn send(&self, method: Method, route: &str, body: Option<Value>) -> Result<Reply, ForgeError> {
        self.limit.check()?;
        let token = self.token.current().await;
        let mut request = self
            .client
            .request(method, format!("{}{route}", self.base))
            .header(header::USER_AGENT, rest::USER_AGENT)
            .header(header::AUTHORIZATION, rest::authorization("token", &token)?);
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await.map_err(|error| rest::unanswered(&self.base, &error))?;
        let reply = Reply::read(&self.base, response, &token).await?;
        if reply.status == StatusCode::TOO_MANY_REQUESTS {
            return Err(self.limit.impose(reply.retry_after()));
        }
        self.limit.forgive();
        Ok(reply)
    }
}
