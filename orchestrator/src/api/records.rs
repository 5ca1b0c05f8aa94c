//! Usage and the audit log.

use std::ops::Range;

use axum::{
    extract::{FromRequestParts, MatchedPath, RawPathParams, State},
    http::{StatusCode, request::Parts},
};
use berth_protocol::{
    ProjectId,
    api::{AuditEntry, Page, Usage},
};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Shared,
    access::{Caller, is_id},
    extract::Query,
    paging::{self, Listed},
    problem::ApiError,
    validate,
};
use crate::{
    clock, random,
    store::{Store, Whose},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Looking {
    owner: Option<String>,
    project: Option<ProjectId>,
    /// The period's first moment.
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    /// The first moment after it.
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Timestamp>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// List the lives of machines, oldest first
///
/// It has each machine that was an owner's at some time in the period, even if its project or its
/// owner has been deleted since.
#[utoipa::path(get, path = "/v1/usage", tag = "access", params(Looking),
    responses((status = 200, description = "A page of rows.", body = Page<Usage>)))]
pub async fn list_usage(State(api): Shared, caller: Caller, Query(looking): Query<Looking>) -> Listed<Usage> {
    let (whose, period) = (looking.whose(&caller)?, looking.period()?);
    let slice = paging::slice(looking.cursor, looking.limit)?;
    let rows = match whose {
        Some(whose) => {
            api.store.usage(&whose, looking.project.as_ref(), &period, &slice, clock::now()).await?
        }
        None => Vec::new(),
    };
    Ok(paging::page(rows, &slice, |row| (row.began_at, row.machine.as_str())))
}

/// List who did what, newest first
///
/// It has each request other than a GET that came with a good key, whether or not it succeeded.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(Looking),
    responses((status = 200, description = "A page of entries.", body = Page<AuditEntry>)))]
pub async fn list_audit(
    State(api): Shared,
    caller: Caller,
    Query(looking): Query<Looking>,
) -> Listed<AuditEntry> {
    let (whose, period) = (looking.whose(&caller)?, looking.period()?);
    let slice = paging::slice(looking.cursor, looking.limit)?;
    api.guard.settle().await;
    let entries = match whose {
        Some(whose) => api.store.audit(&whose, looking.project.as_ref(), &period, &slice).await?,
        None => Vec::new(),
    };
    Ok(paging::page(entries, &slice, |entry| (entry.at, &entry.id)))
}

impl Looking {
    /// `None` if one owner asks about another.
    fn whose(&self, caller: &Caller) -> Result<Option<Whose>, ApiError> {
        caller.beyond_project()?;
        self.owner.as_deref().map(|owner| validate::label("owner", owner, 200)).transpose()?;
        let own = caller.whose();
        Ok(match (own.owner, self.owner.clone()) {
            (Some(own), Some(asked)) if own != asked => None,
            (owner, asked) => Some(Whose { application: own.application, owner: owner.or(asked) }),
        })
    }

    fn period(&self) -> Result<Range<Timestamp>, ApiError> {
        let period = self.from.unwrap_or(Timestamp::MIN)..self.to.unwrap_or(Timestamp::MAX);
        match period.start > period.end {
            true => Err(ApiError::invalid("`from` must not be later than `to`.")),
            false => Ok(period),
        }
    }
}

/// A request's entry. It is written before the request is handled, so that nothing happens unrecorded.
pub struct Auditing {
    store: Store,
    caller: Caller,
    entry: AuditEntry,
}

impl Auditing {
    pub async fn begin(store: &Store, caller: &Caller, request: &mut Parts) -> Result<Self, ApiError> {
        let route = request.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
        let mut target = route.clone();
        for (name, value) in RawPathParams::from_request_parts(request, &()).await.iter().flatten() {
            // Any other text may be a secret that was put in the wrong place.
            if is_id(value) {
                target = target.replace(&format!("{{{name}}}"), value);
            }
        }
        let (own, now) = (caller.whose(), Timestamp::now());
        let entry = AuditEntry {
            // The nanoseconds keep the entries of one millisecond in order.
            id: format!("aud_{:08x}{}", now.subsec_nanosecond(), random::hex::<10>()),
            at: now,
            actor: caller.actor(),
            key: caller.key().map(|key| key.id.clone()),
            action: format!("{} {route}", request.method),
            target,
            owner: own.owner,
            status: None,
        };
        store.record_audit(&entry, own.application.as_deref()).await?;
        Ok(Self { store: store.clone(), caller: caller.clone(), entry })
    }

    pub async fn finish(self, status: StatusCode) {
        let Self { store, caller, entry } = self;
        let Whose { application, owner } =
            caller.notes.concerns.get().cloned().unwrap_or_else(|| caller.whose());
        let target = match caller.notes.made.get() {
            Some(id) => format!("{}/{id}", entry.target),
            None => entry.target.clone(),
        };
        let entry = AuditEntry { target, owner, status: Some(status.as_u16()), ..entry };
        if let Err(error) = store.record_audit(&entry, application.as_deref()).await {
            let (error, status) = (format!("{error:#}"), status.as_u16());
            tracing::warn!(
                entry = entry.id,
                status,
                error,
                "an entry of the audit log is left without its status"
            );
        }
    }
}
