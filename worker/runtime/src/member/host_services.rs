//! Gives a worker's shared host the placement, the links and the metrics of a run.

use std::sync::Arc;

use bytes::Bytes;
use gale_spi::{HostServices, HostedActivity};

use crate::ids::{ComponentIndex, TaskIndex, WorkerIndex};
use crate::metrics::RunMetrics;
use crate::plan::ExecutionPlan;
use crate::proto::Body;
use crate::transport::LinkSender;
use crate::worker::MemoryUsage;

pub(super) struct RunServices {
    pub plan: Arc<ExecutionPlan>,
    pub metrics: Arc<RunMetrics>,
    pub own_index: WorkerIndex,
    /// The data link to each member, which is `None` for this worker.
    pub links: Vec<Option<LinkSender>>,
    /// Whether all members run in one container.
    pub shares_container: bool,
}

impl HostServices for RunServices {
    fn get_worker_index(&self) -> usize {
        self.own_index.0
    }

    fn find_worker(&self, component: usize, task: usize) -> Option<usize> {
        Some(self.plan.find_worker(ComponentIndex(component), TaskIndex(task))?.0)
    }

    fn get_memory_limit(&self) -> Option<u64> {
        let worker_count = if self.shares_container { self.links.len() } else { 1 };
        Some(MemoryUsage::from_cgroup()?.limit / worker_count as u64)
    }

    fn send_to_worker(&self, worker: usize, message: Bytes) {
        if let Some(Some(link)) = self.links.get(worker) {
            link.send(Body::HostMessage(message));
        }
    }

    fn record_activity(&self, component: usize, task: usize, activity: &HostedActivity) {
        let component = self.plan.get_component(ComponentIndex(component));
        let (name, task) = (&*component.name, &*task.to_string());
        let role = if component.is_spout() { "spout" } else { "bolt" };
        let metrics = &self.metrics;
        metrics.received.with_label_values(&[name, task]).inc_by(activity.received);
        for (stream, &count) in component.streams.iter().zip(&activity.emitted) {
            metrics.emitted.with_label_values(&[name, task, role, &stream.name]).inc_by(count);
        }
        for (family, seconds) in [
            (&metrics.busy, activity.busy_seconds),
            (&metrics.backpressured, activity.backpressured_seconds),
        ] {
            family.with_label_values(&[name, task]).inc_by(seconds.max(0.0));
        }
    }
}
