//! Computes the Topology's status.

use std::collections::BTreeSet;

use gale_topology::Graph;
use gale_topology::protocol::assignment::DesiredState;
use gale_topology::protocol::heartbeat::{Activity, Heartbeat};
use gale_topology::status::{
    FALLBACK_REASON, Guarantee, HANDED_OVER_CONDITION, Phase, TopologyStatus, WorkerStatus,
    describe_unpublished,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::deletion::find_unpublished_sinks;
use super::fallback::describe_fallback;
use super::members::{POD_START_TIMEOUT, has_outdated_scale, list_member_heartbeats};
use crate::model::{LastOutcome, Observed, OperatorRecord, WorkerPod};
use crate::objects;

/// A new checkpoint alone updates the status only if the status's checkpoint is at least this old.
const CHECKPOINT_REFRESH_SECONDS: i64 = 10;

/// The API server's limit for a condition's message is 32,768 characters.
const MAX_MESSAGE_LENGTH: usize = 8 << 10;

/// Returns the status. `rejection` is the reason why workers rejected the current generation.
pub(super) fn compute_status(
    observed: &Observed,
    record: &OperatorRecord,
    desired_state: &DesiredState,
    accepted: Option<&Graph>,
    rejection: Option<String>,
) -> TopologyStatus {
    let old = &observed.status;
    let assignment = desired_state.assignment.as_ref();
    let members = assignment.map_or(&[][..], |assignment| &assignment.members);
    let heartbeats =
        assignment.map_or(Vec::new(), |assignment| list_member_heartbeats(observed, assignment));
    let are_all_in = |activities: &[Activity]| {
        !heartbeats.is_empty()
            && heartbeats.iter().all(|heartbeat| {
                heartbeat.is_some_and(|heartbeat| activities.contains(&heartbeat.activity))
            })
    };
    let is_running = are_all_in(&[Activity::Running, Activity::Completed]);
    let desired_replicas = accepted.map(|graph| graph.spec.workers.replicas as usize);
    let has_active_worker = (observed.pods.iter().filter_map(WorkerPod::get_heartbeat))
        .any(|heartbeat| heartbeat.activity != Activity::Idle);
    let is_stopped = desired_replicas == Some(0) && !has_active_worker;
    let assigned_generation = assignment.map(|assignment| assignment.revision.generation);
    let running_generation =
        assigned_generation.filter(|_| is_running || is_stopped).or(old.running_generation);

    let rejection = match &*observed.graph {
        Err(errors) => Some(("Invalid", errors.to_string())),
        Ok(_) => rejection.map(|message| ("Refused", message)),
    };
    let phase = match accepted {
        _ if observed.deleting_for.is_some() => Phase::Deleting,
        None if rejection.is_some() => Phase::Invalid,
        None => Phase::Pending,
        _ if running_generation.is_none()
            || (old.phase == Some(Phase::Pending) && !is_running && !is_stopped) =>
        {
            Phase::Pending
        }
        _ if desired_state.candidate.is_some() || running_generation != assigned_generation => {
            Phase::Rebalancing
        }
        _ if record.rescaling.is_some() => Phase::Rebalancing,
        _ if is_stopped => Phase::Stopped,
        _ if are_all_in(&[Activity::Completed]) => Phase::Completed,
        Some(graph) if is_running && graph.spec.suspended => Phase::Suspended,
        _ if is_running => Phase::Running,
        _ => Phase::Recovering,
    };
    let errors = collect_errors(observed);
    let workers = assignment.zip(accepted).filter(|_| is_running).map(|(assignment, graph)| {
        // The old replicas keep running while the autoscaler's new workers start.
        let old_plan = has_outdated_scale(assignment, graph).then(|| assignment.build_plan().ok());
        assignment
            .list_worker_statuses(old_plan.flatten().as_ref().map_or(graph, |plan| &plan.graph))
    });

    let accepted_condition = match (&rejection, &desired_state.candidate) {
        (Some((reason, message)), _) => {
            build_condition(observed, "Accepted", Some(false), reason, message)
        }
        (None, Some(_)) => {
            let message = "the spec is valid; workers are to check it against the stored state";
            build_condition(observed, "Accepted", None, "Vetting", message)
        }
        (None, None) => build_condition(observed, "Accepted", Some(true), "Valid", ""),
    };
    let (is_ready, ready_reason, ready_message) = match (rejection, phase) {
        (Some((reason, message)), _) => (false, reason.to_string(), message),
        (None, Phase::Running | Phase::Suspended | Phase::Completed)
            if running_generation == Some(observed.generation) =>
        {
            let workers = workers.as_deref().unwrap_or_default();
            let message = describe_workers(workers, desired_replicas.unwrap_or_default());
            (true, format!("{phase:?}"), message)
        }
        (None, Phase::Stopped) => (false, "Stopped".into(), "workers.replicas is 0".into()),
        (None, phase) => {
            let message = errors.clone().unwrap_or_else(|| "waiting for the workers".into());
            (false, format!("{phase:?}"), message)
        }
    };
    let mut conditions = vec![
        accepted_condition,
        build_condition(observed, "Ready", Some(is_ready), &ready_reason, &ready_message),
        match &errors {
            Some(errors) => build_condition(observed, "Degraded", Some(true), "Failing", errors),
            None => build_condition(observed, "Degraded", Some(false), "Healthy", ""),
        },
    ];
    if let Some(message) = assignment.and_then(|assignment| describe_fallback(observed, assignment))
    {
        conditions.push(build_condition(
            observed,
            HANDED_OVER_CONDITION,
            Some(false),
            FALLBACK_REASON,
            &message,
        ));
    }

    let graph = accepted.or((*observed.graph).as_ref().ok());
    let limiting_sink =
        graph.map(|graph| graph.find_at_least_once_component().map(|sink| sink.name.clone()));
    let coordinator = heartbeats.first().copied().flatten().filter(|_| is_running);
    let mut status = TopologyStatus {
        phase: Some(phase),
        observed_generation: Some(observed.generation),
        running_generation,
        conditions: Some(conditions),
        replicas: Some(members.len() as u32),
        selector: Some(objects::format_worker_selector(&observed.topology)),
        workers,
        autoscaling: record.autoscaling.clone(),
        store: graph.map(describe_store),
        last_checkpoint: old.last_checkpoint.clone(),
        event_time: old.event_time.clone(),
        restored_from: coordinator.map_or(old.restored_from, |heartbeat| heartbeat.restored_from),
        dead_letters: coordinator
            .and_then(|heartbeat| heartbeat.dead_letters.clone())
            .or(old.dead_letters.clone()),
        unpublished: find_unpublished_sinks(observed),
        guarantee: limiting_sink.as_ref().map(|sink| {
            if sink.is_some() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce }
        }),
        guarantee_limited_by: limiting_sink.flatten(),
    };
    let is_checkpoint_stale = old.last_checkpoint.as_ref().is_none_or(|last| {
        observed.now.as_second() - last.time.0.as_second() >= CHECKPOINT_REFRESH_SECONDS
    });
    if is_checkpoint_stale || status != *old {
        let reported =
            observed.pods.iter().filter_map(|pod| pod.get_heartbeat()?.checkpoint.clone());
        status.last_checkpoint =
            reported.chain(status.last_checkpoint).max_by_key(|checkpoint| checkpoint.number);
        status.event_time =
            coordinator.map_or(status.event_time, |heartbeat| heartbeat.event_time.clone());
    }
    status
}

