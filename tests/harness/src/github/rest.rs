//! The stand-in's REST routes and its primary rate limit.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant, SystemTime},
};

use axum::{body::Body, response::Response};
use serde_json::{Value, json};

use super::{
    Exchange, ORGANISATION, Operation, Rules, USER,
    account::Account,
    auth::{self, AppToken, Caller},
    shapes::{self, INSTALLATION_ID},
};

const HOURLY_REQUESTS: u32 = 5000;

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Value,
}

impl Reply {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body }
    }

    pub fn error(status: u16, message: &str) -> Self {
        let documentation = "https://docs.github.com/rest";
        Self::new(
            status,
            json!({ "message": message, "documentation_url": documentation, "status": status.to_string() }),
        )
    }

    pub fn not_created(why: &str) -> Self {
        let mut reply = Self::error(422, "Repository creation failed.");
        reply.body["errors"] =
            json!([{ "resource": "Repository", "code": "custom", "field": "name", "message": why }]);
        reply
    }

    fn not_found() -> Self {
        Self::error(404, "Not Found")
    }

    fn not_accessible(caller: &Caller, permission: &str) -> Self {
        let by = if matches!(caller, Caller::User) { "personal access token" } else { "integration" };
        Self::error(403, &format!("Resource not accessible by {by}"))
            .with("x-accepted-github-permissions", format!("{permission}=write"))
    }

    pub fn retry_after(mut self, seconds: Option<u64>) -> Self {
        self.headers.extend(seconds.map(|seconds| ("retry-after", seconds.to_string())));
        self
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// The response, and its body for the log.
    pub fn send(self) -> (Response, Value) {
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let response = match &self.body {
            Value::Null => response.body(Body::empty()),
            body => response
                .header("content-type", "application/json; charset=utf-8")
                .body(body.to_string().into()),
        };
        (response.expect("a valid reply"), self.body)
    }
}

pub fn serve(account: &mut Account, request: &Exchange) -> Reply {
    if request.header("user-agent").is_none() {
        return Reply::error(
            403,
            "Request forbidden by administrative rules. Please make sure your request has a User-Agent header",
        );
    }
    if request.header("x-github-api-version").is_some_and(|version| version != "2022-11-28") {
        return Reply::error(400, "Bad Request");
    }
    let caller = match auth::identify(account, request.token.as_deref()) {
        Ok(caller) => caller,
        Err(message) => return Reply::error(401, message),
    };
    if account.rules.rate_limit_reset <= SystemTime::now() {
        account.rules.requests_left = HOURLY_REQUESTS;
        account.rules.rate_limit_reset = SystemTime::now() + Duration::from_secs(60 * 60);
    }
    if account.rules.requests_left == 0 {
        return with_limits(Reply::error(403, "API rate limit exceeded for user ID 1."), &account.rules);
    }
    let mut reply = conditional(request, route(account, &caller, request));
    let rules = &mut account.rules;
    if reply.status != 304 {
        rules.requests_left -= 1;
    }
    if matches!(caller, Caller::User) && !rules.fine_grained {
        reply = reply.with("x-oauth-scopes", rules.scopes.join(", "));
    }
    with_limits(reply, rules)
}

fn with_limits(reply: Reply, rules: &Rules) -> Reply {
    let reset = rules.rate_limit_reset.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    reply
        .with("x-ratelimit-limit", HOURLY_REQUESTS)
        .with("x-ratelimit-remaining", rules.requests_left)
        .with("x-ratelimit-used", HOURLY_REQUESTS.saturating_sub(rules.requests_left))
        .with("x-ratelimit-reset", reset.as_secs() + 1)
        .with("x-ratelimit-resource", "core")
}

/// An ETag holds only for the token that it was given to.
fn conditional(request: &Exchange, reply: Reply) -> Reply {
    if reply.status != 200 {
        return reply;
    }
    let mut hasher = DefaultHasher::new();
    (reply.body.to_string(), &request.token).hash(&mut hasher);
    let etag = format!("W/\"{:x}\"", hasher.finish());
    let unchanged = request.header("if-none-match") == Some(&etag);
    if unchanged { Reply::new(304, Value::Null) } else { reply }.with("etag", etag)
}

