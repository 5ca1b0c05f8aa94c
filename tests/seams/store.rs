//! The store's guarantees, on SQLite and on PostgreSQL.

use berth_harness::postgres::Postgres;
use berth_orchestrator::{
    clock::{self, now},
    config::Database,
    forge::Repository,
    project::{DEFAULT_OWNER, Project, Spec},
    random,
    store::{Adoption, Blank, Change, MachineChange, MachineState, Offer, Rest, Store},
};
use berth_protocol::{
    CommitId, MachineId, ProjectId,
    tunnel::{Chain, Upload},
};
use futures::future::join_all;

const CAP: u64 = 100_000;

#[tokio::test]
async fn postgresql_is_told_to_end_a_transaction_that_is_abandoned() {
    let postgres = Postgres::start().await;
    let pool =
        berth_service::database::open(&Database::Postgres(postgres.url.clone().into()), "URL", 0).await;
    let show = sqlx::query_scalar::<_, String>("SHOW idle_in_transaction_session_timeout");
    assert_eq!(show.fetch_one(&pool.unwrap()).await.unwrap(), "1min");
}

macro_rules! on_each_database {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                let directory = tempfile::TempDir::with_prefix("berth ?#%é").unwrap();
                super::$case(&super::Database::Sqlite(directory.path().join("berth.db"))).await;
            })*
        }
        mod postgresql {
            $(#[tokio::test]
            async fn $case() {
                let postgres = super::Postgres::start().await;
                super::$case(&super::Database::Postgres(postgres.url.clone().into())).await;
            })*
        }
    };
}

on_each_database!(
    what_is_stored_is_read_back_but_only_with_its_key,
    of_racing_writes_exactly_one_wins,
    of_two_hundred_racing_claims_one_wins_each_blank_machine,
    a_retired_machine_can_neither_connect_nor_finish_an_upload,
    the_outbox_only_grows_at_its_tip_and_within_its_cap,
    confirming_and_rejecting_cut_the_outbox_at_the_right_place,
    the_outbox_is_given_up_only_as_it_was_seen_and_to_a_live_machine,
    a_project_rests_only_while_it_runs_with_a_repository_and_nothing_to_push,
);

async fn what_is_stored_is_read_back_but_only_with_its_key(database: &Database) {
    let store = open(database).await;
    let project = add(&store).await;
    let installation = store.installation().to_owned();
    store.close().await;

    let store = open(database).await;
    let read = store.project_of_canvas(DEFAULT_OWNER, &project.canvas_id).await.unwrap().unwrap();
    assert!(read.spec == project.spec && store.installation() == installation);
    assert_eq!(
        (read.id, read.created_at, read.lifecycle),
        (project.id, project.created_at, project.lifecycle)
    );
    let error = Store::open(database, &"another key".into()).await.err().unwrap();
    assert!(error.to_string().contains("BERTH_ENCRYPTION_KEY"), "{error}");
}

async fn of_racing_writes_exactly_one_wins(database: &Database) {
    let store = open(database).await;
    let rivals: Vec<_> = (0..20).map(|_| project()).collect();
    let added = join_all(rivals.iter().map(|project| store.add_project(project))).await;
    assert_eq!(added.into_iter().filter(|added| *added.as_ref().unwrap()).count(), 1);

    let seen = store.project_of_canvas(DEFAULT_OWNER, &rivals[0].canvas_id).await.unwrap().unwrap();
    let launches: Vec<_> = (0..20).map(|_| launch(&seen)).collect();
    let launched = join_all(launches.iter().map(|change| store.change(&seen, change, now()))).await;
    assert_eq!(launched.into_iter().filter(|launched| *launched.as_ref().unwrap()).count(), 1);

    let seen = read(&store, &seen).await;
    assert!(store.change(&seen, &launch(&seen), now()).await.is_err(), "a project has one live machine");
    store.touch(&seen.id, clock::after(now(), std::time::Duration::from_secs(1))).await.unwrap();
    let idle_close = Change { unless_active: true, ..seen.lifecycle.close(None, now()).into() };
    assert!(!store.change(&seen, &idle_close, now()).await.unwrap());
}

