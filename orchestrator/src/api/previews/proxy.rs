//! Passing one request to the app, on a connection of its own, and the answer back.

use std::{io, sync::Arc};

use axum::{
    body::Body,
    extract::Request,
    http::{StatusCode, Uri},
    response::Response,
};
use berth_protocol::preview::MAX_CONNECTIONS;
use futures::StreamExt;
use hyper::{body::Incoming, client::conn::http1, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use super::admission::Visit;
use crate::{
    api::{Api, problem::ApiError},
    preview::{
        crossing::{self, Crossing},
        pipe::{NoPipe, Pipe},
    },
};

/// It also bounds the head of the app's answer.
const BUFFER_BYTES: usize = 128 << 10;

pub async fn forward(
    api: Arc<Api>,
    visit: Visit,
    target: &str,
    mut request: Request,
) -> Result<Response, ApiError> {
    let (port, public, origin) = (visit.preview.port, visit.preview.public, visit.origin.clone());
    let crossing = Crossing { origin: &origin, port, public, secrets: &api.previews.secrets };
    let visitor = crossing::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let (head, body) = request.into_parts();
    let mut request = Request::new(body);
    *request.method_mut() = head.method;
    *request.uri_mut() = (Uri::builder().path_and_query(target).build())
        .map_err(|_| ApiError::invalid("The URL's path is not valid."))?;
    *request.headers_mut() = crossing.request(&head.headers);
    if visitor.is_some() {
        crossing::mark_websocket(request.headers_mut());
    }

    let pipe = connect(&api, &visit).await?;
    let traffic = pipe.traffic();
    let mut builder = http1::Builder::new();
    builder.title_case_headers(true).max_buf_size(BUFFER_BYTES);
    let (mut sender, connection) =
        builder.handshake(TokioIo::new(pipe)).await.map_err(|_| no_answer(port))?;
    let (upgrade, upgraded) = oneshot::channel();
    let (cut, mut was_cut) = oneshot::channel();
    let watching = api.clone();
    tokio::spawn(async move {
        let mut carrying = std::pin::pin!(async {
            if connection.with_upgrades().await.is_ok()
                && let Ok((visitor, app)) = upgraded.await
            {
                splice(visitor, app).await;
            }
        });
        tokio::select! {
            () = &mut carrying => {}
            // Said before the connection is dropped, so that whoever sees it end can learn why.
            why = visit.watch(&watching, traffic) => drop(cut.send(why)),
        }
    });

    let Ok(mut answer) = sender.send_request(request).await else {
        return Err(was_cut.try_recv().unwrap_or_else(|_| no_answer(port)));
    };
    let (status, mut headers) = (answer.status(), crossing.response(answer.headers()));
    let body = if status == StatusCode::SWITCHING_PROTOCOLS {
        let visitor =
            visitor.filter(|_| crossing::is_websocket(answer.headers())).ok_or_else(|| no_answer(port))?;
        let _ = upgrade.send((visitor, hyper::upgrade::on(&mut answer)));
        crossing::mark_websocket(&mut headers);
        Body::empty()
    } else {
        streamed(answer.into_body(), was_cut)
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

async fn connect(api: &Api, visit: &Visit) -> Result<Pipe, ApiError> {
    let (project, port) = (&visit.preview.project, visit.preview.port);
    let (_, machine) = api.await_able_machine(project).await?;
    api.note_activity(project).await;
    api.previews.places.connect(&api.links, &machine, port).await.map_err(|why| match why {
        NoPipe::Refused => {
            let detail = format!(
                "Nothing listens on port {port} of the machine's localhost. Start the app there, and reload."
            );
            ApiError::new(StatusCode::BAD_GATEWAY, "nothing_listening", detail)
        }
        NoPipe::Full => {
            let detail = format!(
                "All {MAX_CONNECTIONS} connections to the machine are in use. Close some pages, and reload."
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_connections", detail)
        }
        NoPipe::Unreachable => {
            ApiError::machine_unreachable("The machine is out of touch. Try again in a moment.")
        }
    })
}

/// A body that was cut ends in an error, so that the visitor cannot take it for whole.
fn streamed(body: Incoming, mut was_cut: oneshot::Receiver<ApiError>) -> Body {
    let end = futures::stream::once(async move { was_cut.try_recv().is_ok() }).filter_map(async |cut| {
        cut.then(|| Err(axum::Error::new(io::Error::from(io::ErrorKind::ConnectionAborted))))
    });
    Body::from_stream(Body::new(body).into_data_stream().chain(end))
}

/// A WebSocket has no use for half a connection, which would keep one of the machine's places.
async fn splice(visitor: OnUpgrade, app: OnUpgrade) {
    let Ok((visitor, app)) = tokio::try_join!(visitor, app) else { return };
    let (mut from_visitor, mut to_visitor) = tokio::io::split(TokioIo::new(visitor));
    let (mut from_app, mut to_app) = tokio::io::split(TokioIo::new(app));
    tokio::select! {
        _ = tokio::io::copy(&mut from_visitor, &mut to_app) => {}
        _ = tokio::io::copy(&mut from_app, &mut to_visitor) => {}
    }
}

fn no_answer(port: u16) -> ApiError {
    let detail = format!(
        "What listens on port {port} hung up, or did not answer in plain HTTP/1.1. Look at the app's own output."
    );
    ApiError::new(StatusCode::BAD_GATEWAY, "bad_answer", detail)
}
