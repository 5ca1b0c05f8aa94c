//! What every runtime must do. A suite implements [`Site`], and has one test call each case.

use std::sync::Arc;

use berth_harness::wait;
use berth_orchestrator::runtime::{Description, Observed, Runtime, Shape, Wiring};
use berth_protocol::{MachineId, tunnel::Hello};
use tokio::{
    net::{TcpListener, UnixStream},
    sync::mpsc,
    time::timeout,
};

/// A place for one test's machines, which run the real daemon. Dropping it removes them.
pub trait Site {
    /// A runtime for this place, as a newly started orchestrator would make it.
    async fn connect(&self, wiring: Wiring) -> Arc<dyn Runtime>;

    /// Where daemons dial, unless their connections arrive through the wiring.
    fn gateway(&self) -> Option<&TcpListener> {
        None
    }
}

pub async fn a_machine_dials_with_its_own_key_and_is_gone_once_destroyed(site: &impl Site) {
    let mut orchestrator = Orchestrator::start(site, INSTALLATION).await;
    let machine = orchestrator.create().await;
    orchestrator.is_told_of(&machine).await;
    orchestrator.sees(&machine, Observed::Up).await;
    let hello = orchestrator.hears(site, &machine).await;
    assert_eq!(hello.key, key_of(&machine));
    assert_eq!(orchestrator.runtime.list().await.unwrap(), std::slice::from_ref(&machine));

    orchestrator.runtime.destroy(&machine).await.unwrap();
    assert_eq!(orchestrator.runtime.list().await.unwrap(), []);
    orchestrator.sees(&machine, Observed::Gone).await;
}

pub async fn creating_and_destroying_can_be_repeated(site: &impl Site) {
    let orchestrator = Orchestrator::start(site, INSTALLATION).await;
    let machine = orchestrator.create().await;
    orchestrator
        .runtime
        .create(&machine, &key_of(&machine).into(), &orchestrator.runtime.default_shape())
        .await
        .unwrap();
    assert_eq!(orchestrator.runtime.list().await.unwrap(), std::slice::from_ref(&machine));
    for _ in 0..2 {
        orchestrator.runtime.destroy(&machine).await.unwrap();
        assert_eq!(orchestrator.runtime.list().await.unwrap(), []);
    }
}

pub async fn a_machine_has_a_log_until_it_is_gone_and_a_fingerprint_follows_the_shape(site: &impl Site) {
    let orchestrator = Orchestrator::start(site, INSTALLATION).await;
    let (machine, runtime) = (orchestrator.create().await, &orchestrator.runtime);
    wait::until("the daemon's first line", async || {
        runtime.logs(&machine).await.ok()?.contains(machine.as_str()).then_some(())
    })
    .await;
    runtime.destroy(&machine).await.unwrap();
    assert_eq!(runtime.logs(&machine).await.unwrap(), "");
    orchestrator.sees(&machine, Observed::Gone).await;
    assert_eq!(runtime.describe(&machine).await.unwrap(), Description::default());

    let (shape, next) = (runtime.default_shape(), Orchestrator::start(site, INSTALLATION).await);
    assert_eq!(runtime.fingerprint(&shape), next.runtime.fingerprint(&shape));
    assert_ne!(runtime.fingerprint(&shape), runtime.fingerprint(&Shape { disk: 2 * shape.disk, ..shape }));
}

pub async fn a_machine_that_was_never_made_is_gone_and_cannot_be_restarted(site: &impl Site) {
    let orchestrator = Orchestrator::start(site, INSTALLATION).await;
    let machine = new_machine();
    orchestrator.sees(&machine, Observed::Gone).await;
    assert!(orchestrator.runtime.restart(&machine).await.is_err());
    orchestrator.runtime.destroy(&machine).await.unwrap();
}

