//! Runs a `gale` command in one of a topology's pods, because only they can reach its store.

use anyhow::{Context, Result, bail};
use gale_topology::protocol::pod::{COMPONENT_LABEL, CONTAINER_NAME};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::AttachParams;
use tokio::io::{AsyncBufRead, AsyncWrite, BufReader};

use crate::backend::cluster::{ClusterBackend, PodFilter};
use crate::backend::model::Topology;

/// The standard input of the command in the pod.
pub type PodInput<'a> = &'a mut (dyn AsyncWrite + Unpin);
/// The standard output of the command in the pod.
pub type PodOutput<'a> = &'a mut (dyn AsyncBufRead + Unpin);

/// Returns the running store pod, if any, followed by the running workers. The list is never empty.
pub async fn list_running_pods(cluster: &ClusterBackend, topology: &Topology) -> Result<Vec<Pod>> {
    let mut pods = cluster.list_pods(&topology.id, PodFilter::WorkersAndStore).await?;
    pods.retain(|pod| {
        pod.metadata.deletion_timestamp.is_none()
            && pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
    });
    anyhow::ensure!(!pods.is_empty(), "no pod of the topology `{}` is running", topology.id.name);
    pods.sort_by_key(is_worker);
    Ok(pods)
}

pub fn is_worker(pod: &Pod) -> bool {
    pod.labels().get(COMPONENT_LABEL).is_some_and(|component| component == "worker")
}

/// Returns the location of the state, for the command in the pod.
pub fn get_state_location() -> Result<String> {
    gale_spi::expand_variables(&std::env::var("GALE_STATE")?, |value| value)
}

/// Runs `gale` with `arguments` in `pod`, and forwards its standard error. `handle_streams` must read
/// its standard output to the end.
pub async fn run_in_pod(
    cluster: &ClusterBackend,
    topology: &Topology,
    pod: &Pod,
    arguments: &[&str],
    handle_streams: impl AsyncFnOnce(PodInput<'_>, PodOutput<'_>) -> std::io::Result<()>,
) -> Result<()> {
    run_in_container(cluster, topology, pod, CONTAINER_NAME, arguments, handle_streams).await
}

/// Does the same as [`run_in_pod`], in the pod's `container`.
pub async fn run_in_container(
    cluster: &ClusterBackend,
    topology: &Topology,
    pod: &Pod,
    container: &str,
    arguments: &[&str],
    handle_streams: impl AsyncFnOnce(PodInput<'_>, PodOutput<'_>) -> std::io::Result<()>,
) -> Result<()> {
    // The path of the binary depends on the image.
    let command: Vec<_> = ["/proc/1/exe"].iter().chain(arguments).copied().collect();
    let params = AttachParams::default()
        .container(container)
        .stdin(true)
        .max_stdin_buf_size(64 << 10)
        .max_stdout_buf_size(64 << 10);
    let pod_name = pod.name_any();
    let mut process = cluster
        .create_api::<Pod>(&topology.id)
        .exec(&pod_name, command, &params)
        .await
        .with_context(|| {
            format!(
                "cannot run a command in pod {pod_name}, which requires the permission `pods/exec`"
            )
        })?;
    let streams = (process.stdin(), process.stdout(), process.stderr(), process.take_status());
    let (Some(mut input), Some(output), Some(mut errors), Some(status)) = streams else {
        bail!("the command in pod {pod_name} has no standard streams")
    };
    let mut output = BufReader::new(output);
    let mut stderr = tokio::io::stderr();
    tokio::try_join!(
        handle_streams(&mut input, &mut output),
        tokio::io::copy(&mut errors, &mut stderr)
    )?;
    match status.await {
        Some(status) if status.status.as_deref() == Some("Success") => Ok(()),
        _ => bail!("the command failed in pod {pod_name}"),
    }
}
