//! The template from which a topology's worker pods are built.

use std::collections::{BTreeMap, BTreeSet};

use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::protocol::pod::{BINARY_PATH, METRICS_PORT, PEER_PORT, get_config_map_name};
use gale_topology::spec::{Kind, Scheduling, Strategy, Workers};
use gale_topology::{Graph, artifact};
use k8s_openapi::api::core::v1::{
    Affinity, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, HTTPGetAction, Pod, PodSpec,
    Probe, TCPSocketAction, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::affinity::{build_exclusion_affinity, build_target_affinity};
use super::disk::add_disk;
use super::pod::{
    add_mesh_bypass, build_container, build_env_var, build_field_env_var, build_mount,
    build_pod_spec, merge_labels,
};
use super::rbac::format_account_name;
use super::store::format_state_url;
use super::{
    IGNORES_SLOTS_ANNOTATION, INSTALLER_CONTAINER, NODE_ANNOTATION, PINNED_ANNOTATION,
    TEMPLATE_LABEL, WORKER_COMPONENT, build_metadata,
};
use crate::schedule::{NodeBinding, NodeExclusion};
use crate::settings::Image;

/// The directory for the temporary files of child processes, and for what the installer copies.
const SCRATCH_DIRECTORY: &str = "/var/run/gale/tmp";
const SCRATCH_VOLUME: &str = "gale-scratch";
/// The path of the binary in a pod whose image has none.
const INSTALLED_BINARY: &str = "/var/run/gale/tmp/gale";
const ARTIFACT_DIRECTORY: &str = "/var/run/gale/tmp/artifacts";
const SCHEDULING_ANNOTATION: &str = "gale.dev/scheduling";
/// Without this, Cluster Autoscaler keeps the node of a pod that has a custom controller or an emptyDir.
const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Without this, Karpenter removes a pinned pod's node, because it does not read `matchFields`.
const DO_NOT_DISRUPT_ANNOTATION: &str = "karpenter.sh/do-not-disrupt";

/// The content and the number of the worker pods of one spec.
#[derive(Clone, Debug)]
pub struct WorkerTemplate {
    /// The hash of the pod's content. A pod with another hash must be replaced.
    pub hash: String,
    pub replicas: usize,
    pub scheduling: Scheduling,
    /// The nodes that each need one worker, because a component is pinned to them.
    pub pinned_nodes: Vec<String>,
    /// The ports of the `http` spouts.
    pub http_ports: Vec<u16>,
    topology_name: String,
    metadata: ObjectMeta,
    spec: PodSpec,
}

impl WorkerTemplate {
    pub fn new(topology: &TopologyIdentity, graph: &Graph, image: &Image) -> Self {
        let workers = &graph.spec.workers;
        let scheduling = graph.spec.scheduling.clone();
        let pinned_nodes: Vec<_> = (graph.get_pinned_nodes().into_iter())
            .filter(|_| scheduling.node.is_none())
            .map(String::from)
            .collect();
        let http_ports: Vec<_> = graph.iter_http_spouts().map(|spout| spout.port).collect();

        let mut annotations: BTreeMap<_, _> = workers.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("gale.dev/"));
        // Pods cannot move, so the scheduling settings are part of the hash.
        let scheduling_json = json!([scheduling, pinned_nodes]).to_string();
        annotations.insert(SCHEDULING_ANNOTATION.into(), scheduling_json);
        let mut metadata = build_metadata(topology, String::new(), WORKER_COMPONENT);
        metadata.annotations = Some(annotations);
        metadata.labels =
            metadata.labels.map(|labels| merge_labels(labels, workers.labels.as_ref()));

        let spec = build_worker_spec(topology, graph, &http_ports, image);
        let hash = compute_hash(&metadata, &spec);
        metadata.labels.get_or_insert_default().insert(TEMPLATE_LABEL.into(), hash.clone());
        WorkerTemplate {
            hash,
            replicas: workers.replicas as usize,
            scheduling,
            pinned_nodes,
            http_ports,
            topology_name: topology.name.clone(),
            metadata,
            spec,
        }
    }

    pub fn spec(&self) -> &PodSpec {
        &self.spec
    }

    /// Names are deterministic, so a create that is repeated because of a stale cache adds no second pod.
    pub fn format_pod_name(&self, ordinal: usize) -> String {
        format!("{}-{}-{ordinal}", self.topology_name, self.hash)
    }

    /// Builds a pod with an affinity to `node`. Unlike `nodeName`, that keeps the Kubernetes scheduler's
    /// checks.
    pub fn build_pod_for_node(&self, name: &str, node: &str, binding: NodeBinding) -> Pod {
        let is_pinned = binding == NodeBinding::Pinned;
        let mut pod = self.build_pod(name, Some(build_target_affinity(node, binding)), is_pinned);
        pod.annotations_mut().insert(NODE_ANNOTATION.into(), node.into());
        if is_pinned {
            pod.annotations_mut().insert(PINNED_ANNOTATION.into(), node.into());
        }
        pod
    }

    /// Builds a pod for which the operator has chosen no node. If no node has capacity, it stays Pending,
    /// so that an autoscaler adds one.
    pub fn build_pending_pod(&self, name: &str, exclusion: &NodeExclusion) -> Pod {
        let ignores_slots = self.scheduling.strategy == Strategy::Kubernetes;
        let mut pod =
            self.build_pod(name, build_exclusion_affinity(exclusion, ignores_slots), false);
        if ignores_slots {
            pod.annotations_mut().insert(IGNORES_SLOTS_ANNOTATION.into(), "true".into());
        }
        pod
    }

    /// What this adds is not in the hash, so a change to it replaces no running pod.
    fn build_pod(&self, name: &str, affinity: Option<Affinity>, is_pinned: bool) -> Pod {
        let mut metadata = ObjectMeta { name: Some(name.into()), ..self.metadata.clone() };
        let annotations = metadata.annotations.get_or_insert_default();
        add_mesh_bypass(annotations);
        let has_local_data = self.spec.volumes.iter().flatten().any(|volume| {
            volume.name != SCRATCH_VOLUME
                && (volume.empty_dir.is_some() || volume.host_path.is_some())
        });
        if is_pinned {
            annotations.entry(DO_NOT_DISRUPT_ANNOTATION.into()).or_insert("true".into());
        } else if !has_local_data {
            annotations.entry(SAFE_TO_EVICT_ANNOTATION.into()).or_insert("true".into());
        }
        let mut spec = PodSpec { affinity, ..self.spec.clone() };
        let has_scratch = spec.volumes.iter().flatten().any(|volume| volume.name == SCRATCH_VOLUME);
        add_disk(&mut spec.containers[0], has_scratch.then_some(SCRATCH_VOLUME));
        Pod { metadata, spec: Some(spec), status: None }
    }

    /// Returns whether a pod of this template fits in the slot that a pod of `other` frees.
    pub fn has_same_requirements(&self, other: &WorkerTemplate) -> bool {
        self.scheduling.node == other.scheduling.node
            && self.pinned_nodes == other.pinned_nodes
            && self.spec.containers[0].resources == other.spec.containers[0].resources
            && self.spec.node_selector == other.spec.node_selector
            && self.spec.tolerations == other.spec.tolerations
            && self.spec.priority_class_name == other.spec.priority_class_name
    }
}

