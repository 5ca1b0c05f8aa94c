//! Every operation in the served OpenAPI document, tried by every kind of caller.

use std::{collections::BTreeSet, net::TcpListener};

use serde_json::{Value, json};

use crate::{
    berth::embedded,
    callers::{Reply, Who, text},
    paired::computer::Computer,
};

/// The path names the first project of the first owner of the first application.
const CALLERS: [&str; 11] = [
    "no key",
    "the operator",
    "its application",
    "its owner's key",
    "its owner's token",
    "an admin",
    "a member",
    "a viewer",
    "an admin of the owner's other project",
    "another owner of the application",
    "another application",
];
/// The refusal that each of [`CALLERS`] gets.
type Rule = [u16; 11];
/// It is let through.
const YES: u16 = 0;

const NO_KEY: Rule = [YES; 11];
const ANY_KEY: Rule = [401, YES, YES, YES, YES, YES, YES, YES, YES, YES, YES];
const OPERATOR: Rule = [401, YES, 403, 403, 403, 403, 403, 403, 403, 403, 403];
const ANY_APPLICATION: Rule = [401, YES, YES, 403, 403, 403, 403, 403, 403, 403, YES];
const ANY_LASTING_KEY: Rule = [401, YES, YES, YES, 403, 403, 403, 403, 403, YES, YES];
const ANY_TOKEN: Rule = [401, 403, 403, 403, YES, YES, YES, YES, YES, 403, 403];
const ANY_OWNER: Rule = [401, YES, YES, YES, YES, 403, 403, 403, 403, YES, YES];
const OVER_APPLICATION: Rule = [401, YES, 403, 403, 403, 403, 403, 403, 403, 403, 404];
const APPLICATION: Rule = [401, YES, YES, 403, 403, 403, 403, 403, 403, 403, 404];
const OVER_OWNER: Rule = [401, YES, YES, 403, 403, 403, 403, 403, 403, 404, 404];
const OWNER_KEY: Rule = [401, YES, YES, YES, 403, 403, 403, 403, 403, 404, 404];
const OWNER: Rule = [401, YES, YES, YES, YES, 403, 403, 403, 403, 404, 404];
const ADMIN: Rule = [401, YES, YES, YES, YES, YES, 403, 403, 404, 404, 404];
const MEMBER: Rule = [401, YES, YES, YES, YES, YES, YES, 403, 404, 404, 404];
const VIEWER: Rule = [401, YES, YES, YES, YES, YES, YES, YES, 404, 404, 404];

