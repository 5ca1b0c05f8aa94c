//! Part of a list that is ordered by time and then by id.

use jiff::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    /// The last item of the page before.
    pub cursor: Option<(Timestamp, String)>,
    /// A query gives one row more if there is one, to show that the list goes on.
    pub limit: u32,
}

impl Slice {
    /// Where to go on when the oldest is first.
    pub(super) fn after(&self) -> (i64, &str) {
        self.cursor.as_ref().map_or((i64::MIN, ""), |(time, id)| (time.as_millisecond(), id))
    }

    /// Where to go on when the newest is first.
    pub(super) fn before(&self) -> (i64, &str) {
        self.cursor.as_ref().map_or((i64::MAX, ""), |(time, id)| (time.as_millisecond(), id))
    }

    pub(super) fn rows(&self) -> i64 {
        i64::from(self.limit) + 1
    }
}
