mod autoscaling;

use std::sync::Arc;
use std::time::Instant;

use gale_topology::protocol::assignment::{Assignment, Member, TopologyIdentity};
use gale_topology::protocol::heartbeat::{Activity, Heartbeat};
use gale_topology::status::Phase;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::deletion::DRAIN_TIMEOUT;
use super::validation::MAX_SPECS_SIZE;
use super::*;
use crate::model::LastOutcome;
use crate::objects::NODE_ANNOTATION;
use crate::schedule::{
    NodeInfo, PodInfo, PodRequirements, Resources, SLOTS_LABEL, SchedulerCache, WorkerInfo,
};

/// A cluster that applies each decision, and whose workers follow the desired state immediately.
struct FakeCluster {
    observed: Observed,
    image: Image,
    created_count: usize,
    /// The reason for which workers reject a candidate, if they do.
    rejection: Option<String>,
    /// The number of pods that fit.
    capacity: usize,
    spout: Value,
}

impl FakeCluster {
    fn start(workers: u32) -> Self {
        let observed = Observed {
            log_level: None,
            now: jiff::Timestamp::UNIX_EPOCH,
            topology: TopologyIdentity { name: "words".into(), ..TopologyIdentity::default() },
            default_state_url: None,
            generation: 0,
            graph: Arc::new(Graph::from_json(&Value::Null)),
            status: TopologyStatus::default(),
            has_finalizer: true,
            deleting_for: None,
            deletes_state: false,
            has_object_store: false,
            record: OperatorRecord::default(),
            accepted_graph: None,
            desired_state: None,
            config_map_version: None,
            pods: Vec::new(),
            lease_names: Vec::new(),
            conflicting_pod_names: Vec::new(),
            store_error: None,
            last_outcome: LastOutcome::default(),
            rates: Default::default(),
            scaling: Default::default(),
        };
        let mut cluster = FakeCluster {
            observed,
            image: Image::default(),
            created_count: 0,
            rejection: None,
            capacity: usize::MAX,
            spout: json!({"generate": {}}),
        };
        cluster.update_spec(json!({"replicas": workers}));
        cluster.run_to_convergence();
        cluster
    }

    fn update_spec(&mut self, workers: Value) {
        self.observed.generation += 1;
        let spec = json!({"workers": workers, "spouts": {"numbers": self.spout}});
        self.observed.graph = Arc::new(Graph::from_json(&spec));
    }

    /// Runs one reconcile, and returns whether it removes the finalizer.
    fn reconcile(&mut self) -> bool {
        let Decision {
            record,
            desired_state,
            templates,
            pods_to_create,
            pods_to_delete,
            status,
            finalization,
            ..
        } = decide(&self.observed, &self.image);
        let deleted: Vec<_> = pods_to_delete.iter().map(|pod| pod.member.clone()).collect();
        let observed = &mut self.observed;
        for pod in &mut observed.pods {
            pod.is_terminating |= deleted.contains(&pod.member);
        }
        for NewPod { name, template_index, pinned_node } in pods_to_create {
            self.created_count += 1;
            let member = Member {
                name,
                id: self.created_count.to_string(),
                address: String::new(),
                node: pinned_node.clone(),
            };
            observed.pods.push(WorkerPod {
                member,
                template_hash: templates[template_index].hash.clone(),
                pinned_node,
                target_node: None,
                ignores_slots: false,
                scheduling_error: None,
                requirements: None,
                age: Duration::ZERO,
                heartbeat_ttl: Duration::ZERO,
                is_terminating: false,
                state: PodState::Down(None),
            });
        }
        observed.accepted_graph =
            record.accepted.as_ref().map(|accepted| Arc::new(Graph::from_json(&accepted.spec)));
        observed.record = record;
        observed.desired_state = Some(desired_state);
        observed.status = status;
        finalization.is_some()
    }

    fn step_workers(&mut self) {
        let desired_state = self.observed.desired_state.clone().unwrap();
        self.observed.pods.retain(|pod| !pod.is_terminating || pod.state == PodState::Unresponsive);
        for (index, pod) in self.observed.pods.iter_mut().enumerate() {
            if matches!(pod.state, PodState::Down(None) | PodState::NoCapacity(_)) {
                pod.state = if index < self.capacity {
                    PodState::Live(Box::default())
                } else {
                    PodState::NoCapacity("full".into())
                };
            }
            if let PodState::Live(heartbeat) = &mut pod.state {
                heartbeat.validation_result = desired_state.candidate.as_ref().map(|c| {
                    ValidationResult { generation: c.generation, error: self.rejection.clone() }
                });
                if let Some(assignment) = &desired_state.assignment {
                    heartbeat.assignment = assignment.number;
                    heartbeat.activity = assignment
                        .find_member_index(&pod.member.id)
                        .map_or(Activity::Idle, |_| Activity::Running);
                }
            }
        }
    }

