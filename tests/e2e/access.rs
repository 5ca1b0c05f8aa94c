//! Applications, owners, keys and tokens.

mod limits;
mod records;

use std::fs;

use berth_client::{
    CreateKey, CreateOwnerToken, CreateProjectToken, ExecEvent, ExecRequest, KeysOf, Role, TokensOf,
    UpdateOwner,
};
use berth_harness::{postgres::Postgres, server::Server, wait};
use futures::{StreamExt, future::join_all};
use serde_json::json;

use crate::{
    berth::{embedded, on_forge},
    callers::{Reply, Who, text},
};

/// Two servers on one PostgreSQL.
async fn replicas(variables: &[(&str, &str)]) -> (Server, Server, impl Sized + use<>) {
    let postgres = Postgres::start().await;
    let shared = [
        ("BERTH_DATABASE_URL", postgres.url.as_str()),
        ("BERTH_OPERATOR_KEY", "the-operator-key-of-both"),
        ("BERTH_ENCRYPTION_KEY", "the-encryption-key-of-both"),
        ("BERTH_PEER_LISTEN", "127.0.0.1:0"),
    ];
    let variables = [&shared, variables].concat();
    let github = berth_harness::github::GitHub::start();
    let forge = github.env();
    (on_forge(&forge, &variables).await, on_forge(&forge, &variables).await, (postgres, github))
}

#[tokio::test]
async fn owners_and_their_keys_live_and_end_on_sqlite() {
    let server = embedded(&[]).await;
    let secrets = owners_and_their_keys_live_and_end(Who::operator(&server)).await;
    let stored =
        ["berth.db", "berth.db-wal"].map(|name| fs::read(server.data_dir.join(name)).unwrap()).concat();
    let written = format!("{}{}", String::from_utf8_lossy(&stored), server.log());
    assert!(written.contains("Zoë") && secrets.iter().all(|secret| !written.contains(secret)));
}

#[tokio::test]
async fn owners_and_their_keys_live_and_end_on_postgresql() {
    let postgres = Postgres::start().await;
    let server = embedded(&[("BERTH_DATABASE_URL", &postgres.url)]).await;
    owners_and_their_keys_live_and_end(Who::operator(&server)).await;
}