/// Builds a condition whose status is `Unknown` if `value` is `None`.
fn build_condition(
    observed: &Observed,
    type_: &str,
    value: Option<bool>,
    reason: &str,
    message: &str,
) -> Condition {
    let status = value.map_or("Unknown", |value| if value { "True" } else { "False" });
    let unchanged = (observed.status.conditions.iter().flatten())
        .find(|old| old.type_ == type_ && old.status == status);
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: message[..message.floor_char_boundary(MAX_MESSAGE_LENGTH)].into(),
        observed_generation: Some(observed.generation),
        last_transition_time: unchanged
            .map_or(Time(observed.now), |old| old.last_transition_time.clone()),
    }
}

/// Returns the topology's distinct errors, one per line.
fn collect_errors(observed: &Observed) -> Option<String> {
    let LastOutcome { write_error, blocker } = &observed.last_outcome;
    let mut errors = Vec::new();
    errors.extend(write_error.as_ref().map(|error| error.message.clone()));
    errors.extend(observed.store_error.clone());
    errors.extend(blocker.as_ref().map(|blocker| blocker.message.clone()));
    errors.extend(find_unpublished_sinks(observed).map(|sinks| describe_unpublished(&sinks)));
    let active_pods = observed.pods.iter().filter(|pod| !pod.is_terminating);
    for pod in active_pods.clone() {
        let name = &pod.member.name;
        let Some(heartbeat) = pod.get_heartbeat() else {
            let timeout_error = (pod.age >= POD_START_TIMEOUT).then_some(
                "the pod sends no heartbeat; see its events for a missing volume, or its logs for API server errors and for jars that are not yet uploaded",
            );
            let error = pod.state.get_error().or(timeout_error);
            errors.extend(error.map(|error| format!("{name}: {error}")));
            continue;
        };
        let Heartbeat {
            transient_errors: problems,
            failure,
            unreachable_peers: unreachable,
            store_unreachable,
            ..
        } = heartbeat;
        errors.extend(failure.clone());
        errors.extend(problems.iter().map(|(subject, problem)| format!("{subject}: {problem}")));
        errors.extend(store_unreachable.then(|| format!("{name} cannot reach the store")));
        let peers = active_pods.clone().filter(|peer| unreachable.contains(&peer.member.id));
        errors.extend(peers.map(|peer| format!("{name} cannot reach {}", peer.member.name)));
    }
    let mut seen = BTreeSet::new();
    errors.retain(|error| seen.insert(error.clone()));
    (!errors.is_empty()).then(|| errors.join("\n"))
}

fn describe_workers(workers: &[WorkerStatus], desired_replicas: usize) -> String {
    let idle: Vec<_> = (workers.iter())
        .filter(|worker| worker.tasks.is_empty())
        .map(|worker| worker.name.as_str())
        .collect();
    let advice = format!(
        "; none is left for {}, so lower `workers.replicas` or raise a component's",
        idle.join(", ")
    );
    format!(
        "{} of {desired_replicas} workers have tasks{}",
        workers.len() - idle.len(),
        if idle.is_empty() { "" } else { &advice }
    )
}

fn describe_store(graph: &Graph) -> String {
    match graph.spec.state.url.as_deref() {
        None => "a volume, served by one pod: the topology waits while that pod's node is down",
        Some(url) if url.starts_with("file:") => "a directory that every worker must have mounted",
        Some(_) => "an object store: it survives the loss of any node",
    }
    .into()
}
