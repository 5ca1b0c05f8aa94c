//! Looking at the warm pool, as the operator does.

use berth_client::{ListMachines, MachineDetails, MachineId, MachineState, Project};

use crate::{scenarios::machine, server::Server, wait};

impl Server {
    pub async fn machines(&self, state: MachineState) -> Vec<MachineDetails> {
        let mut filter = ListMachines::default();
        (filter.state, filter.limit) = (Some(state), Some(500));
        self.client.machines(&filter).await.expect("machines can be listed").items
    }

    /// The blank machines, once there are exactly `size`, all connected and none of them `gone`.
    pub async fn full_pool(&self, size: usize, gone: &[MachineId]) -> Vec<MachineId> {
        wait::until(&format!("a pool of {size}"), async || {
            let blanks = self.machines(MachineState::Blank).await;
            let full = blanks.len() == size
                && blanks.iter().all(|blank| blank.connected && !gone.contains(&blank.id));
            full.then(|| blanks.into_iter().map(|blank| blank.id).collect())
        })
        .await
    }

    /// Whether the project's machine came from the pool.
    pub async fn is_warm(&self, project: &Project) -> bool {
        self.client.machine(machine(project)).await.expect("the machine is known").claimed_at.is_some()
    }
}
