//! The public HTTP API. Its handlers record what is wanted and report what is; none touches the runtime.

mod access;
mod activity;
mod agents;
mod applications;
mod approvals;
mod artifacts;
mod checkpoints;
mod create;
mod credentials;
mod encryption;
mod envelope;
mod events;
mod exec;
mod files;
mod forge;
mod guard;
mod health;
mod keys;
mod machines;
mod metrics;
mod once;
mod output;
mod overview;
mod owner_credentials;
mod owners;
mod paging;
mod paired;
mod pairings;
mod pause;
mod previews;
mod problem;
mod projects;
mod records;
mod requests;
mod reserving;
mod secret;
mod signin;
mod stream;
mod terminals;
mod timeline;
mod tokens;
mod tunnel;
mod validate;
mod view;
mod wait;
mod webhooks;

use std::{sync::Arc, time::Instant};

pub use activity::Activity;
use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::Method,
    middleware::{self, Next},
    response::Response,
};
use berth_protocol::api::Problem;
use berth_service::{
    extract,
    problem::{describe, with_fallbacks},
};
pub use guard::{Guard, tidy};
pub use previews::with_previews;
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;
use utoipa::openapi::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{config::Limits, gateway::Links, pusher::Pusher, signals::Signals, store::Store};

pub struct Api {
    pub store: Store,
    pub links: Arc<Links>,
    pub gateway: Arc<crate::gateway::Gateway>,
    /// Without a slash at the end.
    pub public_url: String,
    pub pusher: Arc<Pusher>,
    pub forges: Arc<crate::forge::Forges>,
    pub reconciler: Arc<crate::reconciler::Reconciler>,
    pub signals: Signals,
    pub limits: Limits,
    pub operator_key: SecretString,
    pub guard: Guard,
    pub previews: crate::preview::Previews,
    pub activity: Activity,
    pub arbiter: Arc<crate::arbiter::Arbiter>,
    pub feed: Arc<crate::feed::Feed>,
    pub webhook_guard: crate::webhooks::Guard,
    pub overviews: crate::metrics::Overviews,
    /// Absent when the metrics have a port of their own.
    pub scraper: Option<Arc<crate::metrics::Scraper>>,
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
    components(schemas(Problem, berth_protocol::api::ExecOutput, berth_protocol::api::ExecExit,
        berth_protocol::api::TerminalEvent, berth_protocol::api::TerminalControl,
        berth_protocol::api::Message, berth_protocol::api::ToolCall, berth_protocol::api::Diff,
        berth_protocol::api::CommandRun, berth_protocol::api::Notice, berth_protocol::api::Bypass)),
    security(("key" = [])),
)]
struct Document;

pub fn router(api: Arc<Api>) -> Router {
    let guarded = guarded_routes().route_layer(middleware::from_fn_with_state(api.clone(), guard::guard));
    let router = with_fallbacks(Router::from(guarded.merge(open_routes())).merge(berth_web::dashboard()))
        .layer(middleware::from_fn(log))
        .with_state(api.clone());
    match api.guard.cors() {
        // Around the whole, so that a preflight meets no route and no guard.
        Some(cors) => Router::new().fallback_service(router).layer(cors),
        None => router,
    }
}

