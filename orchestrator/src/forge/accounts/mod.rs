//! Which forge serves which project: the operator's, or an account that its owner has connected.

mod connect;
mod owned;
mod refresh;
mod web_flow;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_protocol::api::{ForgeAccount, OwnerForge};

use self::owned::Owned;
use super::{Address, Forge, ForgeError, Trouble, github::OAuth};
use crate::{
    config::AccountSettings,
    project::DEFAULT_OWNER,
    signals::Signals,
    store::{Account, Store},
};

/// How many accounts' clients are kept, with their connections and what they know of rate limits.
const REMEMBERED: usize = 1000;

/// The outer error is the store's.
type Outcome<T> = anyhow::Result<Result<T, ForgeError>>;
/// By account, with the version of the tokens that each was made with.
type Clients = HashMap<String, (i64, Arc<dyn Forge>)>;

pub struct Forges {
    operators: Arc<dyn Forge>,
    settings: AccountSettings,
    oauth: Option<Arc<OAuth>>,
    store: Store,
    signals: Signals,
    clients: Mutex<Clients>,
}

impl Forges {
    pub fn new(
        operators: Arc<dyn Forge>,
        settings: AccountSettings,
        store: Store,
        signals: Signals,
    ) -> anyhow::Result<Self> {
        let oauth = settings.web_flow.clone().map(OAuth::new).transpose()?.map(Arc::new);
        Ok(Self { operators, settings, oauth, store, signals, clients: Mutex::default() })
    }

    /// The forge of an owner's account, or with `None` the operator's. The token is read from the store
    /// each time, so a change counts at once on every replica.
    pub async fn of(&self, account: Option<&str>) -> Outcome<Arc<dyn Forge>> {
        let Some(id) = account else { return Ok(Ok(self.operators.clone())) };
        let (account, tokens) = match self.fresh(id).await? {
            Ok(fresh) => fresh,
            Err(error) => {
                self.clients().remove(id);
                return Ok(Err(error));
            }
        };
        if let Some((_, forge)) = self.clients().get(id).filter(|(version, _)| *version == account.version) {
            return Ok(Ok(forge.clone()));
        }
        let address = match self.address_of(&account.description) {
            Ok(address) => address,
            Err(error) => return Ok(Err(error)),
        };
        let forge: Arc<dyn Forge> = Arc::new(Owned::new(address, &account, &tokens, self.settings.actions)?);
        let mut clients = self.clients();
        if clients.len() >= REMEMBERED {
            clients.clear();
        }
        clients.insert(id.to_owned(), (account.version, forge.clone()));
        Ok(Ok(forge))
    }

    /// The account for the owner's next repository; `None` is the operator's forge. A project that
    /// `leaves` an account of its owner's never goes there.
    pub async fn destination(&self, owner: &str, leaves: Option<&str>) -> Outcome<Option<String>> {
        if let Some(present) = self.store.accounts(owner).await?.into_iter().find(|account| account.present) {
            return Ok(Ok(Some(present.description.id)));
        }
        let why = match (leaves, self.shares_with(owner)) {
            (None, true) => return Ok(Ok(None)),
            (None, false) => "this server keeps no repositories for owners",
            (Some(_), _) => "a project never moves from its owner's account to the operator's",
        };
        let detail = format!(
            "The owner has no forge account for new repositories, and {why}. Connect one at {}.",
            route(owner)
        );
        Ok(Err(ForgeError::new(Trouble::NotConnected, detail)))
    }

    pub async fn describe(&self, owner: &str) -> anyhow::Result<OwnerForge> {
        let mut accounts = self.store.accounts(owner).await?;
        accounts.sort_by_key(|account| std::cmp::Reverse(account.description.connected_at));
        let present = accounts.iter().position(|account| account.present);
        Ok(OwnerForge {
            account: present.map(|index| accounts.remove(index).description),
            earlier: accounts.into_iter().map(|account| account.description).collect(),
            shared: self.shares_with(owner),
            allowed: self.allowed().iter().map(Address::describe).collect(),
            web_flow: self.oauth.is_some(),
        })
    }

    pub fn allowed(&self) -> &[Address] {
        &self.settings.allowed
    }

    fn shares_with(&self, owner: &str) -> bool {
        self.settings.shared || owner == DEFAULT_OWNER
    }

    /// The operator may have taken it off the list since the account was connected.
    fn address_of(&self, account: &ForgeAccount) -> Result<&Address, ForgeError> {
        let found =
            self.allowed().iter().find(|address| address.kind == account.kind && address.is(&account.url));
        found.ok_or_else(|| {
            let detail = format!(
                "The operator no longer allows the forge at {}. Ask for it in BERTH_OWNER_FORGES, or connect \
                 another account and move the project.",
                account.url
            );
            ForgeError::new(Trouble::Disconnected, detail)
        })
    }

    fn clients(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn route(owner: &str) -> String {
    format!("/v1/owners/{owner}/forge")
}

fn name(account: &ForgeAccount) -> String {
    format!("{} at {}", account.organisation.as_ref().unwrap_or(&account.login), account.url)
}

fn disconnected(account: &Account) -> ForgeError {
    let detail = format!(
        "The project's forge account, {}, is disconnected. Connect it again at {}, or connect another and move \
         the project.",
        name(&account.description),
        route(&account.owner)
    );
    ForgeError::new(Trouble::Disconnected, detail)
}

fn refused(account: &Account) -> ForgeError {
    let (name, route) = (name(&account.description), route(&account.owner));
    let detail = match account.description.web_flow {
        true => format!(
            "The App's authorisation for {name} was revoked or has lapsed. Authorise it again with POST \
             {route}/authorize."
        ),
        false => format!("The token for {name} is expired or revoked. Replace it with PUT {route}."),
    };
    ForgeError::new(Trouble::Unauthorized, detail)
}
