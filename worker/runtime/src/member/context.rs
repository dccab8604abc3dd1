//! The state that a worker's tasks share during one run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use gale_checkpoint::Manifest;
use gale_spi::{Run, TaskContext};
use gale_topology::protocol::heartbeat::Activity;

use super::TaskRouter;
use crate::ids::{ComponentIndex, FencingToken, TaskIndex};
use crate::metrics::RunMetrics;
use crate::plan::ExecutionPlan;
use crate::transport::LinkSender;
use crate::worker::{StatePlacement, WorkerContext};

pub(crate) struct RunContext {
    pub worker: Arc<WorkerContext>,
    pub assignment_number: u64,
    pub plan: Arc<ExecutionPlan>,
    /// The run as components see it.
    pub description: Run,
    pub metrics: Arc<RunMetrics>,
    /// The checkpoint that the run starts from, without what only other members read.
    pub manifest: Manifest,
    pub state_placement: StatePlacement,
    pub router: TaskRouter,
    pub coordinator: LinkSender,
    /// The number of outstanding calls to [`RunContext::finish_restore`].
    pub(super) pending_restores: AtomicUsize,
}

impl RunContext {
    pub fn get_token(&self) -> FencingToken {
        FencingToken(self.description.token)
    }

    /// Returns whether the operator has published a newer assignment.
    pub fn is_superseded(&self) -> bool {
        self.worker.has_assignment_after(self.assignment_number)
    }

    /// Records that one task is restored. The last call reports the worker as running.
    pub fn finish_restore(&self) {
        if self.pending_restores.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.worker.health.update(|heartbeat| {
                heartbeat.activity = Activity::Running;
                heartbeat.failure = None;
            });
        }
    }

    pub fn create_task_context<'a>(
        &'a self,
        component: ComponentIndex,
        task: TaskIndex,
        saved_items: &'a [Bytes],
    ) -> TaskContext<'a> {
        TaskContext {
            plan: self.plan.as_plan(),
            component_index: component.0,
            task: task.0,
            run: &self.description,
            health: &self.worker.health,
            saved_items,
        }
    }
}
