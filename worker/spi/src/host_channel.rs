//! The connection between a run and a host process that all tasks of a worker share.
//!
//! Such hosts exchange tuples with each other in their own format, and the workers only relay those
//! messages.
//!
//! # Invariant
//!
//! A message that a worker relays before one of its tasks sends a barrier is in the receiving host's
//! queue before that barrier reaches any task. So what a task sends to its host at a barrier follows
//! all tuples from before that barrier.

use std::any::Any;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::Result;

/// The work that a task has done inside its host since the previous report.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostedActivity {
    /// The number of tuples that it has received without passing through the worker's task.
    pub received: u64,
    /// For each stream, the number of tuples that it has emitted in that way.
    pub emitted: Vec<u64>,
    /// The time that it has spent in user code.
    pub busy_seconds: f64,
    /// The time for which it has waited for its subscribers.
    pub backpressured_seconds: f64,
}

/// The services of a run that a shared host uses.
pub trait HostServices: Send + Sync {
    /// Returns the index of this worker among the run's members.
    fn get_worker_index(&self) -> usize;

    /// Returns the index of the worker that runs the task with the index `task` of `component`.
    fn find_worker(&self, component: usize, task: usize) -> Option<usize>;

    /// Returns this worker's share of its container's memory limit in bytes, if there is a limit.
    fn get_memory_limit(&self) -> Option<u64>;

    /// Appends `message` to the queue of the host of another worker. The hosts bound the queues.
    fn send_to_worker(&self, worker: usize, message: Bytes);

    /// Adds `activity` to the metrics of a task.
    fn record_activity(&self, component: usize, task: usize, activity: &HostedActivity);
}

/// A point in a task's input up to which its shared host must have processed everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncPoint {
    /// The epoch of the checkpoint, or 0 at the end of the input.
    pub epoch: u64,
    /// Whether the task processes nothing after this point.
    pub is_final: bool,
    /// Whether a spout must pause after this point.
    pub is_paused: bool,
}

/// One run's shared host. Dropping this aborts the future that supervises the host.
pub struct HostChannel {
    /// The services of the run.
    pub services: Arc<dyn HostServices>,
    sender: UnboundedSender<Bytes>,
    slot: Mutex<HostSlot>,
}

struct HostSlot {
    receiver: Option<UnboundedReceiver<Bytes>>,
    handle: Option<Arc<dyn Any + Send + Sync>>,
    supervisor: JoinSet<()>,
}

impl HostChannel {
    /// Creates a channel whose host has not started. Messages are queued until it has.
    pub fn new(services: Arc<dyn HostServices>) -> Self {
        let (sender, receiver) = unbounded_channel();
        let slot = HostSlot { receiver: Some(receiver), handle: None, supervisor: JoinSet::new() };
        HostChannel { services, sender, slot: Mutex::new(slot) }
    }

    /// Appends `message`, which must not be empty, to the queue of this worker's host.
    pub fn send(&self, message: Bytes) {
        let _ = self.sender.send(message);
    }

    /// Returns the host's handle. The first call passes the queue to `start`, which returns the handle
    /// and the supervisor. An empty message in the queue asks the supervisor to stop the host.
    pub fn get_or_start<T: Send + Sync + 'static, F: Future<Output = ()> + Send + 'static>(
        &self,
        start: impl FnOnce(UnboundedReceiver<Bytes>) -> Result<(T, F)>,
    ) -> Result<Arc<T>> {
        let mut slot = self.slot.lock();
        if let Some(receiver) = slot.receiver.take() {
            let (handle, supervisor) = start(receiver)?;
            slot.handle = Some(Arc::new(handle));
            slot.supervisor.spawn(supervisor);
        }
        let handle = slot.handle.clone().and_then(|handle| handle.downcast().ok());
        handle.context("the host process has failed to start")
    }

    /// Asks the host to stop after the queued messages, and waits until it has.
    pub async fn close(&self) {
        self.send(Bytes::new());
        let mut supervisor = std::mem::take(&mut self.slot.lock().supervisor);
        supervisor.join_next().await;
    }
}

impl std::fmt::Debug for HostChannel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HostChannel")
    }
}
