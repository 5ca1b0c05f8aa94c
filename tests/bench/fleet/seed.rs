//! Running projects, written through the orchestrator's own store.

use berth_orchestrator::{
    clock::now,
    forge::Repository,
    project::{Project, Spec},
    random,
    runtime::Description,
    store::{Change, MachineChange, Store},
};
use berth_protocol::{MachineId, ProjectId, api::ProjectState, tunnel::Hello};
use berth_service::database::Database;
use futures::StreamExt;

use super::cluster::{DIGEST, IMAGE, NODE};
use crate::namespace::pod_name;

/// One in this many machines is edited.
pub const EDITED: usize = 20;

#[derive(Clone)]
pub struct Seeded {
    pub project: ProjectId,
    pub hello: Hello,
    pub is_edited: bool,
}

/// Gives the installation's name too.
pub async fn fill(url: &str, size: usize) -> (String, Vec<Seeded>) {
    let store = Store::open(&Database::Postgres(url.into()), &super::ENCRYPTION_KEY.into()).await.unwrap();
    let adding = futures::stream::iter(0..size).map(|number| add(&store, number));
    let seeded = adding.buffered(8).collect().await;
    store.close().await;
    (store.installation().to_owned(), seeded)
}

async fn add(store: &Store, number: usize) -> Seeded {
    let (id, name) = (ProjectId::from_bytes(random::bytes()), format!("canvas-{number}"));
    let hello = Hello { machine: MachineId::from_bytes(random::bytes()), key: random::hex::<32>() };
    let spec = Spec { name: name.clone(), ..Spec::default() };
    let mut project = Project::new(id.clone(), "default".into(), name.clone(), spec, now());
    assert!(store.add_project(&project).await.unwrap());

    let (machine, key) = (hello.machine.clone(), hello.key.as_str().into());
    let added = MachineChange::Add { id: machine.clone(), key, image: IMAGE.into(), size: "default".into() };
    let running = project.lifecycle.entering(ProjectState::Running, None, now());
    for (lifecycle, machine) in [(project.lifecycle.clone(), added), (running, MachineChange::Start)] {
        assert!(store.change(&project, &Change { machine, ..lifecycle.into() }, now()).await.unwrap());
        project.generation += 1;
    }
    let (pod, node, digest) = (Some(pod_name(&machine)), Some(NODE.into()), Some(DIGEST.into()));
    store
        .record_description(&machine, Description { pod, node, digest, last_termination: None })
        .await
        .unwrap();
    store.record_protected(&machine).await.unwrap();

    let is_edited = number.is_multiple_of(EDITED);
    if !is_edited {
        let (url, clone_url) = (format!("file:///nowhere/{name}.git"), format!("file:///nowhere/{name}.git"));
        let absent = Repository {
            id: id.to_string(),
            full_name: name,
            url,
            clone_url,
            private: true,
            archived: false,
        };
        store.record_repository(&project, &absent).await.unwrap();
    }
    Seeded { project: id, hello, is_edited }
}
