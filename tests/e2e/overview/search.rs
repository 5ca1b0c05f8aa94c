//! Searching projects and owners.

use std::time::Instant;

use berth_client::{DesiredState, ListProjects, Order, ProjectId, ProjectState};
use berth_harness::server::Server;
use berth_orchestrator::{
    config::Database,
    forge::Repository,
    project::{Project, Spec},
    store::Store,
};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    berth::embedded,
    callers::{Who, text},
    events::{code, database_of, on_each_database},
};

const KEY: &str = "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee";

async fn start(database: &[(&str, &str)]) -> Server {
    embedded(&[database, &[("BERTH_ENCRYPTION_KEY", KEY)]].concat()).await
}

/// Adds closed projects, two to a millisecond, without a machine for each. `describe` gives a name and an owner.
async fn fill(
    server: &mut Server,
    database: &[(&str, &str)],
    count: u32,
    describe: impl Fn(u32) -> (String, String),
) -> Vec<ProjectId> {
    server.stop().await;
    let database = match database.first() {
        Some((_, url)) => Database::Postgres((*url).into()),
        None => Database::Sqlite(server.data_dir.join("berth.db")),
    };
    let (store, mut ids) = (Store::open(&database, &KEY.into()).await.unwrap(), Vec::new());
    for number in 0..count {
        let ((name, owner), at) =
            (describe(number), Timestamp::from_millisecond((number / 2).into()).unwrap());
        let id: ProjectId = format!("prj_{number:020x}").parse().unwrap();
        let spec = Spec { name, ..Spec::default() };
        let mut project = Project::new(id.clone(), owner, format!("Board-{number}."), spec, at);
        (project.lifecycle.state, project.lifecycle.desired) = (ProjectState::Closed, DesiredState::Closed);
        store.add_project(&project).await.unwrap();
        let repository = Repository {
            id: number.to_string(),
            full_name: format!("acme/Repo-{number}-x"),
            url: format!("https://forge.test/acme/Repo-{number}-x"),
            clone_url: format!("https://forge.test/acme/Repo-{number}-x.git"),
            private: true,
            archived: false,
        };
        store.record_repository(&project, &repository).await.unwrap();
        ids.push(id);
    }
    store.close().await;
    server.start_again().await;
    ids
}

fn searching(search: &str, order: Option<Order>, limit: u32) -> ListProjects {
    let mut filter = ListProjects::default();
    (filter.search, filter.order, filter.limit) = (Some(search.into()), order, Some(limit));
    filter
}

/// The numbers of the projects on all pages, of which only the last may be short.
async fn found(who: &Who, mut filter: ListProjects) -> Vec<u32> {
    let (client, mut numbers) = (who.client(), Vec::new());
    loop {
        let page = client.list(&filter).await.unwrap();
        numbers
            .extend(page.items.iter().map(|project| u32::from_str_radix(project.id.digits(), 16).unwrap()));
        if page.next_cursor.is_none() {
            return numbers;
        }
        assert_eq!(Some(page.items.len() as u32), filter.limit);
        filter.cursor = page.next_cursor;
    }
}

