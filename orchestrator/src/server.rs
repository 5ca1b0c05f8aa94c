//! Wiring the orchestrator's parts together, and taking them down again.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::serve::ListenerExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{net::TcpListener, sync::mpsc, task::JoinHandle, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{self, Api},
    arbiter::Arbiter,
    catalogue::Catalogue,
    clock,
    config::{Config, Database, RuntimeSettings},
    data_dir::DataDir,
    feed::Feed,
    forge,
    gateway::{self, Gateway, Links},
    metrics::{self, METRICS, Overviews, Scraper},
    preview::{Previews, address::Domain},
    pusher::Pusher,
    queue,
    reconciler::{Pool, Reconciler},
    replicas::Replicas,
    runtime::{self, Wiring},
    signals::Signals,
    store::{Seat, Store},
    webhooks,
};

/// How long requests in flight get to finish at a shutdown.
const GRACE: Duration = Duration::from_secs(10);
/// How long those that are left then get to say that their machine is out of reach.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// A running orchestrator.
pub struct Server {
    address: SocketAddr,
    gateway_address: Option<SocketAddr>,
    arbiter_url: Option<String>,
    stopping: CancellationToken,
    api: Arc<Api>,
    http: JoinHandle<()>,
    workers: JoinSet<()>,
    store: Store,
    replicas: Arc<Replicas>,
    reconciler: Arc<Reconciler>,
}

impl Server {
    /// Returns once it takes requests. The forge and the runtime need not be up.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        // Each machine takes a descriptor, and the usual soft limit is 1,024.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        let listener = bind(config.listen, "BERTH_LISTEN").await?;
        let gateway_listener = match config.gateway_listen {
            Some(address) => Some(bind(address, "BERTH_GATEWAY_LISTEN").await?),
            None => None,
        };
        let pool_size = config.pool.size;
        let metrics_listener = match config.events.metrics_listen {
            Some(address) => Some(bind(address, "BERTH_METRICS_LISTEN").await?),
            None => None,
        };
        let address = listener.local_addr()?;
        let gateway_address = gateway_listener.as_ref().map(TcpListener::local_addr).transpose()?;

        let forge = forge::connect(&config.forge)?;
        let other_key = config.other_encryption_key.as_ref();
        let store = Store::open_rotating(&config.database, &config.encryption_key, other_key).await?;
        let store = store.seated(seat(&config)?);
        let store = store.with_default_quota(config.access.max_machines);
        let (changed, notices) = mpsc::unbounded_channel();
        let (connections, unix_connections) = mpsc::channel(64);
        let wiring =
            Wiring { installation: store.installation().to_owned(), changed: changed.clone(), connections };
        let runtime = runtime::connect(&config.runtime, wiring).await?;

        let (signals, nudges) = Signals::new();
        let (links, limits) = (Arc::new(Links::new(clock::now(), signals.news().clone())), config.limits);
        let (peer_listener, peer_address) = listen_for_peers(&config).await?.unzip();
        let replicas = Replicas::join(
            store.clone(),
            links.clone(),
            signals.clone(),
            peer_address,
            config.gateway_tls.clone(),
        )
        .await?;
        let forges = Arc::new(forge::Forges::new(
            forge.clone(),
            config.accounts.clone(),
            store.clone(),
            signals.clone(),
        )?);
        let caches = config.data_dir.join("cache");
        let pusher = Arc::new(
            Pusher::new(store.clone(), forges.clone(), signals.clone(), config.push_interval, &caches).await,
        );
        let reconciler = Arc::new(Reconciler {
            catalogue: Catalogue::new(runtime.default_shape(), config.pool.offers.clone()),
            pool: Pool::new(config.pool.size, matches!(config.runtime, RuntimeSettings::Local(_))),
            notices: changed,
            replicas: replicas.clone(),
            store: store.clone(),
            runtime,
            links: links.clone(),
            signals: signals.clone(),
            limits,
        });
        let mut workers = JoinSet::new();
        let domain = config.preview_domain.unwrap_or_else(|| Domain::localhost(address.port()));
        let public_url = config.public_url.map_or_else(|| for_browsers(address), Ok)?;
        let canvas = berth_web::Addresses { api: Some(public_url.clone()), previews: Some(domain.clone()) };
        let mut access = config.access;
        let arbiter = Arbiter::start(config.arbiter, &access, canvas, &store, &mut workers).await?;
        let arbiter_url = arbiter.public_url().map(str::to_owned);
        if let Some(canvas) = &arbiter_url {
            berth_service::cors::allow(&mut access.cors_origins, canvas);
        }
        let gateway = Arc::new(Gateway {
            arbiter: arbiter.clone(),
            store: store.clone(),
            links: links.clone(),
            pusher: pusher.clone(),
            signals: signals.clone(),
            outbox_limit: config.outbox_limit,
            arrivals: tokio::sync::Semaphore::new(gateway::ARRIVALS),
        });

