//! Who is calling. A role and a revocation are checked later, under the project's lock.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION, request::Parts},
};
use berth_protocol::arbiter::{Claims, Standing};
use berth_service::clock;
use jiff::Timestamp;

use super::Api;
use crate::{denial::Denial, ledger::Caller};

const LONGEST_TOKEN: usize = 8 << 10;

/// A token for the project that the path names.
impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Denial;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Denial> {
        let Claims { exp, jti, standing, .. } = claims(api, &parts.headers).await?;
        let Standing::Holder { project, holder, role, request } = standing else {
            return Err(Denial::forbidden("This route takes a project token."));
        };
        let segments = RawPathParams::from_request_parts(parts, api).await.ok();
        if segments.as_ref().and_then(|all| all.iter().next()).is_none_or(|(_, id)| id != project.as_str()) {
            let detail = "There is no such project, or the token is another project's.";
            return Err(Denial::new(StatusCode::NOT_FOUND, "project_not_found", detail));
        }
        let expires_at = Timestamp::from_second(exp).unwrap_or(Timestamp::MAX);
        Ok(Self { project, holder, role, lease: jti, request, expires_at })
    }
}

/// The orchestrator's own token.
pub struct Orchestrator;

impl FromRequestParts<Arc<Api>> for Orchestrator {
    type Rejection = Denial;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Denial> {
        match claims(api, &parts.headers).await?.standing {
            Standing::Orchestrator => Ok(Self),
            Standing::Holder { .. } => Err(Denial::forbidden("This route is the orchestrator's.")),
        }
    }
}

async fn claims(api: &Api, headers: &HeaderMap) -> Result<Claims, Denial> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && token.len() <= LONGEST_TOKEN => {
            token
        }
        _ => {
            let detail = "Send a project token, as `Authorization: Bearer TOKEN`.";
            return Err(Denial::new(StatusCode::UNAUTHORIZED, "unauthorized", detail));
        }
    };
    let claims = api.keys.verify(token.trim()).await?;
    if claims.exp <= clock::now().as_second() {
        return Err(Denial::expired());
    }
    Ok(claims)
}
