//! A project's timeline: its order, its streams and its retention.

use eventsource_stream::{Event, Eventsource};
use futures::{StreamExt, stream::BoxStream};

use super::*;
use crate::{events::on_each_database, replicas::Installation};

type Frames = BoxStream<'static, Event>;

impl Desk {
    async fn follow(&self, query: &str, after: Option<&Value>) -> Frames {
        let mut request = self.request(&format!("GET /events{query}")).header("accept", "text/event-stream");
        if let Some(event) = after {
            request = request.header("last-event-id", event["id"].to_string());
        }
        let frames = request.send().await.unwrap().error_for_status().unwrap().bytes_stream().eventsource();
        frames.map(Result::unwrap).boxed()
    }

    async fn whole_timeline(&self) -> Vec<Value> {
        let (mut all, mut cursor) = (Vec::new(), json!("0"));
        while let Some(after) = cursor.as_str() {
            let mut page = self.call(&format!("GET /events?limit=7&cursor={after}")).await.ok();
            all.append(page["items"].as_array_mut().unwrap());
            cursor = page["next_cursor"].take();
        }
        assert!(all.iter().zip(1..).all(|(event, id)| event["id"] == id), "{all:?}");
        all
    }
}

/// Up to and with the next frame of this kind.
async fn read_until(frames: &mut Frames, kind: &str) -> Vec<Value> {
    let mut read = Vec::new();
    loop {
        let frame = tokio::time::timeout(std::time::Duration::from_secs(120), frames.next()).await;
        let frame = frame.unwrap().unwrap_or_else(|| panic!("no {kind} after {read:?}"));
        read.push(serde_json::from_str(&frame.data).unwrap());
        if frame.event == kind {
            return read;
        }
    }
}

#[tokio::test]
async fn a_reader_gets_lifecycle_work_and_saves_once_and_in_order_across_a_crash() {
    on_each_database(async |database| {
        let mut server = embedded(database).await;
        let project = server.open("ordered").await;
        let desk = Desk::new(&server, &project);
        let mut frames = desk.follow("", None).await;
        let agent = desk.shell("a", json!([])).await;
        let request = desk.ask(&agent, "touch began; until [ -e go ]; do sleep 0.05; done; echo done").await;
        let mut seen = read_until(&mut frames, "request.running").await;
        server.bash(&project, "until [ -e began ]; do sleep 0.05; done").await;

        server.kill();
        std::fs::write(crate::berth::workspace(&server, &project).join("go"), "").unwrap();
        server.start_again().await;
        let desk = Desk::new(&server, &project);
        let mut frames = desk.follow("", seen.last()).await;
        seen.extend(read_until(&mut frames, "request.completed").await);
        let receipt = server.close(&project).await.receipt.unwrap();
        seen.extend(read_until(&mut frames, "project.closed").await);

        assert_eq!(seen, desk.whole_timeline().await);
        let kinds: Vec<_> = seen.iter().map(|event| text(&event["type"])).collect();
        let (saves, others): (Vec<_>, Vec<_>) =
            kinds.iter().partition(|kind| kind.starts_with("checkpoint."));
        assert_eq!(others[..3], ["project.starting", "project.running", "agent.created"]);
        assert_eq!(others[3..7], ["request.queued", "request.running", "command", "request.completed"]);
        assert_eq!(others[7..], ["project.closing", "project.closed"]);
        assert_eq!([saves[0], saves[saves.len() - 1]], ["checkpoint.saved", "checkpoint.pushed"]);
        assert_eq!(seen[seen.len() - 1]["payload"]["receipt"]["commit"], json!(receipt.commit));

        assert_eq!(desk.list("/events?last=2").await, seen[seen.len() - 2..]);
        let of_the_request = desk.events(&request).await;
        assert_eq!(desk.list(&format!("/events?last=3&request_id={request}")).await, of_the_request[1..]);
        let stranger = Desk::new(&server, &server.open("another").await);
        assert_eq!(stranger.events(&request).await, [] as [Value; 0]);

        assert_eq!(desk.call("GET /events?cursor=9999").await.body["code"], "cursor_unknown");
        for query in ["cursor=x", "last=0", "limit=501", "request_id=x", "since=1"] {
            assert_eq!(desk.call(&format!("GET /events?{query}")).await.status, 400, "{query}");
        }
        server.client.delete(&project.id).await.unwrap();
        assert_eq!(read_until(&mut frames, "error").await[0]["status"], 404);
    })
    .await;
}

