//! Who is calling, and the extractors by which a handler says who may.
//!
//! What the caller may not know of is a 404. What it may know of and not do is a 403.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{StatusCode, request::Parts},
};
use berth_protocol::{
    ProjectId,
    api::{Actor, ActorKind, Role},
};

use super::{Api, problem::ApiError};
use crate::{
    clock,
    project::DEFAULT_OWNER,
    store::{Bearer, Grant, KeyRecord, Store, Whose},
};

/// How often a stream looks whether its key was revoked, which any replica may have done.
const REVOCATION_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Caller {
    /// `None` for the operator key.
    bearer: Option<Arc<Bearer>>,
    store: Store,
    pub(super) notes: Arc<Notes>,
}

/// What the audit log learns while the request is handled.
#[derive(Default)]
pub struct Notes {
    pub concerns: OnceLock<Whose>,
    pub made: OnceLock<String>,
}

/// The projects that a caller may know of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    All,
    Application(String),
    Owner(String),
    Project(ProjectId),
}

/// Why a key or a token no longer counts. It converts into the [`ApiError`] that says so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Expired,
    Revoked,
}

impl Caller {
    pub(super) fn new(bearer: Option<Bearer>, store: Store) -> Self {
        Self { bearer: bearer.map(Arc::new), store, notes: Arc::default() }
    }

    /// `None` for the operator key.
    pub fn key(&self) -> Option<&KeyRecord> {
        self.bearer.as_ref().map(|bearer| &bearer.key)
    }

    pub fn scope(&self) -> Scope {
        match self.key().map(|key| key.grant.clone()) {
            None | Some(Grant::OperatorToken { .. }) => Scope::All,
            Some(Grant::ApplicationKey { application }) => Scope::Application(application),
            Some(Grant::OwnerKey { owner } | Grant::OwnerToken { owner }) => Scope::Owner(owner),
            Some(Grant::ProjectToken { project, .. }) => Scope::Project(project),
        }
    }

    pub fn actor(&self) -> Actor {
        let operator = || Actor { kind: ActorKind::Operator, id: "operator".into(), name: "operator".into() };
        let Some(Bearer { key, holder_name, .. }) = self.bearer.as_deref() else { return operator() };
        let (kind, id, name) = match &key.grant {
            Grant::OperatorToken { .. } => return operator(),
            Grant::ApplicationKey { application } => (ActorKind::Application, application, holder_name),
            Grant::OwnerKey { owner } | Grant::OwnerToken { owner } => (ActorKind::Owner, owner, holder_name),
            Grant::ProjectToken { subject, .. } => {
                (ActorKind::Person, subject, key.name.as_ref().unwrap_or(subject))
            }
        };
        Actor { kind, id: id.clone(), name: name.clone() }
    }

    /// Its own owner and application, so far as it has them.
    pub fn whose(&self) -> Whose {
        Whose {
            application: self.bearer.as_ref().and_then(|bearer| bearer.application.clone()),
            owner: self.key().and_then(|key| key.grant.owner()).map(str::to_owned),
        }
    }

    /// Whether it is, or stands above or below, that owner.
    pub fn knows(&self, whose: &Whose) -> bool {
        match self.scope() {
            Scope::All => true,
            Scope::Application(application) => whose.application == Some(application),
            Scope::Owner(_) | Scope::Project(_) => whose.owner == self.whose().owner,
        }
    }

    /// Tells the audit log the id of what the request created.
    pub fn made(&self, id: &str) {
        let _ = self.notes.made.set(id.to_owned());
    }

    /// Tells the audit log whom the request concerns. [`Self::act_for`] and [`Self::act_in`] do so too.
    pub fn concerns(&self, whose: Whose) {
        let _ = self.notes.concerns.set(whose);
    }

    /// Fails for a token, which must leave nothing behind that acts for longer than it does.
    pub fn lasting(&self) -> Result<(), ApiError> {
        match self.key().and_then(|key| key.expires_at) {
            Some(_) if self.scope() == Scope::All => {
                Err(forbidden("A token may not do this. Use the operator key."))
            }
            Some(_) => {
                Err(forbidden("A token may not do this. Use a key of the owner or of its application."))
            }
            None => Ok(()),
        }
    }

    /// [`Self::lasting`], but an operator token passes: the dashboard manages keys and forge accounts with one.
    pub fn over_credentials(&self) -> Result<(), ApiError> {
        if self.scope() == Scope::All { Ok(()) } else { self.lasting() }
    }

    /// Fails for a project token.
    pub fn beyond_project(&self) -> Result<(), ApiError> {
        match self.scope() {
            Scope::Project(_) => {
                Err(forbidden("A project token reaches only its project. Use the owner's key."))
            }
            _ => Ok(()),
        }
    }

    /// Fails unless it may act for that owner.
    pub async fn act_for(&self, owner: &str) -> Result<(), ApiError> {
        let whose = if is_id(owner) { self.store.whose_owner(owner).await? } else { None };
        self.concerns(whose.filter(|whose| self.knows(whose)).ok_or_else(no_such_owner)?);
        self.beyond_project()
    }