/// The API's description, made from its handlers.
pub fn openapi() -> OpenApi {
    let base = OpenApiRouter::with_openapi(<Document as utoipa::OpenApi>::openapi());
    describe(base.merge(guarded_routes()).merge(open_routes()).into_openapi())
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
        .routes(routes!(owner_credentials::list_owner_credentials))
        .routes(routes!(owner_credentials::put_owner_credential, owner_credentials::delete_owner_credential))
        .routes(routes!(exec::exec))
        .routes(routes!(terminals::create_terminal, terminals::list_terminals))
        .routes(routes!(terminals::get_terminal, terminals::delete_terminal))
        .routes(routes!(terminals::attach::attach_terminal))
        .routes(routes!(files::list_workspace))
        .route("/v1/projects/{id}/files/", axum::routing::get(files::list_workspace))
        .routes(routes!(files::get_file, files::put_file, files::delete_file))
        .routes(routes!(previews::list_ports))
        .routes(routes!(previews::create_preview, previews::list_previews))
        .routes(routes!(previews::get_preview, previews::delete_preview))
        .routes(routes!(previews::link_to_preview))
        .routes(routes!(agents::create_agent, agents::list_agents))
        .routes(routes!(agents::get_agent, agents::update_agent, agents::delete_agent))
        .routes(routes!(requests::create_request, requests::list_requests))
        .routes(routes!(requests::get_request))
        .routes(routes!(requests::cancel_request))
        .routes(routes!(timeline::list_timeline))
        .routes(routes!(approvals::list_approvals))
        .routes(routes!(approvals::get_approval, approvals::decide_approval))
        .routes(routes!(artifacts::list_artifacts))
        .routes(routes!(artifacts::get_artifact, artifacts::delete_artifact))
        .routes(routes!(machines::get_catalogue))
        .routes(routes!(machines::list_machines))
        .routes(routes!(machines::get_machine, paired::delete_machine))
        .routes(routes!(paired::approve_machine))
        .routes(routes!(pairings::create_pairing, pairings::list_pairings))
        .routes(routes!(pairings::get_pairing, pairings::delete_pairing))
        .routes(routes!(machines::get_machine_logs))
        .routes(routes!(machines::revoke_machine))
        .routes(routes!(overview::get_overview))
        .routes(routes!(overview::get_resources))
        .routes(routes!(pause::free_blocked_machines))
        .routes(routes!(pause::get_pause, pause::pause_opens, pause::resume_opens))
        .routes(routes!(applications::create_application, applications::list_applications))
        .routes(routes!(applications::get_application, applications::delete_application))
        .routes(routes!(keys::create_application_key, keys::list_application_keys))
        .routes(routes!(keys::get_application_key, keys::revoke_application_key))
        .routes(routes!(owners::create_owner, owners::list_owners))
        .routes(routes!(owners::get_owner, owners::update_owner, owners::delete_owner))
        .routes(routes!(keys::create_owner_key, keys::list_owner_keys))
        .routes(routes!(keys::get_owner_key, keys::revoke_owner_key))
        .routes(routes!(signin::get_me))
        .routes(routes!(signin::create_ticket))
        .routes(routes!(tokens::create_operator_token, tokens::list_operator_tokens))
        .routes(routes!(tokens::get_operator_token, tokens::revoke_operator_token))
        .routes(routes!(tokens::create_owner_token, tokens::list_owner_tokens))
        .routes(routes!(tokens::get_owner_token, tokens::revoke_owner_token))
        .routes(routes!(
            tokens::create_project_token,
            tokens::list_project_tokens,
            tokens::revoke_subject_tokens
        ))
        .routes(routes!(tokens::get_project_token, tokens::revoke_project_token))
        .routes(routes!(records::list_usage))
        .routes(routes!(records::list_audit))
        .routes(routes!(forge::get_forge, forge::connect_forge, forge::disconnect_forge))
        .routes(routes!(forge::authorize_forge))
        .routes(routes!(forge::confirm_forge))
        .routes(routes!(encryption::get_encryption))
        .routes(routes!(encryption::rotate_encryption))
        .routes(routes!(events::list_events))
        .routes(routes!(webhooks::create_webhook, webhooks::list_webhooks))
        .routes(routes!(webhooks::get_webhook, webhooks::delete_webhook))
        .routes(routes!(metrics::metrics))
}

fn open_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(health::healthz))
        .routes(routes!(health::readyz))
        .routes(routes!(health::openapi))
        .routes(routes!(tokens::get_public_keys))
        .routes(routes!(signin::redeem_ticket))
        .routes(routes!(forge::forge_callback))
        .routes(routes!(tunnel::open_tunnel))
}

/// Logs the route rather than the URL, which is the caller's text.
async fn log(request: Request, next: Next) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let (route, status) = (route.as_ref().map(MatchedPath::as_str), response.status().as_u16());
    crate::metrics::METRICS.answered(&method, route, status, began.elapsed());
    let milliseconds = began.elapsed().as_millis() as u64;
    match method == Method::GET && response.status().is_success() {
        true => tracing::debug!(%method, route, status, milliseconds, "request"),
        false => tracing::info!(%method, route, status, milliseconds, "request"),
    }
    response
}
