//! Which columns are encrypted, which keys they need, and moving them from one key to the next.

use std::time::Instant;

use anyhow::bail;
use berth_protocol::api::Encryption;
use sqlx::{
    Any, AnyPool, AssertSqlSafe, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use super::{
    Store,
    cipher::{Cipher, HEADER_BYTES, Key, LABEL_BYTES},
};

/// Every column that holds what [`Cipher::seal`] made: its table, its name, and the table's primary key.
const ENCRYPTED: &[Column] = &[
    Column("projects", "spec", &["id"]),
    Column("owner_credentials", "variables", &["owner_id"]),
    Column("kept", "data", &["project_id"]),
    Column("idempotency_keys", "fingerprint", &["owner_id", "name"]),
    Column("forge_accounts", "tokens", &["id"]),
    Column("forge_authorizations", "request", &["ticket"]),
    Column("replicas", "key", &["id"]),
    Column("signing_keys", "seed", &["id"]),
    Column("webhooks", "endpoint", &["id"]),
    Column("paired_machines", "report", &["id"]),
    Column("agents", "definition", &["id"]),
    Column("requests", "shown", &["id"]),
    Column("requests", "task", &["id"]),
    Column("attachments", "data", &["request_id", "position"]),
    Column("approvals", "shown", &["id"]),
    Column("artifacts", "shown", &["id"]),
    Column("artifacts", "data", &["id"]),
    Column("timeline_events", "event", &["project_id", "id"]),
    Column("outbox_chunks", "data", &["entry_id", "position"]),
];

/// How many rows are listed at once. Their values, which may be large, are read one by one.
const BATCH: usize = 200;

struct Column(&'static str, &'static str, &'static [&'static str]);

/// One column of a row's primary key.
enum Part {
    Text(String),
    Number(i64),
}

/// Fails unless `cipher` has every key that a value may be under, and notes that its main key is now one.
pub(super) async fn admit(pool: &AnyPool, cipher: &Cipher) -> anyhow::Result<()> {
    let mut transaction = pool.begin().await?;
    // A lock, or two replicas with different keys could both find the table empty.
    let lock = sqlx::query("UPDATE settings SET value = value WHERE name = 'installation'");
    lock.execute(&mut *transaction).await?;
    check_keys(&needed_keys(&mut transaction).await?, cipher)?;
    let insert = sqlx::query("INSERT INTO encryption_keys (id) VALUES ($1) ON CONFLICT DO NOTHING");
    insert.bind(cipher.main.id()).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub(super) async fn needed_keys(connection: &mut sqlx::AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT id FROM encryption_keys").fetch_all(connection).await
}

pub(super) fn check_keys(needed: &[String], cipher: &Cipher) -> anyhow::Result<()> {
    match needed.iter().find(|id| cipher.keys().all(|key| key.id() != **id)) {
        Some(id) if needed.len() > 1 => bail!(
            "A rotation of the encryption key is not finished, and this database still needs the key {id}. \
             Give both keys, as BERTH_ENCRYPTION_KEY and BERTH_OTHER_ENCRYPTION_KEY, until \
             POST /v1/encryption/rotate says that the other is not needed."
        ),
        Some(_) => bail!(
            "BERTH_ENCRYPTION_KEY is not the key that this database was written with, so nothing in it \
             could be read. Start with the earlier key, or give it as BERTH_OTHER_ENCRYPTION_KEY."
        ),
        None => Ok(()),
    }
}

impl Store {
    /// Counts the values that are not under the main key.
    pub async fn encryption(&self) -> anyhow::Result<Encryption> {
        let Cipher { main, other } = &self.cipher;
        let mut report = Encryption::new(main.id(), other.as_ref().map(Key::id));
        for Column(table, name, _) in ENCRYPTED {
            let label = format!("substr({name}, 1, {LABEL_BYTES})");
            let count = format!("SELECT {label}, count(*) FROM {table} WHERE {label} <> $1 GROUP BY 1");
            let count = sqlx::query_as::<_, (Vec<u8>, i64)>(AssertSqlSafe(count)).bind(main.label.to_vec());
            for (label, values) in count.fetch_all(&self.pool).await? {
                match other.as_ref().is_some_and(|other| other.label[..] == label[..]) {
                    true => report.left += values.unsigned_abs(),
                    false => report.unreadable += values.unsigned_abs(),
                }
            }
        }
        let noted = sqlx::query("SELECT id FROM encryption_keys WHERE id <> $1").bind(main.id());
        report.other_key_needed = report.left > 0 || noted.fetch_optional(&self.pool).await?.is_some();
        Ok(report)
    }

    /// Moves values from the other key to the main one until none is left or the time is up.
    pub async fn reencrypt(&self, deadline: Instant) -> anyhow::Result<Encryption> {
        let Some(other) = &self.cipher.other else { return self.encryption().await };
        let mut damaged = 0;
        for column in ENCRYPTED {
            damaged += self.reencrypt_column(column, other, deadline).await?;
        }
        let mut report = self.encryption().await?;
        // No key will read these, so they are no reason to keep one.
        let damaged = damaged.min(report.left);
        (report.left, report.unreadable) = (report.left - damaged, report.unreadable + damaged);
        if report.left == 0 {
            let mut transaction = self.pool.begin().await?;
            // A rotation in the other direction may have taken this key off the list.
            let insert = sqlx::query("INSERT INTO encryption_keys (id) VALUES ($1) ON CONFLICT DO NOTHING");
            insert.bind(self.cipher.main.id()).execute(&mut *transaction).await?;
            let delete = sqlx::query("DELETE FROM encryption_keys WHERE id = $1");
            delete.bind(other.id()).execute(&mut *transaction).await?;
            transaction.commit().await?;
            report.other_key_needed = false;
        }
        Ok(report)
    }

    /// Says how many values were damaged.
    async fn reencrypt_column(&self, column: &Column, other: &Key, deadline: Instant) -> anyhow::Result<u64> {
        let Column(table, name, key) = column;
        let (columns, places) = (key.join(", "), column.places());
        let (mut last, mut damaged) = (Vec::new(), 0);
        while Instant::now() < deadline {
            let after = if last.is_empty() { String::new() } else { format!("({columns}) > ({places}) AND") };
            let list = format!(
                "SELECT {columns} FROM {table} WHERE {after} substr({name}, 1, {LABEL_BYTES}) = ${}
                 ORDER BY {columns} LIMIT {BATCH}",
                last.len() + 1
            );
            let rows = keyed(list, &last).bind(other.label.to_vec()).fetch_all(&self.pool).await?;
            for row in rows.iter().take_while(|_| Instant::now() < deadline) {
                last = key_of(row)?;
                damaged += u64::from(!self.reencrypt_value(column, &last).await?);
            }
            if rows.len() < BATCH {
                break;
            }
        }
        Ok(damaged)
    }

    /// False if it is damaged. A value that is written meanwhile is left as its writer made it.
    async fn reencrypt_value(&self, column: &Column, row: &[Part]) -> anyhow::Result<bool> {
        let Column(table, name, key) = column;
        let this = format!("({}) = ({})", key.join(", "), column.places());
        let select = format!("SELECT {name} FROM {table} WHERE {this} AND {name} IS NOT NULL");
        let Some(found) = keyed(select, row).fetch_optional(&self.pool).await? else { return Ok(true) };
        let old: Vec<u8> = found.try_get(0)?;
        let Some(new) = self.cipher.reseal(&old) else {
            tracing::error!(table, column = name, "a value is damaged, and cannot be encrypted again");
            return Ok(false);
        };
        let update = format!(
            "UPDATE {table} SET {name} = ${} WHERE {this} AND substr({name}, 1, {HEADER_BYTES}) = ${}",
            row.len() + 1,
            row.len() + 2
        );
        keyed(update, row).bind(new).bind(old[..HEADER_BYTES].to_vec()).execute(&self.pool).await?;
        Ok(true)
    }
}

impl Column {
    /// `$1, $2`, as many as the primary key has columns.
    fn places(&self) -> String {
        (1..=self.2.len()).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
    }
}

/// A statement made of this file's names, whose first parameters are a row's key.
fn keyed(sql: String, key: &[Part]) -> Query<'static, Any, AnyArguments> {
    key.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, part| match part {
        Part::Text(text) => query.bind(text.clone()),
        Part::Number(number) => query.bind(*number),
    })
}

