//! The store: all of the orchestrator's lasting state, and all of its SQL. Each statement is
//! written once and runs on SQLite and on PostgreSQL.

mod accounts;
mod announce;
mod bypasses;
mod census;
mod cipher;
mod credentials;
mod encryption;
mod events;
mod idempotency;
mod inventory;
mod kept;
mod keys;
mod leases;
mod machines;
mod outbox;
mod owners;
mod paired;
mod pairings;
mod pool;
mod previews;
mod projects;
mod records;
mod replicas;
mod replies;
mod row;
mod saves;
mod search;
mod shared;
mod slice;
mod tallies;
mod tickets;
mod timeline;
mod webhooks;
mod work;

pub use accounts::{Account, Authorization, MOST_ACCOUNTS, Refresh, Tokens};
use anyhow::{Context, bail};
use berth_service::database;
pub use census::{Census, LiveMachine};
use cipher::Cipher;
pub use events::{EventFilter, EventRecord, EventSpan};
pub use idempotency::Remembered;
pub use inventory::{MachineFilter, MachineRecord};
pub use keys::{Bearer, Grant, KeyKind, KeyRecord};
pub use leases::AgentLease;
pub use machines::MachineState;
pub use outbox::{Adoption, CHUNK_BYTES, Entry, Offer};
pub use owners::{OverQuota, Whose};
pub use paired::{PairedFilter, PairedMachine, Presence};
pub use pairings::{MOST_PAIRED, MOST_PAIRINGS, PairingRecord, Redemption};
pub use pool::{Blank, Pause};
pub use previews::PreviewRecord;
pub use projects::{Change, Cursor, Filter, MachineChange, Rest};
pub use replicas::{Member, Seat};
pub use replies::Turn;
pub use search::Search;
use secrecy::SecretString;
pub use slice::Slice;
use sqlx::AnyPool;
pub use tallies::Tally;
pub use timeline::{Start, Stretch, Unreadable};
pub use webhooks::{Endpoint, Fate, Holder, MOST_WEBHOOKS, Message};
pub use work::{
    Declined, Definition, MOST_OPEN_REQUESTS, MOST_REQUEST_BYTES, NewRequest, ProjectGone, Reported,
    RequestFilter, Task,
};

use crate::{config::Database, random};

/// In order. A released migration is never edited: the database holds its checksum.
const MIGRATIONS: &[(&str, &str)] = &[
    ("projects", include_str!("../../../migrations/0001_projects.sql")),
    ("access", include_str!("../../../migrations/0002_access.sql")),
    ("accounts", include_str!("../../../migrations/0003_accounts.sql")),
    ("events", include_str!("../../../migrations/0004_events.sql")),
    ("pool", include_str!("../../../migrations/0005_pool.sql")),
    ("replicas", include_str!("../../../migrations/0006_replicas.sql")),
    ("requests", include_str!("../../../migrations/0007_requests.sql")),
    ("credentials", include_str!("../../../migrations/0008_credentials.sql")),
    ("previews", include_str!("../../../migrations/0009_previews.sql")),
    ("timeline", include_str!("../../../migrations/0010_timeline.sql")),
    ("leases", include_str!("../../../migrations/0011_leases.sql")),
    ("tickets", include_str!("../../../migrations/0012_tickets.sql")),
    ("overview", include_str!("../../../migrations/0013_overview.sql")),
    ("paired", include_str!("../../../migrations/0014_paired.sql")),
];
const DATABASE_SETTING: &str = "BERTH_DATABASE_URL";

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    cipher: Cipher,
    installation: String,
    seat: Seat,
    default_quota: Option<u32>,
    project_reads: shared::SharedReads<berth_protocol::ProjectId, Option<crate::project::Project>>,
}

impl Store {
    /// Connects, migrates, and checks that the key is the one that the store was written with.
    pub async fn open(database: &Database, encryption_key: &SecretString) -> anyhow::Result<Self> {
        Self::open_rotating(database, encryption_key, None).await
    }

    /// [`Self::open`], with another key that is only read with.
    pub async fn open_rotating(
        database: &Database,
        encryption_key: &SecretString,
        other_key: Option<&SecretString>,
    ) -> anyhow::Result<Self> {
        let pool = database::open(database, DATABASE_SETTING, database::CONNECTIONS).await?;
        database::migrate(&pool, "_sqlx_migrations", MIGRATIONS).await?;

        let cipher = Cipher::new(encryption_key, other_key);
        let installation =
            String::from_utf8(settle(&pool, "installation", random::hex::<10>().into()).await?)?;
        encryption::admit(&pool, &cipher).await?;
        let (seat, default_quota, project_reads) = Default::default();
        Ok(Self { pool, cipher, installation, seat, default_quota, project_reads })
    }

    /// The random name that marks the machines and repositories of this store.
    pub fn installation(&self) -> &str {
        &self.installation
    }

    pub async fn ping(&self) -> anyhow::Result<()> {
        sqlx::query("SELECT 1").execute(&self.pool).await?;
        Ok(())
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

/// Says what the database is, or why it cannot be used. It changes nothing.
pub async fn examine(
    database: &Database,
    encryption_key: &SecretString,
    other_key: Option<&SecretString>,
) -> anyhow::Result<String> {
    if let Database::Sqlite(path) = database
        && !path.exists()
    {
        return Ok(format!("SQLite will create {}", path.display()));
    }
    let mut connection = database::connect(database, DATABASE_SETTING).await?;
    let found = match database {
        Database::Sqlite(path) => {
            let read = sqlx::query("SELECT count(*) FROM sqlite_schema").execute(&mut connection).await;
            read.with_context(|| format!("cannot read {}; restore it from a backup", path.display()))?;
            format!("SQLite in {}", path.display())
        }
        Database::Postgres(_) => {
            let ask =
                "SELECT current_setting('server_version'), has_schema_privilege(current_schema(), 'CREATE')";
            let (version, may_create): (String, Option<bool>) =
                sqlx::query_as(ask).fetch_one(&mut connection).await?;
            if may_create != Some(true) {
                bail!("the role in BERTH_DATABASE_URL may not create tables; make it the database's owner");
            }
            format!("PostgreSQL {version}")
        }
    };
    // A new database has no such table, and takes any key.
    let needed = encryption::needed_keys(&mut connection).await.unwrap_or_default();
    encryption::check_keys(&needed, &Cipher::new(encryption_key, other_key))?;
    Ok(found)
}

/// The setting's value, which is `proposed` if it had none.
async fn settle(pool: &AnyPool, name: &str, proposed: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let insert = sqlx::query("INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(name).bind(proposed).execute(pool).await?;
    Ok(sqlx::query_scalar("SELECT value FROM settings WHERE name = $1").bind(name).fetch_one(pool).await?)
}