#[tokio::test]
async fn a_search_finds_by_each_field_in_any_case_within_the_scope_and_pages() {
    on_each_database(async |database| {
        let mut server = start(database).await;
        let operator = Who::operator(&server);
        let application = operator.application("canvas").await;
        let (zoe, max) = (application.owner("Zoë").await, operator.owner("Max").await);
        // They lie on both sides of the end of the first 500 that a search reads.
        let describe = |number| match number {
            0 | 499 | 500 => ("ΟΔΟΣ Éclair".into(), zoe.id.clone()),
            1 | 509 => ("100% éCLAIR".into(), max.id.clone()),
            _ => ("plain".into(), "default".into()),
        };
        let ids = fill(&mut server, database, 510, describe).await;
        let viewer = zoe.person(ids[499].as_str(), "vic", "viewer").await;
        for (who, search, expected) in [
            (&operator, " ÉCLAIR ", &[0, 1, 499, 500, 509][..]),
            (&operator, "οδοσ", &[0, 499, 500]),
            (&operator, "%", &[1, 509]),
            (&operator, "board-77.", &[77]),
            (&operator, "ACME/repo-505-", &[505]),
            (&operator, ids[300].as_str(), &[300]),
            (&operator, "ZOË", &[0, 499, 500]),
            (&operator, &max.id, &[1, 509]),
            (&operator, "prj", &[]),
            (&application, "éclair", &[0, 499, 500]),
            (&max, "éclair", &[1, 509]),
            (&max, ids[0].as_str(), &[]),
            (&viewer, "éclair", &[499]),
            (&viewer, "zoë", &[]),
        ] {
            assert_eq!(found(who, searching(search, None, 2)).await, expected, "{search}");
            let mut newest = found(who, searching(search, Some(Order::Newest), 3)).await;
            newest.reverse();
            assert_eq!(newest, expected, "{search}");
        }
        let all: Vec<_> = (0..510).rev().collect();
        assert_eq!(found(&operator, searching("", Some(Order::Newest), 171)).await, all);
        let mut narrowed = searching("éclair", None, 5);
        narrowed.state = Some(ProjectState::Running);
        assert_eq!(found(&operator, narrowed).await, [0; 0]);
        for search in ["a\0b".to_owned(), "a".repeat(501)] {
            assert_eq!(code(server.client.list(&searching(&search, None, 1)).await), "invalid_request");
        }
        assert_eq!(operator.call("GET /v1/projects?order=best").await.refusal(), (400, "invalid_request"));

        let crowd = sqlx::query(
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600)
             INSERT INTO owners (id, name, created_at) SELECT 'own_' || i, 'Crowd ' || i, i FROM n",
        );
        crowd.execute(&mut database_of(&server, database).await).await.unwrap();
        let known = json!({"name": "other", "external_id": "User-Zoë"});
        let known = text(&operator.send("POST /v1/owners", known).await.ok()["id"]);
        for (who, search, expected) in [
            (&operator, "ZOË", vec![&*zoe.id, &known]),
            (&operator, &max.id, vec![&max.id]),
            (&application, "zoë", vec![&zoe.id]),
            (&max, "zoë", vec![]),
        ] {
            let owners = who.client().search_owners(search, None).await.unwrap().items;
            assert_eq!(owners.iter().map(|owner| &*owner.id).collect::<Vec<_>>(), expected, "{search}");
        }
        let first = server.client.search_owners("crowd 5", None).await.unwrap();
        let second = server.client.search_owners("crowd 5", first.next_cursor.as_deref()).await.unwrap();
        let names: Vec<_> = first.items.into_iter().chain(second.items).map(|owner| owner.name).collect();
        let expected = [5].into_iter().chain(50..60).chain(500..600).map(|number| format!("Crowd {number}"));
        assert_eq!((names, second.next_cursor), (expected.collect(), None));
    })
    .await;
}

#[tokio::test]
#[ignore = "a measurement, for docs/performance.md"]
async fn measure_searching_ten_thousand_projects() {
    let turn = tokio::sync::Mutex::new(());
    on_each_database(async |database| {
        let _turn = turn.lock().await;
        let mut server = start(database).await;
        fill(&mut server, database, 10_000, |number| (format!("Project {number}"), "default".into())).await;
        let backend = database_of(&server, database).await;
        for (search, count) in [("", 50), ("project", 50), ("project 0", 1)] {
            let mut times = Vec::new();
            for _ in 0..15 {
                let began = Instant::now();
                let page = server.client.list(&searching(search, Some(Order::Newest), 50)).await.unwrap();
                times.push(began.elapsed());
                assert_eq!(page.items.len(), count);
            }
            times.sort();
            let spread = [0, 7, 14].map(|place| times[place].as_millis());
            println!("{} {search:?}: {spread:?} ms", backend.backend_name());
        }
    })
    .await;
}