/// Gives the secrets that it saw.
async fn owners_and_their_keys_live_and_end(operator: Who) -> Vec<String> {
    let (canvas, rival) = (operator.application("canvas").await, operator.application("rival").await);
    let zoe = json!({"name": "Zoë", "external_id": "user/7", "max_machines": 3});
    let racing = join_all((0..6).map(|_| canvas.send("POST /v1/owners", zoe.clone()))).await;
    assert_eq!(racing.iter().filter(|reply| reply.status == 201).count(), 1);
    let id = text(&racing[0].body["id"]);
    assert!(racing.iter().all(|reply| reply.body["id"] == id && reply.body["application"] == canvas.id));
    for other in [&rival, &operator] {
        assert_eq!(other.send("POST /v1/owners", zoe.clone()).await.status, 201);
        assert_eq!(other.send("POST /v1/owners", zoe.clone()).await.status, 200);
    }
    let renamed = json!({"name": "Z", "external_id": "user/7"});
    assert_eq!(canvas.send("POST /v1/owners", renamed).await.refusal(), (409, "owner_differs"));
    assert_eq!(canvas.listed("/v1/owners?external_id=user/7", "id").await, [id.as_str()]);

    let (client, mut update) = (canvas.client(), UpdateOwner::default());
    update.name = Some("Zoë Z".into());
    assert_eq!(client.update_owner(&id, &update).await.unwrap().max_machines, Some(3));
    (update.name, update.max_machines) = (None, Some(None));
    let owner = client.update_owner(&id, &update).await.unwrap();
    assert_eq!((owner.name.as_str(), owner.max_machines), ("Zoë Z", None));

    let mut paged = Vec::new();
    let mut next = "GET /v1/owners?limit=3".to_owned();
    loop {
        let page = operator.call(&next).await.ok();
        paged.extend(page["items"].as_array().unwrap().iter().map(|owner| owner["id"].clone()));
        let Some(cursor) = page["next_cursor"].as_str() else { break };
        next = format!("GET /v1/owners?limit=3&cursor={cursor}");
    }
    assert_eq!((paged.len(), &paged), (4, &operator.listed("/v1/owners", "id").await));

    // A repeated request gives the same secret, but only to the same caller.
    let once = |who: &Who, name: &str| {
        let request = who.request(&format!("POST /v1/owners/{id}/keys")).header("Idempotency-Key", "k");
        Reply::to(request.json(&json!({"name": name})))
    };
    let first = once(&canvas, "old").await.ok();
    assert_eq!(once(&canvas, "old").await.ok(), first);
    assert_eq!(once(&canvas, "other").await.refusal(), (422, "idempotency_key_reused"));
    assert_eq!(once(&rival, "old").await.refusal(), (404, "owner_not_found"));
    assert_eq!(canvas.listed(&format!("/v1/owners/{id}/keys"), "key").await, [json!(null)]);

    // A key's tokens go with it, and the key that replaces it stays.
    let old = canvas.with_key(&text(&first["key"]));
    let token = old.client().create_owner_token(&id, &CreateOwnerToken::default()).await.unwrap();
    let token = canvas.with_key(&token.token.unwrap());
    let new = old.client().create_key(KeysOf::Owner(&id), &CreateKey::default()).await.unwrap();
    let new = canvas.with_key(&new.key.unwrap());
    assert!(canvas.key.starts_with("berth_ak_") && new.key.starts_with("berth_ok_"));
    assert_eq!(token.listed("/v1/owners", "id").await, [id.as_str()]);
    let elsewhere = format!("DELETE /v1/applications/{}/keys/{}", rival.id, text(&first["id"]));
    assert_eq!(rival.call(&elsewhere).await.refusal(), (404, "key_not_found"));
    new.client().revoke_key(KeysOf::Owner(&id), &text(&first["id"])).await.unwrap();
    for gone in [&old, &token] {
        assert_eq!(gone.call("GET /v1/owners").await.refusal(), (401, "key_revoked"));
    }

    let project = new.open("board").await;
    let person = new.person(&project, "p", "viewer").await;
    let delete = format!("DELETE /v1/applications/{}", canvas.id);
    assert_eq!(operator.call(&delete).await.refusal(), (409, "application_has_owners"));
    assert_eq!(canvas.call(&format!("DELETE /v1/owners/{id}")).await.refusal(), (409, "owner_has_projects"));
    assert_eq!(operator.call("DELETE /v1/owners/default").await.refusal(), (409, "owner_is_default"));
    new.close(&project).await;
    new.call(&format!("DELETE /v1/projects/{project}")).await.ok();
    assert_eq!(person.call("GET /v1/projects").await.status, 401);
    client.delete_owner(&id).await.unwrap();
    assert_eq!(new.call("GET /v1/projects").await.status, 401);
    assert_eq!(canvas.listed("/v1/usage", "project").await, [project.as_str()]);
    assert!(rival.listed("/v1/usage", "project").await.is_empty());
    assert_eq!(canvas.listed(&format!("/v1/audit?project={project}"), "status").await, [204, 200, 201, 201]);
    operator.call(&delete).await.ok();
    assert_eq!(canvas.call("GET /v1/projects").await.status, 401);
    [canvas, old, new, token, person].map(|who| who.key).into()
}

#[tokio::test]
async fn owners_share_neither_canvases_nor_idempotency_keys_nor_repositories() {
    let server = embedded(&[]).await;
    let operator = Who::operator(&server);
    let application = operator.application("canvas").await;
    let (ann, bob) = (application.owner("Ann").await, operator.owner("Bob").await);
    let create = |who: &Who| {
        let request = who.request("POST /v1/projects?wait=true").header("Idempotency-Key", "same");
        Reply::to(request.json(&json!({"canvas_id": "board"})))
    };
    assert_eq!(create(&application).await.refusal(), (400, "invalid_request"));
    let (hers, his) = tokio::join!(create(&ann), create(&bob));
    assert_eq!((hers.status, his.status), (201, 201));
    assert!(hers.body["owner"] == ann.id && his.body["owner"] == bob.id);
    for who in [&ann, &application] {
        assert_eq!(who.listed("/v1/projects", "id").await, [hers.body["id"].clone()]);
        assert!(who.listed(&format!("/v1/projects?owner={}", bob.id), "id").await.is_empty());
    }
    assert_eq!(operator.listed("/v1/projects", "id").await.len(), 2);

    bob.close(&text(&his.body["id"])).await;
    let closed = bob.call(&format!("GET /v1/projects/{}", text(&his.body["id"]))).await.ok();
    let from = |name: &str| json!({"canvas_id": "copy", "owner": ann.id, "repository": {"full_name": name}});
    let taken = text(&closed["repository"]["full_name"]);
    for (who, name) in [(&ann, taken.as_str()), (&application, taken.as_str()), (&ann, "no-such-repository")]
    {
        assert_eq!(who.send("POST /v1/projects", from(name)).await.refusal(), (403, "forbidden"));
    }
    assert_eq!(operator.send("POST /v1/projects", from(&taken)).await.status, 201);
    assert_eq!(ann.send("POST /v1/projects", from(&taken)).await.status, 200);
}