/// The operation, who may, the status that those get, and the body. [`World::fill`] knows the `{names}`.
#[rustfmt::skip]
const ROWS: &[(&str, Rule, u16, &str)] = &[
    ("GET /healthz", NO_KEY, 200, ""),
    ("GET /readyz", NO_KEY, 200, ""),
    ("GET /openapi.json", NO_KEY, 200, ""),
    ("GET /.well-known/jwks.json", NO_KEY, 200, ""),
    ("GET /v1/me", ANY_KEY, 200, ""),
    ("POST /v1/tickets", ANY_TOKEN, 201, ""),
    ("POST /v1/tickets/redeem", NO_KEY, 400, ""),
    ("POST /v1/operator/tokens", OPERATOR, 201, ""),
    ("GET /v1/operator/tokens", OPERATOR, 200, ""),
    ("GET /v1/operator/tokens/{token}", OPERATOR, 200, ""),
    ("DELETE /v1/operator/tokens/{token}", OPERATOR, 204, ""),
    ("POST /v1/applications", OPERATOR, 201, r#"{"name": "a"}"#),
    ("GET /v1/applications", OPERATOR, 200, ""),
    ("GET /v1/applications/{application}", APPLICATION, 200, ""),
    ("DELETE /v1/applications/{application}", OVER_APPLICATION, 409, ""),
    ("POST /v1/applications/{application}/keys", APPLICATION, 201, ""),
    ("GET /v1/applications/{application}/keys", APPLICATION, 200, ""),
    ("GET /v1/applications/{application}/keys/{key}", APPLICATION, 200, ""),
    ("DELETE /v1/applications/{application}/keys/{key}", APPLICATION, 204, ""),
    ("POST /v1/owners", ANY_APPLICATION, 201, r#"{"name": "o"}"#),
    ("GET /v1/owners", ANY_OWNER, 200, ""),
    ("GET /v1/owners/{owner}", OWNER, 200, ""),
    ("PATCH /v1/owners/{owner}", OVER_OWNER, 200, r#"{"max_machines": 9}"#),
    ("DELETE /v1/owners/{owner}", OVER_OWNER, 409, ""),
    ("POST /v1/owners/{owner}/keys", OWNER_KEY, 201, ""),
    ("GET /v1/owners/{owner}/keys", OWNER_KEY, 200, ""),
    ("GET /v1/owners/{owner}/keys/{key}", OWNER_KEY, 200, ""),
    ("DELETE /v1/owners/{owner}/keys/{key}", OWNER_KEY, 204, ""),
    ("POST /v1/owners/{owner}/tokens", OWNER, 201, ""),
    ("GET /v1/owners/{owner}/tokens", OWNER, 200, ""),
    ("GET /v1/owners/{owner}/tokens/{token}", OWNER, 200, ""),
    ("DELETE /v1/owners/{owner}/tokens/{token}", OWNER, 204, ""),
    ("POST /v1/projects", OWNER, 200, r#"{"canvas_id": "first", "owner": "{owner}"}"#),
    ("GET /v1/projects", ANY_KEY, 200, ""),
    ("GET /v1/projects/{id}", VIEWER, 200, ""),
    ("PATCH /v1/projects/{id}", ADMIN, 200, r#"{"name": "n"}"#),
    ("DELETE /v1/projects/{id}", ADMIN, 409, ""),
    ("POST /v1/projects/{id}/open", MEMBER, 200, ""),
    ("POST /v1/projects/{id}/keepalive", MEMBER, 200, ""),
    ("POST /v1/projects/{id}/exec", MEMBER, 200, r#"{"command": ["true"]}"#),
    ("GET /v1/projects/{id}/ports", MEMBER, 200, ""),
    ("POST /v1/projects/{id}/previews", MEMBER, 201, r#"{"port": 3000}"#),
    ("GET /v1/projects/{id}/previews", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/previews/{preview}", MEMBER, 200, ""),
    ("POST /v1/projects/{id}/previews/{preview}/link", MEMBER, 200, ""),
    ("DELETE /v1/projects/{id}/previews/{preview}", MEMBER, 204, ""),
    ("GET /v1/projects/{id}/files", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/files/{path}", MEMBER, 200, ""),
    ("PUT /v1/projects/{id}/files/{path}", MEMBER, 200, "text"),
    ("DELETE /v1/projects/{id}/files/{path}", MEMBER, 204, ""),
    ("POST /v1/projects/{id}/terminals", MEMBER, 201, r#"{"command": ["true"]}"#),
    ("GET /v1/projects/{id}/terminals", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/terminals/{terminal}", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/terminals/{terminal}/attach", MEMBER, 400, ""),
    ("DELETE /v1/projects/{id}/terminals/{terminal}", MEMBER, 204, ""),
    ("POST /v1/projects/{id}/agents", MEMBER, 409, r#"{"name": "first", "runtime": "shell"}"#),
    ("GET /v1/projects/{id}/agents", VIEWER, 200, ""),
    ("GET /v1/projects/{id}/agents/{agent}", VIEWER, 200, ""),
    ("PATCH /v1/projects/{id}/agents/{agent}", MEMBER, 200, ""),
    ("PATCH /v1/projects/{id}/agents/{agent}", ADMIN, 200, r#"{"rules": []}"#),
    ("DELETE /v1/projects/{id}/agents/{agent}", MEMBER, 204, ""),
    ("POST /v1/projects/{id}/requests", MEMBER, 400, ""),
    ("GET /v1/projects/{id}/requests", VIEWER, 200, ""),
    ("GET /v1/projects/{id}/requests/{request}", VIEWER, 200, ""),
    ("POST /v1/projects/{id}/requests/{request}/cancel", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/events", VIEWER, 200, ""),
    ("GET /v1/projects/{id}/approvals", VIEWER, 200, ""),
    ("GET /v1/projects/{id}/approvals/{approval}", VIEWER, 200, ""),
    ("POST /v1/projects/{id}/approvals/{approval}", ADMIN, 200, r#"{"decision": "allow"}"#),
    ("GET /v1/projects/{id}/artifacts", VIEWER, 200, ""),
    ("GET /v1/projects/{id}/artifacts/{artifact}", VIEWER, 200, ""),
    ("DELETE /v1/projects/{id}/artifacts/{artifact}", ADMIN, 204, ""),
    ("POST /v1/projects/{id}/checkpoints", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/checkpoints", VIEWER, 200, ""),
    ("POST /v1/projects/{id}/checkpoints/{commit}/restore", MEMBER, 200, ""),
    ("GET /v1/projects/{id}/credentials", MEMBER, 200, ""),
    ("PUT /v1/projects/{id}/credentials/{name}", ADMIN, 200, r#"{"value": "another value"}"#),
    ("DELETE /v1/projects/{id}/credentials/{name}", ADMIN, 204, ""),
    ("GET /v1/owners/{owner}/credentials", OWNER, 200, ""),
    ("PUT /v1/owners/{owner}/credentials/{name}", OWNER, 200, r#"{"value": "another value"}"#),
    ("DELETE /v1/owners/{owner}/credentials/{name}", OWNER, 204, ""),
    ("POST /v1/projects/{id}/tokens", ADMIN, 201, r#"{"subject": "s", "name": "S", "role": "viewer"}"#),
    ("GET /v1/projects/{id}/tokens", ADMIN, 200, ""),
    ("DELETE /v1/projects/{id}/tokens?subject=s", ADMIN, 204, ""),
    ("GET /v1/projects/{id}/tokens/{token}", ADMIN, 200, ""),
    ("DELETE /v1/projects/{id}/tokens/{token}", ADMIN, 204, ""),
    ("POST /v1/projects/{id}/repository", ADMIN, 200, ""),
    ("GET /v1/usage", ANY_OWNER, 200, ""),
    ("GET /v1/audit", ANY_OWNER, 200, ""),
    ("GET /v1/events", ANY_KEY, 200, ""),
    ("POST /v1/webhooks", ANY_LASTING_KEY, 201, r#"{"url": "{receiver}"}"#),
    ("GET /v1/webhooks", ANY_LASTING_KEY, 200, ""),
    ("GET /v1/webhooks/{webhook}", OWNER_KEY, 200, ""),
    ("DELETE /v1/webhooks/{webhook}", OWNER_KEY, 204, ""),
    ("GET /metrics", OPERATOR, 200, ""),
    ("GET /v1/overview", OPERATOR, 200, ""),
    ("GET /v1/projects/{id}/resources", VIEWER, 200, ""),
    ("GET /v1/owners/{owner}/forge", OWNER, 200, ""),
    ("PUT /v1/owners/{owner}/forge", OWNER_KEY, 400, r#"{"token": ""}"#),
    ("DELETE /v1/owners/{owner}/forge", OWNER_KEY, 204, ""),
    ("POST /v1/owners/{owner}/forge/authorize", OWNER_KEY, 409, r#"{"return_url": ""}"#),
    ("POST /v1/owners/{owner}/forge/confirm", OWNER_KEY, 400, r#"{"confirmation": "none"}"#),
    ("GET /v1/forge/callback", NO_KEY, 400, ""),
    ("GET /v1/encryption", OPERATOR, 200, ""),
    ("POST /v1/encryption/rotate", OPERATOR, 200, ""),
    ("GET /v1/catalogue", ANY_KEY, 200, ""),
    ("GET /v1/tunnel", NO_KEY, 400, ""),
    ("POST /v1/pairings", OWNER, 201, r#"{"owner": "{owner}"}"#),
    ("GET /v1/pairings", ANY_OWNER, 200, ""),
    ("GET /v1/pairings/{pairing}", OWNER, 200, ""),
    ("DELETE /v1/pairings/{pairing}", OWNER, 204, ""),
    ("GET /v1/machines/{paired}", OWNER, 200, ""),
    ("POST /v1/machines/{paired}/approve", OWNER, 200, ""),
    ("POST /v1/machines/{paired}/revoke", OWNER, 200, ""),
    ("DELETE /v1/machines/{paired}", OWNER, 204, ""),
    ("GET /v1/machines", ANY_OWNER, 200, ""),
    ("GET /v1/machines/{machine}", OPERATOR, 200, ""),
    ("POST /v1/machines/{machine}/approve", OPERATOR, 409, ""),
    ("DELETE /v1/machines/{machine}", OPERATOR, 409, ""),
    ("GET /v1/machines/{machine}/logs", OPERATOR, 200, ""),
    ("POST /v1/machines/{machine}/revoke", OPERATOR, 409, ""),
    ("POST /v1/machines/free-blocked", OPERATOR, 200, ""),
    ("GET /v1/pause", OPERATOR, 200, ""),
    ("PUT /v1/pause", OPERATOR, 200, ""),
    ("DELETE /v1/pause", OPERATOR, 200, ""),
    // Last, because the others need the machine.
    ("POST /v1/projects/{id}/close", ADMIN, 200, ""),
];

#[tokio::test]
async fn every_operation_has_a_row() {
    let server = embedded(&[]).await;
    let document = Who::operator(&server).call("GET /openapi.json").await.ok();
    let mut served = BTreeSet::new();
    for (route, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            served
                .insert((format!("{} {route}", method.to_uppercase()), operation.get("security").is_some()));
        }
    }
    let rows = ROWS.iter().map(|(operation, rule, ..)| {
        (operation.split('?').next().unwrap().replace("{paired}", "{machine}"), *rule == NO_KEY)
    });
    let rows: BTreeSet<_> = rows.collect();
    let odd: Vec<_> = served.symmetric_difference(&rows).collect();
    assert!(odd.is_empty(), "in only one of ROWS and the document, as (operation, takes no key): {odd:?}");
}

#[tokio::test]
async fn every_operation_admits_exactly_those_whom_it_should() {
    let server =
        embedded(&[("BERTH_WEBHOOK_ALLOW", "127.0.0.1/32"), ("BERTH_GATEWAY_LISTEN", "127.0.0.1:0")]).await;
    let world = World::new(Who::operator(&server)).await;
    let project = server.client.get(&world.project.parse().unwrap()).await.unwrap();
    crate::requests::furnish(&server, &project).await;
    let mut wrong = Vec::new();
    for (operation, rule, admitted, body) in ROWS {
        assert!(![401, 403, 404].contains(admitted), "{operation}: that could be a refusal");
        let mut filled = None;
        for (index, who) in world.callers.iter().enumerate() {
            let (path, body) = match filled.take() {
                Some(unspent) => unspent,
                None => (world.fill(operation).await, world.fill(body).await),
            };
            let reply = Reply::to(who.request(&path).body(body.clone())).await;
            let expected = if rule[index] == YES { *admitted } else { rule[index] };
            if reply.status != expected || world.leaks(index, &reply.body) {
                wrong.push(format!(
                    "{operation} by {}: {} for {expected}: {}",
                    CALLERS[index], reply.status, reply.body
                ));
            }
            filled = (reply.status != 204).then_some((path, body));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

struct World {
    callers: [Who; 11],
    project: String,
    /// It takes webhooks' connections and never answers.
    receiver: TcpListener,
}

impl World {
    async fn new(operator: Who) -> Self {
        let application = operator.application("first").await;
        let (owner, neighbour) = (application.owner("first").await, application.owner("second").await);
        let (project, other) = tokio::join!(owner.open("first"), owner.open("second"));
        let callers = [
            operator.with_key(""),
            operator.clone(),
            application,
            owner.clone(),
            owner.mint(&format!("/v1/owners/{}/tokens", owner.id), json!({})).await,
            owner.person(&project, "ada", "admin").await,
            owner.person(&project, "mel", "member").await,
            owner.person(&project, "vic", "viewer").await,
            owner.person(&other, "ada", "admin").await,
            neighbour,
            operator.application("second").await,
        ];
        Self { callers, project, receiver: TcpListener::bind("127.0.0.1:0").unwrap() }
    }

    /// Whether the answer to one of the last three callers names what is not theirs.
    fn leaks(&self, caller: usize, answer: &Value) -> bool {
        let answer = answer.to_string();
        // The audit log repeats to callers the paths that they tried themselves.
        let own_words = answer.contains("\"action\"");
        let (project, owner) = (answer.contains(&self.project), answer.contains(&self.callers[3].id));
        !own_words && ((caller >= 8 && project) || (caller >= 9 && owner))
    }

    /// Puts something that exists in the place of each `{name}`.
    async fn fill(&self, template: &str) -> String {
        let [_, operator, application, owner, ..] = &self.callers;
        let (receiver, id) = (format!("http://{}/", self.receiver.local_addr().unwrap()), &self.project);
        let filled = template
            .replace("{application}", &application.id)
            .replace("{owner}", &owner.id)
            .replace("{id}", id)
            .replace("{receiver}", &receiver);
        let Some((before, rest)) = filled.split_once("/{") else { return filled };
        let (name, after) = rest.split_once('}').unwrap();
        let collection = format!("POST {}", before.split_once(' ').unwrap().1);
        let value = match name {
            "token" if before.contains("/projects/") => owner.person(id, "spare", "viewer").await.id,
            "key" | "token" | "terminal" => text(&operator.call(&collection).await.ok()["id"]),
            "preview" => text(&owner.send(&collection, json!({"port": 3000})).await.ok()["id"]),
            "agent" => {
                let spare = json!({"name": fastrand::u64(..).to_string(), "runtime": "shell"});
                text(&owner.send(&collection, spare).await.ok()["id"])
            }
            "request" | "approval" | "artifact" => text(&owner.listed(&collection[5..], "id").await[0]),
            "webhook" => text(&owner.send(&collection, json!({"url": receiver})).await.ok()["id"]),
            "commit" => text(&owner.call(&format!("{collection}?wait=true")).await.ok()["commit"]),
            "machine" => text(&owner.call(&format!("GET /v1/projects/{id}")).await.ok()["machine"]["id"]),
            "pairing" => text(&owner.call("POST /v1/pairings").await.ok()["id"]),
            "paired" => {
                let pairing = owner.call("POST /v1/pairings").await.ok();
                Computer::new().pair(&text(&pairing["url"]), &text(&pairing["code"]), &[]).to_string()
            }
            "path" => text(&owner.call(&format!("PUT /v1/projects/{id}/files/spare")).await.ok()["name"]),
            "name" => {
                let connect = format!("{}/SPARE", collection.replacen("POST", "PUT", 1));
                text(&owner.send(&connect, json!({"value": "a spare value"})).await.ok()["name"])
            }
            other => panic!("teach `fill` to make a {{{other}}}"),
        };
        format!("{before}/{value}{after}")
    }
}
