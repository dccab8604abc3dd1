//! Decides the steps of a topology's deletion: drain, purge, and remove the finalizer.

use std::time::Duration;

use gale_topology::protocol::assignment::Assignment;
use gale_topology::protocol::heartbeat::Activity;

use crate::model::{Observed, WorkerPod};

/// The time that workers have to drain, from the deletion request.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The time that workers have to purge the state from an object store, from the deletion request.
const PURGE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct DeletionPlan {
    /// Whether workers must purge the state now.
    pub should_purge: bool,
    pub finalization: Option<Finalization>,
}

/// The steps that precede the removal of the finalizer.
pub struct Finalization {
    /// The sinks with unpublished output, for a warning event.
    pub unpublished_sinks: Option<Vec<String>>,
    pub state_cleanup: StateCleanup,
    /// A warning for each replication slot that the topology leaves in PostgreSQL.
    pub slot_warnings: Vec<String>,
}

pub enum StateCleanup {
    /// The state is retained, or workers have purged it.
    None,
    /// The state is on the store's PersistentVolumeClaim, which must be deleted.
    DeleteClaim,
    /// No worker has purged the state from the object store, so the user must.
    WarnNotPurged,
}

/// Returns an empty plan if the topology is not being deleted.
pub(super) fn plan_deletion(observed: &Observed, assignment: Option<&Assignment>) -> DeletionPlan {
    let Some(elapsed) = observed.deleting_for else { return DeletionPlan::default() };
    let unpublished_sinks = find_unpublished_sinks(observed);
    // Unpublished output exists only in the state, so it overrides `retention: Delete`.
    let deletes_state = observed.deletes_state && unpublished_sinks.is_none();
    let mut heartbeats = observed.pods.iter().filter_map(WorkerPod::get_heartbeat);
    let is_purged = heartbeats.clone().any(|heartbeat| heartbeat.purged);

    let (should_purge, can_finalize) = match assignment {
        None => (false, true),
        Some(assignment) => {
            let is_drained = observed.desired_state.as_ref().is_some_and(|state| state.purge)
                || elapsed >= DRAIN_TIMEOUT
                || heartbeats.all(|heartbeat| {
                    heartbeat.assignment == assignment.number
                        && heartbeat.activity == Activity::Idle
                });
            if deletes_state && observed.has_object_store {
                (is_drained, is_purged || elapsed >= PURGE_TIMEOUT)
            } else {
                (false, is_drained)
            }
        }
    };
    let state_cleanup = if deletes_state && !observed.has_object_store {
        StateCleanup::DeleteClaim
    } else if deletes_state && !is_purged {
        StateCleanup::WarnNotPurged
    } else {
        StateCleanup::None
    };
    let slot_warnings = describe_unused_slots(observed);
    let finalization =
        can_finalize.then_some(Finalization { unpublished_sinks, state_cleanup, slot_warnings });
    DeletionPlan { should_purge, finalization }
}

fn describe_unused_slots(observed: &Observed) -> Vec<String> {
    let graph = observed.accepted_graph.as_deref().and_then(|graph| graph.as_ref().ok());
    let spouts = graph.into_iter().flat_map(|graph| graph.spec.spouts.values());
    spouts.filter_map(|spout| Some(spout.postgres.as_ref()?.describe_unused_slot())).collect()
}

/// Returns the sinks whose output a stop has left in the checkpoint. The status retains them after the
/// workers that reported them have terminated.
pub(super) fn find_unpublished_sinks(observed: &Observed) -> Option<Vec<String>> {
    let assignment = observed.desired_state.as_ref()?.assignment.as_ref();
    let stop = assignment.filter(|assignment| assignment.members.is_empty())?;
    let heartbeats = observed.pods.iter().filter_map(WorkerPod::get_heartbeat);
    let reported = heartbeats
        .filter(|heartbeat| heartbeat.assignment == stop.number)
        .map(|heartbeat| heartbeat.unpublished_sinks.clone())
        .find(|sinks| !sinks.is_empty());
    reported.or_else(|| observed.status.unpublished.clone())
}