/// Returns the hash of a pod's JSON. The JSON has the owner's uid, so a recreated topology gets other pod
/// names.
///
/// Running pods have this hash in their label, so a change to its input restarts every worker when the
/// operator is upgraded. In that input, the fields that are listed here are `null` when they are unset.
fn compute_hash(metadata: &ObjectMeta, spec: &PodSpec) -> String {
    let insert_nulls = |object: &mut Value, keys: &[&str]| {
        if let Value::Object(fields) = object {
            for &key in keys {
                fields.entry(key).or_insert(Value::Null);
            }
        }
    };
    let mut pod = json!(Pod { metadata: metadata.clone(), spec: Some(spec.clone()), status: None });
    let spec = &mut pod["spec"];
    insert_nulls(spec, &["imagePullSecrets", "nodeSelector", "priorityClassName", "tolerations"]);
    insert_nulls(&mut spec["containers"][0], &["envFrom", "imagePullPolicy", "readinessProbe"]);
    format!("{:08x}", xxh3_64(pod.to_string().as_bytes()) as u32)
}

fn build_worker_spec(
    topology: &TopologyIdentity,
    graph: &Graph,
    http_ports: &[u16],
    image: &Image,
) -> PodSpec {
    let workers = &graph.spec.workers;
    let needs_installer = workers.image.is_some() && !workers.image_has_gale;
    let has_child_processes = (graph.components.iter()).any(|component| {
        matches!(
            component.kind,
            Kind::ShellSpout(_) | Kind::ShellBolt(_) | Kind::PythonSpout(_) | Kind::PythonBolt(_)
        )
    });
    // `kubectl drain` needs an extra flag to evict a pod with an emptyDir, so one is added only if needed.
    let has_scratch = needs_installer || has_child_processes || graph.spec.java.is_some();
    let digests = artifact::list_digests(&graph.spec);

    let mut container = build_worker_container(workers, http_ports, image);
    let mut env = build_worker_env(topology, graph, has_scratch);
    if !digests.is_empty() {
        env.push(build_env_var(artifact::DIRECTORY_VARIABLE, ARTIFACT_DIRECTORY));
    }
    container.env = Some(env);
    if needs_installer {
        container.command = Some(vec![INSTALLED_BINARY.into(), "worker".into()]);
    }
    let mut volumes = workers.volumes.clone().unwrap_or_default();
    let mounts = container.volume_mounts.get_or_insert_default();
    if has_scratch {
        volumes.push(Volume {
            name: SCRATCH_VOLUME.into(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Volume::default()
        });
        mounts.push(build_mount(SCRATCH_VOLUME, SCRATCH_DIRECTORY));
    }
    mounts.extend(workers.volume_mounts.iter().flatten().cloned());

    let installer = if digests.is_empty() {
        needs_installer.then(|| build_installer(workers, image))
    } else {
        Some(add_artifact_download(build_installer(workers, image), &digests, &container))
    };
    let account_name =
        workers.service_account_name.clone().unwrap_or_else(|| format_account_name(topology));
    PodSpec {
        init_containers: installer.map(|installer| vec![installer]),
        service_account_name: Some(account_name),
        automount_service_account_token: Some(true),
        image_pull_secrets: workers.image_pull_secrets.clone(),
        node_selector: workers.node_selector.clone(),
        tolerations: workers.tolerations.clone(),
        priority_class_name: workers.priority_class_name.clone(),
        ..build_pod_spec(topology, container, volumes, image.user_id)
    }
}

fn build_worker_container(workers: &Workers, http_ports: &[u16], image: &Image) -> Container {
    let base = build_container("worker", image);
    let image_pull_policy = match workers.image_pull_policy {
        Some(policy) => json!(policy).as_str().map(String::from),
        None => workers.image.is_none().then(|| image.pull_policy.clone()),
    };
    let named_ports = [(Some("link"), PEER_PORT), (Some("metrics"), METRICS_PORT)];
    let ports = (named_ports.into_iter().chain(http_ports.iter().map(|&port| (None, port)))).map(
        |(name, port)| ContainerPort {
            name: name.map(String::from),
            container_port: port.into(),
            ..ContainerPort::default()
        },
    );
    let liveness_probe = Probe {
        http_get: Some(HTTPGetAction {
            path: Some("/healthz".into()),
            port: IntOrString::String("metrics".into()),
            ..HTTPGetAction::default()
        }),
        timeout_seconds: Some(5),
        ..Probe::default()
    };
    // The port opens with the pod's first run, so the Service excludes a standby worker.
    let readiness_probe = http_ports.first().map(|&port| Probe {
        tcp_socket: Some(TCPSocketAction { port: IntOrString::Int(port.into()), host: None }),
        period_seconds: Some(1),
        ..Probe::default()
    });
    Container {
        image: workers.image.clone().or(base.image),
        image_pull_policy,
        env_from: workers.env_from.clone(),
        ports: Some(ports.collect()),
        liveness_probe: Some(liveness_probe),
        readiness_probe,
        resources: workers.resources.clone().or(base.resources),
        ..base
    }
}

fn build_worker_env(topology: &TopologyIdentity, graph: &Graph, has_scratch: bool) -> Vec<EnvVar> {
    let mut env = graph.spec.workers.env.clone().unwrap_or_default();
    if has_scratch && !env.iter().any(|variable| variable.name == "TMPDIR") {
        env.push(build_env_var("TMPDIR", SCRATCH_DIRECTORY));
    }
    env.extend([
        build_field_env_var("GALE_POD_NAME", "metadata.name"),
        build_field_env_var("GALE_POD_UID", "metadata.uid"),
        build_field_env_var("GALE_POD_IP", "status.podIP"),
        build_env_var("GALE_CONFIG_MAP", &get_config_map_name(&topology.name)),
        build_env_var("GALE_STATE", &format_state_url(topology, &graph.spec.state)),
    ]);
    env
}

/// Builds the init container that copies the operator's `gale` binary to [`INSTALLED_BINARY`].
fn build_installer(workers: &Workers, image: &Image) -> Container {
    let base = build_container("install", image);
    Container {
        name: INSTALLER_CONTAINER.into(),
        command: Some(vec![BINARY_PATH.into(), "install".into(), INSTALLED_BINARY.into()]),
        volume_mounts: Some(vec![build_mount(SCRATCH_VOLUME, SCRATCH_DIRECTORY)]),
        // Init containers also count towards quotas and the pod's QoS class.
        resources: workers.resources.clone().or(base.resources),
        ..base
    }
}

/// Makes `installer` download the artifacts of `digests`, so that other artifacts give another template
/// hash. It needs the environment and the mounts of `worker`, which hold the store's credentials.
fn add_artifact_download(
    mut installer: Container,
    digests: &BTreeSet<&str>,
    worker: &Container,
) -> Container {
    installer.command.get_or_insert_default().extend(digests.iter().map(ToString::to_string));
    Container {
        env: worker.env.clone(),
        env_from: worker.env_from.clone(),
        volume_mounts: worker.volume_mounts.clone(),
        ..installer
    }
}
