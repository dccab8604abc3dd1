//! The service account of a topology's workers, and its permissions.

use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::protocol::pod::get_config_map_name;
use k8s_openapi::Resource;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};

use super::{WORKER_COMPONENT, WorkerTemplate, build_metadata};

/// Returns the name of the default ServiceAccount, which is also that of the Role and the RoleBinding.
pub(super) fn format_account_name(topology: &TopologyIdentity) -> String {
    format!("{}-worker", topology.name)
}

pub fn build_service_account(topology: &TopologyIdentity) -> ServiceAccount {
    let metadata = build_metadata(topology, format_account_name(topology), WORKER_COMPONENT);
    ServiceAccount { metadata, ..ServiceAccount::default() }
}

/// Builds a Role that permits only watching the topology's ConfigMap and renewing the Leases of `pod_names`.
pub fn build_role(topology: &TopologyIdentity, pod_names: &[&str]) -> Role {
    let mut rules =
        vec![build_rule::<ConfigMap>(&[&get_config_map_name(&topology.name)], &["list", "watch"])];
    // A rule without resource names would apply to all Leases.
    if !pod_names.is_empty() {
        rules.push(build_rule::<Lease>(pod_names, &["patch"]));
    }
    let metadata = build_metadata(topology, format_account_name(topology), WORKER_COMPONENT);
    Role { metadata, rules: Some(rules) }
}

fn build_rule<K: Resource>(resource_names: &[&str], verbs: &[&str]) -> PolicyRule {
    let to_strings = |items: &[&str]| items.iter().map(|item| item.to_string()).collect();
    PolicyRule {
        api_groups: Some(vec![K::GROUP.into()]),
        resources: Some(vec![K::URL_PATH_SEGMENT.into()]),
        resource_names: Some(to_strings(resource_names)),
        verbs: to_strings(verbs),
        non_resource_urls: None,
    }
}

/// Builds the RoleBinding that grants the Role to the service account of each of `templates`.
pub fn build_role_binding(
    topology: &TopologyIdentity,
    templates: &[WorkerTemplate],
) -> RoleBinding {
    let name = format_account_name(topology);
    let subjects = templates.iter().map(|template| Subject {
        kind: ServiceAccount::KIND.into(),
        name: template.spec().service_account_name.clone().unwrap_or_default(),
        namespace: Some(topology.namespace.clone()),
        api_group: None,
    });
    RoleBinding {
        metadata: build_metadata(topology, name.clone(), WORKER_COMPONENT),
        role_ref: RoleRef { api_group: Role::GROUP.into(), kind: Role::KIND.into(), name },
        subjects: Some(subjects.collect()),
    }
}
