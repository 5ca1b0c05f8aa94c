//! What the REST APIs of GitHub and Gitea share: the HTTP client, replies, and a repository's JSON.

use std::{error::Error, time::Duration};

use anyhow::{Context, ensure};
use http::{HeaderMap, HeaderValue, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};
use url::Url;

use super::{ForgeError, Repository, Trouble, excerpt::excerpt};

pub const USER_AGENT: &str = concat!("berth/", env!("CARGO_PKG_VERSION"));
/// For a whole request. GitHub gives up on its own after ten seconds.
pub const TIMEOUT: Duration = Duration::from_secs(15);
/// When to look again for a repository or token that may be too new for every server to know it.
pub const SETTLING: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY: usize = 1 << 20;
const MAX_TOKEN: usize = 4096;
const MAX_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// A client with time-outs. It takes its proxy from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
pub fn client(redirects: reqwest::redirect::Policy) -> anyhow::Result<reqwest::Client> {
    reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
        .redirect(redirects)
        .retry(reqwest::retry::never())
        .build()
        .context("cannot set up HTTPS for the forge; are the system's CA certificates installed?")
}

/// An API's address, to which a route that starts with `/` can be appended.
pub fn base(url: &Url) -> anyhow::Result<String> {
    ensure!(matches!(url.scheme(), "http" | "https"), "BERTH_FORGE_URL must start with https:// or http://");
    ensure!(
        !has_userinfo(url) && url.query().is_none() && url.fragment().is_none(),
        "BERTH_FORGE_URL must hold no user, password, query or fragment; the token goes in BERTH_FORGE_TOKEN"
    );
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// A token that is safe to put in a header, without the newline that its file may end in.
pub fn token(raw: &SecretString) -> anyhow::Result<SecretString> {
    let token = raw.expose_secret().trim();
    ensure!(
        (1..=MAX_TOKEN).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "BERTH_FORGE_TOKEN must be 1 to {MAX_TOKEN} ASCII characters with no space or line break; copy it again"
    );
    Ok(token.into())
}

/// An organisation's name that is safe to put in a route.
pub fn organisation(name: Option<&str>) -> anyhow::Result<Option<String>> {
    let Some(name) = name else { return Ok(None) };
    ensure!(
        is_segment(name),
        "BERTH_FORGE_ORG must be the organisation's name as in its URL: 1 to 100 letters, digits, '-', '_' and '.'"
    );
    Ok(Some(name.to_owned()))
}

/// Refuses a name that is not `OWNER/NAME`, and so not safe to put in a route.
pub fn check_full_name(full_name: &str) -> Result<(), ForgeError> {
    match full_name.split_once('/') {
        Some((owner, name)) if is_segment(owner) && is_segment(name) => Ok(()),
        _ => Err(ForgeError::new(Trouble::Missing, "A repository's full name is OWNER/NAME, as in its URL.")),
    }
}

pub fn is_segment(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

pub fn authorization(scheme: &str, token: &SecretString) -> Result<HeaderValue, ForgeError> {
    let mut value = HeaderValue::try_from(format!("{scheme} {}", token.expose_secret())).map_err(|_| {
        ForgeError::new(Trouble::Unavailable, "The forge issued a token that cannot be sent.")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// Refuses a clone URL that git must not be given, least of all with a credential.
pub fn check_clone_url(base: &str, clone_url: &str) -> Result<(), ForgeError> {
    let url = Url::parse(clone_url).ok().filter(|url| !has_userinfo(url) && url.as_str().len() <= 2048);
    let problem = match url.as_ref().map(Url::scheme) {
        Some("https") => return Ok(()),
        Some("http") if base.starts_with("http://") => return Ok(()),
        Some("http") => "would send the token in clear text",
        _ => "is not a plain HTTP or HTTPS address",
    };
    let detail = format!(
        "The forge's clone URL ({}) {problem}. Correct the address that the forge has for itself (ROOT_URL in Gitea).",
        excerpt(clone_url)
    );
    Err(ForgeError::new(Trouble::Forbidden, detail))
}

fn has_userinfo(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Waits for the turn to create a repository, but not behind a whole queue of time-outs.
pub async fn turn(creating: &Mutex<()>) -> Result<MutexGuard<'_, ()>, ForgeError> {
    tokio::time::timeout(TIMEOUT, creating.lock()).await.map_err(|_| {
        ForgeError::new(Trouble::Unavailable, "Other repositories are being created; this one is waiting.")
            .after(SETTLING)
    })
}

/// A request that drew no complete reply.
pub fn unanswered(base: &str, error: &(dyn Error + 'static)) -> ForgeError {
    // The outer errors only repeat the URL, and some carry a backtrace.
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let detail = format!(
        "The forge at {base} did not answer ({}). If this lasts, check BERTH_FORGE_URL and the network.",
        excerpt(&cause.to_string())
    );
    ForgeError::new(Trouble::Unavailable, detail)
}

/// A complete reply, whatever its status.
pub struct Reply {
    pub status: StatusCode,
    headers: HeaderMap,
    body: Value,
    /// What the forge said about an error, fit to be shown.
    pub message: String,
}

impl Reply {
    /// `token` is the one that was sent: some servers quote it when they refuse it.
    pub async fn read(
        base: &str,
        mut response: reqwest::Response,
        token: &SecretString,
    ) -> Result<Self, ForgeError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| unanswered(base, &error))? {
            if bytes.len() + chunk.len() > MAX_REPLY {
                return Err(senseless("it is larger than 1 MiB"));
            }
            bytes.extend_from_slice(&chunk);
        }
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let errors = body["errors"].as_array().into_iter().flatten();
        let said: Vec<_> = std::iter::once(&body)
            .chain(errors)
            .filter_map(|part| part["message"].as_str().or(part.as_str()))
            .collect();
        let message = excerpt(&said.join(" ").replace(token.expose_secret(), "[hidden]"));
        Ok(Self { status: response.status(), headers: response.headers().clone(), body, message })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn says(&self, lowercase: &str) -> bool {
        self.message.to_ascii_lowercase().contains(lowercase)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        match value.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds).min(MAX_WAIT)),
            Err(_) => http_date(value).map(|time| self.until(time)),
        }
    }

    /// How far off `time` is by the forge's clock, which may not agree with ours.
    pub fn until(&self, time: jiff::Timestamp) -> Duration {
        let now = self.header("date").and_then(http_date).unwrap_or_else(jiff::Timestamp::now);
        Duration::try_from(time.duration_since(now)).unwrap_or_default().min(MAX_WAIT)
    }

    /// The body of a successful reply; any other reply is an error about `action`.
    pub fn json<T: DeserializeOwned>(&self, action: &str) -> Result<T, ForgeError> {
        if !self.status.is_success() {
            return Err(self.error(action));
        }
        // Only the path is shown: serde's message would quote the value, which may be a token.
        serde_path_to_error::deserialize(&self.body)
            .map_err(|error| senseless(&format!("it is not the expected JSON at `{}`", error.path())))
    }

    /// Why the forge would not do `action`, such as "create the repository".
    pub fn error(&self, action: &str) -> ForgeError {
        let (trouble, remedy) = match self.status.as_u16() {
            401 if self.says("claim ('") => (Trouble::Unauthorized, "Set this server's clock right."),
            401 => (Trouble::Unauthorized, "The credential is wrong, expired or revoked; replace it."),
            403 | 423 if self.says("archived") => (Trouble::Archived, "Unarchive the repository."),
            403 | 422 | 451 => (Trouble::Forbidden, "Check the credential's permissions and the account."),
            404 => (Trouble::Missing, "Check that it exists and that the credential can reach it."),
            429 => (Trouble::RateLimited, "Berth waits and tries again."),
            300..=499 => (Trouble::Unavailable, "Check that BERTH_FORGE_URL is the API's address."),
            _ => (Trouble::Unavailable, "Berth tries again."),
        };
        let mut said = self.status.to_string();
        if !self.message.is_empty() {
            said = format!("{said}: {}", self.message);
        }
        if let (Trouble::Forbidden, Some(needed)) = (trouble, self.header("x-accepted-github-permissions")) {
            said = format!("{said}; it needs {}", excerpt(needed));
        }
        let error = ForgeError::new(trouble, format!("Could not {action} ({said}). {remedy}"));
        ForgeError { retry_after: self.retry_after(), ..error }
    }
}

fn http_date(text: &str) -> Option<jiff::Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

pub fn senseless(why: &str) -> ForgeError {
    let detail =
        format!("The forge's reply makes no sense: {why}. Check that BERTH_FORGE_URL is the API's address.");
    ForgeError::new(Trouble::Unavailable, detail)
}

/// The account that a token belongs to, from the reply to `GET /user`.
pub fn login(reply: &Reply) -> Result<String, ForgeError> {
    #[derive(Deserialize)]
    struct User {
        login: String,
    }
    if reply.status == StatusCode::NOT_FOUND {
        return Err(senseless("it has no route /user"));
    }
    let User { login } = reply.json("learn whose token this is")?;
    if is_segment(&login) { Ok(login) } else { Err(senseless("the account's name is malformed")) }
}

/// What a forge says of a token that an owner brings.
pub struct Identity {
    /// The forge's id of the user or organisation that gets the repositories.
    pub id: u64,
    pub login: String,
    pub warning: Option<&'static str>,
}

/// From the reply to `GET /user` or `GET /orgs/NAME`.
pub fn account_id(reply: &Reply, name: &str) -> Result<u64, ForgeError> {
    #[derive(Deserialize)]
    struct Account {
        id: u64,
    }
    if reply.status == StatusCode::NOT_FOUND {
        return Err(no_such_owner(name));
    }
    Ok(reply.json::<Account>(&format!("look up the account {name}"))?.id)
}

/// A repository, in the fields that Berth reads.
#[derive(Deserialize)]
pub struct Described {
    id: u64,
    full_name: String,
    html_url: String,
    clone_url: String,
    private: bool,
    #[serde(default)]
    archived: bool,
    description: Option<String>,
    /// GitHub only.
    visibility: Option<String>,
    /// Gitea only.
    #[serde(default)]
    pub has_actions: bool,
}

impl Described {
    /// This repository, if it is the project's. `None` means that the name is free: the forge only
    /// redirected from it to a repository that once had it.
    pub fn adopt(self, full_name: &str, marker: &str) -> Result<Option<Self>, ForgeError> {
        if super::is_marker(self.description.as_deref().unwrap_or_default(), marker) {
            Ok(Some(self))
        } else if self.full_name.eq_ignore_ascii_case(full_name) {
            Err(ForgeError::name_taken(full_name))
        } else {
            Ok(None)
        }
    }

    pub fn repository(&self, base: &str) -> Result<Repository, ForgeError> {
        check_clone_url(base, &self.clone_url)?;
        if !self.full_name.split_once('/').is_some_and(|(owner, name)| is_segment(owner) && is_segment(name))
        {
            return Err(senseless("the repository's name is malformed"));
        }
        Ok(Repository {
            id: self.id.to_string(),
            full_name: self.full_name.clone(),
            url: self.html_url.clone(),
            clone_url: self.clone_url.clone(),
            // GitHub calls an internal repository private, though a whole enterprise can read it.
            private: self.private && self.visibility.as_deref().is_none_or(|seen_by| seen_by == "private"),
            archived: self.archived,
        })
    }
}

/// Whether a repository that was just created or adopted can take a project's work.
pub fn check_new(repository: &Repository) -> Result<(), ForgeError> {
    let name = &repository.full_name;
    if !repository.private {
        let detail =
            format!("The repository {name} is not private, so nothing is pushed to it. Make it private.");
        return Err(ForgeError::new(Trouble::Public, detail));
    }
    if repository.archived {
        return Err(ForgeError::new(
            Trouble::Archived,
            format!("The repository {name} is archived. Unarchive it."),
        ));
    }
    Ok(())
}

/// The forge says that a name is in use, yet shows nothing under it. That is not
/// [`Trouble::NameTaken`], because it may be this project's own repository, made a moment ago.
pub fn unseen(full_name: &str) -> ForgeError {
    let detail = format!(
        "The repository {full_name} exists but cannot be seen. It may be too new; if this lasts, give the \
         credential access to all of the account's repositories."
    );
    ForgeError::new(Trouble::Missing, detail).after(SETTLING)
}

/// A creation that was answered 404, which is how both forges hide an account.
pub fn no_such_owner(owner: &str) -> ForgeError {
    let detail = format!(
        "The forge shows this credential no account called {owner}. Check BERTH_FORGE_ORG and BERTH_FORGE_URL."
    );
    ForgeError::new(Trouble::Forbidden, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_url_is_accepted_only_if_it_is_as_safe_as_the_api() {
        for (base, clone_url, accepted) in [
            ("https://forge.test", "https://git.forge.test/a/b.git", true),
            ("https://forge.test", "http://forge.test/a/b.git", false),
            ("https://forge.test", "HTTP://forge.test/a/b.git", false),
            ("http://forge.test", "http://forge.test/a/b.git", true),
            ("http://forge.test", "https://forge.test/a/b.git", true),
            ("http://forge.test", "http://user:word@forge.test/a/b.git", false),
            ("http://forge.test", "file:///srv/a.git", false),
            ("http://forge.test", "ssh://forge.test/a/b.git", false),
            ("http://forge.test", "--upload-pack=x", false),
        ] {
            assert_eq!(check_clone_url(base, clone_url).is_ok(), accepted, "{base} {clone_url}");
        }
    }

    async fn reply(status: u16, body: String) -> Result<Reply, ForgeError> {
        let response = http::Response::builder()
            .status(status)
            .header("date", "Mon, 01 Jan 2001 00:00:00 GMT")
            .header("retry-after", "Mon, 01 Jan 2001 00:02:00 GMT");
        Reply::read("https://forge.test", response.body(body).unwrap().into(), &"s3cret".into()).await
    }

    #[tokio::test]
    async fn a_token_that_the_forge_quotes_is_hidden() {
        let reply = reply(401, r#"{"message":"no such token [sha: s3cret]"}"#.into()).await.unwrap();
        assert_eq!(reply.message, "no such token [sha: [hidden]]");
    }

    #[tokio::test]
    async fn waits_are_measured_by_the_clock_of_the_forge() {
        assert_eq!(reply(429, String::new()).await.unwrap().retry_after(), Some(Duration::from_secs(120)));
    }

    #[tokio::test]
    async fn a_web_page_or_a_huge_reply_makes_no_sense() {
        let page = login(&reply(200, "<html>".into()).await.unwrap()).unwrap_err();
        let huge = reply(200, " ".repeat(MAX_REPLY + 1)).await.err().unwrap();
        for error in [page, huge] {
            assert_eq!(error.trouble, Trouble::Unavailable);
            assert!(error.detail.contains("BERTH_FORGE_URL"), "{error}");
        }
    }
}
