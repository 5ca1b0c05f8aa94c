//! Projects in which a process keeps writing, and the proof that nothing befell it or its work.

use berth_client::{Project, ProjectId, ProjectState, Wait};
use berth_harness::{
    checkout::Checkout,
    patient::{Patient, is},
    scenarios::machine,
};
use futures::future::join_all;
use serde_json::Value;

use super::release::{Release, items, life};
use crate::namespace::pod_name;

/// It counts from 1 and is never started again, so `/tmp/last` shows that it lived to the end.
const WRITE: &str = "setsid bash -c 'until [ -e /tmp/stop ]; do echo $((++line)) >> lines; sleep 5; done
                                     echo $line > /tmp/last' &>/dev/null 9>&- &";
const STOP: &str =
    "touch /tmp/stop; timeout 60 bash -c 'until [ -s /tmp/last ]; do sleep 0.5; done'; cat /tmp/last";

pub struct Writers<'a> {
    release: &'a Release,
    api: &'a Patient,
    projects: Vec<Project>,
    pods: Vec<Value>,
    /// For each project, checkpoints that the API has called saved.
    promised: Vec<Vec<String>>,
}

impl<'a> Writers<'a> {
    pub async fn start(release: &'a Release, api: &'a Patient, count: usize) -> Self {
        let projects = join_all((0..count).map(async |number| {
            let project = api.open(&format!("writer-{number}")).await.unwrap();
            api.bash(&project.id, &format!("if [ ! -e lines ]; then {WRITE} fi")).await.unwrap();
            project
        }));
        let promised = vec![Vec::new(); count];
        let mut writers = Self { release, api, projects: projects.await, pods: Vec::new(), promised };
        writers.go_on("the start").await;
        writers.pods = writers.lives().await;
        assert!(writers.pods.iter().all(|pod| pod[2] == 0), "{:?}", writers.pods);
        writers
    }

    pub fn project(&self, number: usize) -> ProjectId {
        self.projects[number].id.clone()
    }

    pub fn pod(&self, number: usize) -> String {
        pod_name(machine(&self.projects[number]))
    }

    /// Waits until each has saved something that is newer than this call, on the machine that it began with.
    pub async fn go_on(&mut self, after: &str) {
        let (api, what) = (self.api, format!("a checkpoint after {after}"));
        join_all(self.projects.iter().zip(&mut self.promised).map(async |(project, promised)| {
            let before = api.until(&project.id, "an answer", |_| true).await.unwrap().saved.checkpoint;
            let now = api.until(&project.id, &what, |now| now.saved.checkpoint != before).await.unwrap();
            assert_eq!(
                (now.state, machine(&now)),
                (ProjectState::Running, machine(project)),
                "after {after}"
            );
            promised.extend([before, now.saved.checkpoint].into_iter().flatten().map(|id| id.to_string()));
        }))
        .await;
    }

    pub async fn close_with_nothing_lost(self, git_env: &[(String, String)]) {
        assert_eq!(self.lives().await, self.pods, "a machine was restarted or replaced");
        let closed = join_all(self.projects.iter().map(async |project| {
            let last: usize = self.api.bash(&project.id, STOP).await.unwrap().trim().parse().unwrap();
            let wait = Wait::For(berth_harness::wait::DEADLINE);
            (last, self.api.close(&project.id, None, wait, is(ProjectState::Closed)).await.unwrap())
        }));
        for ((last, project), promised) in closed.await.iter().zip(&self.promised) {
            assert!(!project.receipt.as_ref().unwrap().lost, "{project:?}");
            let clone = Checkout::of_receipt(project, git_env);
            assert_eq!(clone.read("lines"), Some((1..=*last).map(|line| format!("{line}\n")).collect()));
            let chain = clone.bash("git rev-list origin/berth/autosave");
            assert!(promised.iter().all(|commit| chain.contains(commit)), "{promised:?} in {chain}");
        }
    }

    async fn lives(&self) -> Vec<Value> {
        let names: Vec<_> = (0..self.projects.len()).map(|number| self.pod(number)).collect();
        let mut arguments = vec!["--namespace", &self.release.machines, "pods"];
        arguments.extend(names.iter().map(String::as_str));
        items(&self.release.get(&arguments).await).iter().map(life).collect()
    }
}
