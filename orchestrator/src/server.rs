//! Wiring the orchestrator's parts together, and taking them down again.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::{net::TcpListener, sync::mpsc, task::JoinHandle, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{self, Api},
    clock,
    config::Config,
    forge,
    gateway::{self, Gateway, Links},
    pusher::Pusher,
    queue,
    reconciler::Reconciler,
    runtime::{self, Wiring},
    signals::Signals,
    store::Store,
};

/// How long requests in flight get to finish at a shutdown.
const GRACE: Duration = Duration::from_secs(10);
/// How long those that are left then get to say that their machine is out of reach.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// A running orchestrator.
pub struct Server {
    address: SocketAddr,
    gateway_address: Option<SocketAddr>,
    stopping: CancellationToken,
    http: JoinHandle<()>,
    workers: JoinSet<()>,
    store: Store,
}

impl Server {
    /// Returns once it takes requests. The forge and the runtime need not be up.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let listener = bind(config.listen, "BERTH_LISTEN").await?;
        let gateway_listener = match config.gateway_listen {
            Some(address) => Some(bind(address, "BERTH_GATEWAY_LISTEN").await?),
            None => None,
        };
        let address = listener.local_addr()?;
        let gateway_address = gateway_listener.as_ref().map(TcpListener::local_addr).transpose()?;

        let forge = forge::connect(&config.forge)?;
        let store = Store::open(&config.database, &config.encryption_key).await?;
        let (changed, notices) = mpsc::unbounded_channel();
        let (connections, unix_connections) = mpsc::channel(64);
        let wiring = Wiring { installation: store.installation().to_owned(), changed, connections };
        let runtime = runtime::connect(&config.runtime, wiring).await?;

        let (signals, nudges) = Signals::new();
        let (links, limits) = (Arc::new(Links::new(clock::now())), config.limits);
        let caches = config.data_dir.join("cache");
        let pusher =
            Arc::new(Pusher::new(store.clone(), forge, signals.clone(), config.push_interval, &caches).await);
        let reconciler = Arc::new(Reconciler {
            store: store.clone(),
            runtime,
            links: links.clone(),
            signals: signals.clone(),
            limits,
        });
        let gateway = Arc::new(Gateway {
            store: store.clone(),
            links: links.clone(),
            pusher: pusher.clone(),
            signals: signals.clone(),
            outbox_limit: config.outbox_limit,
        });

        let mut workers = JoinSet::new();
        workers.spawn(queue::run("pusher", nudges.pusher, pusher.clone(), |pusher, id| async move {
            pusher.attend(&id).await
        }));
        workers.spawn(queue::run(
            "reconciler",
            nudges.reconciler,
            reconciler.clone(),
            |reconciler, id| async move { reconciler.reconcile(&id).await },
        ));
        workers.spawn(queue::run("reconciler", notices, reconciler.clone(), |reconciler, id| async move {
            reconciler.notice(&id).await
        }));
        workers.spawn(queue::run(
            "janitor",
            nudges.janitor,
            reconciler.clone(),
            |reconciler, id| async move { reconciler.destroy(&id).await },
        ));
        workers.spawn(async move { reconciler.make_rounds().await });
        workers.spawn(gateway::listen_unix(gateway.clone(), unix_connections));
        if let Some(listener) = gateway_listener {
            workers.spawn(gateway::listen_tcp(gateway, listener));
        }

        let stopping = CancellationToken::new();
        let operator_key = config.operator_key;
        let api = Api {
            store: store.clone(),
            links,
            pusher,
            signals,
            limits,
            operator_key,
            stopping: stopping.clone(),
        };
        let http = tokio::spawn(serve_http(listener, api));
        Ok(Self { address, gateway_address, stopping, http, workers, store })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn gateway_address(&self) -> Option<SocketAddr> {
        self.gateway_address
    }

    /// Takes no new requests, lets those in flight finish, and stops. Machines keep running, and
    /// every step that is under way is in the store, where the next server finds it.
    pub async fn shutdown(mut self) {
        self.stopping.cancel();
        let drained = tokio::time::timeout(GRACE, &mut self.http).await.is_ok();
        self.workers.shutdown().await;
        if !drained && tokio::time::timeout(LAST_WORDS, &mut self.http).await.is_err() {
            self.http.abort();
        }
        let _ = tokio::time::timeout(GRACE, self.store.close()).await;
    }
}

async fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    let advice =
        || format!("cannot listen on {address}; stop what uses it, or set {setting} to another address");
    TcpListener::bind(address).await.with_context(advice)
}

async fn serve_http(listener: TcpListener, api: Api) {
    let stopping = api.stopping.clone().cancelled_owned();
    // Without it, each small event of a stream would wait for the one before to be acknowledged.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    // It retries a failed accept by itself, and so never fails.
    let _ = axum::serve(listener, api::router(Arc::new(api))).with_graceful_shutdown(stopping).await;
}