    /// Reconciles until the state converges, and returns the members of each new assignment.
    fn run_to_convergence(&mut self) -> Vec<String> {
        let mut seen = Vec::new();
        let mut last = self.get_assignment();
        for _ in 0..20 {
            self.reconcile();
            let assignment = self.get_assignment();
            if assignment != last {
                seen.extend(
                    assignment
                        .iter()
                        .map(|a| a.members.iter().map(|m| &*m.id).collect::<Vec<_>>().join(" ")),
                );
            }
            last = assignment;
            self.step_workers();
        }
        seen
    }

    fn get_assignment(&self) -> Option<Assignment> {
        self.observed.desired_state.clone()?.assignment
    }

    fn get_heartbeat_mut(&mut self, index: usize) -> &mut Heartbeat {
        let PodState::Live(heartbeat) = &mut self.observed.pods[index].state else {
            panic!("pod {index} is not live")
        };
        heartbeat
    }

    /// Returns the phase, the reasons of `Accepted` and `Ready`, and the number of pods.
    fn summarize_status(&self) -> String {
        let status = &self.observed.status;
        let pod_count = self.observed.pods.len();
        let conditions = status.conditions.as_ref().unwrap();
        format!(
            "{:?} {} {} {pod_count}",
            status.phase.unwrap(),
            conditions[0].reason,
            conditions[1].reason
        )
    }
}

#[test]
fn scaling_and_a_new_image_each_take_one_handover() {
    let mut cluster = FakeCluster::start(2);
    for (workers, members, summary) in [
        (json!({"replicas": 4}), "1 2 3 4", "Running Valid Running 4"),
        (json!({"replicas": 1}), "1", "Running Valid Running 1"),
        (json!({"replicas": 2, "image": "new"}), "5 6", "Running Valid Running 2"),
        (json!({"replicas": 0}), "", "Stopped Valid Stopped 0"),
    ] {
        cluster.update_spec(workers);
        assert_eq!(
            (cluster.run_to_convergence(), cluster.summarize_status()),
            (vec![members.into()], summary.into())
        );
    }
}

#[test]
fn a_converged_topology_needs_no_writes() {
    let mut cluster = FakeCluster::start(2);
    let before = (
        cluster.observed.desired_state.clone(),
        cluster.observed.status.clone(),
        cluster.observed.record.clone(),
    );
    cluster.observed.now += Duration::from_secs(3600);
    cluster.reconcile();
    assert_eq!(
        (cluster.observed.desired_state, cluster.observed.status, cluster.observed.record),
        before
    );
}

#[test]
fn the_old_generation_keeps_running_and_is_repaired_while_a_new_one_is_rejected() {
    for (workers, rejection, reason) in [
        (json!({"replicas": -1}), None, "Invalid"),
        (json!({"image": "new"}), Some("no".into()), "Refused"),
        (json!({"env": [{"name": "LARGE", "value": "x".repeat(MAX_SPECS_SIZE)}]}), None, "Refused"),
        // This spec alone would fit.
        (
            json!({"replicas": 1024, "env": [{"name": "LARGE", "value": "x".repeat(MAX_SPECS_SIZE / 2)}]}),
            None,
            "Refused",
        ),
    ] {
        let mut cluster = FakeCluster::start(2);
        cluster.rejection = rejection;
        cluster.update_spec(workers);
        assert_eq!(
            (cluster.run_to_convergence(), cluster.summarize_status()),
            (vec![], format!("Running {reason} {reason} 2"))
        );
        cluster.observed.pods.pop();
        assert_eq!(cluster.run_to_convergence().len(), 2);
        assert_eq!(
            (cluster.observed.status.replicas, cluster.observed.status.running_generation),
            (Some(2), Some(1))
        );
    }
}

#[test]
fn a_lost_workers_tasks_go_to_the_survivors_until_its_replacement_is_up() {
    let mut cluster = FakeCluster::start(3);
    cluster.observed.pods[0].state = PodState::Unresponsive;
    assert_eq!(cluster.run_to_convergence(), ["2 3", "2 3 4"]);
    assert!(cluster.observed.pods[0].is_terminating);
}

