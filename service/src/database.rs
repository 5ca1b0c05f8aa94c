//! Opening and migrating SQLite or PostgreSQL. `setting` is the variable that an error tells the operator to check.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use secrecy::{ExposeSecret, SecretString};
use sqlx::{
    AnyConnection, AnyPool, ConnectOptions, Connection, SqlStr,
    any::{AnyConnectOptions, AnyPoolOptions},
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    sqlite::SqliteConnectOptions,
};

/// The most that a pool has to PostgreSQL.
pub const CONNECTIONS: u32 = 10;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The pool tests a connection as it comes back. One that has rested for longer is tested again.
const TRUSTED_FOR: Duration = Duration::from_millis(100);
/// What is acknowledged has to survive a power cut, and a drained outbox to give its space back.
const SQLITE_SETTINGS: &str = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
     PRAGMA journal_size_limit = 16777216";
/// A replica that is cut off in a transaction would keep its rows locked until TCP gives up on it.
const POSTGRES_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '60s'";

#[derive(Debug, Clone)]
pub enum Database {
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(SecretString),
}

/// `kept` connections to PostgreSQL stay open, so that no call waits for one to start.
pub async fn open(database: &Database, setting: &str, kept: u32) -> anyhow::Result<AnyPool> {
    // A pool would retry in silence, and then report a time-out instead of the cause.
    connect(database, setting).await?.close().await?;
    let (settings, pool) = match database {
        // SQLite has one writer. With one connection the others queue, rather than fail as busy.
        Database::Sqlite(_) => (SQLITE_SETTINGS, AnyPoolOptions::new().max_connections(1)),
        Database::Postgres(_) => (
            POSTGRES_SETTINGS,
            AnyPoolOptions::new()
                .min_connections(kept)
                .max_connections(CONNECTIONS)
                .acquire_timeout(CONNECT_LIMIT)
                .before_acquire(|connection, about| {
                    Box::pin(
                        async move { Ok(about.idle_for < TRUSTED_FOR || connection.ping().await.is_ok()) },
                    )
                }),
        ),
    };
    let pool = pool.after_connect(move |connection, _| {
        Box::pin(async move { sqlx::raw_sql(settings).execute(connection).await.map(drop) })
    });
    // They open in the background, so that a role which may have fewer can still start.
    let pool = pool.test_before_acquire(false).connect_lazy_with(options(database, setting)?);
    for _ in 0..pool.options().get_min_connections() {
        let opening = pool.acquire();
        tokio::spawn(async move { drop(opening.await) });
    }
    Ok(pool)
}

fn options(database: &Database, setting: &str) -> anyhow::Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();
    let url = match database {
        Database::Sqlite(path) => {
            SqliteConnectOptions::new().filename(path).create_if_missing(true).to_url_lossy()
        }
        Database::Postgres(url) => {
            url.expose_secret().parse().with_context(|| format!("{setting} is not a URL"))?
        }
    };
    Ok(AnyConnectOptions::from_url(&url)?.disable_statement_logging())
}

/// One connection, or the cause.
pub async fn connect(database: &Database, setting: &str) -> anyhow::Result<AnyConnection> {
    let cause = match tokio::time::timeout(CONNECT_LIMIT, options(database, setting)?.connect()).await {
        Ok(Ok(connection)) => return Ok(connection),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer in {} s", CONNECT_LIMIT.as_secs()),
    };
    match database {
        Database::Sqlite(path) => bail!("cannot open {}: {cause}", path.display()),
        Database::Postgres(_) => {
            bail!("cannot connect to PostgreSQL: {cause}. Check that it runs, and {setting}.")
        }
    }
}

/// `migrations` are names and statements, in order, and `table` is where those that have run are noted.
pub async fn migrate(
    pool: &AnyPool,
    table: &'static str,
    migrations: &[(&'static str, &'static str)],
) -> anyhow::Result<()> {
    let migrations = (1..).zip(migrations).map(|(version, &(name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.dangerous_set_table_name(table);
    match migrator.run(pool).await {
        Err(MigrateError::VersionMissing(version)) => {
            bail!(
                "a later release of Berth has migrated this database (to version {version}). Run that release."
            )
        }
        result => result.context("cannot migrate the database"),
    }
}
