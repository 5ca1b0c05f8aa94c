//! Where a closed project's work is.

use berth_protocol::api::{Force, Receipt};

use crate::project::Project;

impl Project {
    /// Present once a close can no longer be cancelled.
    pub fn receipt(&self) -> Option<Receipt> {
        let close = self.lifecycle.close.as_ref()?;
        let release = close.release.as_ref()?;
        let delivery = self.delivery();
        // A forced close frees the machine before git has checked its last upload.
        let sealed = close.sealed.as_ref().filter(|_| close.force == Some(Force::KeepSaved));
        let fell_short = sealed
            .zip(delivery)
            .is_some_and(|(sealed, delivery)| sealed.tips.checkpoint != delivery.tips.checkpoint);
        let omissions = self.saves.with_refused(&release.omissions);
        Some(Receipt {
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
}
