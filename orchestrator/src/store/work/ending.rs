//! The ways in which a request ends. None of them needs the machine's help.

use anyhow::Context;
use berth_protocol::{
    MachineId, ProjectId, RequestId,
    api::{Fault, ProjectState, RequestState},
    work::Ending,
};
use jiff::Timestamp;
use sqlx::AnyConnection;

use super::{
    GRACE, Store,
    requests::{Open, open_requests},
};
use crate::{
    clock,
    lifecycle::MACHINE_LOST,
    project::Project,
    store::{
        Change, MachineChange,
        row::{Columns, present},
    },
};

impl Store {
    /// Ends a queued request, and gives the machine a little time to stop one that is under way.
    pub async fn cancel_request(
        &self,
        project: &ProjectId,
        id: &RequestId,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let mut transaction = self.begin_work(project).await?;
        let open = open_requests(&mut transaction, project).await?;
        let Some(open) = open.iter().find(|open| open.id == *id && !open.cancelling) else { return Ok(()) };
        match open.deadline {
            None => {
                let fault = Fault::new("cancelled", "It was cancelled before it started.");
                self.end(&mut transaction, project, id, Ending::Cancelled { fault }, now).await?;
            }
            Some(deadline) => {
                let mark = sqlx::query("UPDATE requests SET cancelling = 1, deadline = $1 WHERE id = $2");
                let deadline = deadline.min(clock::after(now, GRACE)).as_millisecond();
                mark.bind(deadline).bind(id.as_str()).execute(&mut *transaction).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// The projects that have work for [`Self::end_overdue`].
    pub async fn projects_with_overdue_requests(&self, now: Timestamp) -> anyhow::Result<Vec<ProjectId>> {
        let select =
            sqlx::query("SELECT DISTINCT project_id FROM requests WHERE ended_at IS NULL AND deadline <= $1");
        let rows = select.bind(now.as_millisecond()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| present(row.parsed("project_id"))).collect()
    }

    /// Ends the requests that their machine should have ended by now.
    pub async fn end_overdue(&self, project: &ProjectId, now: Timestamp) -> anyhow::Result<()> {
        let unconfirmed =
            "The machine has not confirmed that it stopped, and is told to when it is in touch.";
        let ending = |open: &Open| {
            open.deadline.filter(|deadline| *deadline <= now)?;
            Some(match open.cancelling {
                true => Ending::Cancelled {
                    fault: Fault::new("cancelled", format!("It was cancelled. {unconfirmed}")),
                },
                false => {
                    Ending::failed("timed_out", format!("It ran for its `timeout_seconds`. {unconfirmed}"))
                }
            })
        };
        let mut transaction = self.begin_work(project).await?;
        self.end_where(&mut transaction, project, now, ending).await?;
        Ok(transaction.commit().await?)
    }

    /// Fails the request, if it is under way on that machine.
    pub async fn fail_request(
        &self,
        project: &ProjectId,
        machine: &MachineId,
        id: &RequestId,
        fault: Fault,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let ending = Ending::Failed { fault, exit_code: None };
        let given = |open: &Open| open.id == *id && open.machine.as_ref() == Some(machine);
        let mut transaction = self.begin_work(project).await?;
        self.end_where(&mut transaction, project, now, |open| given(open).then(|| ending.clone())).await?;
        Ok(transaction.commit().await?)
    }

    /// Follows the write of `change`: ends the requests that lose their machine by it, or their turn.
    pub(in crate::store) async fn end_requests_for(
        &self,
        connection: &mut AnyConnection,
        seen: &Project,
        change: &Change,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let after = &change.lifecycle;
        let closed = || Ending::Cancelled { fault: Fault::new("project_closed", "The project was closed.") };
        let lost = || {
            let detail =
                "The machine was lost. The request is not run again, since part of it may have been done.";
            Ending::failed(MACHINE_LOST, detail)
        };
        let underway = matches!(change.machine, MachineChange::Retire).then(|| match &after.close {
            Some(close) if !close.lost => closed(),
            _ => lost(),
        });
        let queued = match after.state {
            state if state == seen.lifecycle.state => None,
            ProjectState::Closing | ProjectState::Closed => Some(closed()),
            ProjectState::Failed => Some(Ending::failed(
                "project_failed",
                "No machine could be started for it. The project's `reason` says why.",
            )),
            _ => None,
        };
        if underway.is_none() && queued.is_none() {
            return Ok(());
        }
        self.lock_timeline(connection, &seen.id).await?;
        // One on a paired machine needs the project to be open, and not its cloud machine.
        let ending = |open: &Open| match open.machine.is_some() && open.paired.is_none() {
            true => underway.clone(),
            false => queued.clone(),
        };
        self.end_where(connection, &seen.id, now, ending).await
    }

    /// Part of revoking a paired machine, under the lock on the project's timeline.
    pub(in crate::store) async fn end_requests_on(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        paired: &MachineId,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let fault = Fault::new("machine_revoked", "Its paired machine was revoked.");
        let ending = |open: &Open| {
            (open.paired.as_ref() == Some(paired)).then(|| Ending::Cancelled { fault: fault.clone() })
        };
        self.end_where(connection, project, now, ending).await
    }

    /// Ends each open request for which there is an ending.
    pub(super) async fn end_where(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        now: Timestamp,
        ending: impl Fn(&Open) -> Option<Ending>,
    ) -> anyhow::Result<()> {
        for open in open_requests(connection, project).await? {
            if let Some(ending) = ending(&open) {
                self.end(connection, project, &open.id, ending, now).await?;
            }
        }
        Ok(())
    }

    /// The request must be open.
    pub(super) async fn end(
        &self,
        connection: &mut AnyConnection,
        project: &ProjectId,
        id: &RequestId,
        ending: Ending,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let mut stored = self.stored(connection, project, id).await?.context("an open request is gone")?;
        let request = &mut stored.request;
        let now = now.max(request.started_at.unwrap_or(request.created_at));
        let state;
        (state, request.reason, request.exit_code) = match ending {
            Ending::Completed { exit_code } => (RequestState::Completed, None, exit_code),
            Ending::Failed { fault, exit_code } => (RequestState::Failed, Some(fault), exit_code),
            Ending::Cancelled { fault } => (RequestState::Cancelled, Some(fault), None),
        };
        request.ended_at = Some(now);
        if request.started_at.is_some() {
            self.withdraw_approvals(connection, project, request, now).await?;
            let needs_login = request.reason.as_ref().is_some_and(|reason| reason.code == "login_required");
            let note = sqlx::query("UPDATE agents SET needs_login = $1 WHERE id = $2");
            note.bind(i64::from(needs_login))
                .bind(request.agent_id.as_str())
                .execute(&mut *connection)
                .await?;
        }
        for statement in [
            "DELETE FROM attachments WHERE request_id = $1",
            "UPDATE requests SET task = NULL, attached = 0 WHERE id = $1",
        ] {
            sqlx::query(statement).bind(id.as_str()).execute(&mut *connection).await?;
        }
        self.enter(connection, project, &mut stored, state, now).await
    }
}