fn route(account: &mut Account, caller: &Caller, request: &Exchange) -> Reply {
    let needs_jwt = matches!(request.operation, Operation::GetInstallation | Operation::MintToken);
    if needs_jwt != matches!(caller, Caller::App) {
        return Reply::error(
            401,
            if needs_jwt { "A JSON web token could not be decoded" } else { "Bad credentials" },
        );
    }
    let as_app = matches!(caller, Caller::Installation(_));
    let installed = account.rules.app_installed;
    let person = if let Caller::Person(person) = caller { Some(person) } else { None };
    let login = person.map_or(USER, |person| &person.login);
    match (request.operation, request.segments().as_slice()) {
        (Operation::GetUser | Operation::CreateRepository, ["user", ..]) if as_app => {
            Reply::error(403, "Resource not accessible by integration")
        }
        (Operation::GetUser, _) => Reply::new(200, shapes::user(account, login)),
        (Operation::ListInstallations, _) => match person.filter(|person| person.through_app) {
            Some(person) => {
                let reached =
                    [login, ORGANISATION].into_iter().filter(|owner| person.reaches(account, owner));
                let all: Vec<_> = reached.map(|owner| shapes::installation(account, owner)).collect();
                Reply::new(200, json!({ "total_count": all.len(), "installations": all }))
            }
            None => {
                Reply::error(403, "You must authenticate with an access token authorized to a GitHub App")
            }
        },
        (Operation::GetOrganisation, [_, ORGANISATION]) => Reply::new(200, shapes::organisation(account)),
        (Operation::GetInstallation, [_, ORGANISATION, _]) if installed => {
            Reply::new(200, shapes::installation(account, ORGANISATION))
        }
        (Operation::MintToken, [_, _, id, _]) if installed && id.parse() == Ok(INSTALLATION_ID) => {
            mint(account, &request.body)
        }
        (Operation::CreateRepository, ["user", _]) => create(account, caller, login, &request.body),
        (Operation::CreateRepository, [_, ORGANISATION, _]) => {
            create(account, caller, ORGANISATION, &request.body)
        }
        (Operation::GetRepositoryById, [_, id]) => id
            .parse()
            .ok()
            .and_then(|id| account.visible(caller, id))
            .map_or_else(Reply::not_found, |hosted| Reply::new(200, shapes::repository(account, hosted))),
        (Operation::GetRepository, [_, owner, name]) => get(account, caller, &format!("{owner}/{name}")),
        (Operation::SetActions, [_, owner, name, ..]) => {
            set_actions(account, caller, &format!("{owner}/{name}"), &request.body)
        }
        _ => Reply::not_found(),
    }
}

fn get(account: &Account, caller: &Caller, full_name: &str) -> Reply {
    let Some(hosted) = account.resolve(caller, full_name) else { return Reply::not_found() };
    if hosted.full_name.eq_ignore_ascii_case(full_name) {
        return Reply::new(200, shapes::repository(account, hosted));
    }
    Reply::error(301, "Moved Permanently")
        .with("location", format!("{}/repositories/{}", account.api_url(), hosted.id))
}

fn create(account: &mut Account, caller: &Caller, owner: &str, body: &Value) -> Reply {
    let outsider = matches!(caller, Caller::Person(person) if !person.reaches(account, owner));
    if outsider || !caller.may_write(&account.rules, "administration") {
        return Reply::not_accessible(caller, "administration");
    }
    let name = mangle(body["name"].as_str().unwrap_or_default());
    let full_name = format!("{owner}/{name}");
    if name.len() > 100 {
        return Reply::not_created("name is too long (maximum is 100 characters)");
    }
    if matches!(name.as_str(), "" | "." | "..") || name.ends_with(".wiki") {
        return Reply::not_created("name is reserved");
    }
    if account.named(&full_name).is_some() {
        return Reply::not_created("name already exists on this account");
    }
    let private = body["private"] == true && !account.rules.create_public;
    let hosted = account.create(&full_name, body["description"].as_str().map(str::to_owned), private);
    Reply::new(201, shapes::repository(account, &hosted))
}

/// Each run of other characters becomes one hyphen, and `.git` is dropped, without a word.
fn mangle(name: &str) -> String {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "._-".contains(*c);
    let characters: Vec<_> = name.strip_suffix(".git").unwrap_or(name).chars().collect();
    let runs = characters.chunk_by(|a, b| !allowed(a) && !allowed(b));
    runs.map(|run| if allowed(&run[0]) { run[0] } else { '-' }).collect()
}

fn set_actions(account: &mut Account, caller: &Caller, full_name: &str, body: &Value) -> Reply {
    let Some(id) = account.resolve(caller, full_name).map(|hosted| hosted.id) else {
        return Reply::not_found();
    };
    if !caller.may_write(&account.rules, "administration") {
        return Reply::not_accessible(caller, "administration");
    }
    let Some(enabled) = body["enabled"].as_bool() else { return Reply::error(422, "Invalid request.") };
    account.repositories.entry(id).and_modify(|hosted| hosted.actions = enabled);
    Reply::new(204, Value::Null)
}

fn mint(account: &mut Account, body: &Value) -> Reply {
    let rules = &account.rules;
    if rules.app_suspended {
        return Reply::error(403, "This installation has been suspended");
    }
    let reachable = |id: &u64| account.visible(&Caller::App, *id).is_some();
    let repositories = match body["repository_ids"].as_array() {
        Some(ids) => ids.iter().map(|id| id.as_u64().filter(reachable)).collect(),
        None => Some(
            account
                .repositories
                .values()
                .filter(|hosted| hosted.full_name.starts_with(&format!("{ORGANISATION}/")))
                .map(|hosted| hosted.id)
                .collect(),
        ),
    };
    let Some(repositories) = repositories else {
        return Reply::error(
            422,
            "There is at least one repository that does not exist or is not accessible to the parent installation.",
        );
    };
    let permissions: Vec<String> = match body["permissions"].as_object() {
        Some(asked) => {
            asked.iter().filter(|(_, level)| *level == "write").map(|(name, _)| name.clone()).collect()
        }
        None => rules.app_permissions.iter().map(|&name| name.to_owned()).collect(),
    };
    if !permissions.iter().all(|name| rules.app_permissions.contains(&name.as_str())) {
        return Reply::error(422, "The permissions requested are not granted to this installation.");
    }
    let (token, life) = (auth::new_app_token(), rules.app_token_life);
    let reply = json!({
        "token": token,
        "expires_at": format!("{:.0}", jiff::Timestamp::now() + life),
        "permissions": shapes::permissions(&permissions),
    });
    account.app_tokens.insert(token, AppToken { repositories, permissions, minted: Instant::now(), life });
    Reply::new(201, reply)
}
