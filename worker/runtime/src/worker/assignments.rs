//! Executes the current assignment, and restarts its run after each failure.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::{FusedFuture, FutureExt};
use gale_checkpoint::read_newest_checkpoint;
use gale_disk::DamagedFile;
use gale_spi::{DataLoss, Interrupted};
use gale_topology::protocol::assignment::Assignment;
use gale_topology::protocol::heartbeat::Activity;
use tokio::time::{sleep, timeout};

use super::WorkerContext;
use crate::ids::WorkerIndex;
use crate::plan::ExecutionPlan;
use crate::{coordinator, member};

/// The subject under which status shows damage to the local disk, until the next commit.
pub(crate) const DISK_PROBLEM: &str = "local disk";

/// The delay before a restart when the run was interrupted through no fault of this worker.
const INTERRUPTION_DELAY: Duration = Duration::from_millis(20);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(8);
const RESTART_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(MAX_RESTART_DELAY)
    .without_max_times();

/// The outcome of a run that ended cleanly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunOutcome {
    Completed,
    HandedOver,
}

pub(super) async fn follow_assignments(worker: &Arc<WorkerContext>) {
    let mut finished_number = 0;
    let mut backoff = RESTART_BACKOFF.build();
    let mut fallback_detector = member::FallbackDetector::default();
    loop {
        let assignment = worker.wait_for_assignment_after(finished_number).await;
        fallback_detector.begin_assignment(worker, &assignment);
        let own_index = worker.find_own_index(&assignment);
        let unpublished = match assignment.members.is_empty() {
            true => list_unpublished_sinks(worker).await,
            false => Vec::new(),
        };
        worker.health.update(|heartbeat| {
            heartbeat.unpublished_sinks = unpublished;
            if heartbeat.assignment != assignment.number {
                heartbeat.assignment = assignment.number;
                heartbeat.failure = None;
                backoff = RESTART_BACKOFF.build();
            }
            heartbeat.activity = own_index.map_or(Activity::Idle, |_| Activity::Joining);
            if own_index != Some(WorkerIndex::COORDINATOR) {
                heartbeat.dead_letters = None;
            }
        });
        let result = match own_index {
            Some(own_index) => execute_run(worker, &assignment, own_index).await,
            None => {
                worker.metrics.begin_run(0);
                Ok(RunOutcome::HandedOver)
            }
        };
        fallback_detector.record_run_end(worker, result.as_ref().err());
        worker.connections.set_running_assignment(None);
        worker.metrics.restarts.inc_by(result.is_err().into());
        let restart_delay = match result {
            Ok(outcome) => {
                if outcome == RunOutcome::Completed {
                    worker.health.update(|heartbeat| heartbeat.activity = Activity::Completed);
                }
                finished_number = assignment.number;
                continue;
            }
            Err(error) if error.is::<Interrupted>() => {
                tracing::info!("the run has ended: {error:#}; restarting from the last checkpoint");
                INTERRUPTION_DELAY
            }
            Err(error) if error.is::<DamagedFile>() => {
                worker.health.report(DISK_PROBLEM, Some(format!("{error:#}")));
                backoff.next().unwrap_or(MAX_RESTART_DELAY)
            }
            Err(error) => {
                let failure = format!("{error:#}");
                tracing::debug!("the run has failed: {failure}");
                worker.health.update(|heartbeat| heartbeat.failure = Some(failure));
                // The evidence of data loss can disappear, as when a truncated log grows again. So
                // only a new assignment starts another run.
                match error.is::<DataLoss>() {
                    true => Duration::MAX,
                    false => backoff.next().unwrap_or(MAX_RESTART_DELAY),
                }
            }
        };
        worker.health.update(|heartbeat| heartbeat.activity = Activity::Joining);
        tokio::select! {
            biased;
            _ = worker.wait_for_assignment_after(assignment.number) => {}
            () = sleep(restart_delay) => {}
        }
    }
}

/// Returns the sinks that have unpublished output in the latest checkpoint.
async fn list_unpublished_sinks(worker: &WorkerContext) -> Vec<String> {
    // An unresponsive store must not delay a stop.
    match timeout(Duration::from_secs(3), read_newest_checkpoint(&*worker.store)).await {
        Ok(Ok(Some(manifest))) => manifest.list_unpublished(),
        _ => Vec::new(),
    }
}

/// Executes one run as a member, and on the first member also as the coordinator.
async fn execute_run(
    worker: &Arc<WorkerContext>,
    assignment: &Assignment,
    own_index: WorkerIndex,
) -> Result<RunOutcome> {
    let shared_host = member::SharedHost::default();
    let result = run_member_and_coordinator(worker, assignment, own_index, &shared_host).await;
    shared_host.close().await;
    result
}

async fn run_member_and_coordinator(
    worker: &Arc<WorkerContext>,
    assignment: &Assignment,
    own_index: WorkerIndex,
    shared_host: &member::SharedHost,
) -> Result<RunOutcome> {
    let plan = Arc::new(ExecutionPlan::new(assignment)?);
    let member = member::run_attempt(worker, assignment, &plan, own_index, shared_host);
    if own_index != WorkerIndex::COORDINATOR {
        return member.await;
    }
    let mut coordinator = pin!(coordinator::coordinate_run(worker, assignment, &plan).fuse());
    let outcome = tokio::select! {
        biased;
        Err(error) = &mut coordinator => return Err(error),
        outcome = member => outcome?,
    };
    // The coordinator's `Stop` must reach the other members before its links are dropped.
    if !coordinator.is_terminated() && worker.connections.has_running_assignment() {
        coordinator.await?;
    }
    Ok(outcome)
}