pub async fn the_next_orchestrator_adopts_a_running_machine(site: &impl Site) {
    let mut first = Orchestrator::start(site, INSTALLATION).await;
    let machine = first.create().await;
    first.hears(site, &machine).await;
    drop(first);

    let mut second = Orchestrator::start(site, INSTALLATION).await;
    assert_eq!(second.runtime.list().await.unwrap(), std::slice::from_ref(&machine));
    assert_eq!(second.hears(site, &machine).await.key, key_of(&machine));
    second.sees(&machine, Observed::Up).await;
    second.runtime.destroy(&machine).await.unwrap();
    second.sees(&machine, Observed::Gone).await;
}

pub async fn another_installation_neither_sees_nor_destroys_a_machine(site: &impl Site) {
    let ours = Orchestrator::start(site, INSTALLATION).await;
    let machine = ours.create().await;
    ours.sees(&machine, Observed::Up).await;

    let theirs = Orchestrator::start(site, "ffffffffffffffffffff").await;
    assert_eq!(theirs.runtime.list().await.unwrap(), []);
    theirs.runtime.destroy(&machine).await.unwrap();
    assert_eq!(ours.runtime.observe(&machine).await, Observed::Up);
    ours.runtime.destroy(&machine).await.unwrap();
}

pub const INSTALLATION: &str = "0123456789abcdef0123";

/// A runtime, and the other ends of its wiring.
pub struct Orchestrator {
    pub runtime: Arc<dyn Runtime>,
    changed: mpsc::UnboundedReceiver<MachineId>,
    connections: mpsc::Receiver<UnixStream>,
}

impl Orchestrator {
    pub async fn start(site: &impl Site, installation: &str) -> Self {
        let (changes, changed) = mpsc::unbounded_channel();
        let (dialled, connections) = mpsc::channel(16);
        let wiring = Wiring { installation: installation.to_owned(), changed: changes, connections: dialled };
        Self { runtime: site.connect(wiring).await, changed, connections }
    }

    pub async fn create(&self) -> MachineId {
        let machine = new_machine();
        self.runtime.create(&machine, &key_of(&machine).into(), &self.runtime.default_shape()).await.unwrap();
        machine
    }

    pub async fn sees(&self, machine: &MachineId, expected: Observed) {
        let what = format!("{machine} to be {expected:?}");
        wait::until(&what, async || (self.runtime.observe(machine).await == expected).then_some(())).await;
    }

    pub async fn is_told_of(&mut self, machine: &MachineId) {
        let news = async { while self.changed.recv().await.expect("the runtime lives") != *machine {} };
        timeout(wait::DEADLINE, news).await.expect("the runtime says that the machine has changed");
    }

    /// The greeting of the machine's next call, which is then hung up on.
    pub async fn hears(&mut self, site: &impl Site, machine: &MachineId) -> Hello {
        wait::until("the daemon to dial", async || {
            let hello = match site.gateway() {
                Some(gateway) => berth_tunnel::accept(gateway.accept().await.ok()?.0).await.ok()?.hello,
                None => berth_tunnel::accept(self.connections.recv().await?).await.ok()?.hello,
            };
            (hello.machine == *machine).then_some(hello)
        })
        .await
    }
}

fn new_machine() -> MachineId {
    MachineId::from_bytes(std::array::from_fn(|_| fastrand::u8(..)))
}

fn key_of(machine: &MachineId) -> String {
    format!("key-of-{machine}")
}

/// Makes a test of each case, so that no runtime can leave one out. `$bench` is evaluated for each.
macro_rules! test_all {
    ($bench:expr) => {
        runtime_cases::test_all!(
            $bench;
            a_machine_dials_with_its_own_key_and_is_gone_once_destroyed,
            creating_and_destroying_can_be_repeated,
            a_machine_has_a_log_until_it_is_gone_and_a_fingerprint_follows_the_shape,
            a_machine_that_was_never_made_is_gone_and_cannot_be_restarted,
            the_next_orchestrator_adopts_a_running_machine,
            another_installation_neither_sees_nor_destroys_a_machine,
        );
    };
    ($bench:expr; $($case:ident,)*) => {$(
        #[tokio::test]
        async fn $case() {
            runtime_cases::$case(&$bench).await;
        }
    )*};
}
pub(crate) use test_all;
