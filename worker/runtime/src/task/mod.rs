//! One task of one chain: its [`event_loop`], with the [`state_writer`] and the [`committer`]s that run
//! concurrently with it.
//!
//! Each step takes a batch from the spout or the [`input_gate`], passes it through the [`chain`], and
//! leaves the results in [`record_writer`]s and [`outbox`]es. While any of those is full, the task takes
//! no step, which is the whole backpressure mechanism. It still handles its mailbox.

mod builder;
mod chain;
mod committer;
mod event_loop;
mod input_gate;
mod outage;
mod outbox;
mod pacer;
mod record_writer;
mod restore;
mod state_writer;
mod thread;
mod throughput;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use gale_spi::RejectedRow;
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;

use self::builder::{TaskParts, build_task};
use self::event_loop::Task;
use self::input_gate::InputGate;
pub(crate) use self::thread::spawn_on_thread;
use crate::ids::{Epoch, OutboxIndex};
use crate::member::{LocalTask, RunContext};
use crate::proto::{Frame, Trigger};

/// A message in a task's mailbox.
pub(crate) enum TaskMessage {
    Frame(Frame),
    Trigger(Trigger),
    Committed(Epoch),
    /// Spouts must pause until the next trigger.
    Pause,
    /// The task is to update its gauges, and report whether it is waiting for other tasks.
    ReportStatus,
    Published(PublishResult),
    /// The run has ended cleanly.
    Close,
}

/// The report of a committer that it has published the oldest batch of its outbox.
pub(crate) struct PublishResult {
    outbox: OutboxIndex,
    rejected_rows: Vec<RejectedRow>,
    duration: Duration,
}

/// Restores a task, and runs it until it is closed or fails.
pub(crate) async fn run_task(run: Arc<RunContext>, local_task: LocalTask) -> Result<()> {
    let LocalTask { head, index, mailbox } = local_task;
    let TaskParts { chain, state_writers, committers } = build_task(&run, head, index).await?;
    run.finish_restore();
    let id = run.plan.get_task_id(head, index);

    let (snapshot_sender, snapshots) = unbounded_channel();
    // Dropping the set aborts the state writer.
    let mut writing = JoinSet::new();
    writing.spawn(state_writer::write_snapshots(run.clone(), id, state_writers, snapshots));

    let router = &run.router;
    let committers = committers.into_iter().enumerate().map(|(outbox, committer)| {
        let report_published = move |rejected_rows, duration| {
            let result = PublishResult { outbox: OutboxIndex(outbox), rejected_rows, duration };
            router.send_locally(id, TaskMessage::Published(result));
        };
        committer.publish_batches(run.get_token(), run.worker.health.clone(), report_published)
    });
    let publishing = FuturesUnordered::from_iter(committers).try_collect::<()>();

    let input_gate = InputGate::new(&run.plan, head, index);
    let task = Task::new(&run, index, chain, input_gate, snapshot_sender);
    tokio::select! {
        biased;
        Some(result) = writing.join_next() => result?,
        result = publishing => result,
        result = task.run_event_loop(mailbox) => result,
    }
}
