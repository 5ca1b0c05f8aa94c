//! `berth web`: links that sign a browser in to the dashboard and to the canvas.

use std::process::ExitCode;

use anyhow::{Context, bail};
use berth_client::{ActorKind, Client, CreateOperatorToken, CreateOwnerToken, CreateTicket, Token};
use serde_json::json;

use super::{
    connection::{Connection, Fallback},
    terminal::Output,
};
use crate::{config::Sources, project::DEFAULT_OWNER};

const TOKEN_NAME: &str = "berth web";
const TOKEN_SECONDS: u64 = 12 * 3600;

pub async fn web(sources: &Sources, output: Output) -> anyhow::Result<ExitCode> {
    Connection::with(sources, Fallback::Refuse, async |client| {
        let me = client.me().await?;
        let (dashboard, owner) = match me.actor.kind {
            ActorKind::Operator => (Some(dashboard(client).await?), DEFAULT_OWNER),
            ActorKind::Owner => (None, me.actor.id.as_str()),
            _ => bail!("only the operator and owners sign in this way; set BERTH_KEY to the key of one"),
        };
        let canvas = match &me.arbiter_url {
            Some(url) => Some(canvas(client, url, owner).await?),
            None if dashboard.is_some() => None,
            None => bail!("the arbiter serves the canvas, and this installation has none; ask its operator"),
        };
        output.show(&json!({ "dashboard": dashboard, "canvas": canvas }), || {
            vec![
                format!("Dashboard  {}", dashboard.as_deref().unwrap_or("only for the operator")),
                format!("Canvas     {}", canvas.as_deref().unwrap_or("none, because there is no arbiter")),
                "Each link signs in one browser tab, within 10 minutes. `berth web` prints new ones.".into(),
            ]
        })?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

async fn dashboard(client: &Client) -> anyhow::Result<String> {
    let mut wanted = CreateOperatorToken::default();
    (wanted.name, wanted.ttl_seconds) = (Some(TOKEN_NAME.into()), Some(TOKEN_SECONDS));
    link(client, client.url(), client.create_operator_token(&wanted).await?).await
}

async fn canvas(client: &Client, url: &str, owner: &str) -> anyhow::Result<String> {
    let mut wanted = CreateOwnerToken::default();
    (wanted.name, wanted.ttl_seconds) = (Some(TOKEN_NAME.into()), Some(TOKEN_SECONDS));
    link(client, url, client.create_owner_token(owner, &wanted).await?).await
}

/// The ticket is in the fragment, which a browser sends to no server.
async fn link(client: &Client, app: &str, token: Token) -> anyhow::Result<String> {
    let holder = Client::new(client.url(), &token.token.context("the server's answer holds no token")?)?;
    Ok(format!("{app}/#ticket={}", holder.create_ticket(&CreateTicket::default()).await?.ticket))
}