fn key_of(row: &AnyRow) -> sqlx::Result<Vec<Part>> {
    let part = |index| row.try_get(index).map(Part::Text).or_else(|_| row.try_get(index).map(Part::Number));
    (0..row.len()).map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Database;

    /// The columns of bytes that hold nothing which [`Cipher::seal`] made.
    const UNENCRYPTED: &[&str] = &[
        "_sqlx_migrations.checksum",
        "access_keys.hash",
        "machines.key_hash",
        "paired_machines.key_hash",
        "pairings.hash",
        "replies.id",
        "replies.reply",
        "settings.value",
        "tickets.hash",
        // Encrypted with its ticket, so a rotation has nothing to do.
        "tickets.token",
    ];

    #[tokio::test]
    async fn every_column_of_bytes_is_listed_as_encrypted_or_declared_not_to_be() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&Database::Sqlite(directory.path().join("db")), &"key".into()).await.unwrap();
        let names = async |sql: String| -> Vec<String> {
            sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&store.pool).await.unwrap()
        };
        let in_schema = "SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                         WHERE t.type = 'table' AND upper(c.type) IN ('BYTEA', 'BLOB') ORDER BY 1";
        let encrypted = ENCRYPTED.iter().map(|Column(table, name, _)| format!("{table}.{name}"));
        let mut listed: Vec<_> = encrypted.chain(UNENCRYPTED.iter().map(|&name| name.to_owned())).collect();
        listed.sort();
        assert_eq!(names(in_schema.into()).await, listed, "list it in ENCRYPTED, or in UNENCRYPTED");
        for Column(table, _, key) in ENCRYPTED {
            let primary = format!("SELECT name FROM pragma_table_info('{table}') WHERE pk > 0 ORDER BY pk");
            assert_eq!(names(primary).await, *key, "the primary key of {table}");
        }
    }
}
