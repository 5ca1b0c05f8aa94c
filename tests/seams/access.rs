//! What the store guarantees of quotas, repeated requests and old records, on SQLite and on PostgreSQL.

use std::time::Duration;

use berth_harness::postgres::Postgres;
use berth_orchestrator::{
    clock::{after, now},
    config::Database,
    lifecycle::Lifecycle,
    project::{Project, Spec},
    random,
    store::{Grant, KeyRecord, OverQuota, Store, Turn},
};
use berth_protocol::{
    ProjectId,
    api::{Owner, ProjectState},
};
use futures::future::join_all;

#[tokio::test]
async fn on_sqlite() {
    let directory = tempfile::TempDir::new().unwrap();
    all(&Database::Sqlite(directory.path().join("berth.db"))).await;
}

#[tokio::test]
async fn on_postgresql() {
    let postgres = Postgres::start().await;
    all(&Database::Postgres(postgres.url.clone().into())).await;
}

async fn all(database: &Database) {
    let store = Store::open(database, &"key".into()).await.unwrap().with_default_quota(Some(2));
    let owner = Owner {
        id: "ann".into(),
        name: "Ann".into(),
        application: None,
        external_id: None,
        max_machines: None,
        machines: 0,
        created_at: now(),
    };
    assert!(store.add_owner(&owner).await.unwrap());
    the_quota_is_exact_however_a_project_comes_to_want_a_machine(&store).await;
    one_of_racing_requests_has_the_turn_until_it_is_abandoned(&store).await;
    a_token_needs_its_minter_and_is_dropped_once_it_has_expired(&store).await;
}

async fn the_quota_is_exact_however_a_project_comes_to_want_a_machine(store: &Store) {
    let project = || {
        let id = ProjectId::from_bytes(random::bytes());
        Project::new(id, "ann".into(), random::hex::<8>(), Spec::default(), now())
    };
    let passed = |result: anyhow::Result<bool>| match result {
        Ok(written) => written,
        Err(error) if error.is::<OverQuota>() => false,
        Err(error) => panic!("{error:#}"),
    };
    let step = async |project: &Project, next: &dyn Fn(&Lifecycle) -> Lifecycle| {
        let seen = store.project(&project.id).await.unwrap().unwrap();
        passed(store.change(&seen, &next(&seen.lifecycle).into(), now()).await)
    };
    let fail = |lifecycle: &Lifecycle| lifecycle.entering(ProjectState::Failed, None, now());
    let open = |lifecycle: &Lifecycle| lifecycle.open(now());

    let mut failed = Vec::new();
    for _ in 0..6 {
        let racing: Vec<_> = (0..8).map(|_| project()).collect();
        let added = join_all(racing.iter().map(|project| store.add_project(project))).await;
        let added = added.into_iter().map(passed);
        let winners: Vec<_> = racing.into_iter().zip(added).filter(|(_, added)| *added).collect();
        assert_eq!(winners.len(), 2);
        for (project, _) in winners {
            assert!(step(&project, &fail).await);
            failed.push(project);
        }
    }
    let reopened = join_all(failed.iter().map(|project| step(project, &open))).await;
    let (running, waiting): (Vec<_>, _) = failed.iter().zip(reopened).partition(|(_, reopened)| *reopened);
    assert_eq!(running.len(), 2);

    let block =
        |lifecycle: &Lifecycle| lifecycle.close(None, now()).entering(ProjectState::Blocked, None, now());
    assert!(step(running[0].0, &block).await);
    assert!(!passed(store.add_project(&project()).await), "a blocked project counts");
    assert!(step(waiting[0].0, &|lifecycle| lifecycle.close(None, now())).await, "a close is never refused");
    assert!(!step(waiting[0].0, &open).await, "cancelling that close is no way round");
}

async fn one_of_racing_requests_has_the_turn_until_it_is_abandoned(store: &Store) {
    let turns = join_all((0..8).map(|_| store.take_turn(b"id", now()))).await;
    assert_eq!(turns.into_iter().map(Result::unwrap).filter(|turn| *turn == Turn::First).count(), 1);
    let later = |minutes: u64| after(now(), Duration::from_secs(60 * minutes));
    assert_eq!(store.take_turn(b"id", later(2)).await.unwrap(), Turn::First);
    store.record_reply(b"id", Some(b"reply".to_vec())).await.unwrap();
    assert_eq!(store.take_turn(b"id", later(9)).await.unwrap(), Turn::Answered(b"reply".to_vec()));
    store.forget_replies_before(later(9)).await.unwrap();
    assert_eq!(store.take_turn(b"id", later(9)).await.unwrap(), Turn::First);
}

async fn a_token_needs_its_minter_and_is_dropped_once_it_has_expired(store: &Store) {
    let key = KeyRecord {
        id: "key".into(),
        grant: Grant::OwnerKey { owner: "ann".into() },
        name: None,
        minter: None,
        depth: 0,
        created_at: now(),
        expires_at: None,
    };
    let token = KeyRecord {
        id: "token".into(),
        grant: Grant::OwnerToken { owner: "ann".into() },
        minter: Some("key".into()),
        expires_at: Some(now()),
        ..key.clone()
    };
    assert!(!store.add_key(&token, b"token").await.unwrap());
    assert!(store.add_key(&key, b"key").await.unwrap() && store.add_key(&token, b"token").await.unwrap());
    assert_eq!(store.bearer(b"token").await.unwrap().unwrap().key, token);
    store.forget_tokens_expired_before(after(now(), Duration::from_secs(1))).await.unwrap();
    assert_eq!((store.key("key").await.unwrap(), store.key("token").await.unwrap()), (Some(key), None));
}
