//! The Services and the NetworkPolicy of a topology.

use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::protocol::pod::{PEER_PORT, TOPOLOGY_LABEL};
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{WORKER_COMPONENT, build_labels, build_metadata};

/// Builds a Service that selects the pods of `component`, with a port for each name and number.
pub(super) fn build_service(
    topology: &TopologyIdentity,
    name: String,
    component: &str,
    ports: impl IntoIterator<Item = (String, u16)>,
) -> Service {
    let ports = ports.into_iter().map(|(name, port)| ServicePort {
        name: Some(name),
        port: port.into(),
        ..ServicePort::default()
    });
    Service {
        metadata: build_metadata(topology, name, component),
        spec: Some(ServiceSpec {
            selector: Some(build_labels(topology, component)),
            ports: Some(ports.collect()),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

/// Builds the Service for the `ports` of the topology's `http` spouts.
pub fn build_http_service(topology: &TopologyIdentity, ports: &[u16]) -> Service {
    let ports = ports.iter().map(|&port| (format!("http-{port}"), port));
    build_service(topology, format!("{}-http", topology.name), WORKER_COMPONENT, ports)
}

/// Builds a policy that admits only the topology's own pods. Policies are additive, so a wider rule would
/// let anyone who can create a Topology open a port in an isolated namespace.
pub fn build_network_policy(topology: &TopologyIdentity) -> NetworkPolicy {
    let selector = LabelSelector {
        match_labels: Some([(TOPOLOGY_LABEL.into(), topology.name.clone())].into()),
        match_expressions: None,
    };
    let peer =
        NetworkPolicyPeer { pod_selector: Some(selector.clone()), ..NetworkPolicyPeer::default() };
    let port = NetworkPolicyPort {
        port: Some(IntOrString::Int(PEER_PORT.into())),
        ..NetworkPolicyPort::default()
    };
    let rule = NetworkPolicyIngressRule { from: Some(vec![peer]), ports: Some(vec![port]) };
    NetworkPolicy {
        metadata: build_metadata(topology, format!("{}-gale", topology.name), WORKER_COMPONENT),
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(selector),
            policy_types: Some(vec!["Ingress".into()]),
            ingress: Some(vec![rule]),
            egress: None,
        }),
    }
}
