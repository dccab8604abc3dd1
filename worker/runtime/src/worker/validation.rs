//! Reports whether each candidate spec can run on this worker and on the stored state.

use anyhow::{Context, Result};
use gale_checkpoint::{StartingPoint, derive_initial_states};
use gale_topology::Graph;
use gale_topology::protocol::assignment::Revision;
use gale_topology::protocol::heartbeat::ValidationResult;

use super::WorkerContext;

pub(super) async fn validate_candidates(worker: &WorkerContext) {
    let mut validated = None;
    loop {
        let candidate = worker
            .wait_for_desired_state(|desired| {
                desired.candidate.clone().filter(|candidate| Some(candidate) != validated.as_ref())
            })
            .await;
        let error = validate_spec(worker, &candidate).await.err().map(|error| format!("{error:#}"));
        let result = ValidationResult { generation: candidate.generation, error };
        worker.health.update(|heartbeat| heartbeat.validation_result = Some(result));
        validated = Some(candidate);
    }
}

async fn validate_spec(worker: &WorkerContext, candidate: &Revision) -> Result<()> {
    let graph = Graph::from_json(&candidate.spec)?;
    worker.component_factory.validate_graph(&graph)?;
    let lineage = worker.desired_state.borrow().lineage.clone();
    let start = StartingPoint::find(&*worker.store, &graph, lineage.as_deref()).await?;
    let is_savepoint = start.is_savepoint();
    let expects_handover = !is_savepoint && worker.connections.has_running_assignment();
    let mut manifest = start.into_checkpoint();
    if expects_handover {
        // The handover will publish the output of any sink that the candidate removes.
        for state in manifest.components.values_mut() {
            state.pending_batches.clear();
        }
    }
    let states = derive_initial_states(&manifest, &graph)?;
    // A request to the source is slow, so an unchanged spout verifies its positions when it starts.
    // That would be too late for a savepoint, which has replaced the state by then.
    let assignment = worker.desired_state.borrow().assignment.clone().filter(|_| !is_savepoint);
    let running_plan = assignment.and_then(|assignment| assignment.build_plan().ok());
    let running_components = running_plan.map(|plan| plan.graph.components).unwrap_or_default();
    for spout in graph.components.iter().filter(|component| component.is_spout()) {
        let is_unchanged = running_components
            .iter()
            .any(|running| running.name == spout.name && running.kind == spout.kind);
        if !is_unchanged {
            worker
                .component_factory
                .verify_positions(&worker.topology, spout, &states[&spout.name].items)
                .await
                .with_context(|| spout.field_path())?;
        }
    }
    Ok(())
}