async fn of_two_hundred_racing_claims_one_wins_each_blank_machine(database: &Database) {
    let store = open(database).await;
    // SQLite has one server, and so one store.
    let other = if matches!(database, Database::Sqlite(_)) { store.clone() } else { open(database).await };
    let stores = [&store, &other];
    let fills = (0..40).map(async |rival: u32| {
        let (id, fingerprint) = (MachineId::from_bytes(random::bytes()), String::new());
        let blank =
            Blank { id, slot: rival / 4, fingerprint, place: None, created_at: now(), connected_at: None };
        stores[rival as usize % 2].add_blank(&blank, &"key".into(), "host").await.unwrap()
    });
    assert_eq!(join_all(fills).await.into_iter().filter(|added| *added).count(), 10, "one for each slot");
    let blanks = store.blank_machines().await.unwrap();
    assert_eq!(store.authenticate(&blanks[0].id, "key").await.unwrap(), Some(None));

    let mut projects = Vec::new();
    for number in 0..200 {
        projects.push(Project { canvas_id: format!("rival-{number}"), ..project() });
        assert!(store.add_project(&projects[number]).await.unwrap());
    }
    let claims = projects.iter().enumerate().map(async |(number, project)| {
        let machine = MachineChange::Claim { id: blanks[number / 20].id.clone(), size: "default".into() };
        let claim = Change { machine, ..project.lifecycle.clone().into() };
        stores[number % 2].change(project, &claim, now()).await.unwrap()
    });
    let mut claimed = Vec::new();
    for (won, project) in join_all(claims).await.into_iter().zip(&projects) {
        let after = read(&store, project).await;
        assert_eq!((after.machine.is_some(), after.generation > project.generation), (won, won));
        claimed.extend(after.machine.map(|machine| machine.id));
    }
    assert_eq!(claimed, blanks.iter().map(|blank| blank.id.clone()).collect::<Vec<_>>());
    assert!(
        !store.retire_blank(&claimed[0]).await.unwrap() && !store.disown_blank(&claimed[0]).await.unwrap()
    );
}

async fn a_retired_machine_can_neither_connect_nor_finish_an_upload(database: &Database) {
    let store = open(database).await;
    let (project, machine) = with_machine(&store).await;
    assert_eq!(store.authenticate(&machine, "key").await.unwrap(), Some(Some(project.id.clone())));
    assert_eq!(store.authenticate(&machine, "other").await.unwrap(), None);
    let upload = upload(None, 1, 4);
    let Offer::Begun(entry) = store.begin_upload(&project.id, &machine, &upload, CAP, now()).await.unwrap()
    else {
        panic!()
    };

    let retire = Change { machine: MachineChange::Retire, ..project.lifecycle.clone().into() };
    assert!(store.change(&project, &retire, now()).await.unwrap());
    assert_eq!(store.authenticate(&machine, "key").await.unwrap(), None);
    assert_eq!(
        store.finish_upload(&project.id, &machine, &upload, &entry, now()).await.unwrap(),
        Offer::Revoked
    );
    let project = read(&store, &project).await;
    assert!(project.retiring && project.machine.is_none() && project.saves.tips().is_none());

    store.drop_abandoned_uploads().await.unwrap();
    store.record_destroyed(&machine, now()).await.unwrap();
    assert!(store.forget_project(&project).await.unwrap());
    assert_eq!(store.machine(&machine).await.unwrap().unwrap().state, MachineState::Destroyed);
}

async fn the_outbox_only_grows_at_its_tip_and_within_its_cap(database: &Database) {
    let store = open(database).await;
    let (project, machine) = with_machine(&store).await;
    let offer = async |upload| append(&store, &project, &machine, upload).await;
    assert_eq!(offer(upload(None, 1, 10)).await, Offer::Accepted);
    assert_eq!(offer(upload(None, 1, 10)).await, Offer::Accepted, "a repeat is acknowledged");
    assert_eq!(offer(upload(None, 2, 10)).await, Offer::Stale(Some(commit(1))));
    assert_eq!(offer(upload(Some(1), 2, CAP)).await, Offer::Full);
    assert_eq!(offer(upload(Some(1), 2, u64::MAX)).await, Offer::Full);
    let stranger = MachineId::from_bytes([9; 10]);
    assert_eq!(append(&store, &project, &stranger, upload(Some(1), 2, 10)).await, Offer::Revoked);

    let entries = store.entries(&project.id, Chain::Files).await.unwrap();
    assert_eq!(entries.len(), 1);
    assert_eq!(store.chunk(&entries[0].id, 0).await.unwrap(), Some(vec![7; 10]));
    assert_eq!(store.entries(&project.id, Chain::History).await.unwrap(), []);
}

async fn confirming_and_rejecting_cut_the_outbox_at_the_right_place(database: &Database) {
    let store = open(database).await;
    let (project, machine) = with_machine(&store).await;
    for number in 1..=5 {
        append(&store, &project, &machine, upload((number > 1).then(|| number - 1), number, 10)).await;
    }
    let entries = store.entries(&project.id, Chain::Files).await.unwrap();
    store.confirm(&project.id, Chain::Files, &entries[1], now()).await.unwrap();
    store.reject(&project.id, Chain::Files, &entries[3]).await.unwrap();
    // Late news from another pusher.
    store.confirm(&project.id, Chain::Files, &entries[0], now()).await.unwrap();
    store.reject(&project.id, Chain::Files, &entries[1]).await.unwrap();

    assert_eq!(store.entries(&project.id, Chain::Files).await.unwrap(), [entries[2].clone()]);
    let files = read(&store, &project).await.saves.files;
    assert_eq!(
        (files.pushed, files.pushed_upload, files.tip, files.tip_upload),
        (Some(commit(2)), 2, Some(commit(3)), 3)
    );
    assert_eq!(store.chunk(&entries[0].id, 0).await.unwrap(), None);

    let closed = berth_protocol::api::ProjectState::Closed;
    let closed = project.lifecycle.close(None, now()).entering(closed, None, now());
    store.change(&project, &closed.into(), now()).await.unwrap();
    assert_eq!(store.unsettled_projects().await.unwrap(), [(project.id.clone(), None)]);
    store.confirm(&project.id, Chain::Files, &entries[2], now()).await.unwrap();
    assert_eq!(store.unsettled_projects().await.unwrap(), []);
}

