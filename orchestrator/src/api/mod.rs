//! The public HTTP API. Its handlers record what is wanted and report what is; none touches the runtime.

mod checkpoints;
mod create;
mod credentials;
mod exec;
mod extract;
mod health;
mod output;
mod problem;
mod projects;
mod validate;
mod view;
mod wait;

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::{Method, StatusCode, header::AUTHORIZATION},
    middleware::{self, Next},
    response::Response,
};
use berth_protocol::api::Problem;
use problem::ApiError;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;
use utoipa::openapi::{
    ContentBuilder, OpenApi, Ref, ResponseBuilder,
    security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{config::Limits, gateway::Links, pusher::Pusher, signals::Signals, store::Store};

pub struct Api {
    pub store: Store,
    pub links: Arc<Links>,
    pub pusher: Arc<Pusher>,
    pub signals: Signals,
    pub limits: Limits,
    pub operator_key: SecretString,
    /// Cancelled when the server begins to shut down.
    pub stopping: CancellationToken,
}

type Shared = State<Arc<Api>>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Berth",
        description = "Disposable machines for coding agents, whose work outlives them in a private repository. \
                       A later release may add a field to an answer, or a value to an enum.",
        license(name = "Apache-2.0", identifier = "Apache-2.0"),
    ),
    components(schemas(Problem, berth_protocol::api::ExecOutput, berth_protocol::api::ExecExit)),
    security(("key" = [])),
)]
struct Document;

pub fn router(api: Arc<Api>) -> Router {
    let guarded = guarded_routes().route_layer(middleware::from_fn_with_state(api.clone(), authenticate));
    Router::from(guarded.merge(open_routes()))
        .fallback(async || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "no_such_route",
                "There is no such route. /openapi.json lists them.",
            )
        })
        .method_not_allowed_fallback(async |method: Method| {
            let detail = format!("This route does not take {method}. /openapi.json says what it takes.");
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
        })
        .layer(middleware::from_fn(log))
        .with_state(api)
}

/// The API's description, made from its handlers.
pub fn openapi() -> OpenApi {
    let base = OpenApiRouter::with_openapi(<Document as utoipa::OpenApi>::openapi());
    let mut document = base.merge(guarded_routes()).merge(open_routes()).into_openapi();
    let key = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", key);
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let error = ResponseBuilder::new().description("An error.").content(problem::MEDIA_TYPE, problem).build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}

fn guarded_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(create::create_project, projects::list_projects))
        .routes(routes!(projects::get_project, projects::update_project, projects::delete_project))
        .routes(routes!(projects::open_project))
        .routes(routes!(projects::keep_project_alive))
        .routes(routes!(projects::close_project))
        .routes(routes!(projects::move_project))
        .routes(routes!(checkpoints::create_checkpoint, checkpoints::list_checkpoints))
        .routes(routes!(checkpoints::restore_checkpoint))
        .routes(routes!(credentials::list_credentials))
        .routes(routes!(credentials::put_credential, credentials::delete_credential))
        .routes(routes!(exec::exec))
}

fn open_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(health::healthz))
        .routes(routes!(health::readyz))
        .routes(routes!(health::openapi))
}

async fn authenticate(State(api): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let key = header
        .and_then(|header| header.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let detail = match key {
        // How long it takes to compare two hashes says nothing about the key.
        Some((_, key)) if Sha256::digest(key.trim()) == Sha256::digest(api.operator_key.expose_secret()) => {
            return Ok(next.run(request).await);
        }
        Some(_) => "The key is not one that this server knows.",
        None => "Send a key, as `Authorization: Bearer KEY`.",
    };
    Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", detail))
}

/// Logs the route rather than the URL, which is the caller's text.
async fn log(request: Request, next: Next) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let (route, status) = (route.as_ref().map(MatchedPath::as_str), response.status().as_u16());
    let milliseconds = began.elapsed().as_millis() as u64;
    match method == Method::GET && response.status().is_success() {
        true => tracing::debug!(%method, route, status, milliseconds, "request"),
        false => tracing::info!(%method, route, status, milliseconds, "request"),
    }
    response
}
