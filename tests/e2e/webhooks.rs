//! Webhooks, sent to receivers of the test's own on loopback.

use berth_client::{Client, CreateWebhook, ListEvents, Webhook};
use berth_harness::{
    postgres::Postgres,
    receiver::{Manner, Receiver},
    wait,
};
use futures::future::join_all;
use serde_json::json;

use crate::{
    berth::embedded,
    events::{Tenants, code, create, database_of, on_each_database, request},
};

const LOOPBACK: (&str, &str) = ("BERTH_WEBHOOK_ALLOW", "127.0.0.1/32");

async fn register(client: &Client, url: String) -> Webhook {
    client.create_webhook(&CreateWebhook::new(url)).await.unwrap()
}

async fn until(client: &Client, webhook: &Webhook, what: &str, wanted: impl Fn(&Webhook) -> bool) -> Webhook {
    wait::until(what, async || client.webhook(&webhook.id).await.ok().filter(&wanted)).await
}

async fn until_error(client: &Client, webhook: &Webhook, code: &str) -> Webhook {
    until(client, webhook, code, |now| now.last_error.as_ref().is_some_and(|error| error.code == code)).await
}

#[tokio::test]
async fn each_webhook_gets_the_events_of_its_scope_signed_and_in_order() {
    on_each_database(async |database| {
        let server = embedded(&[database, &[LOOPBACK]].concat()).await;
        let (tenants, receiver) = (Tenants::of(&server).await, Receiver::start(Manner::Endless).await);
        let holders = [&server.client, &tenants.application, &tenants.owners[0], &tenants.owners[1]];
        let mut webhooks = Vec::new();
        for (index, holder) in holders.iter().enumerate() {
            webhooks.push(register(holder, receiver.url(&format!("/{index}"))).await);
        }
        tenants.open_projects().await;

        for (index, (holder, webhook)) in holders.iter().zip(&webhooks).enumerate() {
            let drained = until(holder, webhook, "all to be delivered", |now| now.pending == 0).await;
            assert!(
                drained.secret.is_none() && drained.last_error.is_none() && drained.delivered_at.is_some()
            );
            let mut received = receiver.received();
            received.retain(|received| received.path == format!("/{index}"));
            assert!(
                received.iter().all(|received| received.is_signed_with(webhook.secret.as_ref().unwrap()))
            );
            let events: Vec<_> = received.into_iter().map(|received| received.event).collect();
            assert_eq!(events, holder.events(&ListEvents::default()).await.unwrap().items);
            assert_eq!(events.len(), [4, 2, 2, 2][index]);
            assert_eq!(holder.webhooks(None).await.unwrap().items.len(), [4, 2, 1, 1][index]);
        }
        for (stranger, webhook) in [(1, 0), (1, 3), (2, 1), (2, 3), (3, 2)] {
            assert_eq!(
                code(holders[stranger].delete_webhook(&webhooks[webhook].id).await),
                "webhook_not_found"
            );
        }
        tenants.application.delete_webhook(&webhooks[2].id).await.unwrap();
        assert_eq!(code(server.client.webhook(&webhooks[2].id).await), "webhook_not_found");

        let select = sqlx::query_scalar("SELECT endpoint FROM webhooks");
        let stored: Vec<Vec<u8>> = select.fetch_all(&mut database_of(&server, database).await).await.unwrap();
        assert!(!(String::from_utf8_lossy(&stored.concat()).into_owned() + &server.log()).contains("whsec_"));
    })
    .await;
}

