//! A project as the API shows it.

use std::time::Duration;

use berth_protocol::{api, tunnel::Chain};

use super::Api;
use crate::{clock, gateway::Contact, project::Project};

impl Api {
    pub(super) fn view(&self, project: &Project) -> api::Project {
        let Project { lifecycle, saves, .. } = project;
        let limits = &self.limits;
        let contact = project.machine.as_ref().map(|machine| self.links.contact(&machine.id));
        let busy_at = (project.paired_busy || contact.as_ref().is_some_and(Contact::busy)).then(clock::now);
        let idle_at = project.idle_at(limits, busy_at);
        let deadlines = [idle_at, project.expires_at(limits), project.overdue_at(limits)];
        let status = match contact {
            Some(Contact::Connected(status)) => Some(status),
            _ => None,
        };
        let abilities = status.as_ref().and_then(|status| status.abilities.as_ref());
        let omissions = saves.with_refused(&saves.omissions);
        api::Project {
            id: project.id.clone(),
            canvas_id: project.canvas_id.clone(),
            name: project.spec.name.clone(),
            owner: project.owner.clone(),
            cloud: !project.spec.paired_only,
            image: project.spec.image_name(),
            size: project.spec.size_name(),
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
                size: machine.size,
                digest: machine.digest,
                started_at: machine.started_at,
                connected: status.is_some(),
                landlock: abilities.map(|abilities| abilities.landlock.unwrap_or(0)),
                runtimes: abilities.map(|abilities| abilities.runtimes.clone()).unwrap_or_default(),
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
            receipt: project.receipt(),
        }
    }
}

/// Rounded up, because 0 means that there is no limit.
pub(super) fn seconds(limit: Option<Duration>) -> u64 {
    limit.map_or(0, |limit| limit.as_secs().saturating_add(u64::from(limit.subsec_nanos() > 0)))
}
