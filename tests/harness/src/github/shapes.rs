//! The stand-in's JSON, with every field that GitHub's OpenAPI description requires.

use serde_json::{Value, json};

use super::{
    APP_ID, ORGANISATION, USER,
    account::{Account, Hosted},
};

pub const INSTALLATION_ID: u64 = 77;
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub fn repository(account: &Account, hosted: &Hosted) -> Value {
    let (owner, name) = hosted.full_name.split_once('/').expect("a full name has an owner");
    let url = format!("{}/repos/{}", account.api_url(), hosted.full_name);
    let page = format!("{}/{}", account.rules.elsewhere.as_ref().unwrap_or(&account.url), hosted.full_name);
    let mut shape = json!({
        "id": hosted.id,
        "node_id": format!("R_{}", hosted.id),
        "name": name,
        "full_name": hosted.full_name,
        "owner": simple_user(account, owner),
        "description": hosted.description,
        "private": hosted.visibility != "public",
        "visibility": hosted.visibility,
        "archived": hosted.archived,
        "default_branch": hosted.default_branch(),
        "url": url,
        "html_url": page,
        "clone_url": format!("{page}.git"),
    });
    link(
        &mut shape,
        &url,
        "archive assignees blobs branches collaborators comments commits compare contents contributors \
         deployments downloads events forks git git_commits git_refs git_tags hooks issue_comment issue_events \
         issues keys labels languages merges milestones notifications pulls releases ssh stargazers statuses \
         subscribers subscription svn tags teams trees",
    );
    fill(&mut shape, false, "fork disabled has_issues has_projects has_wiki has_pages has_discussions");
    fill(&mut shape, Value::Null, "homepage language license mirror_url");
    fill(&mut shape, LONG_AGO, "created_at updated_at pushed_at");
    fill(
        &mut shape,
        0,
        "size forks forks_count open_issues open_issues_count stargazers_count watchers watchers_count \
         network_count subscribers_count",
    );
    shape
}

pub fn user(account: &Account, login: &str) -> Value {
    let mut shape = simple_user(account, login);
    fill(&mut shape, "public", "user_view_type");
    fill(&mut shape, Value::Null, "bio blog company email hireable location name");
    fill(&mut shape, 0, "followers following public_gists public_repos");
    fill(&mut shape, LONG_AGO, "created_at updated_at");
    shape
}

pub fn organisation(account: &Account) -> Value {
    let url = format!("{}/orgs/{ORGANISATION}", account.api_url());
    let mut shape =
        json!({ "login": ORGANISATION, "id": 2, "node_id": "O_2", "type": "Organization", "url": url });
    link(&mut shape, &url, "avatar events hooks html issues members public_members repos");
    fill(&mut shape, Value::Null, "description archived_at");
    fill(&mut shape, false, "has_organization_projects has_repository_projects");
    fill(&mut shape, 0, "followers following public_gists public_repos");
    fill(&mut shape, LONG_AGO, "created_at updated_at");
    shape
}

pub fn installation(account: &Account, owner: &str) -> Value {
    let (target, kind) = identity(owner);
    let mut shape = json!({
        "id": if owner == ORGANISATION { INSTALLATION_ID } else { target },
        "app_id": APP_ID,
        "app_slug": "berth",
        "account": simple_user(account, owner),
        "target_id": target,
        "target_type": kind,
        "repository_selection": "selected",
        "permissions": permissions(&account.rules.app_permissions),
        "events": [],
        "suspended_at": account.rules.app_suspended.then_some(LONG_AGO),
    });
    let url = format!("{}/app/installations/{INSTALLATION_ID}", account.api_url());
    link(&mut shape, &url, "access_tokens html repositories");
    // The description wants this account to be a user and an enterprise at once.
    fill(&mut shape["account"], owner, "name slug");
    fill(&mut shape["account"], LONG_AGO, "created_at updated_at");
    fill(&mut shape, Value::Null, "single_file_name suspended_by");
    fill(&mut shape, LONG_AGO, "created_at updated_at");
    shape
}

pub fn permissions(writable: &[impl AsRef<str>]) -> Value {
    writable.iter().map(|name| (name.as_ref(), "write")).chain([("metadata", "read")]).collect()
}

fn simple_user(account: &Account, login: &str) -> Value {
    let url = format!("{}/users/{login}", account.api_url());
    let (id, kind) = identity(login);
    let mut shape = json!({
        "login": login,
        "id": id,
        "node_id": format!("U_{id}"),
        "type": kind,
        "url": url,
        "gravatar_id": "",
        "site_admin": false,
    });
    let links = "avatar events followers following gists html organizations received_events repos starred subscriptions";
    link(&mut shape, &url, links);
    shape
}

fn identity(login: &str) -> (u64, &'static str) {
    match login {
        USER => (1, "User"),
        ORGANISATION => (2, "Organization"),
        _ => (login.bytes().fold(3, |id, byte| (id * 131 + u64::from(byte)) % 1_000_000_007), "User"),
    }
}

fn fill(shape: &mut Value, value: impl Into<Value>, fields: &str) {
    let value = value.into();
    for field in fields.split_whitespace() {
        shape[field] = value.clone();
    }
}

/// Adds a `NAME_url` for each name. Nothing follows these, so they lead nowhere.
fn link(shape: &mut Value, base: &str, names: &str) {
    for name in names.split_whitespace() {
        shape[format!("{name}_url")] = format!("{base}/{name}").into();
    }
}
