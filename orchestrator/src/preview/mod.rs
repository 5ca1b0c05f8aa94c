//! The parts of a preview that know nothing of callers or the store: its address, its passes, what
//! crosses it, and its connection to the machine. `api::previews` puts them together.

pub mod crossing;
pub mod pass;
pub mod pipe;

pub use berth_service::preview as address;
use secrecy::SecretString;

use self::{address::Domain, crossing::Secrets, pass::Passes, pipe::Places};
use crate::store::Store;

pub struct Previews {
    pub domain: Domain,
    pub passes: Passes,
    pub secrets: Secrets,
    pub places: Places,
}

impl Previews {
    pub async fn new(store: &Store, domain: Domain, operator_key: &SecretString) -> anyhow::Result<Self> {
        let passes = Passes::new(&store.key_stamp().await?, operator_key)?;
        Ok(Self { domain, passes, secrets: Secrets::new(operator_key.clone()), places: Places::default() })
    }
}
