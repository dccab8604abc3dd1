//! Decides which pods to create and which to delete.

use std::time::Duration;

use gale_topology::protocol::assignment::Assignment;

use crate::model::{Observed, PodState, WorkerPod};
use crate::objects::WorkerTemplate;

/// A terminated pod is kept until this age, so that its error is visible and it is not recreated in a loop.
const MIN_POD_LIFETIME: Duration = Duration::from_secs(15);

pub struct NewPod {
    pub name: String,
    /// An index into [`super::Decision::templates`].
    pub template_index: usize,
    pub pinned_node: Option<String>,
}

pub(super) struct PodPlan<'a> {
    pub templates: Vec<WorkerTemplate>,
    pub pods_to_create: Vec<NewPod>,
    pub pods_to_delete: Vec<&'a WorkerPod>,
}

fn is_lost(pod: &WorkerPod) -> bool {
    match pod.state {
        PodState::Terminated(_) => pod.age >= MIN_POD_LIFETIME,
        PodState::NeedsRescheduling(_) | PodState::Unresponsive => true,
        PodState::NoCapacity(_) | PodState::Down(_) | PodState::Live(_) => false,
    }
}

/// Plans the pods of the `running` template and of the `candidate`.
///
/// A deleted worker exists until it has handed over its tasks, and a lost one may exist forever, so the
/// plan never waits for a pod to disappear.
pub(super) fn plan_pods<'a>(
    observed: &'a Observed,
    mut running: Option<WorkerTemplate>,
    mut candidate: Option<WorkerTemplate>,
    assignment: Option<&Assignment>,
) -> PodPlan<'a> {
    let active_pods = observed.pods.iter().filter(|pod| !pod.is_terminating);
    let is_quota_exceeded =
        observed.last_outcome.write_error.as_ref().is_some_and(|error| error.is_quota_exceeded);
    let list_pods = |template: &WorkerTemplate| {
        (active_pods.clone())
            .filter(|pod| pod.template_hash == template.hash && !is_lost(pod))
            .collect::<Vec<_>>()
    };
    let is_member = |pod: &WorkerPod| {
        assignment.is_some_and(|assignment| assignment.members.contains(&pod.member))
    };

    let mut is_freeing_capacity = false;
    if let (Some(old), Some(new)) = (&mut running, &candidate) {
        if old.hash == new.hash {
            old.replicas = old.replicas.max(new.replicas);
            candidate = None;
        } else if (is_quota_exceeded || !list_pods(new).is_empty())
            && list_pods(new).iter().all(|pod| matches!(pod.state, PodState::NoCapacity(_)))
        {
            // Old pods are deleted one at a time, until a new one fits.
            let has_terminating_pod =
                observed.pods.iter().any(|pod| pod.is_terminating && !is_lost(pod));
            // Pods with other requirements may never fit, so enough old pods stay to run the topology.
            let min_replicas = if old.has_same_requirements(new) {
                0
            } else {
                old.pinned_nodes.len().max(1).min(old.replicas)
            };
            let remaining = list_pods(old).len().saturating_sub(usize::from(!has_terminating_pod));
            old.replicas = remaining.max(min_replicas);
            is_freeing_capacity = true;
        }
    }

    let templates: Vec<_> = running.into_iter().chain(candidate).collect();
    let mut pods_to_create = Vec::new();
    let mut retained = Vec::new();
    // The candidate's pods are scheduled first.
    for (template_index, template) in templates.iter().enumerate().rev() {
        let mut pods = list_pods(template);
        pods.sort_by_key(|pod| {
            (pod.pinned_node.is_none(), !is_member(pod), pod.get_heartbeat().is_none())
        });
        let names = (0..).map(|ordinal| template.format_pod_name(ordinal));
        let unused_names = names.filter(|name| {
            !observed.conflicting_pod_names.contains(name)
                && !observed.pods.iter().any(|pod| pod.member.name == *name)
        });
        let mut missing_pins: Vec<_> = (template.pinned_nodes.iter())
            .filter(|node| !pods.iter().any(|pod| pod.pinned_node.as_ref() == Some(node)))
            .cloned()
            .collect();
        // A missing pinned worker replaces an unpinned one.
        let pinned_count = pods.iter().filter(|pod| pod.pinned_node.is_some()).count();
        missing_pins.truncate(template.replicas.saturating_sub(pinned_count));
        pods.truncate(template.replicas.saturating_sub(missing_pins.len()));
        let new_pods = unused_names.take(template.replicas - pods.len()).map(|name| NewPod {
            name,
            template_index,
            pinned_node: missing_pins.pop().or(template.scheduling.node.clone()),
        });
        pods_to_create.extend(new_pods);
        retained.extend(pods.into_iter().map(|pod| &pod.member));
    }
    // Only a worker that has completed a stop can report its unpublished output.
    let stop =
        assignment.filter(|assignment| assignment.members.is_empty() && !is_freeing_capacity);
    let is_stopping = |pod: &WorkerPod| {
        stop.zip(pod.get_heartbeat())
            .is_some_and(|(stop, heartbeat)| heartbeat.assignment < stop.number)
    };
    let pods_to_delete = active_pods
        .filter(|pod| {
            !retained.contains(&&pod.member)
                && !is_stopping(pod)
                && (is_lost(pod) || is_freeing_capacity || !is_member(pod))
        })
        .collect();
    PodPlan { templates, pods_to_create, pods_to_delete }
}