        workers.spawn(forges.clone().keep_alive());
        workers.spawn(replicas.clone().keep_company());
        if let Some(listener) = peer_listener {
            workers.spawn(replicas.clone().listen(listener));
        }
        let pushing = (pusher.clone(), replicas.clone());
        workers.spawn(queue::run("pusher", nudges.pusher, pushing, |(pusher, replicas), id| async move {
            pusher.attend(&id, &replicas).await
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
        let (janitor, keeper) = (reconciler.clone(), reconciler.clone());
        workers.spawn(async move { janitor.make_rounds().await });
        workers.spawn(async move { keeper.keep_pool().await });
        workers.spawn(gateway::listen_unix(gateway.clone(), unix_connections));
        if let Some(listener) = gateway_listener {
            workers.spawn(gateway::listen_tcp(gateway.clone(), listener, config.gateway_tls.clone()));
        }

        let feed = Arc::new(Feed::new(store.clone()));
        let webhook_guard = webhooks::Guard::new(&config.events.webhook_allow);
        workers.spawn(feed.clone().run());
        workers.spawn(feed.clone().prune(config.events.retention));
        workers.spawn(feed.clone().prune_timelines(config.events.timeline_retention));
        workers.spawn(webhooks::deliver(store.clone(), webhook_guard.clone()));
        let scraper = Arc::new(Scraper::new(store.clone(), links.clone(), pool_size));
        let overviews = Overviews::new(scraper.clone(), &config.forge, config.push_interval);
        workers.spawn(METRICS.history.keep(store.clone(), forge));
        let scraper_on_api = metrics_listener.is_none().then(|| scraper.clone());
        if let Some(listener) = metrics_listener {
            tracing::info!(address = %listener.local_addr()?, "serving metrics");
            workers.spawn(metrics::serve(listener, scraper));
        }

        let stopping = CancellationToken::new();
        let operator_key = config.operator_key;
        let previews = Previews::new(&store, domain, &operator_key).await?;
        let guard = api::Guard::new(&store, access, &operator_key).await?;
        let api = Api {
            reconciler: reconciler.clone(),
            store: store.clone(),
            links,
            gateway,
            public_url: public_url.as_str().trim_end_matches('/').to_owned(),
            pusher,
            forges,
            signals,
            limits,
            operator_key,
            previews,
            arbiter,
            activity: api::Activity::default(),
            guard,
            feed,
            webhook_guard,
            overviews,
            scraper: scraper_on_api,
            stopping: stopping.clone(),
        };
        let api = Arc::new(api);
        workers.spawn(api::tidy(api.clone()));
        let http = tokio::spawn(serve_http(listener, api.clone()));
        Ok(Self {
            api,
            address,
            gateway_address,
            arbiter_url,
            stopping,
            http,
            workers,
            store,
            replicas,
            reconciler,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn gateway_address(&self) -> Option<SocketAddr> {
        self.gateway_address
    }

    pub fn arbiter_url(&self) -> Option<&str> {
        self.arbiter_url.as_deref()
    }

    /// Takes no new requests, lets those in flight finish, and stops. Machines keep running, and
    /// every step that is under way is in the store, where the next server finds it.
    pub async fn shutdown(mut self) {
        self.stopping.cancel();
        let drained = tokio::time::timeout(GRACE, &mut self.http).await.is_ok();
        self.workers.shutdown().await;
        if let Ok(Err(error)) = tokio::time::timeout(GRACE, self.reconciler.leave_pool()).await {
            tracing::warn!(error = format!("{error:#}"), "blank machines are left for the next server");
        }
        let _ = tokio::time::timeout(LAST_WORDS, METRICS.history.flush(&self.store)).await;
        let _ = tokio::time::timeout(LAST_WORDS, self.replicas.leave()).await;
        if !drained && tokio::time::timeout(LAST_WORDS, &mut self.http).await.is_err() {
            self.http.abort();
        }
        self.api.guard.settle().await;
        let _ = tokio::time::timeout(GRACE, self.store.close()).await;
    }
}

/// SQLite has one server, which needs no name.
fn seat(config: &Config) -> anyhow::Result<Seat> {
    let Database::Postgres(_) = config.database else { return Ok(Seat::default()) };
    let replica = Some(DataDir::new(config.data_dir.clone()).replica()?);
    let place = replica.clone().filter(|_| matches!(config.runtime, RuntimeSettings::Local(_)));
    Ok(Seat { replica, place })
}

/// Gives the listener, and the address that the other replicas are to dial.
async fn listen_for_peers(config: &Config) -> anyhow::Result<Option<(TcpListener, SocketAddr)>> {
    let Some(peering) = config.peering else { return Ok(None) };
    let (listener, mut address) = (bind(peering.listen, "BERTH_PEER_LISTEN").await?, peering.address);
    if address.port() == 0 {
        address.set_port(listener.local_addr()?.port());
    }
    Ok(Some((listener, address)))
}

pub async fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    let advice =
        || format!("cannot listen on {address}; stop what uses it, or set {setting} to another address");
    TcpListener::bind(address).await.with_context(advice)
}

async fn serve_http(listener: TcpListener, api: Arc<Api>) {
    let stopping = api.stopping.clone().cancelled_owned();
    // Without it, each small event of a stream would wait for the one before to be acknowledged.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    // It retries a failed accept by itself, and so never fails.
    let router = api::with_previews(api.clone(), api::router(api));
    let _ = axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(stopping)
        .await;
}

/// A Content-Security-Policy cannot name an IPv6 address.
fn for_browsers(address: SocketAddr) -> Result<url::Url, url::ParseError> {
    match dialable(address) {
        own if own.ip() == Ipv6Addr::LOCALHOST => format!("http://localhost:{}", own.port()).parse(),
        own => format!("http://{}", SocketAddr::new(own.ip(), own.port())).parse(),
    }
}

/// A server that listens on every address is called on loopback.
pub fn dialable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
