//! Webhooks, the messages that each is owed, and the lease under which one replica sends them.

use std::time::Duration;

use berth_protocol::api::{Event, Fault, Webhook};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use super::{
    Store,
    events::read_event,
    row::{Columns, present},
};
use crate::{clock, random};

/// How many webhooks the operator, an application or an owner may have.
pub const MOST_WEBHOOKS: i64 = 10;

/// `$1` is an application and `$2` an owner; with neither, the operator's view of all.
macro_rules! select_webhooks {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT w.*, (SELECT count(*) FROM webhook_messages m WHERE m.webhook_id = w.id) AS pending
             FROM webhooks w LEFT JOIN owners o ON o.id = w.owner_id
             WHERE ($1 IS NULL OR w.application_id = $1 OR o.application_id = $1)
               AND ($2 IS NULL OR w.owner_id = $2) ",
            $rest
        ))
    };
}

/// Whose a webhook is, which decides the events that it gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    Operator,
    Application(String),
    Owner(String),
}

/// Stored as encrypted JSON: a URL may hold a secret too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub secret: String,
}

/// An event that is due to a webhook.
pub struct Message {
    pub webhook: String,
    /// The same in every attempt.
    pub name: String,
    pub event: Event,
    pub endpoint: Endpoint,
    /// How many have failed.
    pub attempts: usize,
    /// The webhook's latest attempt failed, whatever its event.
    pub failing: bool,
}

/// What became of a message.
pub enum Fate {
    Delivered,
    /// It is tried again at the fault's `retry_at`, and given up without one.
    Failed(Fault),
    /// It is given up without another attempt.
    Stale,
}

impl Holder {
    fn name(&self) -> String {
        match self {
            Self::Operator => "operator".to_owned(),
            Self::Application(id) => format!("application:{id}"),
            Self::Owner(id) => format!("owner:{id}"),
        }
    }

    fn application(&self) -> Option<String> {
        if let Self::Application(id) = self { Some(id.clone()) } else { None }
    }

    fn owner(&self) -> Option<String> {
        if let Self::Owner(id) = self { Some(id.clone()) } else { None }
    }
}

impl Store {
    /// The new webhook with its secret. `None` at the limit.
    pub async fn add_webhook(
        &self,
        holder: &Holder,
        endpoint: &Endpoint,
        now: Timestamp,
    ) -> anyhow::Result<Option<Webhook>> {
        let id = format!("whk_{}", random::hex::<10>());
        let sealed = self.cipher.seal(&endpoint_place(&id), &serde_json::to_vec(endpoint)?);
        for slot in 0..MOST_WEBHOOKS {
            let insert = sqlx::query(
                "INSERT INTO webhooks (id, application_id, owner_id, holder, slot, endpoint, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
            );
            let insert = insert.bind(&id).bind(holder.application()).bind(holder.owner()).bind(holder.name());
            let insert = insert.bind(slot).bind(&sealed).bind(now.as_millisecond());
            if insert.execute(&self.pool).await?.rows_affected() > 0 {
                let secret = Some(endpoint.secret.clone());
                return Ok(self.webhook(holder, &id).await?.map(|webhook| Webhook { secret, ..webhook }));
            }
        }
        Ok(None)
    }

    /// The viewer's own webhook, or one of those that it acts for.
    pub async fn webhook(&self, viewer: &Holder, id: &str) -> anyhow::Result<Option<Webhook>> {
        let select = select_webhooks!("AND w.id = $3").bind(viewer.application()).bind(viewer.owner());
        select.bind(id).fetch_optional(&self.pool).await?.map(|row| self.read_webhook(&row)).transpose()
    }

    /// In the order of their ids.
    pub async fn webhooks(&self, viewer: &Holder, after: &str, limit: u32) -> anyhow::Result<Vec<Webhook>> {
        let select = select_webhooks!("AND w.id > $3 ORDER BY w.id LIMIT $4");
        let select =
            select.bind(viewer.application()).bind(viewer.owner()).bind(after).bind(i64::from(limit));
        select.fetch_all(&self.pool).await?.iter().map(|row| self.read_webhook(row)).collect()
    }