#[test]
fn a_single_worker_that_crashes_stays_assigned() {
    let mut cluster = FakeCluster::start(1);
    cluster.observed.pods[0].state = PodState::Down(Some("it exited".into()));
    assert_eq!(
        (cluster.run_to_convergence(), cluster.observed.status.phase),
        (vec![], Some(Phase::Recovering))
    );
}

#[test]
fn one_side_of_a_partition_is_excluded_until_it_heals() {
    let mut cluster = FakeCluster::start(3);
    cluster.get_heartbeat_mut(0).unreachable_peers = vec!["2".into()];
    cluster.get_heartbeat_mut(1).unreachable_peers = vec!["1".into()];
    assert_eq!(cluster.run_to_convergence(), ["1 3"]);
    cluster.get_heartbeat_mut(0).unreachable_peers.clear();
    assert_eq!(cluster.run_to_convergence(), [""; 0]);
    cluster.get_heartbeat_mut(1).unreachable_peers.clear();
    assert_eq!(cluster.run_to_convergence(), ["1 3 2"]);
}

#[test]
fn without_spare_capacity_old_pods_are_deleted_first() {
    let mut cluster = FakeCluster::start(2);
    cluster.capacity = 2;
    cluster.update_spec(json!({"replicas": 2, "image": "new"}));
    assert_eq!(cluster.run_to_convergence().last().unwrap(), "3 4");
    assert_eq!(cluster.summarize_status(), "Running Valid Running 2");
}

#[test]
fn a_new_operator_image_is_rolled_out_like_a_change_of_spec() {
    let mut cluster = FakeCluster::start(2);
    cluster.image.name = "new".into();
    assert_eq!(
        (cluster.run_to_convergence(), cluster.summarize_status()),
        (vec!["3 4".into()], "Running Valid Running 2".into())
    );
}

#[test]
fn pods_that_can_never_fit_do_not_stop_the_topology() {
    let mut cluster = FakeCluster::start(2);
    cluster.capacity = 0;
    cluster.update_spec(json!({"replicas": 2, "resources": {"requests": {"cpu": 500}}}));
    assert_eq!(cluster.run_to_convergence(), ["1"]);
}

#[test]
fn deletion_waits_for_the_drain_but_only_until_the_timeout() {
    for workers_drain in [true, false] {
        let mut cluster = FakeCluster::start(2);
        cluster.observed.deleting_for = Some(Duration::ZERO);
        assert!(!cluster.reconcile() && !cluster.reconcile());
        match workers_drain {
            true => cluster.step_workers(),
            false => cluster.observed.deleting_for = Some(DRAIN_TIMEOUT),
        }
        assert!(cluster.reconcile());
        let fallback = cluster.observed.status.find_condition("HandedOver");
        assert_eq!(fallback.is_none(), workers_drain);
    }
}

#[test]
fn deletion_warns_of_the_slot_of_a_postgres_spout() {
    let tables = json!([{"name": "orders", "fields": ["id"], "key": ["id"]}]);
    let postgres = json!({"url": "postgres://db/shop", "slot": "mirror", "tables": tables});
    for (spout, expected_count) in
        [(json!({"generate": {}}), 0), (json!({"postgres": postgres}), 1)]
    {
        let mut cluster = FakeCluster::start(1);
        cluster.spout = spout;
        cluster.update_spec(json!({"replicas": 1}));
        cluster.run_to_convergence();
        cluster.observed.deleting_for = Some(DRAIN_TIMEOUT);
        let warnings =
            decide(&cluster.observed, &cluster.image).finalization.unwrap().slot_warnings;
        assert_eq!(warnings.len(), expected_count);
        assert!(warnings.iter().all(|text| text.contains("pg_drop_replication_slot('mirror')")));
    }
}

#[test]
fn a_pinned_component_gets_a_worker_on_its_node_and_waits_for_it() {
    let mut cluster = FakeCluster::start(2);
    cluster.spout["node"] = "edge".into();
    cluster.update_spec(json!({"replicas": 2}));
    assert_eq!(cluster.run_to_convergence(), ["3 4"]);
    let ready = &cluster.observed.status.conditions.as_ref().unwrap()[1].message;
    assert!(ready.starts_with("1 of 2 workers have tasks; none is left for words-"), "{ready}");
    cluster.observed.pods[0].state = PodState::Unresponsive;
    assert_eq!(cluster.run_to_convergence(), ["4 5"]);
    assert_eq!(cluster.get_assignment().unwrap().placement.0["numbers"], [1, 1]);
}

