//! Reading agents' permission requests, and deciding them.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::{
    ApprovalId, RequestId,
    api::{Approval, ApprovalState, Approver, Decide, Decision, Page},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Shared,
    access::{Caller, Managing, Scope, Viewing, forbidden},
    extract::{Body, Nothing, Part, Query},
    paging::{self, Listed},
    problem::ApiError,
};
use crate::clock;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    state: Option<ApprovalState>,
    request_id: Option<RequestId>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1 to 500; 100 by default.
    limit: Option<u64>,
}

/// List a project's approvals, oldest first
///
/// It has those that a rule decided too.
#[utoipa::path(get, path = "/v1/projects/{id}/approvals", tag = "agents", params(("id" = String, Path), Listing),
    responses((status = 200, description = "A page of approvals.", body = Page<Approval>)))]
pub async fn list_approvals(
    State(api): Shared,
    Viewing(id): Viewing,
    Query(listing): Query<Listing>,
) -> Listed<Approval> {
    if listing.state == Some(ApprovalState::Unknown) {
        return Err(ApiError::invalid("`state` must be one of pending, allowed, denied, withdrawn."));
    }
    let slice = paging::slice(listing.cursor, listing.limit)?;
    let approvals = api.store.approvals(&id, listing.state, listing.request_id.as_ref(), &slice).await?;
    Ok(paging::page(approvals, &slice, |approval| (approval.created_at, approval.id.as_str())))
}

/// Read an approval
#[utoipa::path(get, path = "/v1/projects/{id}/approvals/{approval}", tag = "agents",
    params(("id" = String, Path), ("approval" = String, Path)),
    responses((status = 200, description = "The approval.", body = Approval)))]
pub async fn get_approval(
    State(api): Shared,
    Viewing(id): Viewing,
    Part(approval): Part,
    _: Query<Nothing>,
) -> Result<Json<Approval>, ApiError> {
    api.store.approval(&id, &approval_id(&approval)?).await?.map(Json).ok_or_else(no_such_approval)
}

/// Allow or deny what an agent asks for
///
/// The first decision stands. The same one again changes nothing, and the other is a 409. Its `needs` says
/// who may allow it.
#[utoipa::path(post, path = "/v1/projects/{id}/approvals/{approval}", tag = "agents", request_body = Decide,
    params(("id" = String, Path), ("approval" = String, Path)),
    responses((status = 200, description = "The approval.", body = Approval)))]
pub async fn decide_approval(
    State(api): Shared,
    Managing(id): Managing,
    caller: Caller,
    Part(approval): Part,
    _: Query<Nothing>,
    Body(decide): Body<Decide>,
) -> Result<Json<Approval>, ApiError> {
    let (wanted, word) = match decide.decision {
        Decision::Allow => (ApprovalState::Allowed, "allow"),
        _ => (ApprovalState::Denied, "deny"),
    };
    // The audit log's target then ends in the decision.
    caller.made(word);
    let approval = approval_id(&approval)?;
    if wanted == ApprovalState::Allowed {
        check_approver(&api.store.approval(&id, &approval).await?.ok_or_else(no_such_approval)?, &caller)?;
    }
    let approval = api.store.decide(&id, &approval, wanted, caller.actor(), clock::now()).await?;
    let approval = approval.ok_or_else(no_such_approval)?;
    api.signals.happened(&id);
    let (code, detail) = match approval.state {
        state if state == wanted => return Ok(Json(approval)),
        ApprovalState::Allowed => {
            ("already_decided", "It has been allowed already. To stop it, cancel its request.")
        }
        ApprovalState::Denied => {
            ("already_decided", "It has been denied already. Send the agent a new request.")
        }
        _ => ("approval_withdrawn", "Its request has ended, so there is nothing left to decide."),
    };
    Err(ApiError::new(StatusCode::CONFLICT, code, detail))
}

fn check_approver(approval: &Approval, caller: &Caller) -> Result<(), ApiError> {
    match approval.permission.needs {
        Approver::Admin => Ok(()),
        Approver::Owner if matches!(caller.scope(), Scope::Project(_)) => {
            Err(forbidden("Only the paired machine's owner may allow this. Use the owner's key or token."))
        }
        Approver::Owner => Ok(()),
        _ if approval.state != ApprovalState::Pending => Ok(()),
        _ => {
            let detail =
                "The paired machine takes this only from its own keyboard. Run `berthd approvals` there.";
            Err(ApiError::new(StatusCode::CONFLICT, "approve_at_machine", detail))
        }
    }
}

fn approval_id(text: &str) -> Result<ApprovalId, ApiError> {
    text.parse().map_err(|_| no_such_approval())
}

fn no_such_approval() -> ApiError {
    let detail = "The project has no such approval. GET its /approvals to list them.";
    ApiError::new(StatusCode::NOT_FOUND, "approval_not_found", detail)
}
