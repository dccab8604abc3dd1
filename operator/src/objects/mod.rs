//! Pure builders for the Kubernetes objects of a topology.

mod affinity;
mod anchor;
mod disk;
mod network;
mod pod;
mod rbac;
mod store;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeMap;

use gale_topology::protocol::assignment::{CONFIG_MAP_KEY, DesiredState, TopologyIdentity};
use gale_topology::protocol::pod::{COMPONENT_LABEL, TOPOLOGY_LABEL, get_config_map_name};
use gale_topology::spec::Topology;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::ApiResource;
use serde_json::json;

pub use self::anchor::{
    build_anchor, format_anchor_name, format_anchor_selector, list_owner_uids,
    restore_topology_reference,
};
pub use self::network::{build_http_service, build_network_policy};
pub use self::rbac::{build_role, build_role_binding, build_service_account};
pub use self::store::{
    build_store_claim, build_store_service, build_store_stateful_set, format_claim_name,
};
pub use self::worker::WorkerTemplate;
use crate::model::OperatorRecord;

pub const FINALIZER: &str = "gale.dev/drain";
pub const TEMPLATE_LABEL: &str = "gale.dev/template";
/// The node that the operator has chosen. Without this annotation, Kubernetes chooses the node.
pub const NODE_ANNOTATION: &str = "gale.dev/node";
pub const PINNED_ANNOTATION: &str = "gale.dev/pinned";
/// Marks an unpinned pod of `strategy: kubernetes`.
pub const IGNORES_SLOTS_ANNOTATION: &str = "gale.dev/ignores-slots";
pub const STATE_URL_ANNOTATION: &str = "gale.dev/state-url";
/// The key of the [`OperatorRecord`] in the ConfigMap.
pub const RECORD_KEY: &str = "record.json";
pub const INSTALLER_CONTAINER: &str = "gale-install";
pub const WORKER_COMPONENT: &str = "worker";
pub const STORE_COMPONENT: &str = "store";

/// Topologies are read as dynamic objects, so that one that cannot be parsed does not block the others.
pub fn get_topology_resource() -> ApiResource {
    ApiResource::erase::<Topology>(&())
}

pub fn format_worker_selector(topology: &TopologyIdentity) -> String {
    format!("{TOPOLOGY_LABEL}={},{COMPONENT_LABEL}={WORKER_COMPONENT}", topology.name)
}

/// Builds the ConfigMap that workers watch. `resource_version` is that of the ConfigMap to replace.
pub fn build_config_map(
    topology: &TopologyIdentity,
    desired_state: &DesiredState,
    record: &OperatorRecord,
    resource_version: Option<&str>,
) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta {
            resource_version: resource_version.map(String::from),
            ..build_metadata(topology, get_config_map_name(&topology.name), WORKER_COMPONENT)
        },
        data: Some(BTreeMap::from([
            (CONFIG_MAP_KEY.into(), json!(desired_state).to_string()),
            (RECORD_KEY.into(), json!(record).to_string()),
        ])),
        ..ConfigMap::default()
    }
}

/// Builds the Secret for the topology's TLS keys, without its data.
pub fn build_tls_secret(topology: &TopologyIdentity) -> Secret {
    let metadata = build_metadata(topology, format_secret_name(topology), WORKER_COMPONENT);
    Secret { metadata, ..Secret::default() }
}

/// Builds the Lease to which the worker `pod_name` writes its heartbeats.
pub fn build_lease(topology: &TopologyIdentity, pod_name: &str) -> Lease {
    Lease { metadata: build_metadata(topology, pod_name.into(), WORKER_COMPONENT), spec: None }
}

fn format_secret_name(topology: &TopologyIdentity) -> String {
    format!("{}-gale-tls", topology.name)
}

fn build_labels(topology: &TopologyIdentity, component: &str) -> BTreeMap<String, String> {
    BTreeMap::from([
        (TOPOLOGY_LABEL.into(), topology.name.clone()),
        (COMPONENT_LABEL.into(), component.into()),
        ("app.kubernetes.io/name".into(), "gale".into()),
    ])
}

pub fn build_topology_reference(name: &str, uid: &str) -> OwnerReference {
    let resource = get_topology_resource();
    OwnerReference {
        api_version: resource.api_version,
        kind: resource.kind,
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

/// Builds the metadata of an object that `topology` owns.
fn build_metadata(topology: &TopologyIdentity, name: String, component: &str) -> ObjectMeta {
    let owner = build_topology_reference(&topology.name, &topology.uid);
    ObjectMeta {
        name: Some(name),
        namespace: Some(topology.namespace.clone()),
        labels: Some(build_labels(topology, component)),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    }
}
