//! The controller of `gale run`. It assigns tasks to workers on this machine, as the operator does for pods.

pub mod pool;
pub mod progress;
pub mod state;
mod status;

use std::sync::Arc;

use anyhow::{Result, bail};
use gale_topology::Graph;
use gale_topology::protocol::assignment::{Assignment, DesiredState, PROTOCOL_VERSION};
use gale_topology::protocol::heartbeat::Activity;
use gale_topology::status::{FALLBACK_REASON, describe_unpublished};
use tokio::sync::mpsc::UnboundedReceiver;

use self::pool::{WorkerPool, get_core_count};
use self::progress::ProgressLine;
use self::status::{build_status, have_all_reached};
use crate::backend::local::{ControlRequest, LocalBackend};
use crate::signals::ShutdownSignals;

/// Returns the number of executors of a component without `replicas`: one per core, and at least one
/// per worker.
pub fn get_default_parallelism(worker_count: u16) -> usize {
    get_core_count().max(worker_count.into())
}

/// The reason why a local run has ended without an error.
pub enum RunOutcome {
    /// All input has been processed.
    Completed,
    /// A signal or the UI has stopped the run at a checkpoint.
    Stopped,
}

pub struct LocalController {
    pub backend: Arc<LocalBackend>,
    pub requests: UnboundedReceiver<ControlRequest>,
    pub graph: Graph,
    pub default_parallelism: usize,
    /// With a UI, the controller maintains the status, and waits for a signal after the input has ended.
    pub has_ui: bool,
}

impl LocalController {
    /// Runs until all workers have completed, or have stopped and are idle.
    pub async fn run(
        mut self,
        pool: &mut WorkerPool,
        mut signals: ShutdownSignals,
        progress: &ProgressLine,
    ) -> Result<RunOutcome> {
        let mut desired_state = DesiredState {
            protocol: PROTOCOL_VERSION,
            topology: self.backend.get_identity(),
            ..DesiredState::default()
        };
        let mut generation = 1;
        let mut is_stopping = false;
        let mut is_completed = false;
        let mut warned_number = 0;
        loop {
            tokio::select! {
                result = pool.receive_report() => if let Some(restart) = result? {
                    self.backend.record_warning("WorkerExited", &restart);
                },
                Some(request) = self.requests.recv() => match request {
                    ControlRequest::UpdateSpec { generation: new_generation, graph } => {
                        generation = new_generation;
                        self.graph = *graph;
                    }
                    ControlRequest::Stop => is_stopping = true,
                },
                () = signals.recv() => {
                    if is_stopping {
                        bail!("stopped without a final checkpoint; the same command resumes from the previous one");
                    }
                    is_stopping = true;
                }
            }
            if is_completed && is_stopping {
                return Ok(RunOutcome::Completed);
            }
            let Some((members, reports)) = pool.collect_reports() else { continue };
            progress.update(&reports);
            if let Some(failure) =
                reports.iter().find_map(|report| report.heartbeat.failure.as_ref())
            {
                bail!("{failure}");
            }

            let have_peers_changed = desired_state.peers != members;
            desired_state.peers = members.clone();
            let members = if is_stopping { Vec::new() } else { members };
            let is_current = |assignment: &&Assignment| {
                !have_peers_changed
                    && assignment.members == members
                    && assignment.revision.generation == generation
            };
            let Some(assignment) = desired_state.assignment.as_ref().filter(is_current) else {
                let previous = desired_state.assignment.take();
                desired_state.assignment = Some(Assignment::new(
                    previous.as_ref().map_or(1, |previous| previous.number + 1),
                    generation,
                    &self.graph,
                    self.default_parallelism,
                    members,
                    previous.as_ref(),
                ));
                pool.broadcast_desired_state(&desired_state).await;
                is_completed = false;
                continue;
            };
            let fallback = reports
                .iter()
                .filter(|report| report.heartbeat.assignment == assignment.number)
                .find_map(|report| report.heartbeat.fallback.as_ref());
            if let Some(fallback) = fallback
                && std::mem::replace(&mut warned_number, assignment.number) != assignment.number
            {
                self.backend.record_warning(FALLBACK_REASON, fallback);
            }
            if self.has_ui {
                self.backend
                    .update_status(build_status(assignment, &self.graph, &reports), assignment);
            }

            let final_activity = if is_stopping { Activity::Idle } else { Activity::Completed };
            if !have_all_reached(&reports, assignment, final_activity) {
                continue;
            }
            if let Some(report) =
                reports.iter().find(|report| !report.heartbeat.unpublished_sinks.is_empty())
            {
                bail!(describe_unpublished(&report.heartbeat.unpublished_sinks));
            } else if is_stopping && fallback.is_some() {
                bail!(
                    "stopped without a final checkpoint; the same command resumes from the previous one"
                );
            } else if is_stopping {
                return Ok(RunOutcome::Stopped);
            } else if !self.has_ui {
                return Ok(RunOutcome::Completed);
            } else if !is_completed {
                is_completed = true;
                eprintln!("the input has ended; the UI is served until Ctrl-C");
            }
        }
    }
}
