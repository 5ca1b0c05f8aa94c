//! Owners' accounts on forges, and the web flows by which they are being connected.

use berth_protocol::{ProjectId, api::ForgeAccount};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use super::{
    Store,
    row::{Columns, present},
};

/// How many accounts an owner may have connected, and how many web flows under way.
pub const MOST_ACCOUNTS: i64 = 20;

pub struct Account {
    pub owner: String,
    pub description: ForgeAccount,
    /// The owner's new projects go here.
    pub present: bool,
    /// `None` once it is disconnected.
    pub tokens: Option<Tokens>,
    /// Counts the changes of `tokens`.
    pub version: i64,
}

/// Stored as encrypted JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    /// Present if `access` expires.
    pub refresh: Option<Refresh>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refresh {
    /// Works once.
    pub token: String,
    pub access_expires_at: Timestamp,
    /// From then on, the tokens are replaced before they are used.
    pub due_at: Timestamp,
    /// From then on they are replaced even if nothing uses them, so that `token` does not expire.
    pub renew_at: Timestamp,
}

/// A web flow that is under way. Stored as encrypted JSON.
#[derive(Serialize, Deserialize)]
pub struct Authorization {
    pub owner: String,
    pub return_url: String,
    pub organisation: Option<String>,
    pub verifier: String,
    /// GitHub's, once the browser has come back.
    pub code: Option<String>,
}

impl Store {
    pub async fn account(&self, id: &str) -> anyhow::Result<Option<Account>> {
        let select = sqlx::query("SELECT * FROM forge_accounts WHERE id = $1").bind(id);
        select.fetch_optional(&self.pool).await?.map(|row| self.read_account(&row)).transpose()
    }

    /// Those that are connected.
    pub async fn accounts(&self, owner: &str) -> anyhow::Result<Vec<Account>> {
        let select = sqlx::query("SELECT * FROM forge_accounts WHERE owner_id = $1 AND tokens IS NOT NULL");
        select.bind(owner).fetch_all(&self.pool).await?.iter().map(|row| self.read_account(row)).collect()
    }

