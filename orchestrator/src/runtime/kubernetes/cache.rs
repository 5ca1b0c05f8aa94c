//! This installation's Pods as one watch reports them, so that observing a machine costs no request.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_protocol::MachineId;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::{
    Api,
    runtime::watcher::{self, Event, watcher},
};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::task::AbortOnDropHandle;

use super::manifest::Installation;

/// The API server ends each watch after this long, and it is resumed where it left off.
const WATCH_SECONDS: u32 = 60;
/// So a connection that says nothing for this long is dead.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub struct Cache {
    pods: Arc<Pods>,
    _watch: AbortOnDropHandle<()>,
}

impl Cache {
    pub fn watch(api: Api<Pod>, installation: Installation, changed: UnboundedSender<MachineId>) -> Self {
        let pods = Arc::new(Pods { installation, changed, state: Mutex::default() });
        Self { _watch: AbortOnDropHandle::new(tokio::spawn(keep_watching(api, pods.clone()))), pods }
    }

    /// `None` proves nothing: the Pod may be too new, or the watch may be down.
    pub fn get(&self, machine: &MachineId) -> Option<Arc<Pod>> {
        let state = self.pods.state();
        state.known.get(machine).filter(|_| state.live).cloned()
    }

    /// For a caller who knows that the Pod is gone, which the watch may not have said yet.
    pub fn forget(&self, machine: &MachineId) {
        self.pods.state().known.remove(machine);
    }
}

/// After an error it starts over from a list. A watcher that is left to resume gives no sign when
/// it has, so the cache could not tell when to be trusted again.
async fn keep_watching(api: Api<Pod>, pods: Arc<Pods>) {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times();
    let mut pauses = backoff.build();
    loop {
        let started = Instant::now();
        if let Err(error) = pods.follow(api.clone()).await {
            tracing::warn!(%error, "the watch on the machines' Pods failed, and is started again");
        }
        pods.distrust();
        if started.elapsed() > SILENCE_LIMIT {
            pauses = backoff.build();
        }
        tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

struct Pods {
    installation: Installation,
    changed: UnboundedSender<MachineId>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The watch is up, so `known` is no more than a moment behind.
    live: bool,
    known: HashMap<MachineId, Arc<Pod>>,
}

impl Pods {
    async fn follow(&self, api: Api<Pod>) -> watcher::Result<()> {
        let config = watcher::Config::default().labels(&self.installation.selector()).timeout(WATCH_SECONDS);
        let mut events = pin!(watcher(api, config));
        let mut listed = HashMap::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(pod) => listed.extend(self.entry(pod)),
                Event::InitDone => self.replace(std::mem::take(&mut listed)),
                Event::Apply(pod) => {
                    if let Some((machine, pod)) = self.entry(pod) {
                        self.state().known.insert(machine.clone(), pod);
                        self.nudge(&machine);
                    }
                }
                Event::Delete(pod) => {
                    if let Some((machine, _)) = self.entry(pod) {
                        self.state().known.remove(&machine);
                        self.nudge(&machine);
                    }
                }
            }
        }
        Ok(())
    }

    fn entry(&self, pod: Pod) -> Option<(MachineId, Arc<Pod>)> {
        Some((self.installation.machine_of(&pod.metadata)?, Arc::new(gist(pod))))
    }

    /// Deletions that the watch missed are not replayed: they show as what the new list lacks.
    fn replace(&self, listed: HashMap<MachineId, Arc<Pod>>) {
        let mut state = self.state();
        let before = std::mem::replace(&mut *state, State { live: true, known: listed });
        let vanished = before.known.keys().filter(|machine| !state.known.contains_key(machine));
        state.known.keys().chain(vanished).for_each(|machine| self.nudge(machine));
    }

    fn distrust(&self) {
        let mut state = self.state();
        if std::mem::take(&mut state.live) {
            state.known.keys().for_each(|machine| self.nudge(machine));
        }
    }

    fn nudge(&self, machine: &MachineId) {
        // Nobody listens once the orchestrator is shutting down.
        let _ = self.changed.send(machine.clone());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What is read of a Pod. The whole takes several times the memory of its machine's tunnel.
fn gist(mut pod: Pod) -> Pod {
    let named = |containers: Vec<Container>| {
        let named = |Container { name, image, .. }| Container { name, image, ..Container::default() };
        Box::<[_]>::from_iter(containers.into_iter().map(named)).into_vec()
    };
    (pod.metadata.managed_fields, pod.metadata.annotations) = (None, None);
    pod.spec = pod.spec.map(|spec| PodSpec {
        node_name: spec.node_name,
        containers: named(spec.containers),
        init_containers: spec.init_containers.map(named),
        ..PodSpec::default()
    });
    if let Some(status) = &mut pod.status {
        for containers in status.container_statuses.iter_mut().chain(&mut status.init_container_statuses) {
            containers
                .iter_mut()
                .for_each(|it| (it.resources, it.volume_mounts, it.allocated_resources) = (None, None, None));
            containers.shrink_to_fit();
        }
    }
    pod
}
