//! Machines as Pods, with the store on PostgreSQL.

use std::{net::TcpListener, time::Instant};

use berth_client::{MachineState, Project};
use berth_harness::{postgres::Postgres, scenarios::machine};
use futures::future::join_all;

use crate::{
    Effort, host,
    namespace::{self, Namespace, pod_name},
    pods::Pods,
    report::{Bound, Row, milliseconds_since, timed},
    rig::Rig,
};

const AT_ONCE: usize = 50;

struct Installation {
    rig: Rig,
    pool: usize,
    _store: Postgres,
}

pub async fn run(effort: Effort) -> Vec<Row> {
    let namespace = Namespace::create().await;
    let pods = Pods::of(&namespace).await;
    let [warm, cold] = one_by_one(&namespace, &pods, effort).await;
    vec![warm, cold, exec(&namespace, effort).await, at_once(&namespace, &pods, effort).await]
}

async fn one_by_one(namespace: &Namespace, pods: &Pods, effort: Effort) -> [Row; 2] {
    let (pooled, plain) = tokio::join!(Installation::start(namespace, 1), Installation::start(namespace, 0));
    let [mut bare, mut warm, mut cold] = [const { Vec::new() }; 3];
    for _ in 0..effort.of(100) {
        pooled.ready().await;
        timed(&mut bare, pods.create_and_run()).await;
        host::calm().await;
        let new = timed(&mut cold, plain.rig.create_and_run()).await;
        host::calm().await;
        let claimed = timed(&mut warm, pooled.rig.create_and_run()).await;
        assert!(pooled.rig.server.is_warm(&claimed).await);
        tokio::join!(pods.remove_all(), plain.rig.server.close(&new), pooled.rig.server.close(&claimed));
    }
    let mut first = Row::new("Kubernetes, warm: create to the first command's output");
    let (peer, ours) = (first.measure("a bare Pod", "ms", bare.clone()), first.measure("Berth", "ms", warm));
    first.target("times faster, at p50", peer.p50 / ours.p50, Bound::AtLeast(30.0));
    first.target("times faster, at p99", peer.p99 / ours.p99, Bound::AtLeast(15.0));
    let mut second = Row::new("Kubernetes, cold");
    let (peer, ours) = (second.measure("a bare Pod", "ms", bare), second.measure("Berth", "ms", cold));
    second.target("times the peer's, at p50", ours.p50 / peer.p50, Bound::AtMost(1.0));
    [first, second]
}

async fn exec(namespace: &Namespace, effort: Effort) -> Row {
    let installation = Installation::start(namespace, 0).await;
    let (rig, project) = (&installation.rig, installation.rig.create().await);
    let (name, mut peer, mut ours) = (pod_name(machine(&project)), Vec::new(), Vec::new());
    host::calm().await;
    for _ in 0..effort.of(10) {
        for _ in 0..10 {
            timed(&mut peer, async { namespace.kubectl(&["exec", &name, "--", "true"]) }).await;
        }
        for _ in 0..100 {
            timed(&mut ours, rig.exec(&project, &["true"])).await;
        }
    }
    rig.server.close(&project).await;
    let mut row = Row::new("exec true, on Kubernetes");
    let (peer, ours) = (row.measure("kubectl exec", "ms", peer), row.measure("Berth", "ms", ours));
    row.target("times faster, at p50", peer.p50 / ours.p50, Bound::AtLeast(40.0));
    row
}

async fn at_once(namespace: &Namespace, pods: &Pods, effort: Effort) -> Row {
    let installation = Installation::start(namespace, AT_ONCE).await;
    let Installation { rig, .. } = &installation;
    let [mut bare, mut each_bare, mut warm, mut each_warm] = [const { Vec::new() }; 4];
    for _ in 0..effort.of(3) {
        installation.ready().await;
        timed(&mut bare, together(&mut each_bare, || pods.create_and_run())).await;
        pods.remove_all().await;
        installation.ready().await;
        let projects: Vec<Project> =
            timed(&mut warm, together(&mut each_warm, || rig.create_and_run())).await;
        for project in &projects {
            assert!(rig.server.is_warm(project).await);
        }
        join_all(projects.iter().map(|project| rig.server.close(project))).await;
    }
    let mut row = Row::new("Kubernetes, 50 at once from a pool of 50");
    let peer = row.measure("50 bare Pods, until the last", "ms", bare);
    let ours = row.measure("Berth, until the last", "ms", warm);
    row.measure("each bare Pod", "ms", each_bare);
    row.measure("each project", "ms", each_warm);
    row.target("times faster, until the last", peer.p50 / ours.p50, Bound::AtLeast(30.0));
    row
}

async fn together<F: Future>(samples: &mut Vec<f64>, work: impl Fn() -> F) -> Vec<F::Output> {
    let start = Instant::now();
    let done = join_all((0..AT_ONCE).map(|_| async { (work().await, milliseconds_since(start)) })).await;
    samples.extend(done.iter().map(|(_, took)| took));
    done.into_iter().map(|(outcome, _)| outcome).collect()
}

impl Installation {
    /// Its machines reserve little, so that one small node holds a hundred.
    async fn start(namespace: &Namespace, pool: usize) -> Self {
        let store = Postgres::start_durable().await;
        let gateway = TcpListener::bind((namespace::host(), 0)).unwrap().local_addr().unwrap();
        namespace.allow_gateway(gateway);
        let rig = Rig::start(&[
            ("KUBECONFIG", namespace.kubeconfig.to_str().unwrap()),
            ("BERTH_RUNTIME", "kubernetes"),
            ("BERTH_NAMESPACE", &namespace.name),
            ("BERTH_IMAGE", &namespace::image()),
            ("BERTH_MACHINE_MEMORY", "64Mi"),
            ("BERTH_POD_OPTIONS", r#"{"cpuRequest": "10m"}"#),
            ("BERTH_GATEWAY_LISTEN", &gateway.to_string()),
            ("BERTH_GATEWAY_URL", &format!("ws://{gateway}")),
            ("BERTH_DATABASE_URL", &store.url),
            ("BERTH_POOL_SIZE", &pool.to_string()),
        ])
        .await;
        Self { rig, pool, _store: store }
    }

    async fn ready(&self) {
        self.rig.server.full_pool(self.pool, &[]).await;
        let gone = async || self.rig.server.machines(MachineState::Retired).await.is_empty().then_some(());
        berth_harness::wait::until("the last machines to go", gone).await;
        host::calm().await;
    }
}