#[tokio::test]
async fn a_failed_message_is_retried_under_its_id_and_in_the_end_given_up() {
    on_each_database(async |database| {
        let server = embedded(&[database, &[LOOPBACK]].concat()).await;
        let (client, receiver) = (&server.client, Receiver::start(Manner::Redirect).await);
        let webhook = register(client, receiver.url("/hook")).await;
        let project = server.open("retried").await;
        let error = until_error(client, &webhook, "rejected").await.last_error.unwrap();
        assert!(error.detail.contains("307") && error.retry_at.is_some(), "{error:?}");

        receiver.behave(Manner::Status(204));
        until(client, &webhook, "the retries", |now| now.pending == 0 && now.last_error.is_none()).await;
        let received = receiver.received();
        assert!(received.len() > 2 && received.iter().all(|received| received.path == "/hook"));
        for (one, other) in received.iter().zip(&received[1..]) {
            assert_eq!(one.header("webhook-id") == other.header("webhook-id"), one.event == other.event);
        }

        receiver.behave(Manner::Status(500));
        server.close(&project).await;
        let mut connection = database_of(&server, database).await;
        wait::until("the last attempts", async || {
            let a_day_later = sqlx::query("UPDATE webhook_messages SET attempts = 11, due_at = 0");
            a_day_later.execute(&mut connection).await.ok()?;
            client.webhook(&webhook.id).await.ok().filter(|now| (now.pending, now.abandoned) == (0, 2))
        })
        .await;
        let metrics = crate::metrics::scrape(&server).await;
        assert_eq!(metrics[r#"berth_webhook_deliveries_total{result="ok"}"#], 2.0);
    })
    .await;
}

#[tokio::test]
async fn a_silent_endpoint_holds_up_no_other_and_a_dead_replicas_message_is_sent_again() {
    let postgres = Postgres::start().await;
    let shared = [
        ("BERTH_DATABASE_URL", postgres.url.as_str()),
        ("BERTH_OPERATOR_KEY", "one-operator-key-for-both"),
        ("BERTH_ENCRYPTION_KEY", "one-encryption-key-for-both"),
        ("BERTH_PEER_LISTEN", "127.0.0.1:0"),
        LOOPBACK,
    ];
    let github = berth_harness::github::GitHub::start();
    let mut dying = crate::berth::on_forge(&github.env(), &shared).await;
    let [silent, prompt, slow] = [Manner::Silence, Manner::Status(200), Manner::Silence].map(Receiver::start);
    let (silent, prompt, slow) = tokio::join!(silent, prompt, slow);
    let held = register(&dying.client, silent.url("/")).await;
    let timed = register(&dying.client, slow.url("/")).await;
    register(&dying.client, prompt.url("/")).await;
    dying.open("moved").await;
    prompt.at_least(2).await;
    let first = silent.at_least(1).await.remove(0);
    dying.kill();

    silent.behave(Manner::Status(200));
    let survivor = crate::berth::on_forge(&github.env(), &shared).await;
    until(&survivor.client, &held, "the other replica to deliver", |now| now.pending == 0).await;
    let again = silent
        .received()
        .into_iter()
        .filter(|again| again.header("webhook-id") == first.header("webhook-id"));
    assert!(again.count() >= 2);
    until_error(&survivor.client, &timed, "timed_out").await;
}

#[tokio::test]
async fn loopback_is_reached_only_while_it_is_allowed_by_address_or_by_name_and_never_by_proxy() {
    let (receiver, proxy) =
        tokio::join!(Receiver::start(Manner::Status(200)), Receiver::start(Manner::Status(200)));
    let mut server =
        embedded(&[LOOPBACK, ("http_proxy", &proxy.url("")), ("no_proxy", ""), ("NO_PROXY", "")]).await;
    let by_address = register(&server.client, receiver.url("/")).await;
    let by_name = register(&server.client, format!("http://localhost:{}/", receiver.port)).await;
    let project = server.open("guarded").await;
    for webhook in [&by_address, &by_name] {
        until(&server.client, webhook, "all to be delivered", |now| now.pending == 0).await;
    }

    server.stop().await;
    server.set("BERTH_WEBHOOK_ALLOW", "");
    server.start_again().await;
    assert_eq!(
        code(server.client.create_webhook(&CreateWebhook::new(receiver.url("/"))).await),
        "address_not_allowed"
    );
    server.close(&project).await;
    for webhook in [&by_address, &by_name] {
        assert_eq!(until_error(&server.client, webhook, "address_not_allowed").await.pending, 2);
    }
    assert_eq!((receiver.received().len(), proxy.received().len()), (4, 0));
}

#[tokio::test]
async fn registering_is_checked_bounded_and_idempotent() {
    on_each_database(async |database| {
        let server = embedded(&[database, &[LOOPBACK]].concat()).await;
        let receiver = Receiver::start(Manner::Status(200)).await;
        let url = receiver.url("/");
        let long = url.clone() + &"a".repeat(2000);
        for bad in ["", "hook", &url.replace("http", "ftp"), &url.replace("//", "//user:pass@"), &long] {
            let refusal = server.client.create_webhook(&CreateWebhook::new(bad)).await.unwrap_err();
            assert!(refusal.to_string().contains("`url`"), "{refusal}");
        }
        let [_, token] =
            create(&server, &server.key, "/v1/owners/default/tokens", json!({}), ["id", "token"]).await;
        let wanted = CreateWebhook::new(url);
        assert_eq!(
            code(Client::new(&server.url, &token).unwrap().create_webhook(&wanted).await),
            "forbidden"
        );

        let keyed = async || -> Webhook {
            let post =
                request(&server, &server.key, "POST", "/v1/webhooks").header("idempotency-key", "once");
            post.json(&wanted).send().await.unwrap().json().await.unwrap()
        };
        assert_eq!(keyed().await, keyed().await);
        let racing = join_all((0..15).map(|_| server.client.create_webhook(&wanted))).await;
        let refusals: Vec<_> = racing.into_iter().filter(Result::is_err).map(code).collect();
        assert_eq!(refusals, ["too_many_webhooks"; 6]);
    })
    .await;
}