async fn a_project_rests_only_while_it_runs_with_a_repository_and_nothing_to_push(database: &Database) {
    let store = open(database).await;
    let (project, machine) = with_machine(&store).await;
    let rest = async || store.unsettled_projects().await.unwrap().pop().unwrap().1;
    assert_eq!(rest().await, None);
    let running = project.lifecycle.entering(berth_protocol::api::ProjectState::Running, None, now());
    assert!(store.change(&project, &running.into(), now()).await.unwrap());
    assert_eq!(rest().await, None);
    let [id, full_name, url, clone_url] = ["a"; 4].map(String::from);
    let repository = Repository { id, full_name, url, clone_url, private: true, archived: false };
    store.record_repository(&project, &repository).await.unwrap();
    let resting = Rest { generation: project.generation + 1, machine: Some(machine.clone()), replica: None };
    assert_eq!(rest().await, Some(resting));
    append(&store, &project, &machine, upload(None, 1, 10)).await;
    assert_eq!(rest().await, None);
}

async fn the_outbox_is_given_up_only_as_it_was_seen_and_to_a_live_machine(database: &Database) {
    let store = open(database).await;
    let (project, machine) = with_machine(&store).await;
    let stranger = MachineId::from_bytes(random::bytes());
    append(&store, &project, &machine, upload(None, 1, 10)).await;
    for (from, holder, adopted) in [(2, &machine, false), (1, &stranger, false), (1, &machine, true)] {
        let (from, to) = (commit(from), commit(9));
        let adoption =
            Adoption { chain: Chain::Files, from: Some(&from), to: Some(&to), holder: Some(holder) };
        assert_eq!(store.adopt(&project.id, adoption, now()).await.unwrap(), adopted);
        assert_eq!(store.entries(&project.id, Chain::Files).await.unwrap().is_empty(), adopted);
    }
    let files = read(&store, &project).await.saves.files;
    assert_eq!((files.tip, files.pushed, files.moves), (Some(commit(9)), Some(commit(9)), 1));

    let repository = |id: &str| Repository {
        id: id.into(),
        full_name: id.into(),
        url: String::new(),
        clone_url: String::new(),
        private: true,
        archived: false,
    };
    for (resender, moved) in [(&stranger, false), (&machine, true)] {
        assert_eq!(
            store.relocate(&project.id, None, &repository("new"), Some(resender), now()).await.unwrap(),
            moved
        );
    }
    // Late news from before the move.
    store.record_repository(&project, &repository("old")).await.unwrap();
    let saves = read(&store, &project).await.saves;
    assert_eq!(
        (saves.repository, saves.files.tip, saves.files.pushed_at),
        (Some(repository("new")), None, None)
    );
}

async fn open(database: &Database) -> Store {
    Store::open(database, &"key".into()).await.unwrap()
}

fn project() -> Project {
    let spec = Spec { name: "名".into(), env: [("A".into(), "secret".into())].into(), ..Spec::default() };
    Project::new(ProjectId::from_bytes(random::bytes()), DEFAULT_OWNER.into(), "画 '--".into(), spec, now())
}

async fn add(store: &Store) -> Project {
    let project = project();
    assert!(store.add_project(&project).await.unwrap());
    project
}

async fn read(store: &Store, project: &Project) -> Project {
    store.project(&project.id).await.unwrap().unwrap()
}

fn launch(project: &Project) -> Change {
    let machine = MachineChange::Add {
        id: MachineId::from_bytes(random::bytes()),
        key: "key".into(),
        image: "host".into(),
        size: "default".into(),
    };
    Change { machine, ..project.lifecycle.clone().into() }
}

async fn with_machine(store: &Store) -> (Project, MachineId) {
    let project = add(store).await;
    assert!(store.change(&project, &launch(&project), now()).await.unwrap());
    let project = read(store, &project).await;
    let machine = project.machine.clone().unwrap().id;
    (project, machine)
}

fn commit(number: u8) -> CommitId {
    CommitId::from_bytes([number; 20])
}

fn upload(parent: Option<u8>, number: u8, bytes: u64) -> Upload {
    Upload { chain: Chain::Files, parent: parent.map(commit), commit: commit(number), bytes }
}

async fn append(store: &Store, project: &Project, machine: &MachineId, upload: Upload) -> Offer {
    match store.begin_upload(&project.id, machine, &upload, CAP, now()).await.unwrap() {
        Offer::Begun(entry) => {
            store.add_chunk(&entry, 0, &vec![7; upload.bytes as usize]).await.unwrap();
            store.finish_upload(&project.id, machine, &upload, &entry, now()).await.unwrap()
        }
        other => other,
    }
}
