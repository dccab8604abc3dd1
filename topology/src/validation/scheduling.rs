//! Validates node pinning and resource quantities.

use super::ValidationErrors;
use crate::graph::{Component, collect_pinned_nodes};
use crate::spec::{Kind, Strategy, TopologySpec, parse_quantity};

pub(super) fn check_scheduling(
    spec: &TopologySpec,
    components: &[Component],
    errors: &mut ValidationErrors,
) {
    let scheduling = &spec.scheduling;
    let workers = &spec.workers;
    if (scheduling.strategy == Strategy::Pinned) != scheduling.node.is_some() {
        errors.add("spec.scheduling", "`strategy: pinned` and `node` must be set together");
    }
    let node_count = collect_pinned_nodes(components).len();
    if (1..node_count).contains(&(workers.replicas as usize)) {
        errors.add(
            "spec.workers.replicas",
            format!("components are pinned to {node_count} nodes, each of which needs a worker, but `replicas` is {}", workers.replicas),
        );
    }
    for component in components {
        let field_path = format!("{}.node", component.field_path());
        match (&component.scale.node, &scheduling.node) {
            (Some(component_node), Some(topology_node)) if component_node != topology_node => {
                errors.add(field_path, format!("`node: {component_node}` conflicts with `spec.scheduling.node: {topology_node}`"))
            }
            (Some(_), _) if matches!(component.kind, Kind::HttpSpout(..)) => {
                errors.add(field_path, "`node` is not valid on an `http` spout, which has one task on each worker")
            }
            _ => {}
        }
    }
    let resources = workers
        .resources
        .iter()
        .flat_map(|resources| resources.requests.iter().chain(&resources.limits))
        .flatten();
    let resources = resources.map(|(_, quantity)| ("spec.workers.resources".to_string(), quantity));
    let cpu_quantities = components.iter().filter_map(|component| {
        Some((format!("{}.cpu", component.field_path()), component.scale.cpu.as_ref()?))
    });
    for (field_path, quantity) in
        resources.chain(cpu_quantities).filter(|(_, quantity)| parse_quantity(quantity).is_none())
    {
        errors.add(
            field_path,
            format!("`{}` is not a quantity; write one like 500m, 2 or 512Mi", quantity.0),
        );
    }
}
