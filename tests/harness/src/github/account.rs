//! All that the stand-in knows: its repositories, tokens, faults and log.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use super::{
    Exchange, Fault, Operation, Rules,
    auth::{AppToken, Caller, random_text},
    git,
    oauth::People,
};

pub struct Account {
    /// `http://ADDRESS:PORT`.
    pub url: String,
    directory: PathBuf,
    pub rules: Rules,
    pub personal_token: String,
    pub owner_token: String,
    pub app_tokens: HashMap<String, AppToken>,
    pub people: People,
    pub repositories: BTreeMap<u64, Hosted>,
    /// From a former name, in lower case.
    pub redirects: HashMap<String, u64>,
    last_id: u64,
    pub next_faults: Vec<(Operation, Fault)>,
    pub lasting_faults: HashMap<Operation, Fault>,
    pub log: Vec<Exchange>,
}

/// A repository on the stand-in.
#[derive(Debug, Clone)]
pub struct Hosted {
    pub id: u64,
    pub full_name: String,
    pub description: Option<String>,
    /// `private`, `internal` or `public`.
    pub visibility: &'static str,
    pub archived: bool,
    pub actions: bool,
    /// The bare repository.
    pub path: PathBuf,
    created: Instant,
}

impl Hosted {
    pub fn default_branch(&self) -> String {
        let head = fs::read_to_string(self.path.join("HEAD")).expect("a repository has a HEAD");
        head.trim().trim_start_matches("ref: refs/heads/").to_owned()
    }
}

/// A test that has panicked must still be able to stop the stand-in.
pub fn lock(account: &Mutex<Account>) -> MutexGuard<'_, Account> {
    account.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Account {
    pub fn new(url: String, directory: PathBuf) -> Self {
        Self {
            url,
            directory,
            rules: Rules::default(),
            personal_token: format!("ghp_{}", random_text(36)),
            owner_token: format!("gho_{}", random_text(36)),
            app_tokens: HashMap::new(),
            people: People::default(),
            repositories: BTreeMap::new(),
            redirects: HashMap::new(),
            // More than 32 bits can hold.
            last_id: 5_000_000_000,
            next_faults: Vec::new(),
            lasting_faults: HashMap::new(),
            log: Vec::new(),
        }
    }

    pub fn api_url(&self) -> String {
        format!("{}/api/v3", self.url)
    }

    pub fn create(&mut self, full_name: &str, description: Option<String>, private: bool) -> Hosted {
        assert!(self.named(full_name).is_none(), "{full_name} exists already");
        self.last_id += 1;
        let hosted = Hosted {
            id: self.last_id,
            full_name: full_name.to_owned(),
            description,
            visibility: if private { "private" } else { "public" },
            archived: false,
            actions: true,
            path: self.directory.join(format!("{}.git", self.last_id)),
            created: Instant::now(),
        };
        git::init(&hosted.path);
        self.redirects.remove(&full_name.to_ascii_lowercase());
        self.repositories.insert(hosted.id, hosted.clone());
        hosted
    }

    pub fn named(&self, full_name: &str) -> Option<&Hosted> {
        self.repositories.values().find(|hosted| hosted.full_name.eq_ignore_ascii_case(full_name))
    }

    /// The repository that has or once had this name, if the caller can see it.
    pub fn resolve(&self, caller: &Caller, full_name: &str) -> Option<&Hosted> {
        let redirected = || self.redirects.get(&full_name.to_ascii_lowercase()).copied();
        self.visible(caller, self.named(full_name).map(|hosted| hosted.id).or_else(redirected)?)
    }

    pub fn visible(&self, caller: &Caller, id: u64) -> Option<&Hosted> {
        let hosted = self.repositories.get(&id)?;
        let settled = hosted.created.elapsed() >= self.rules.hide_new_for;
        let seen = match caller {
            Caller::Owner => true,
            Caller::User => settled && self.rules.scopes.contains(&"repo"),
            Caller::Person(person) => settled && person.reaches(self, hosted.full_name.split('/').next()?),
            Caller::Installation(token) => settled && token.repositories.contains(&id),
            Caller::App => settled && hosted.full_name.starts_with(&format!("{}/", super::ORGANISATION)),
        };
        seen.then_some(hosted)
    }

    pub fn take_fault(&mut self, operation: Operation) -> Option<Fault> {
        if self.rules.down {
            return Some(Fault::ServerError(503));
        }
        match self.next_faults.iter().position(|(spoilt, _)| *spoilt == operation) {
            Some(index) => Some(self.next_faults.remove(index).1),
            None => self.lasting_faults.get(&operation).copied(),
        }
    }
}