#[tokio::test]
async fn agents_that_work_at_once_through_two_replicas_leave_one_timeline() {
    let installation = Installation::start(&[]).await;
    let project = installation.replicas[0].open("shared").await;
    let desks = installation.replicas.each_ref().map(|server| Desk::new(server, &project));
    let streams = join_all(desks.iter().map(|desk| desk.follow("", None))).await;
    let work = async |number: usize| {
        let desk = &desks[number % 2];
        let agent = desk.shell(&format!("a{number}"), json!([])).await;
        for _ in 0..3 {
            let request = desk.ask(&agent, &format!("echo x >> file-{number}")).await;
            assert_eq!(desk.end_of(&request).await, "completed");
            assert_eq!(desk.events(&request).await.len(), 4);
        }
    };
    join_all((0..6).map(work)).await;
    installation.replicas[1].close(&project).await;
    for mut frames in streams {
        assert_eq!(read_until(&mut frames, "project.closed").await, desks[0].whole_timeline().await);
    }
}

#[tokio::test]
async fn a_viewers_stream_ends_with_its_token() {
    let server = embedded(&[]).await;
    let desk = Desk::new(&server, &server.open("watched").await);
    let mut frames = desk.person("guest", "viewer").await.follow("?last=1", None).await;
    assert_eq!(desk.call("DELETE /tokens?subject=guest").await.status, 204);
    assert_eq!(read_until(&mut frames, "error").await.pop().unwrap()["status"], 401);
    assert!(frames.next().await.is_none());
}

#[tokio::test]
async fn old_events_go_and_the_counts_go_on() {
    on_each_database(async |database| {
        let server = embedded(&[database, &[("BERTH_TIMELINE_RETENTION", "3s")]].concat()).await;
        let desk = Desk::new(&server, &server.open("brief").await);
        let request = desk.ask(&desk.shell("a", json!([])).await, "sleep 1000").await;
        desk.until(&request, "running").await;
        wait::until("the events to go", async || desk.list("/events").await.is_empty().then_some(())).await;
        assert_eq!(desk.call("GET /events?cursor=1").await.body["code"], "cursor_expired");

        let mut frames = desk.follow(&format!("?request_id={request}"), None).await;
        desk.call(&format!("POST /requests/{request}/cancel")).await.ok();
        let next = read_until(&mut frames, "request.cancelled").await.remove(0);
        assert!(next["seq"] == 3 && next["id"].as_u64() > Some(5), "{next}");
    })
    .await;
}

#[tokio::test]
async fn deleting_a_project_does_not_deadlock_with_writes_to_its_timeline() {
    let postgres = berth_harness::postgres::Postgres::start().await;
    let server = embedded(&[("BERTH_DATABASE_URL", &postgres.url)]).await;
    for round in 0..5 {
        let project = server.close(&server.open(&format!("going-{round}")).await).await;
        let desk = Desk::new(&server, &project);
        let churn = async |name: &str| loop {
            let mut reply = desk.send("POST /agents", json!({"name": name, "runtime": "shell"})).await;
            if reply.status == 201 {
                reply = desk.call(&format!("DELETE /agents/{}", text(&reply.body["id"]))).await;
            }
            if reply.status != 204 {
                return reply.status;
            }
        };
        let delete = async {
            wait::until("some churn", async || (desk.list("/events").await.len() > 12).then_some(())).await;
            desk.call("DELETE ").await.status
        };
        let (churned, deleted) = tokio::join!(join_all(["a", "b", "c", "d"].map(churn)), delete);
        assert_eq!((churned, deleted), (vec![404; 4], 204));
    }
}
