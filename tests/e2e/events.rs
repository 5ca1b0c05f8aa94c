//! Lifecycle events: what is announced, to whom, and that a reader misses none.

use std::fs;

use berth_client::{Client, Error, Event, EventStream, Force, ListEvents, ProjectState};
use berth_harness::{postgres::Postgres, process, scenarios::machine, server::Server, wait};
use futures::{StreamExt, future::join_all};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Connection};

use crate::berth::{embedded, is, on_github};

/// Runs `case` at once on SQLite and on PostgreSQL, with the variables that choose the database.
pub async fn on_each_database(case: impl AsyncFn(&[(&str, &str)])) {
    let on_postgresql = async {
        let postgres = Postgres::start().await;
        case(&[("BERTH_DATABASE_URL", &postgres.url)]).await;
    };
    tokio::join!(case(&[]), on_postgresql);
}

pub async fn database_of(server: &Server, variables: &[(&str, &str)]) -> AnyConnection {
    sqlx::any::install_default_drivers();
    let file = format!("sqlite:{}", server.data_dir.join("berth.db").display());
    let url = variables.iter().find(|(name, _)| *name == "BERTH_DATABASE_URL").map_or(&*file, |(_, url)| url);
    AnyConnection::connect(url).await.unwrap()
}

pub fn request(server: &Server, key: &str, method: &str, path: &str) -> reqwest::RequestBuilder {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    http.request(method.parse().unwrap(), format!("{}{path}", server.url)).bearer_auth(key)
}

/// The text of these two fields of what a POST creates.
pub async fn create(server: &Server, key: &str, path: &str, body: Value, fields: [&str; 2]) -> [String; 2] {
    let answer: Value =
        request(server, key, "POST", path).json(&body).send().await.unwrap().json().await.unwrap();
    fields.map(|field| answer[field].as_str().unwrap_or_else(|| panic!("{path}: {answer}")).to_owned())
}

/// An application, one of its owners and an owner of the operator's.
pub struct Tenants {
    pub application: Client,
    pub owners: [Client; 2],
    pub owner_ids: [String; 2],
}

impl Tenants {
    pub async fn of(server: &Server) -> Self {
        let [_, application] =
            create(server, &server.key, "/v1/applications", json!({"name": "a"}), ["id", "key"]).await;
        let owner = async |key: &str| {
            let [id, _] = create(server, key, "/v1/owners", json!({"name": "o"}), ["id", "name"]).await;
            let [_, key] =
                create(server, key, &format!("/v1/owners/{id}/keys"), json!({}), ["id", "key"]).await;
            (id, Client::new(&server.url, &key).unwrap())
        };
        let (first, second) = (owner(&application).await, owner(&server.key).await);
        let application = Client::new(&server.url, &application).unwrap();
        Self { application, owners: [first.1, second.1], owner_ids: [first.0, second.0] }
    }

    pub async fn open_projects(&self) -> [berth_client::Project; 2] {
        let open = async |index: usize| {
            let request = berth_client::CreateProject::new(format!("canvas-{index}"));
            self.owners[index].create(&request, berth_harness::user::SETTLED).await.unwrap()
        };
        [open(0).await, open(1).await]
    }
}

pub fn code<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    error.problem().unwrap_or_else(|| panic!("{error:?}")).code.clone()
}

fn after(cursor: impl ToString) -> ListEvents {
    let mut filter = ListEvents::default();
    filter.cursor = Some(cursor.to_string());
    filter
}

async fn all(client: &Client) -> Vec<Event> {
    let (mut events, mut filter) = (Vec::new(), ListEvents::default());
    filter.limit = Some(3);
    loop {
        let page = client.events(&filter).await.unwrap();
        events.extend(page.items);
        filter.cursor = page.next_cursor;
        if filter.cursor.is_none() {
            return events;
        }
    }
}

async fn next(stream: &mut EventStream) -> Result<Event, Error> {
    tokio::time::timeout(wait::DEADLINE, stream.next()).await.expect("an event in time").unwrap()
}

async fn next_of(stream: &mut EventStream, kind: &str) -> Event {
    loop {
        let event = next(stream).await.unwrap();
        if event.kind == kind {
            return event;
        }
    }
}

async fn end_of(stream: &mut EventStream) -> String {
    loop {
        if let Err(error) = next(stream).await {
            return code::<()>(Err(error));
        }
    }
}

