//! Errors, as `application/problem+json`.

use std::time::Duration;

use axum::{
    Json, Router,
    http::{
        HeaderValue, Method, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use berth_protocol::api::Problem;
use utoipa::openapi::{
    ContentBuilder, OpenApi, Ref, ResponseBuilder,
    security::{Http, HttpAuthScheme, SecurityScheme},
};

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    code: String,
    detail: String,
    retry_seconds: u32,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), detail: detail.into(), retry_seconds: 1 }
    }

    /// For a 429 or a 503. It is rounded up to whole seconds.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_seconds: (wait.as_secs_f64().ceil() as u32).max(1), ..self }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    }

    pub fn into_problem(self) -> Problem {
        let title = self.status.canonical_reason().unwrap_or_default().to_owned();
        Problem { status: self.status.as_u16(), title, code: self.code, detail: self.detail }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, retry_seconds) = (self.status, self.retry_seconds);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self.into_problem())).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, retry_seconds.into()))
            }
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}

pub fn no_such_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "no_such_route", "There is no such route. /openapi.json lists them.")
}

/// Answers a route or a method that the router lacks with a problem too.
pub fn with_fallbacks<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    router.fallback(async || no_such_route()).method_not_allowed_fallback(async |method: Method| {
        let detail = format!("This route does not take {method}. /openapi.json says what it takes.");
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
    })
}

/// Adds what all routes share: the bearer scheme `key`, and a `Problem` as the default answer.
pub fn describe(mut document: OpenApi) -> OpenApi {
    let key = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", key);
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let error = ResponseBuilder::new().description("An error.").content(MEDIA_TYPE, problem).build();
    // OpenAPI has no mark for a parameter that takes the rest of the path.
    let paths = std::mem::take(&mut document.paths.paths).into_iter();
    document.paths.paths = paths.map(|(route, item)| (route.replace("{*", "{"), item)).collect();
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
