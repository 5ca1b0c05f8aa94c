//! Connecting credentials to all of an owner's projects.

use axum::{Json, extract::State, http::StatusCode};
use berth_protocol::api::{Credential, Page, PutCredential};

use super::{
    Api, Shared,
    access::ForOwner,
    extract::{Body, Nothing, Part, Query},
    problem::ApiError,
    validate,
};
use crate::credentials::Variables;

/// List an owner's credentials
///
/// Their values are never read back.
#[utoipa::path(get, path = "/v1/owners/{owner}/credentials", tag = "access", params(("owner" = String, Path)),
    responses((status = 200, description = "All of them, in one page.", body = Page<Credential>)))]
pub async fn list_owner_credentials(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    _: Query<Nothing>,
) -> Result<Json<Page<Credential>>, ApiError> {
    let names = api.store.owner_credentials(&owner).await?.into_keys();
    Ok(Json(Page {
        items: names.map(|name| Credential { name, persist: true }).collect(),
        next_cursor: None,
    }))
}

/// Connect a credential to all of an owner's projects
///
/// It is a variable of the processes that start from now on, in open projects too, and is masked in all
/// that is saved. A project's own variable or credential of the same name comes first.
#[utoipa::path(put, path = "/v1/owners/{owner}/credentials/{name}", tag = "access",
    params(("owner" = String, Path), ("name" = String, Path)), request_body = PutCredential,
    responses((status = 200, description = "It is connected.", body = Credential)))]
pub async fn put_owner_credential(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    Part(name): Part,
    _: Query<Nothing>,
    Body(credential): Body<PutCredential>,
) -> Result<Json<Credential>, ApiError> {
    if credential.persist == Some(false) {
        return Err(ApiError::invalid(
            "An owner's credential lasts until it is removed. Leave `persist` out, or connect it to a project.",
        ));
    }
    edit(&api, &owner, |variables| {
        variables.insert(name.clone(), credential.value.clone());
        validate::credential(&name, &credential.value, variables.len())?;
        validate::owner_credentials(variables)
    })
    .await?;
    Ok(Json(Credential { name, persist: true }))
}

/// Remove an owner's credential
///
/// Processes that run keep it, so it stays masked in each open project until that closes.
#[utoipa::path(delete, path = "/v1/owners/{owner}/credentials/{name}", tag = "access",
    params(("owner" = String, Path), ("name" = String, Path)), responses((status = 204, description = "It is removed.")))]
pub async fn delete_owner_credential(
    State(api): Shared,
    ForOwner(owner): ForOwner,
    Part(name): Part,
    _: Query<Nothing>,
) -> Result<StatusCode, ApiError> {
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, "credential_not_found", "The owner has no such credential.");
    edit(&api, &owner, |variables| variables.remove(&name).map(drop).ok_or_else(missing)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn edit(
    api: &Api,
    owner: &str,
    change: impl FnOnce(&mut Variables) -> Result<(), ApiError>,
) -> Result<(), ApiError> {
    for project in api.store.edit_owner_credentials(owner, change).await?? {
        api.signals.changed(&project);
    }
    Ok(())
}
