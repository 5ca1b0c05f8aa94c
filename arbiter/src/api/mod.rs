//! The HTTP API. Its handlers check what was sent, and decide nothing.

mod access;
mod operating;
mod reservations;
mod upkeep;

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, Method},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use berth_protocol::{
    api::{Problem, Reservations},
    arbiter::UPKEEP_ROUTE,
};
use berth_service::{
    cors,
    problem::{describe, with_fallbacks},
};
use berth_web::Addresses;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use utoipa::openapi::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{desks::Desks, keys::Keys, metrics::METRICS, store::Store};

pub struct Api {
    store: Store,
    desks: Arc<Desks>,
    keys: Arc<Keys>,
    stopping: CancellationToken,
    /// However many probe and scrape at once, which takes no token, they use one of the connections.
    probing: Mutex<()>,
}

impl Api {
    pub fn new(store: Store, desks: Arc<Desks>, keys: Arc<Keys>, stopping: CancellationToken) -> Self {
        Self { store, desks, keys, stopping, probing: Mutex::default() }
    }
}

type Shared = State<Arc<Api>>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Berth's arbiter",
        description = "Decides who holds a file. It takes the project tokens that the orchestrator mints. \
                       A later release may add a field to an answer, or a value to an enum.",
        license(name = "Apache-2.0", identifier = "Apache-2.0"),
    ),
    components(schemas(Problem, Reservations)),
    security(("key" = [])),
)]
struct Document;

pub fn router(api: Arc<Api>, origins: &[HeaderValue], canvas: &Addresses, with_metrics: bool) -> Router {
    let mut router = Router::from(described_routes()).route(UPKEEP_ROUTE, post(upkeep::keep_up));
    if with_metrics {
        router = router.route("/metrics", get(operating::metrics));
    }
    let router = with_fallbacks(router.merge(berth_web::canvas(canvas)))
        .layer(middleware::from_fn(log))
        .with_state(api);
    match cors::layer(origins) {
        // Around the whole, so that a preflight meets no route.
        Some(cors) => Router::new().fallback_service(router).layer(cors),
        None => router,
    }
}

pub fn metrics_router(api: Arc<Api>) -> Router {
    Router::new().route("/metrics", get(operating::metrics)).with_state(api)
}

/// The API's description, made from its handlers.
fn openapi() -> OpenApi {
    let base = OpenApiRouter::with_openapi(<Document as utoipa::OpenApi>::openapi());
    describe(base.merge(described_routes()).into_openapi())
}

fn described_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(reservations::create_reservation, reservations::list_reservations))
        .routes(routes!(reservations::get_reservation, reservations::release_reservation))
        .routes(routes!(reservations::renew_reservation))
        .routes(routes!(operating::healthz))
        .routes(routes!(operating::readyz))
        .routes(routes!(operating::openapi))
}

/// Logs the route rather than the URL, which is the caller's text.
async fn log(request: Request, next: Next) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let (route, status) = (route.as_ref().map(MatchedPath::as_str), response.status().as_u16());
    METRICS.answered(&method, route, status, began.elapsed());
    let milliseconds = began.elapsed().as_millis() as u64;
    match (method == Method::GET || route == Some(UPKEEP_ROUTE)) && response.status().is_success() {
        true => tracing::debug!(%method, route, status, milliseconds, "request"),
        false => tracing::info!(%method, route, status, milliseconds, "request"),
    }
    response
}
