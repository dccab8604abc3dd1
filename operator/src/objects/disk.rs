//! The local disk on which a worker keeps the state that exceeds its memory budget.

use gale_topology::protocol::pod::DISK_DIRECTORY;
use k8s_openapi::api::core::v1::{Container, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::pod::build_mount;

const STORAGE_RESOURCE: &str = "ephemeral-storage";
/// There is no default limit, because the kubelet evicts a pod that exceeds one.
const DEFAULT_STORAGE_REQUEST: &str = "1Gi";

/// Makes [`DISK_DIRECTORY`] writable in the worker's `container`, unless the user has mounted a volume there.
///
/// `scratch_volume` is the pod's emptyDir, if it has one anyway. Its files survive a restart of the container.
/// Other pods use the container's writable layer, which does not. They cannot have an emptyDir, since
/// `kubectl drain` refuses every pod with one unless it has `--delete-emptydir-data`. A generic ephemeral
/// volume would need a default StorageClass, and the `restricted` security level forbids a hostPath.
pub(super) fn add_disk(container: &mut Container, scratch_volume: Option<&str>) {
    let mounts = container.volume_mounts.get_or_insert_default();
    if mounts.iter().any(|mount| mount.mount_path.trim_end_matches('/') == DISK_DIRECTORY) {
        return;
    }
    match scratch_volume {
        Some(volume) => mounts.push(VolumeMount {
            sub_path: Some("gale-disk".into()),
            ..build_mount(volume, DISK_DIRECTORY)
        }),
        // The worker is not root and has no capabilities, so the image's file modes still protect the rest.
        None => {
            container.security_context.get_or_insert_default().read_only_root_filesystem =
                Some(false)
        }
    }
    // Both count as ephemeral storage. A limit without a request is also the request.
    let resources = container.resources.get_or_insert_default();
    if !resources.limits.as_ref().is_some_and(|limits| limits.contains_key(STORAGE_RESOURCE)) {
        (resources.requests.get_or_insert_default().entry(STORAGE_RESOURCE.into()))
            .or_insert_with(|| Quantity(DEFAULT_STORAGE_REQUEST.into()));
    }
}
