//! Derives the status of a local topology from its workers' reports.

use gale_topology::Graph;
use gale_topology::protocol::assignment::Assignment;
use gale_topology::protocol::heartbeat::Activity;
use gale_topology::status::{Guarantee, Phase, TopologyStatus};
use gale_worker::local::WorkerReport;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// Returns whether every worker reports `activity` for `assignment`.
pub fn have_all_reached(
    reports: &[&WorkerReport],
    assignment: &Assignment,
    activity: Activity,
) -> bool {
    reports.iter().all(|report| {
        report.heartbeat.assignment == assignment.number && report.heartbeat.activity == activity
    })
}

pub fn build_status(
    assignment: &Assignment,
    graph: &Graph,
    reports: &[&WorkerReport],
) -> TopologyStatus {
    // The first worker runs the checkpoint coordinator.
    let coordinator = reports.first().map(|report| &report.heartbeat);
    let limiting_component =
        graph.find_at_least_once_component().map(|component| component.name.clone());
    TopologyStatus {
        phase: Some(derive_phase(assignment, graph, reports)),
        conditions: build_degraded_condition(reports).map(|condition| vec![condition]),
        replicas: Some(assignment.members.len() as u32),
        workers: Some(assignment.list_worker_statuses(graph)),
        last_checkpoint: coordinator.and_then(|heartbeat| heartbeat.checkpoint.clone()),
        dead_letters: coordinator.and_then(|heartbeat| heartbeat.dead_letters.clone()),
        event_time: coordinator.and_then(|heartbeat| heartbeat.event_time.clone()),
        guarantee: Some(match limiting_component {
            Some(_) => Guarantee::AtLeastOnce,
            None => Guarantee::ExactlyOnce,
        }),
        guarantee_limited_by: limiting_component,
        ..TopologyStatus::default()
    }
}

fn derive_phase(assignment: &Assignment, graph: &Graph, reports: &[&WorkerReport]) -> Phase {
    if have_all_reached(reports, assignment, Activity::Completed) {
        Phase::Completed
    } else if have_all_reached(reports, assignment, Activity::Running) {
        if graph.spec.suspended { Phase::Suspended } else { Phase::Running }
    } else if assignment.members.is_empty() {
        Phase::Deleting
    } else if assignment.number == 1 {
        Phase::Pending
    } else {
        Phase::Rebalancing
    }
}

/// Returns `None` if no worker reports a problem.
fn build_degraded_condition(reports: &[&WorkerReport]) -> Option<Condition> {
    let problems = reports.iter().flat_map(|report| &report.heartbeat.transient_errors);
    let message: String =
        problems.map(|(subject, problem)| format!("{subject}: {problem}\n")).collect();
    (!message.is_empty()).then(|| Condition {
        type_: "Degraded".into(),
        status: "True".into(),
        reason: "Failing".into(),
        message,
        observed_generation: None,
        last_transition_time: Time(Timestamp::now()),
    })
}
