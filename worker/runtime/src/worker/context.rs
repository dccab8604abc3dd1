//! The state that all jobs of a worker share.

use std::sync::Arc;

use gale_checkpoint::{Store, StoredRegisters};
use gale_disk::DiskDirectory;
use gale_spi::{ComponentFactory, Host, Run, WorkerHealth};
use gale_topology::protocol::assignment::{Assignment, DesiredState, TopologyIdentity};
use tokio::sync::watch;

use super::preload::PreloadCache;
use crate::ids::{FencingToken, WorkerIndex};
use crate::transport::ConnectionManager;
use crate::{Metrics, Taps};

pub(crate) struct WorkerContext {
    pub id: String,
    pub topology: TopologyIdentity,
    pub desired_state: watch::Receiver<DesiredState>,
    pub component_factory: Arc<dyn ComponentFactory>,
    /// The checkpoint store. It retries each call until the call succeeds.
    pub store: Arc<dyn Store>,
    /// See [`crate::Worker::max_inline_size`].
    pub max_inline_size: usize,
    /// See [`crate::Worker::default_memory_budget`].
    pub default_memory_budget: usize,
    pub disk_directory: Arc<DiskDirectory>,
    pub connections: ConnectionManager,
    pub preload_cache: PreloadCache,
    pub health: WorkerHealth,
    pub metrics: Metrics,
    pub taps: Taps,
    pub host: Host,
}

impl WorkerContext {
    /// Creates the description of a run that components receive.
    pub fn describe_run(&self, lineage: &str, token: FencingToken) -> Run {
        Run {
            topology: self.topology.clone(),
            lineage: lineage.into(),
            token: token.0,
            registers: Some(Arc::new(StoredRegisters {
                store: self.store.clone(),
                lineage: lineage.into(),
            })),
            local_watermarks: Default::default(),
            host: self.host,
            metrics: self.metrics.user_metrics.clone(),
            host_channel: None,
        }
    }

    /// Returns this worker's index in `assignment`, or `None` if it is not a member.
    pub fn find_own_index(&self, assignment: &Assignment) -> Option<WorkerIndex> {
        assignment.find_member_index(&self.id).map(WorkerIndex)
    }

    /// Returns whether the operator has published an assignment whose number is greater than `number`.
    pub fn has_assignment_after(&self, number: u64) -> bool {
        self.desired_state.borrow().assignment.as_ref().is_some_and(|latest| latest.number > number)
    }

    /// Waits until `select` returns a value for the desired state.
    pub async fn wait_for_desired_state<T>(
        &self,
        select: impl Fn(&DesiredState) -> Option<T>,
    ) -> T {
        let mut desired_state = self.desired_state.clone();
        loop {
            if let Some(selected) = select(&desired_state.borrow_and_update()) {
                return selected;
            }
            if desired_state.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Waits for an assignment whose number is greater than `number`.
    pub async fn wait_for_assignment_after(&self, number: u64) -> Assignment {
        self.wait_for_desired_state(|desired| {
            desired.assignment.as_ref().filter(|assignment| assignment.number > number).cloned()
        })
        .await
    }
}
