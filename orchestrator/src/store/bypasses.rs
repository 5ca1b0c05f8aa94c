//! The timeline's record of changes to reserved files that were not their holders'.

use berth_protocol::{AgentId, ProjectId, api::Bypass};
use jiff::Timestamp;

use super::{Store, timeline::Happening};

impl Store {
    pub async fn record_bypass(
        &self,
        project: &ProjectId,
        agent: Option<AgentId>,
        bypass: &Bypass,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let happening = Happening::of_project("reservation.bypassed", serde_json::to_value(bypass)?, now);
        let mut transaction = self.pool.begin().await?;
        self.append(&mut transaction, project, vec![Happening { agent, ..happening }]).await?;
        Ok(transaction.commit().await?)
    }
}