    /// Makes it the owner's present account unless they have too many, and says whether it did.
    pub async fn connect_account(
        &self,
        owner: &str,
        account: &ForgeAccount,
        tokens: &Tokens,
    ) -> anyhow::Result<bool> {
        let mut transaction = self.pool.begin().await?;
        // A lock, so that of two connections at once the later one is the present one.
        let lock = sqlx::query("UPDATE owners SET name = name WHERE id = $1");
        lock.bind(owner).execute(&mut *transaction).await?;
        let count = sqlx::query_scalar(
            "SELECT count(*) FROM forge_accounts WHERE owner_id = $1 AND id <> $2 AND tokens IS NOT NULL",
        );
        let others: i64 = count.bind(owner).bind(&account.id).fetch_one(&mut *transaction).await?;
        if others >= MOST_ACCOUNTS {
            return Ok(false);
        }
        let demote = sqlx::query("UPDATE forge_accounts SET present = 0 WHERE owner_id = $1");
        demote.bind(owner).execute(&mut *transaction).await?;
        sqlx::query(
            "INSERT INTO forge_accounts
                 (id, owner_id, description, present, tokens, version, revoked, renew_at, leased_until)
             VALUES ($1, $2, $3, 1, $4, 1, 0, $5, 0)
             ON CONFLICT (id) DO UPDATE SET description = $3, present = 1, tokens = $4,
                 version = forge_accounts.version + 1, revoked = 0, renew_at = $5, leased_until = 0",
        )
        .bind(&account.id)
        .bind(owner)
        .bind(serde_json::to_string(account)?)
        .bind(self.seal_tokens(&account.id, tokens)?)
        .bind(renew_at(tokens))
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Forgets the tokens of one of the owner's accounts, or of all, and says whether there were any.
    pub async fn disconnect_accounts(&self, owner: &str, only: Option<&str>) -> anyhow::Result<bool> {
        let update = sqlx::query(
            "UPDATE forge_accounts SET tokens = NULL, present = 0, version = version + 1, renew_at = NULL
             WHERE owner_id = $1 AND ($2 IS NULL OR id = $2) AND tokens IS NOT NULL",
        );
        Ok(update.bind(owner).bind(only.map(str::to_owned)).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Takes the right to use the refresh token that `seen` has, and says whether it did.
    pub async fn lease_account(
        &self,
        seen: &Account,
        now: Timestamp,
        until: Timestamp,
    ) -> anyhow::Result<bool> {
        let update = sqlx::query(
            "UPDATE forge_accounts SET leased_until = $1
             WHERE id = $2 AND version = $3 AND revoked = 0 AND leased_until <= $4",
        );
        let update = update.bind(until.as_millisecond()).bind(&seen.description.id).bind(seen.version);
        Ok(update.bind(now.as_millisecond()).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Ends the lease that was taken `until` then, which brought no new tokens.
    pub async fn release_account(
        &self,
        seen: &Account,
        until: Timestamp,
        revoked: bool,
    ) -> anyhow::Result<()> {
        let update = sqlx::query(
            "UPDATE forge_accounts SET leased_until = 0, revoked = $1
             WHERE id = $2 AND version = $3 AND leased_until = $4",
        );
        let update = update.bind(i64::from(revoked)).bind(&seen.description.id).bind(seen.version);
        update.bind(until.as_millisecond()).execute(&self.pool).await?;
        Ok(())
    }

    /// Does nothing if the tokens have changed since `seen` was read. It needs no lease and undoes
    /// `revoked`: a replica that was slow to get here has the only tokens that work.
    pub async fn replace_tokens(&self, seen: &Account, tokens: &Tokens) -> anyhow::Result<()> {
        let id = &seen.description.id;
        let update = sqlx::query(
            "UPDATE forge_accounts SET tokens = $1, renew_at = $2, version = version + 1, revoked = 0, leased_until = 0
             WHERE id = $3 AND version = $4",
        );
        let update = update.bind(self.seal_tokens(id, tokens)?).bind(renew_at(tokens));
        update.bind(id).bind(seen.version).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn accounts_to_renew(&self, now: Timestamp) -> anyhow::Result<Vec<String>> {
        let select = sqlx::query_scalar("SELECT id FROM forge_accounts WHERE renew_at <= $1 AND revoked = 0");
        Ok(select.bind(now.as_millisecond()).fetch_all(&self.pool).await?)
    }

    /// The account's projects whose last push failed.
    pub async fn troubled_projects(&self, account: &str) -> anyhow::Result<Vec<ProjectId>> {
        let select = sqlx::query("SELECT project_id FROM saves WHERE account = $1 AND trouble IS NOT NULL");
        let rows = select.bind(account).fetch_all(&self.pool).await?;
        rows.iter().map(|row| present(row.parsed("project_id"))).collect()
    }

    /// Also forgets those that have expired, and the owner's oldest if they have too many.
    pub async fn add_authorization(
        &self,
        ticket: &str,
        authorization: &Authorization,
        now: Timestamp,
        expires_at: Timestamp,
    ) -> anyhow::Result<()> {
        let prune = sqlx::query(
            "DELETE FROM forge_authorizations WHERE expires_at <= $1 OR (owner_id = $2 AND ticket NOT IN
                 (SELECT ticket FROM forge_authorizations WHERE owner_id = $2 ORDER BY expires_at DESC LIMIT $3))",
        );
        let prune = prune.bind(now.as_millisecond()).bind(&authorization.owner).bind(MOST_ACCOUNTS - 1);
        prune.execute(&self.pool).await?;
        sqlx::query("INSERT INTO forge_authorizations (ticket, owner_id, request, expires_at) VALUES ($1, $2, $3, $4)")
            .bind(ticket)
            .bind(&authorization.owner)
            .bind(self.cipher.seal(&authorization_place(ticket), &serde_json::to_vec(authorization)?))
            .bind(expires_at.as_millisecond())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Gives it to one caller, once.
    pub async fn take_authorization(
        &self,
        ticket: &str,
        now: Timestamp,
    ) -> anyhow::Result<Option<Authorization>> {
        let delete = sqlx::query_scalar(
            "DELETE FROM forge_authorizations WHERE ticket = $1 AND expires_at > $2 RETURNING request",
        );
        let taken: Vec<Vec<u8>> =
            delete.bind(ticket).bind(now.as_millisecond()).fetch_all(&self.pool).await?;
        let Some(sealed) = taken.first() else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&self.cipher.open(&authorization_place(ticket), sealed)?)?))
    }

    fn seal_tokens(&self, account: &str, tokens: &Tokens) -> anyhow::Result<Vec<u8>> {
        Ok(self.cipher.seal(&tokens_place(account), &serde_json::to_vec(tokens)?))
    }

    fn read_account(&self, row: &AnyRow) -> anyhow::Result<Account> {
        let mut description: ForgeAccount = present(row.json("description"))?;
        description.revoked = row.try_get::<i64, _>("revoked")? != 0;
        let place = tokens_place(&row.try_get::<String, _>("id")?);
        let tokens = match row.try_get::<Option<Vec<u8>>, _>("tokens")? {
            Some(sealed) => Some(serde_json::from_slice(&self.cipher.open(&place, &sealed)?)?),
            None => None,
        };
        Ok(Account {
            owner: row.try_get("owner_id")?,
            description,
            present: row.try_get::<i64, _>("present")? != 0,
            tokens,
            version: row.try_get("version")?,
        })
    }
}

fn renew_at(tokens: &Tokens) -> Option<i64> {
    tokens.refresh.as_ref().map(|refresh| refresh.renew_at.as_millisecond())
}

fn tokens_place(account: &str) -> String {
    format!("tokens of {account}")
}

fn authorization_place(ticket: &str) -> String {
    format!("authorization {ticket}")
}
