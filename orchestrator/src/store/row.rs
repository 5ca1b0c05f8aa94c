//! Typed values out of rows that carry only integers, text and bytes.

use std::str::FromStr;

use anyhow::Context;
use berth_protocol::tunnel::Chain;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::{Row, any::AnyRow};

pub trait Columns {
    fn parsed<T>(&self, column: &str) -> anyhow::Result<Option<T>>
    where
        T: FromStr<Err: std::error::Error + Send + Sync + 'static>;

    fn json<T: DeserializeOwned>(&self, column: &str) -> anyhow::Result<Option<T>>;

    fn time(&self, column: &str) -> anyhow::Result<Option<Timestamp>>;
}

impl Columns for AnyRow {
    fn parsed<T>(&self, column: &str) -> anyhow::Result<Option<T>>
    where
        T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
    {
        let text: Option<String> = self.try_get(column)?;
        text.map(|text| text.parse()).transpose().with_context(|| format!("in the column {column}"))
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> anyhow::Result<Option<T>> {
        let text: Option<String> = self.try_get(column)?;
        text.map(|text| serde_json::from_str(&text))
            .transpose()
            .with_context(|| format!("in the column {column}"))
    }

    fn time(&self, column: &str) -> anyhow::Result<Option<Timestamp>> {
        Ok(self.try_get::<Option<i64>, _>(column)?.map(Timestamp::from_millisecond).transpose()?)
    }
}

/// The value of a column that is `NOT NULL`.
pub fn present<T>(value: anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    value?.context("a null in the store where none may be")
}

pub fn chain_name(chain: Chain) -> &'static str {
    match chain {
        Chain::Files => "files",
        Chain::History => "history",
    }
}