fn kinds(events: &[Event]) -> String {
    events.iter().map(|event| event.kind.as_str()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_life_with_a_crash_and_a_lost_machine_is_announced_once_and_outlives_its_project() {
    on_each_database(async |database| {
        let mut server = embedded(database).await;
        let mut stream = server.client.follow_events(&ListEvents::default()).await.unwrap();
        let mut request = berth_client::CreateProject::new("life");
        request.env = Some([("TOKEN".to_owned(), "hush-hush".to_owned())].into());
        request.setup = Some(["sh", "-c", "echo $TOKEN; exit 1"].map(String::from).into());
        let first = server.open_with(&request).await;
        let mut streamed = vec![next(&mut stream).await.unwrap()];

        server.kill();
        process::end_machines_in(&server.data_dir);
        fs::remove_dir_all(server.data_dir.join("machines")).unwrap();
        server.start_again().await;
        let replaced = |now: &berth_client::Project| {
            now.state == ProjectState::Running && machine(now) != machine(&first)
        };
        let closed = server.close(&server.until(&first, "a new machine", replaced).await).await;
        server.client.delete(&closed.id).await.unwrap();

        let events = all(&server.client).await;
        let expected = "project.starting project.running machine.lost project.starting project.running \
                        project.closing project.closed project.deleted";
        assert_eq!(kinds(&events), expected);
        assert!(events.iter().zip(1..).all(|(event, id)| event.id == id && event.project_id == first.id));
        assert_eq!(events[1].payload["reason"], first.reason.as_ref().unwrap().code);
        assert_eq!(events[2].payload, json!({"canvas_id": "life", "machine_id": machine(&first)}));
        assert_eq!(events[3].payload["reason"], "machine_lost");
        assert_eq!(events[6].payload["receipt"], json!(closed.receipt));
        assert!(!json!(events).to_string().contains("hush"));

        let mut stream = server.client.follow_events(&after(stream.cursor())).await.unwrap();
        while streamed.len() < events.len() {
            streamed.push(next(&mut stream).await.unwrap());
        }
        assert_eq!(streamed, events);
        assert!(server.stop().await.success());
        assert_eq!(end_of(&mut stream).await, "shutting_down");
    })
    .await;
}

#[tokio::test]
async fn trouble_with_saving_and_the_late_push_of_a_forced_close_are_announced() {
    on_each_database(async |database| {
        let (server, github) = on_github(&[database, &[("BERTH_OUTBOX_LIMIT", "200kb")]].concat()).await;
        let project = server.open("troubled").await;
        let mut stream = server.client.follow_events(&ListEvents::default()).await.unwrap();
        server.bash(&project, "head -c 400000 /dev/urandom > large").await;
        let failed =
            json!({"canvas_id": "troubled", "stage": "checkpoint", "reason": "checkpoint_too_large"});
        assert_eq!(next_of(&mut stream, "saving.failed").await.payload, failed);
        assert!(crate::metrics::scrape(&server).await["berth_oldest_unsaved_work_seconds"] > 0.0);
        server.bash(&project, "rm large").await;
        assert_eq!(next_of(&mut stream, "saving.recovered").await.payload["stage"], "checkpoint");

        github.set(|rules| rules.down = true);
        server.bash(&project, "echo late > late").await;
        let failed = json!({"canvas_id": "troubled", "stage": "push", "reason": "forge_unavailable"});
        assert_eq!(next_of(&mut stream, "saving.failed").await.payload, failed);
        server.try_close(&project, Some(Force::KeepSaved)).await;
        server.until(&project, "the forced close", is(ProjectState::Closed)).await;
        assert_eq!(next_of(&mut stream, "project.closed").await.payload["receipt"]["commit"], Value::Null);

        github.set(|rules| rules.down = false);
        assert_eq!(next(&mut stream).await.unwrap().kind, "saving.recovered");
        let delivered = next(&mut stream).await.unwrap();
        let receipt = server.client.get(&project.id).await.unwrap().receipt.unwrap();
        assert!(delivered.kind == "project.delivered" && receipt.commit.is_some());
        assert_eq!(delivered.payload["receipt"], json!(receipt));
    })
    .await;
}

#[tokio::test]
async fn each_caller_sees_its_own_events_until_its_token_ends() {
    on_each_database(async |database| {
        let server = embedded(database).await;
        let tenants = Tenants::of(&server).await;
        let mut live = tenants.owners[1].follow_events(&ListEvents::default()).await.unwrap();
        let projects = tenants.open_projects().await;
        assert_eq!(next(&mut live).await.unwrap().project_id, projects[1].id);

        let tokens = format!("/v1/projects/{}/tokens", projects[1].id);
        let viewer = async |ttl: u64| {
            let body =
                json!({"subject": format!("for-{ttl}"), "name": "n", "role": "viewer", "ttl_seconds": ttl});
            let [_, token] = create(&server, &server.key, &tokens, body, ["id", "token"]).await;
            Client::new(&server.url, &token).unwrap()
        };
        let lasting = viewer(600).await;
        let everything = all(&server.client).await;
        assert_eq!(everything.len(), 4);
        for (client, own) in
            [(&tenants.application, 0), (&tenants.owners[0], 0), (&tenants.owners[1], 1), (&lasting, 1)]
        {
            assert_eq!(all(client).await, everything[2 * own..][..2]);
            let mut stream = client.follow_events(&after(0)).await.unwrap();
            assert_eq!(next(&mut stream).await.unwrap(), everything[2 * own]);
            let mut others = ListEvents::default();
            others.project_id = Some(projects[1 - own].id.clone());
            assert!(client.events(&others).await.map_or(true, |page| page.items.is_empty()));
            (others.project_id, others.owner) = (None, Some(tenants.owner_ids[1 - own].clone()));
            assert!(client.events(&others).await.map_or(true, |page| page.items.is_empty()));
        }

        let mut revoked = lasting.follow_events(&after(0)).await.unwrap();
        let mut expiring = wait::until("a stream that begins in its token's time", async || {
            viewer(2).await.follow_events(&after(0)).await.ok()
        })
        .await;
        let revocation = request(&server, &server.key, "DELETE", &format!("{tokens}?subject=for-600"));
        revocation.send().await.unwrap().error_for_status().unwrap();
        assert_eq!(
            [end_of(&mut revoked).await, end_of(&mut expiring).await],
            ["key_revoked", "token_expired"]
        );
    })
    .await;
}

#[tokio::test]
async fn readers_on_two_replicas_skip_no_event_that_commits_late() {
    let postgres = Postgres::start().await;
    let shared = [
        ("BERTH_DATABASE_URL", postgres.url.as_str()),
        ("BERTH_ENCRYPTION_KEY", "one-encryption-key-for-both"),
        ("BERTH_PEER_LISTEN", "127.0.0.1:0"),
    ];
    let github = berth_harness::github::GitHub::start();
    let forge = github.env();
    let replicas = join_all([(); 2].map(|()| crate::berth::on_forge(&forge, &shared))).await;
    let mut streams = Vec::new();
    for replica in &replicas {
        streams.push(replica.client.follow_events(&after(0)).await.unwrap());
    }
    let insert = |name: String| {
        let insert = "INSERT INTO events (name, kind, turn, project_id, owner_id, happened_at, payload)
                      VALUES ($1, $1, 1, 'prj_00000000000000000000', 'default', $2, '{}')";
        sqlx::query(insert).bind(name).bind(jiff::Timestamp::now().as_millisecond())
    };
    let mut slow = database_of(&replicas[0], &shared).await;
    let mut late = slow.begin().await.unwrap();
    insert("late".into()).execute(&mut *late).await.unwrap();
    // Reading a page numbers events too, so six do that at once.
    join_all((0..4).map(async |writer| {
        let mut connection = database_of(&replicas[0], &shared).await;
        for number in 0..60 {
            insert(format!("{writer}.{number}")).execute(&mut connection).await.unwrap();
            if number % 5 == 4 {
                replicas[writer % 2].client.events(&after(0)).await.unwrap();
            }
        }
    }))
    .await;
    assert_eq!(replicas[0].client.events(&after(239)).await.unwrap().items.len(), 1);
    late.commit().await.unwrap();

    assert_eq!(kinds(&replicas[1].client.events(&after(240)).await.unwrap().items), "late");
    streams.push(replicas[0].client.follow_events(&after(0)).await.unwrap());
    for stream in &mut streams {
        for id in 1..=241 {
            assert_eq!(next(stream).await.unwrap().id, id);
        }
    }
}

#[tokio::test]
async fn old_events_are_forgotten_and_a_cursor_among_them_is_refused() {
    on_each_database(async |database| {
        let server = embedded(&[database, &[("BERTH_EVENT_RETENTION", "1s")]].concat()).await;
        let project = server.open("brief").await;
        let mut connection = database_of(&server, database).await;
        wait::until("the events to be pruned", async || {
            sqlx::query("SELECT id FROM events").fetch_all(&mut connection).await.ok().filter(Vec::is_empty)
        })
        .await;
        assert_eq!(all(&server.client).await, []);
        assert_eq!(code(server.client.follow_events(&after(1)).await), "cursor_expired");
        assert_eq!(code(server.client.events(&after(3)).await), "cursor_unknown");
        assert_eq!(code(server.client.events(&after(-1)).await), "invalid_request");

        let resuming =
            request(&server, &server.key, "GET", "/v1/events?cursor=1").header("last-event-id", "2");
        let mut stream = resuming.header("accept", "text/event-stream").send().await.unwrap();
        server.close(&project).await;
        let mut text = String::new();
        while !text.contains("id: 3\n") {
            text += &String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap());
        }
        assert!(text.starts_with("event: ready\n") && text.contains("event: project.closing\n"), "{text}");
    })
    .await;
}

#[tokio::test]
async fn a_caller_has_only_so_many_streams_and_takes_none_from_another() {
    let server = embedded(&[]).await;
    let (tenants, filter) = (Tenants::of(&server).await, ListEvents::default());
    let [greedy, other] = &tenants.owners;
    let mut unread = join_all((0..64).map(async |_| greedy.follow_events(&filter).await.unwrap())).await;
    assert_eq!(code(greedy.follow_events(&filter).await), "too_many_streams");
    other.follow_events(&filter).await.unwrap();
    unread.pop();
    wait::until("the place to be free again", async || greedy.follow_events(&filter).await.ok()).await;
}
