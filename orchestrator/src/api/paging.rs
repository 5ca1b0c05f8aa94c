//! `?cursor=` and `?limit=`, for a list that is ordered by time and then by id.

use axum::Json;
use berth_protocol::api::Page;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{access::is_id, problem::ApiError, validate};
use crate::store::Slice;

pub type Listed<T> = Result<Json<Page<T>>, ApiError>;

/// The query of a list that has no filter.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// 1 to 500; 100 by default.
    pub limit: Option<u64>,
}

pub fn slice(cursor: Option<String>, limit: Option<u64>) -> Result<Slice, ApiError> {
    let read = |text: String| {
        let (time, id) = text.split_once('.').filter(|(_, id)| is_id(id))?;
        Some((Timestamp::from_millisecond(time.parse().ok()?).ok()?, id.to_owned()))
    };
    let wrong = || ApiError::invalid("`cursor` must be the `next_cursor` of an earlier page.");
    Ok(Slice {
        cursor: cursor.map(|text| read(text).ok_or_else(wrong)).transpose()?,
        limit: validate::within("limit", limit.unwrap_or(100), 1..=500)? as u32,
    })
}

/// `items` is what the store gave for `slice`, and `place` gives an item's time and id.
pub fn page<T>(mut items: Vec<T>, slice: &Slice, place: fn(&T) -> (Timestamp, &str)) -> Json<Page<T>> {
    let more = items.len() > slice.limit as usize;
    items.truncate(slice.limit as usize);
    let last = items.last().filter(|_| more).map(place);
    let next_cursor = last.map(|(time, id)| format!("{}.{id}", time.as_millisecond()));
    Json(Page { items, next_cursor })
}
