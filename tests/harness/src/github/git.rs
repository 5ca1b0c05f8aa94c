//! The stand-in's smart HTTP: GitHub's checks of the caller, then `git http-backend`.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
    sync::Mutex,
};

use axum::{
    body::Bytes,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tokio::io::AsyncWriteExt;

use super::{
    Exchange, Rules,
    account::{Account, lock},
    auth::{self, Caller},
};

/// They hold GitHub's rules for what is pushed, and read their settings from `RULE_…` variables.
const HOOKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/github/hooks");

pub fn init(path: &Path) {
    let status =
        git().args(["init", "--quiet", "--bare", "--template=", "--initial-branch=main"]).arg(path).status();
    assert!(status.expect("the stand-in for GitHub needs git").success(), "git init failed");
}

pub async fn serve(account: &Mutex<Account>, request: &Exchange, body: Bytes) -> Response {
    let admitted = admit(&lock(account), request);
    match admitted {
        Ok(backend) => run(backend, body).await,
        // Git shows a plain text body to its user, line by line after `remote:`.
        Err((status, text)) => {
            (status, [("www-authenticate", "Basic realm=\"GitHub\"")], text).into_response()
        }
    }
}

fn admit(account: &Account, request: &Exchange) -> Result<Command, (StatusCode, &'static str)> {
    let caller = auth::identify(account, request.token.as_deref())
        .ok()
        .filter(|caller| !matches!(caller, Caller::App))
        .filter(|_| request.header("authorization").is_some_and(|header| header.starts_with("Basic ")))
        .ok_or((
            StatusCode::UNAUTHORIZED,
            "Invalid username or token. Password authentication is not supported for Git operations.",
        ))?;
    let segments = request.segments();
    let full_name = format!("{}/{}", segments[0], segments[1].trim_end_matches(".git"));
    let hosted =
        account.resolve(&caller, &full_name).ok_or((StatusCode::NOT_FOUND, "Repository not found."))?;
    if request.path.ends_with("git-receive-pack") || request.query.ends_with("git-receive-pack") {
        if hosted.archived {
            return Err((StatusCode::FORBIDDEN, "This repository was archived so it is read-only."));
        }
        if !caller.may_write(&account.rules, "contents") {
            return Err((StatusCode::FORBIDDEN, "Write access to repository not granted."));
        }
    }

    let mut backend = backend(&caller, &account.rules);
    backend
        .env("GIT_PROJECT_ROOT", &hosted.path)
        .env("PATH_INFO", format!("/{}", segments[2..].join("/")))
        .env("REQUEST_METHOD", request.method.as_str())
        .env("QUERY_STRING", &request.query);
    for (header, variable) in [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "GIT_PROTOCOL"),
    ] {
        backend.envs(request.header(header).map(|value| (variable, value)));
    }
    Ok(backend)
}

fn backend(caller: &Caller, rules: &Rules) -> Command {
    let unrestricted = Rules::default();
    let rules = if matches!(caller, Caller::Owner) { &unrestricted } else { rules };
    let workflows = match caller {
        _ if caller.may_write(rules, "workflows") => "allowed",
        Caller::Installation(_) => "app",
        _ => "token",
    };
    let mut command = git();
    for setting in [
        &format!("core.hooksPath={HOOKS}"),
        &format!("receive.maxInputSize={}", rules.pack_size_limit),
        "http.receivepack=true",
        "receive.autogc=false",
        "receive.hideRefs=refs/pull",
        "receive.fsckObjects=true",
        "receive.fsck.zeroPaddedFilemode=ignore",
        "receive.fsck.badTimezone=ignore",
    ] {
        command.args(["-c", setting]);
    }
    command
        .arg("http-backend")
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("RULE_PROTECTED", rules.protected_branches.join(" "))
        .env("RULE_SECRET", rules.secret.as_deref().unwrap_or_default())
        .env("RULE_FILE_SIZE", rules.file_size_limit.to_string())
        .env("RULE_WORKFLOWS", workflows);
    command
}

/// Runs a CGI program.
async fn run(mut backend: Command, body: Bytes) -> Response {
    backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = tokio::process::Command::from(backend).spawn().expect("git http-backend runs");
    let mut input = child.stdin.take().expect("piped");
    // Git stops reading a pack that it has decided to refuse.
    let (_, output) = tokio::join!(async move { input.write_all(&body).await }, child.wait_with_output());
    let output = Bytes::from(output.expect("git http-backend ends").stdout);
    let Some(end) = output.windows(4).position(|window| window == b"\r\n\r\n") else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let mut response = Response::builder();
    for (name, value) in
        String::from_utf8_lossy(&output[..end]).lines().filter_map(|line| line.split_once(": "))
    {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    response.body(output.slice(end + 4..).into()).expect("git http-backend writes valid headers")
}

fn git() -> Command {
    let mut command = Command::new("git");
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
    command
}
