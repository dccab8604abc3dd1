//! The labels, names and ports of a topology's pods, which the operator and the CLI share.

/// The label whose value is the name of the topology that an object belongs to.
pub const TOPOLOGY_LABEL: &str = "gale.dev/topology";
/// The label whose value is the role of a pod, such as worker or store.
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// The annotation that sets the log level: on a Topology for its workers, and on the leader's Lease
/// for the operator. It is not part of the spec, so changing it does not restart the run.
pub const LOG_LEVEL_ANNOTATION: &str = "gale.dev/log-level";
/// The name of the container that runs Gale. A service mesh may add other containers to the pod.
pub const CONTAINER_NAME: &str = "gale";
/// The path of the binary in an image that contains Gale.
pub const BINARY_PATH: &str = "/bin/gale";
/// The directory under which a worker keeps the state that exceeds its memory budget. Its parent is
/// writable by every user in Gale's image and in the usual base images.
pub const DISK_DIRECTORY: &str = "/var/tmp/gale";

/// The port on which workers accept connections from peers, and the store from workers.
pub const PEER_PORT: u16 = 6700;
/// The port on which a worker serves metrics at its pod address, and CLI requests at its loopback
/// address.
pub const METRICS_PORT: u16 = 9090;

/// Returns the name of the ConfigMap that holds the [`crate::protocol::assignment::DesiredState`]
/// of `topology`.
pub fn get_config_map_name(topology: &str) -> String {
    format!("{topology}-assignment")
}
