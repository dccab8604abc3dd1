//! Measures the time to schedule 1,000 workers on 500 nodes that have 10,000 other pods.

use std::collections::BTreeMap;
use std::time::Instant;

use gale_operator::schedule::{
    NodeInfo, PodInfo, PodRequirements, Resources, ScheduleResult, Scheduler, WorkerInfo,
    create_strategy,
};
use gale_topology::Graph;
use gale_topology::protocol::assignment::{Assignment, Member};
use serde_json::json;

fn main() -> anyhow::Result<()> {
    let node = NodeInfo { allocatable: Resources([8000, 32 << 30, 110]), ..NodeInfo::default() };
    let nodes: BTreeMap<_, _> =
        (0..500).map(|number| (format!("node-{number}"), node.clone())).collect();
    let requirements =
        PodRequirements { resources: Resources([200, 256 << 20, 1]), ..PodRequirements::default() };
    let build_pod_info = |node: &String| PodInfo {
        node: node.clone(),
        resources: requirements.resources,
        is_terminating: false,
        worker: None,
    };
    let pods: BTreeMap<_, _> = (0..10_000)
        .zip(nodes.keys().cycle())
        .map(|(pod, node)| (("other".into(), pod.to_string()), build_pod_info(node)))
        .collect();
    let mut spec = json!({"spouts": {"c0": {"generate": {}}}});
    for number in 1..10 {
        spec["bolts"][format!("c{number}")] = json!({"replicas": 110 * number, "inputs": [{"from": format!("c{}", number - 1)}], "map": {}});
    }
    let graph = Graph::from_json(&spec)?;
    let worker = WorkerInfo::default();
    let started = Instant::now();

    let mut scheduler = Scheduler::new(nodes.iter(), pods.iter(), &requirements, &worker);
    let members = (0..1000).map(|id| {
        match scheduler.schedule_pod(&*create_strategy(&graph.spec.scheduling, None)) {
            ScheduleResult::Fits(node) => Ok(Member {
                name: id.to_string(),
                id: id.to_string(),
                address: String::new(),
                node: Some(node),
            }),
            other => anyhow::bail!("no slot: {other:?}"),
        }
    });
    let assignment = Assignment::new(1, 1, &graph, 1000, members.collect::<Result<_, _>>()?, None);
    let executors = assignment.placement.0.values().flatten().count();
    println!(
        "1,000 workers on 500 nodes, then {executors} executors on those: {:.0?}",
        started.elapsed()
    );
    Ok(())
}
