//! The changes that the commands and the web UI make to a topology's spec.

use std::collections::BTreeMap;

use anyhow::Result;
use gale_topology::Graph;
use serde::Deserialize;
use serde_json::{Value, json};

use super::model::{Topology, find_component};
use crate::error::create_input_error;

pub enum SpecChange {
    Rebalance(Rebalance),
    Activate,
    Deactivate,
    ReplayDeadLetters,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rebalance {
    /// The new number of workers.
    pub workers: Option<u32>,
    /// The new number of executors, by component name.
    pub executors: BTreeMap<String, u32>,
}

impl SpecChange {
    /// Returns the change as a JSON merge patch. The patched spec is validated first, so that a mistyped
    /// argument does not store a spec that the operator rejects.
    pub fn build_patch(&self, Topology { spec, status, .. }: &Topology) -> Result<Value> {
        let validate_spec = |spec: &Value| Graph::from_json(spec).map_err(create_input_error);
        let patch = match self {
            SpecChange::Activate => json!({"suspended": false}),
            SpecChange::Deactivate => json!({"suspended": true}),
            SpecChange::ReplayDeadLetters => {
                // Reapplying a manifest resets the number in the spec, but not the one in the state.
                let requested = spec["deadLetters"]["replay"].as_u64();
                let completed =
                    status.dead_letters.as_ref().and_then(|totals| totals.replayed).map(u64::from);
                json!({"deadLetters": {"replay": requested.max(completed).unwrap_or(0) + 1}})
            }
            SpecChange::Rebalance(Rebalance { workers, executors }) => {
                let graph = validate_spec(spec)?;
                let mut patch = json!({});
                if let Some(workers) = workers {
                    // 0 stops an autoscaled topology, and any other number starts it again.
                    let is_resize = *workers > 0 && graph.spec.workers.replicas > 0;
                    if is_resize && status.get_autoscaled_workers().is_some() {
                        return Err(create_input_error(
                            "the autoscaler chooses the number of workers; change `spec.autoscaling.minWorkers` or `maxWorkers` instead",
                        ));
                    }
                    patch["workers"]["replicas"] = json!(workers);
                }
                for (name, replicas) in executors {
                    let component = find_component(&graph, name)?;
                    let role = if component.is_spout() { "spouts" } else { "bolts" };
                    patch[role][&component.name]["replicas"] = json!(replicas);
                }
                patch
            }
        };
        let mut patched_spec = spec.clone();
        json_patch::merge(&mut patched_spec, &patch);
        validate_spec(&patched_spec)?;
        Ok(patch)
    }
}