    /// Its messages are left to [`Store::prune_webhooks`].
    pub async fn delete_webhook(&self, id: &str) -> anyhow::Result<()> {
        sqlx::query("DELETE FROM webhooks WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    /// Forgets the messages of webhooks that are gone.
    pub async fn prune_webhooks(&self) -> anyhow::Result<()> {
        let delete = "DELETE FROM webhook_messages WHERE webhook_id NOT IN (SELECT id FROM webhooks)";
        sqlx::query(delete).execute(&self.pool).await?;
        Ok(())
    }

    /// Those with a message due and no lease, the one that has waited longest for a turn first.
    pub async fn due_webhooks(&self, now: Timestamp, limit: usize) -> anyhow::Result<Vec<String>> {
        let select = sqlx::query_scalar(
            "SELECT id FROM webhooks WHERE leased_until <= $1
               AND id IN (SELECT webhook_id FROM webhook_messages WHERE due_at <= $1)
             ORDER BY leased_until LIMIT $2",
        );
        Ok(select.bind(now.as_millisecond()).bind(i64::try_from(limit)?).fetch_all(&self.pool).await?)
    }

    /// Takes or renews the lease for `length`, and says whether it did. A length of zero gives it up.
    pub async fn lease_webhook(&self, id: &str, lease: &str, length: Duration) -> anyhow::Result<bool> {
        let update = sqlx::query(
            "UPDATE webhooks SET lease = $2, leased_until = $3
             WHERE id = $1 AND (lease = $2 OR leased_until <= $4)",
        );
        let now = clock::now();
        let update = update.bind(id).bind(lease).bind(clock::after(now, length).as_millisecond());
        Ok(update.bind(now.as_millisecond()).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// The message with the lowest event id of those that are due.
    pub async fn next_message(&self, webhook: &str, now: Timestamp) -> anyhow::Result<Option<Message>> {
        let select = sqlx::query(
            "SELECT e.*, m.attempts, w.endpoint, w.last_error
             FROM webhook_messages m JOIN events e ON e.name = m.event_name JOIN webhooks w ON w.id = m.webhook_id
             WHERE m.webhook_id = $1 AND m.due_at <= $2 AND e.id IS NOT NULL ORDER BY e.id LIMIT 1",
        );
        let row = select.bind(webhook).bind(now.as_millisecond()).fetch_optional(&self.pool).await?;
        let Some(row) = row else { return Ok(None) };
        Ok(Some(Message {
            webhook: webhook.to_owned(),
            name: row.try_get("name")?,
            event: read_event(&row)?.event,
            endpoint: self.read_endpoint(webhook, &row)?,
            attempts: row.try_get::<i64, _>("attempts")?.try_into()?,
            failing: row.try_get::<Option<String>, _>("last_error")?.is_some(),
        }))
    }

    pub async fn record_fate(&self, message: &Message, fate: &Fate, now: Timestamp) -> anyhow::Result<()> {
        let mut transaction = self.pool.begin().await?;
        let (fault, delivered) = match fate {
            Fate::Failed(fault) => (Some(fault), false),
            fate => (None, matches!(fate, Fate::Delivered)),
        };
        let retry_at = fault.and_then(|fault| fault.retry_at);
        let statement = match retry_at {
            Some(at) => sqlx::query(
                "UPDATE webhook_messages SET attempts = attempts + 1, due_at = $1
                 WHERE webhook_id = $2 AND event_name = $3",
            )
            .bind(at.as_millisecond()),
            None => sqlx::query("DELETE FROM webhook_messages WHERE webhook_id = $1 AND event_name = $2"),
        };
        let written = statement.bind(&message.webhook).bind(&message.name).execute(&mut *transaction).await?;
        let update = match delivered {
            true => sqlx::query("UPDATE webhooks SET delivered_at = $1, last_error = NULL WHERE id = $2")
                .bind(now.as_millisecond()),
            false => sqlx::query(
                "UPDATE webhooks SET last_error = COALESCE($1, last_error), abandoned = abandoned + $2
                 WHERE id = $3",
            )
            .bind(fault.map(serde_json::to_string).transpose()?)
            .bind(i64::from(retry_at.is_none() && written.rows_affected() > 0)),
        };
        update.bind(&message.webhook).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    fn read_endpoint(&self, id: &str, row: &AnyRow) -> anyhow::Result<Endpoint> {
        let plain = self.cipher.open(&endpoint_place(id), &row.try_get::<Vec<u8>, _>("endpoint")?)?;
        Ok(serde_json::from_slice(&plain)?)
    }

    fn read_webhook(&self, row: &AnyRow) -> anyhow::Result<Webhook> {
        let id: String = row.try_get("id")?;
        Ok(Webhook {
            url: self.read_endpoint(&id, row)?.url,
            id,
            secret: None,
            application: row.try_get("application_id")?,
            owner: row.try_get("owner_id")?,
            created_at: present(row.time("created_at"))?,
            delivered_at: row.time("delivered_at")?,
            last_error: row.json("last_error")?,
            pending: row.try_get::<i64, _>("pending")?.try_into()?,
            abandoned: row.try_get::<i64, _>("abandoned")?.try_into()?,
        })
    }
}

fn endpoint_place(id: &str) -> String {
    format!("endpoint of {id}")
}
