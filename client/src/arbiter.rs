//! Reserving files, at the arbiter's own address.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::Stream;
use reqwest::Method;

use crate::{
    ANSWER_TIMEOUT, Client, CreateReservation, Error, LONGEST_WAIT, Page, ProjectId, RenewReservation,
    Reservation, ReservationId, Reservations, fetch, frames::Frames, send,
};

/// An arbiter, and the project token to call it with. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Arbiter(Client);

/// All that is held and waited for: at once, and after each change. It always ends in an error, which says why.
pub struct ReservationStream(Frames);

impl Arbiter {
    /// They are the `arbiter_url` and the `token` of a project's [`crate::Token`].
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        Client::new(url, token).map(Self)
    }

    /// Fails with [`Error::Reserved`] if someone is still in the way when the wait is over. Dropping the
    /// call leaves the queue.
    pub async fn reserve(&self, id: &ProjectId, wanted: &CreateReservation) -> Result<Reservation, Error> {
        let wait = Duration::from_secs(wanted.wait_seconds.unwrap_or(0)).min(LONGEST_WAIT);
        fetch(self.0.project(Method::POST, id, "/reservations").json(wanted).timeout(wait + ANSWER_TIMEOUT))
            .await
    }

    /// By fence. `cursor` is the `next_cursor` of the page before.
    pub async fn reservations(
        &self,
        id: &ProjectId,
        cursor: Option<&str>,
    ) -> Result<Page<Reservation>, Error> {
        let request = self.0.project(Method::GET, id, "/reservations").query(&[("cursor", cursor)]);
        fetch(request.timeout(ANSWER_TIMEOUT)).await
    }

    pub async fn follow(&self, id: &ProjectId) -> Result<ReservationStream, Error> {
        Frames::open(self.0.project(Method::GET, id, "/reservations")).await.map(ReservationStream)
    }

    pub async fn reservation(
        &self,
        id: &ProjectId,
        reservation: &ReservationId,
    ) -> Result<Reservation, Error> {
        fetch(self.one(Method::GET, id, reservation, "")).await
    }

    pub async fn renew(
        &self,
        id: &ProjectId,
        reservation: &ReservationId,
        how: &RenewReservation,
    ) -> Result<Reservation, Error> {
        fetch(self.one(Method::POST, id, reservation, "/renew").json(how)).await
    }

    /// For its holder, or an admin.
    pub async fn release(&self, id: &ProjectId, reservation: &ReservationId) -> Result<(), Error> {
        send(self.one(Method::DELETE, id, reservation, "")).await.map(drop)
    }

    fn one(
        &self,
        method: Method,
        id: &ProjectId,
        reservation: &ReservationId,
        action: &str,
    ) -> reqwest::RequestBuilder {
        self.0.project(method, id, &format!("/reservations/{reservation}{action}")).timeout(ANSWER_TIMEOUT)
    }
}

impl Stream for ReservationStream {
    type Item = Result<Reservations, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_data(context)
    }
}

impl fmt::Debug for ReservationStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReservationStream").finish_non_exhaustive()
    }
}
