//! Wiring the arbiter's parts together, and taking them down again.

use std::{
    io,
    net::SocketAddr,
    os::{fd::AsFd, unix::net::UnixStream},
    process,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{self, Api},
    desks::Desks,
    keys::Keys,
    settings::{LISTEN, METRICS_LISTEN, Settings},
    store::Store,
};

/// How long calls in flight get to finish at a shutdown.
const GRACE: Duration = Duration::from_secs(5);

pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = CancellationToken::new();
    let stop = stopping.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => stop.cancel(),
            _ = interrupt.recv() => stop.cancel(),
        }
    });
    let listener = match settings.supervised {
        true => inherit().context("--supervised is for `berth serve`, which hands over two sockets")?,
        false => bind(settings.listen, LISTEN).await?,
    };
    let metrics_listener = match settings.metrics_listen {
        Some(address) => Some(bind(address, METRICS_LISTEN).await?),
        None => None,
    };
    let keys = Keys::new(settings.keys)?;
    let Some(store) = stopping.run_until_cancelled(Store::open(&settings.database)).await else {
        return Ok(());
    };
    let store = store?;
    tokio::spawn(store.clone().keep_tidy());
    let desks = Desks::start(store.clone(), stopping.clone());
    let api = Arc::new(Api::new(store.clone(), desks, keys, stopping.clone()));

    let url = format!("http://{}", listener.local_addr()?);
    let metrics = metrics_listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let router = api::router(api.clone(), &settings.cors_origins, &settings.canvas, metrics.is_none());
    if let Some(listener) = metrics_listener {
        tokio::spawn(axum::serve(listener, api::metrics_router(api)).into_future());
    }
    // Without it, each small event of a stream would wait for the one before to be acknowledged.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let http = axum::serve(listener, router).with_graceful_shutdown(stopping.clone().cancelled_owned());
    let http = tokio::spawn(http.into_future());
    tracing::info!(url, metrics = metrics.map(|address| address.to_string()), "the arbiter is listening");

    stopping.cancelled().await;
    let _ = timeout(GRACE, async {
        let _ = http.await;
        store.close().await;
    })
    .await;
    Ok(())
}

async fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    let advice =
        || format!("cannot listen on {address}; stop what uses it, or set {setting} to another address");
    TcpListener::bind(address).await.with_context(advice)
}

/// Takes the parent's listener, and ends this process when the parent goes.
fn inherit() -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut lifeline = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    lifeline.local_addr()?;
    listener.set_nonblocking(true)?;
    thread::Builder::new().name("lifeline".into()).spawn(move || {
        let _ = io::copy(&mut lifeline, &mut io::sink());
        process::exit(0)
    })?;
    TcpListener::from_std(listener)
}