fn build_scheduler_cache(nodes: &[(&str, u32)]) -> SchedulerCache {
    let mut cache = SchedulerCache::default();
    for (name, slots) in nodes {
        let node = NodeInfo {
            labels: [(SLOTS_LABEL.into(), slots.to_string())].into(),
            allocatable: Resources([2000, 1 << 30, 110]),
            ..NodeInfo::default()
        };
        cache.update_node(name.to_string(), Some(node));
    }
    cache
}

/// Places one new pod for each of `pinned_nodes`, with the template of a running topology.
fn place_new_pods(
    cache: &mut SchedulerCache,
    rejected_nodes: &RejectedNodes,
    pinned_nodes: &[Option<&str>],
) -> placement::BatchPlacement {
    let FakeCluster { observed, image, .. } = FakeCluster::start(1);
    let template = &decide(&observed, &image).templates[0];
    let pods = pinned_nodes.iter().enumerate().map(|(index, node)| NewPod {
        name: format!("new-{index}"),
        template_index: 0,
        pinned_node: node.map(String::from),
    });
    let pods: Vec<_> = pods.collect();
    let batch = PodBatch { template, pods: &pods, priority: 0, is_newest_template: true };
    place_pods(&observed, &batch, rejected_nodes, cache, Instant::now())
}

fn list_target_nodes(placement: &placement::BatchPlacement) -> Vec<&str> {
    let nodes = placement.pods.iter().map(|pod| pod.annotations().get(NODE_ANNOTATION));
    nodes.map(|node| node.map_or("pending", String::as_str)).collect()
}

#[test]
fn a_reserved_slot_is_not_given_out_twice() {
    let mut cache = build_scheduler_cache(&[("a", 1)]);
    for expected in [&["a", "pending"][..], &["pending"]] {
        let placement = place_new_pods(&mut cache, &RejectedNodes::default(), &[None, None]);
        assert_eq!(list_target_nodes(&placement), expected);
    }
}

#[test]
fn a_pinned_pod_preempts_another_topology_and_is_created_once_the_victim_is_gone() {
    let mut cache = build_scheduler_cache(&[("a", 1)]);
    let victim = ("other".to_string(), "victim".to_string());
    let worker = WorkerInfo { uid: "1".into(), topology_uid: "2".into(), ..WorkerInfo::default() };
    let pod = PodInfo {
        node: "a".into(),
        resources: Resources::default(),
        is_terminating: false,
        worker: Some(worker.clone()),
    };
    cache.update_pod(victim.clone(), Some(pod));
    let placement = place_new_pods(&mut cache, &RejectedNodes::default(), &[Some("a")]);
    assert!(placement.pods.is_empty() && placement.blocker.unwrap().is_transient);
    assert_eq!(placement.preemption.unwrap().victims, [(victim.clone(), worker)]);

    assert!(cache.remove_pod(&victim));
    let placement = place_new_pods(&mut cache, &RejectedNodes::default(), &[Some("a")]);
    assert_eq!(list_target_nodes(&placement), ["a"]);
}

#[test]
fn a_pod_whose_node_kubernetes_rejects_is_rescheduled_to_another() {
    let mut cache = build_scheduler_cache(&[("a", 6), ("b", 1)]);
    let mut rejected_nodes = RejectedNodes::default();
    let mut pods = FakeCluster::start(1).observed.pods;
    pods[0].target_node = Some("a".into());
    pods[0].scheduling_error = Some("volume node affinity conflict".into());
    mark_pods_for_rescheduling(&mut pods, &cache, &mut rejected_nodes, Instant::now());
    assert!(matches!(pods[0].state, PodState::NeedsRescheduling(_)));
    assert_eq!(list_target_nodes(&place_new_pods(&mut cache, &rejected_nodes, &[None])), ["b"]);
}

#[test]
fn only_as_many_pending_pods_are_rescheduled_as_slots_are_free() {
    let cache = build_scheduler_cache(&[("a", 1)]);
    let mut pods = FakeCluster::start(2).observed.pods;
    for pod in &mut pods {
        pod.scheduling_error = Some("no node matches the affinity".into());
        pod.requirements = Some(PodRequirements::default());
    }
    mark_pods_for_rescheduling(&mut pods, &cache, &mut RejectedNodes::default(), Instant::now());
    assert!(matches!(pods[0].state, PodState::NeedsRescheduling(_)));
    assert!(matches!(pods[1].state, PodState::NoCapacity(_)));
}
