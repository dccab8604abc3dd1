//! Asks the coordinator to end the run at a checkpoint when a newer assignment is published, and
//! reports when the run has ended without one.

use futures::future::join_all;
use gale_spi::Interrupted;
use gale_topology::Graph;
use gale_topology::protocol::assignment::Assignment;
use gale_topology::protocol::heartbeat::Activity;
use tokio::time::sleep;

use crate::ids::WorkerIndex;
use crate::proto::{Body, Handover};
use crate::transport::LinkSender;
use crate::worker::{HANDOVER_TIMEOUT, WorkerContext, sleep_for_preload};

/// Requests a handover once `assignment` is superseded. Returns an error if that then times out.
pub(super) async fn request_when_superseded(
    worker: &WorkerContext,
    assignment: &Assignment,
    graph: &Graph,
    coordinator: &LinkSender,
) -> anyhow::Error {
    let next = worker.wait_for_assignment_after(assignment.number).await;
    // One request is enough. The other members send theirs only after the timeout, in case the
    // coordinator's worker has not received the new assignment.
    let preloaded = async {
        if worker.find_own_index(assignment) != Some(WorkerIndex::COORDINATOR) {
            std::future::pending::<()>().await;
        }
        let members = next.members.iter();
        join_all(members.map(|peer| worker.connections.wait_for_peer_preload(peer, next.number)))
            .await
    };
    tokio::select! {
        biased;
        _ = preloaded => {}
        () = sleep_for_preload(worker) => {}
    }
    let next = worker.wait_for_assignment_after(assignment.number).await;
    coordinator.send(Body::Handover(Handover { drain: !inherits_all_output(&next, graph) }));
    sleep(HANDOVER_TIMEOUT).await;
    let mut reason = format!("the handover timed out after {HANDOVER_TIMEOUT:?}");
    let components = Vec::from_iter(worker.metrics.get_run_metrics().list_working_components());
    if !components.is_empty() {
        reason += &format!(", waiting for `{}`", components.join("`, `"));
    }
    for (subject, problem) in &worker.health.0.borrow().transient_errors {
        reason += &format!("; {subject}: {problem}");
    }
    Interrupted(reason).into()
}

/// Detects a *fallback*: a new assignment that starts from an older checkpoint, because the last run
/// of the previous one has failed.
#[derive(Default)]
pub(crate) struct FallbackDetector {
    /// The number of the latest assignment.
    assignment_number: u64,
    /// The error of the latest run that has processed tuples, if that has failed.
    error: Option<String>,
}

impl FallbackDetector {
    /// Records the end of a run. The heartbeat must still have that run's activity.
    pub fn record_run_end(&mut self, worker: &WorkerContext, error: Option<&anyhow::Error>) {
        if worker.health.0.borrow().activity == Activity::Running {
            self.error = error.map(|error| format!("{error:#}"));
        }
    }

    /// Sets [`Heartbeat::fallback`](gale_topology::protocol::heartbeat::Heartbeat::fallback) if
    /// `assignment` is new. This must precede the heartbeat that names `assignment`.
    pub fn begin_assignment(&mut self, worker: &WorkerContext, assignment: &Assignment) {
        if std::mem::replace(&mut self.assignment_number, assignment.number) == assignment.number {
            return;
        }
        let fallback = self.error.take().map(|error| {
            let successor = match assignment.members.is_empty() {
                true => "the next start".into(),
                false => format!("assignment {}", assignment.number),
            };
            format!(
                "the run has ended without a final checkpoint, so {successor} falls back to the \
                 last committed one and repeats the tuples after it: {error}"
            )
        });
        if let Some(fallback) = &fallback {
            tracing::warn!("{fallback}");
        }
        worker.health.update(|heartbeat| heartbeat.fallback = fallback);
    }
}

/// Returns whether a run of `next` will publish whatever the sinks of `graph` leave unpublished.
fn inherits_all_output(next: &Assignment, graph: &Graph) -> bool {
    let Ok(next_plan) = next.build_plan() else { return false };
    let next_graph = next_plan.graph;
    // A savepoint replaces all of the state, including unpublished output.
    if next.members.is_empty()
        || next_graph.spec.state.restore_from != graph.spec.state.restore_from
    {
        return false;
    }
    // A sink with other settings may have another target, whose commit markers do not record what has
    // been published.
    graph.components.iter().filter(|component| component.kind.delivery().is_some()).all(|sink| {
        next_graph.components.iter().any(|successor| {
            successor.name == sink.name
                && successor.kind == sink.kind
                && successor.scale.state_version == sink.scale.state_version
        })
    })
}