    /// The owner of what it creates: the one that it names, or else its own.
    pub async fn owner_for(&self, named: Option<String>) -> Result<String, ApiError> {
        self.beyond_project()?;
        let owner = match (named, self.scope()) {
            (Some(owner), _) | (None, Scope::Owner(owner)) => owner,
            (None, Scope::All) => DEFAULT_OWNER.to_owned(),
            (None, _) => {
                return Err(ApiError::invalid(
                    "An application must give `owner`, the id of one of its owners.",
                ));
            }
        };
        self.act_for(&owner).await?;
        Ok(owner)
    }

    /// Fails unless it has at least that role in the project. Whoever acts for its owner is an admin.
    pub async fn act_in(&self, id: &ProjectId, needed: Role) -> Result<(), ApiError> {
        match self.key().map(|key| &key.grant) {
            Some(Grant::ProjectToken { project, .. }) if project != id => Err(ApiError::no_such_project()),
            Some(Grant::ProjectToken { role, .. }) if role.includes(needed) => Ok(()),
            Some(Grant::ProjectToken { role, .. }) => Err(forbidden(format!(
                "This takes the role `{}`, and the token has `{}`. Ask for a token with that role.",
                needed.as_str(),
                role.as_str()
            ))),
            _ => {
                let whose = self.store.whose_project(id).await?;
                self.concerns(whose.filter(|whose| self.knows(whose)).ok_or_else(ApiError::no_such_project)?);
                Ok(())
            }
        }
    }

    /// Ready once its key or token has expired or is revoked. An outage of the store ends nothing.
    pub fn ended(&self) -> impl Future<Output = Ended> + Send + use<> {
        let caller = self.clone();
        async move {
            let Some(key) = caller.key() else { return std::future::pending().await };
            let expiry = async {
                let Some(time) = key.expires_at else { return std::future::pending().await };
                tokio::time::sleep(clock::between(clock::now(), time)).await;
            };
            let revocation = async {
                loop {
                    tokio::time::sleep(REVOCATION_CHECK).await;
                    if matches!(caller.store.key(&key.id).await, Ok(None)) {
                        break;
                    }
                }
            };
            tokio::select! {
                () = expiry => Ended::Expired,
                () = revocation => Ended::Revoked,
            }
        }
    }
}

impl From<Ended> for ApiError {
    fn from(ended: Ended) -> Self {
        let (code, detail) = match ended {
            Ended::Expired => ("token_expired", "The token has expired. Ask for a new one."),
            Ended::Revoked => {
                ("key_revoked", "The key or token was revoked, or expired long ago. Ask for a new one.")
            }
        };
        Self::new(StatusCode::UNAUTHORIZED, code, detail)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let unguarded =
            || ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", "This route takes no key.");
        parts.extensions.get::<Self>().cloned().ok_or_else(unguarded)
    }
}

/// The caller is the operator.
pub struct Operator;

impl FromRequestParts<Arc<Api>> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        match Caller::from_request_parts(parts, api).await?.scope() {
            Scope::All => Ok(Self),
            _ => Err(forbidden("Only the operator may do this.")),
        }
    }
}

/// The path's `{owner}`, for which the caller may act.
pub struct ForOwner(pub String);

impl FromRequestParts<Arc<Api>> for ForOwner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let owner = parameter(parts, "owner").await.ok_or_else(no_such_owner)?;
        Caller::from_request_parts(parts, api).await?.act_for(&owner).await?;
        Ok(Self(owner))
    }
}

macro_rules! project_extractor {
    ($(#[$doc:meta])* $name:ident, $role:ident) => {
        $(#[$doc])*
        pub struct $name(pub ProjectId);

        impl FromRequestParts<Arc<Api>> for $name {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
                let id = parameter(parts, "id").await.and_then(|id| id.parse().ok());
                let id = id.ok_or_else(ApiError::no_such_project)?;
                Caller::from_request_parts(parts, api).await?.act_in(&id, Role::$role).await?;
                Ok(Self(id))
            }
        }
    };
}

project_extractor!(
    /// The path's project, in which the caller is at least a viewer.
    Viewing, Viewer
);
project_extractor!(
    /// The path's project, in which the caller is at least a member.
    Working, Member
);
project_extractor!(
    /// The path's project, in which the caller is an admin.
    Managing, Admin
);

pub async fn parameter(parts: &mut Parts, name: &str) -> Option<String> {
    let parameters = RawPathParams::from_request_parts(parts, &()).await.ok()?;
    parameters.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
}

/// Whether the text could be an id. A key is too long for one, and PostgreSQL fails on a NUL.
pub fn is_id(text: &str) -> bool {
    (1..=48).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn forbidden(detail: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "forbidden", detail)
}

pub fn no_such_owner() -> ApiError {
    let detail = "There is no such owner. GET /v1/owners lists those that this key acts for.";
    ApiError::new(StatusCode::NOT_FOUND, "owner_not_found", detail)
}
