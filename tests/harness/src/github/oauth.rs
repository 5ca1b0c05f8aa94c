//! The App's web flow, and the other people who use it, each with a personal account that the App is on.

use std::{collections::HashMap, time::Instant};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use serde_json::{Value, json};

use super::{CLIENT_ID, CLIENT_SECRET, Exchange, GitHub, account::Account, auth::random_text, rest::Reply};

type Fields = HashMap<String, String>;

/// Someone other than [`super::USER`], who sees only their own repositories and their organisation's.
#[derive(Clone)]
pub struct Person {
    pub login: String,
    /// They belong to [`super::ORGANISATION`].
    pub member: bool,
    /// The token is the App's, and so held to its installations and permissions.
    pub through_app: bool,
}

impl Person {
    pub fn reaches(&self, account: &Account, owner: &str) -> bool {
        let theirs = owner == self.login || (self.member && owner == super::ORGANISATION);
        theirs && (!self.through_app || account.rules.app_installed)
    }
}

pub struct UserToken {
    pub person: Person,
    pub expires: Option<Instant>,
    refresh: Option<String>,
}

#[derive(Default)]
pub struct People {
    pub tokens: HashMap<String, UserToken>,
    /// With the query that each was asked for with.
    codes: HashMap<String, (Person, Fields)>,
}

impl GitHub {
    /// A new personal token of someone who has no other part in the stand-in.
    pub fn token_of(&self, login: &str) -> String {
        let (token, person) = (format!("ghp_{}", random_text(36)), self.person(login, false));
        self.account()
            .people
            .tokens
            .insert(token.clone(), UserToken { person, expires: None, refresh: None });
        token
    }

    /// `login` opens the link and agrees. Gives the address that their browser is sent to.
    pub fn approve(&self, login: &str, authorize_url: &str) -> String {
        let (page, query) = authorize_url.split_once('?').expect("a query");
        assert_eq!(page, format!("{}/login/oauth/authorize", self.account().url));
        let (asked, code, person) = (fields(query), random_text(20), self.person(login, true));
        assert_eq!(asked["client_id"], CLIENT_ID);
        assert_eq!(asked["code_challenge_method"], "S256", "GitHub has no other");
        let next =
            Url::parse_with_params(&asked["redirect_uri"], [("code", &code), ("state", &asked["state"])]);
        self.account().people.codes.insert(code, (person, asked));
        next.expect("`redirect_uri` is a URL").into()
    }

    /// Ends all of that person's tokens.
    pub fn revoke(&self, login: &str) {
        self.account().people.tokens.retain(|_, token| token.person.login != login);
    }

    fn person(&self, login: &str, through_app: bool) -> Person {
        Person { login: login.to_owned(), member: self.account().rules.members.contains(&login), through_app }
    }
}

/// A refusal is a 200 too.
pub fn serve(account: &mut Account, request: &Exchange, body: &[u8]) -> Reply {
    if request.header("accept") != Some("application/json") {
        return Reply::error(406, "GitHub would answer with a form");
    }
    let answer = match redeem(&mut account.people, &fields(&String::from_utf8_lossy(body))) {
        Ok(person) => issue(account, person),
        Err(error) => json!({ "error": error, "error_uri": "https://docs.github.com/apps" }),
    };
    Reply::new(200, answer)
}

fn redeem(people: &mut People, given: &Fields) -> Result<Person, &'static str> {
    let field = |name| given.get(name).map_or("", String::as_str);
    if (field("client_id"), field("client_secret")) != (CLIENT_ID, CLIENT_SECRET) {
        return Err("incorrect_client_credentials");
    }
    if field("grant_type") == "refresh_token" {
        // Using it ends its access token too.
        let mut spent =
            people.tokens.extract_if(|_, token| token.refresh.as_deref() == Some(field("refresh_token")));
        return spent.next().map(|(_, token)| token.person).ok_or("bad_refresh_token");
    }
    let (person, asked) = people.codes.remove(field("code")).ok_or("bad_verification_code")?;
    if asked["redirect_uri"] != field("redirect_uri") {
        return Err("redirect_uri_mismatch");
    }
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, field("code_verifier").as_bytes()));
    if challenge == asked["code_challenge"] { Ok(person) } else { Err("bad_verification_code") }
}

fn issue(account: &mut Account, person: Person) -> Value {
    let (access, life) = (format!("ghu_{}", random_text(36)), account.rules.user_token_life);
    let refresh = life.map(|_| format!("ghr_{}", random_text(76)));
    let mut answer = json!({ "access_token": access, "token_type": "bearer", "scope": "" });
    if let Some(life) = life {
        answer["expires_in"] = life.as_secs().into();
        answer["refresh_token"] = json!(refresh);
        answer["refresh_token_expires_in"] = account.rules.refresh_token_life.as_secs().into();
    }
    let expires = life.map(|life| Instant::now() + life);
    account.people.tokens.insert(access, UserToken { person, expires, refresh });
    answer
}

fn fields(form: &str) -> Fields {
    Url::parse(&format!("form:?{form}")).expect("any query parses").query_pairs().into_owned().collect()
}