#[tokio::test]
async fn a_token_and_its_commands_end_when_it_expires_or_another_replica_revokes_it() {
    let (one, two, _postgres) = replicas(&[]).await;
    let owner = Who::operator(&one).owner("Ann").await;
    let project = owner.open("board").await;
    let (id, tokens) = (project.parse().unwrap(), format!("/v1/projects/{project}/tokens"));
    let admin = owner.person(&project, "ada", "admin").await;
    let mut guest = CreateProjectToken::new("guest", "Guest", Role::Member);
    guest.ttl_seconds = Some(86_400);
    let guest = admin.client().create_project_token(&id, &guest).await.unwrap();
    let listed = owner.client().tokens(TokensOf::Project(&id), None).await.unwrap().items;
    assert_eq!(listed.iter().map(|token| token.expires_at).collect::<Vec<_>>(), [guest.expires_at; 2]);
    let (guest, stays) =
        (owner.with_key(&guest.token.unwrap()), owner.person(&project, "mel", "member").await);

    let holder = ExecRequest::new(["sh", "-c", "exec 9>/tmp/held; flock 9; echo begun; exec sleep 600"]);
    let mut stream = guest.client().exec_stream(&id, &holder).await.unwrap();
    assert!(matches!(stream.next().await, Some(Ok(ExecEvent::Stdout(_)))));
    owner.at(&two).client().revoke_subject(&id, "ada").await.unwrap();
    let last = tokio::time::timeout(wait::DEADLINE, stream.next()).await.unwrap().unwrap();
    assert_eq!(last.unwrap_err().problem().unwrap().code, "key_revoked");
    let freed = ExecRequest::new(["flock", "-w", "60", "/tmp/held", "true"]);
    assert_eq!(stays.client().exec(&id, &freed).await.unwrap().exit_code, 0, "the command is killed");
    assert_eq!(admin.call("GET /v1/projects").await.refusal(), (401, "key_revoked"));

    let brief =
        owner.mint(&tokens, json!({"subject": "b", "name": "B", "role": "member", "ttl_seconds": 2})).await;
    let sleep =
        brief.send(&format!("POST /v1/projects/{project}/exec"), json!({"command": ["sleep", "100"]})).await;
    assert_eq!(sleep.refusal(), (401, "token_expired"));
    wait::until("the expired token to be refused", async || {
        (brief.at(&two).call("GET /v1/projects").await.refusal() == (401, "token_expired")).then_some(())
    })
    .await;
    assert_eq!(owner.listed(&tokens, "subject").await, ["mel"]);
}

#[tokio::test]
async fn bad_input_names_its_cause() {
    let server = embedded(&[]).await;
    let operator = Who::operator(&server);
    let project = operator.open("board").await;
    let (tokens, own) = (format!("POST /v1/projects/{project}/tokens"), "POST /v1/owners/default/tokens");
    for (operation, body, status, cause) in [
        ("POST /v1/applications", json!({"name": " "}), 400, "`name`"),
        ("POST /v1/owners", json!({"name": "a", "external_id": "\0"}), 400, "`external_id`"),
        ("POST /v1/owners", json!({"name": "a", "max_machines": u64::MAX}), 400, "`max_machines`"),
        ("PATCH /v1/owners/default", json!({"external_id": "x"}), 400, "external_id"),
        ("POST /v1/owners/default/keys", json!({"name": "n".repeat(201)}), 400, "`name`"),
        (own, json!({"ttl_seconds": 86_401}), 400, "`ttl_seconds`"),
        (tokens.as_str(), json!({"subject": "s", "name": "n", "role": "root"}), 400, "viewer, member, admin"),
        (
            tokens.as_str(),
            json!({"subject": "s", "name": "n", "role": "admin", "ttl_seconds": 0}),
            400,
            "`ttl_seconds`",
        ),
        (tokens.replace("POST", "DELETE").as_str(), json!({}), 400, "subject"),
        ("GET /v1/owners/%00", json!({}), 404, "no such owner"),
        ("GET /v1/owners?cursor=1.%00", json!({}), 400, "`cursor`"),
        ("GET /v1/usage?from=yesterday", json!({}), 400, "from"),
        ("GET /v1/audit?from=2031-01-01T00:00:00Z&to=2030-01-01T00:00:00Z", json!({}), 400, "`from`"),
    ] {
        let reply = operator.send(operation, body).await;
        assert!(
            reply.status == status && text(&reply.body["detail"]).contains(cause),
            "{operation}: {}",
            reply.body
        );
    }

    let mut link = operator.clone();
    for _ in 0..9 {
        link = link.mint("/v1/owners/default/tokens", json!({})).await;
    }
    assert_eq!(link.call(own).await.refusal(), (403, "forbidden"));
    for _ in 0..50 {
        operator.call("POST /v1/owners/default/keys").await.ok();
    }
    assert_eq!(operator.call("POST /v1/owners/default/keys").await.refusal(), (409, "too_many_keys"));
}
