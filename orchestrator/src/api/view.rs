//! A project as the API shows it.

use std::time::Duration;

use berth_protocol::{
    api::{self, Force},
    tunnel::Chain,
};

use super::Api;
use crate::{clock, gateway::Contact, project::Project};

impl Api {
    pub(super) fn view(&self, project: &Project) -> api::Project {
        let Project { lifecycle, saves, .. } = project;
        let limits = &self.limits;
        let contact = project.machine.as_ref().map(|machine| self.links.contact(&machine.id));
        let busy_at = contact.as_ref().is_some_and(Contact::busy).then(clock::now);
        let idle_at = project.idle_at(limits, busy_at);
        let deadlines = [idle_at, project.expires_at(limits), project.overdue_at(limits)];
        let status = match contact {
            Some(Contact::Connected(status)) => Some(status),
            _ => None,
        };
        let omissions = saves.with_refused(&saves.omissions);
        api::Project {
            id: project.id.clone(),
            canvas_id: project.canvas_id.clone(),
            name: project.spec.name.clone(),
            owner: project.owner.clone(),
            state: lifecycle.state,
            desired_state: lifecycle.desired,
            reason: lifecycle.reason.clone(),
            closes_at: deadlines.into_iter().flatten().min(),
            created_at: project.created_at,
            idle_timeout_seconds: seconds(project.idle_timeout(limits)),
            max_lifetime_seconds: seconds(project.max_lifetime(limits)),
            machine: project.machine.clone().map(|machine| api::Machine {
                id: machine.id,
                image: machine.image,
                started_at: machine.started_at,
                connected: status.is_some(),
            }),
            repository: saves.repository.clone().map(|repository| api::Repository {
                full_name: repository.full_name,
                url: repository.url,
                clone_url: repository.clone_url,
                private: repository.private,
                branch: project.work_branch(),
                autosave_branch: project.chain_branch(Chain::Files),
            }),
            saved: api::Saved {
                checkpoint: saves.files.tip.clone(),
                checkpoint_at: saves.files.tip_at,
                pushed: saves.files.pushed.clone(),
                pushed_at: saves.files.pushed_at,
                // When both fail, the forge is likely the cause: it is what keeps the outbox full.
                error: saves
                    .trouble
                    .clone()
                    .map(|trouble| trouble.fault)
                    .or(status.and_then(|status| status.save_error.clone()))
                    .or_else(|| saves.refusal()),
                left_out: omissions.left_out,
                left_out_truncated: omissions.truncated,
            },
            receipt: receipt(project),
        }
    }
}

fn receipt(project: &Project) -> Option<api::Receipt> {
    let close = project.lifecycle.close.as_ref()?;
    let release = close.release.as_ref()?;
    let delivery = project.delivery();
    // A forced close frees the machine before git has checked its last upload.
    let sealed = close.sealed.as_ref().filter(|_| close.force == Some(Force::KeepSaved));
    let fell_short = sealed
        .zip(delivery)
        .is_some_and(|(sealed, delivery)| sealed.tips.checkpoint != delivery.tips.checkpoint);
    let omissions = project.saves.with_refused(&release.omissions);
    Some(api::Receipt {
        commit: delivery.map(|delivery| delivery.commit.clone()),
        branch: delivery.map(|delivery| delivery.branch.clone()),
        refs: delivery.map(|delivery| delivery.refs.clone()).unwrap_or_default(),
        pushed_at: delivery.map(|delivery| delivery.pushed_at),
        destroyed_at: release.destroyed_at,
        forced: close.force,
        lost: close.lost || fell_short,
        left_out: omissions.left_out,
        left_out_truncated: omissions.truncated,
    })
}

/// Rounded up, because 0 means that there is no limit.
pub(super) fn seconds(limit: Option<Duration>) -> u64 {
    limit.map_or(0, |limit| limit.as_secs().saturating_add(u64::from(limit.subsec_nanos() > 0)))
}
