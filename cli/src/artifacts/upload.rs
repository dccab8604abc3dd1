//! Sends artifacts from this machine's artifact directory to a topology's store.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Error, Result};
use backon::{ConstantBuilder, Retryable};
use gale_operator::INSTALLER_CONTAINER;
use gale_topology::artifact;
use k8s_openapi::api::core::v1::Pod;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::backend::cluster::{ClusterBackend, PodFilter};
use crate::backend::model::Topology;
use crate::commands::pod_exec::{
    PodInput, PodOutput, list_running_pods, run_in_container, run_in_pod,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An upload fails when its pod is replaced, or when its init container has completed in the meantime.
const UPLOAD_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(2)).with_max_times(3);

/// Uploads the missing artifacts as soon as a pod waits for them. Returns only if that fails.
pub async fn supply_pods(
    cluster: &ClusterBackend,
    topology: &Topology,
    digests: &[String],
) -> Error {
    loop {
        match (|| upload_if_awaited(cluster, topology, digests)).retry(UPLOAD_RETRIES).await {
            Ok(true) => return std::future::pending().await,
            Ok(false) => tokio::time::sleep(POLL_INTERVAL).await,
            Err(error) => {
                let name = &topology.id.name;
                return error
                    .context(format!("cannot upload the jars; `gale upload {name}` tries again"));
            }
        }
    }
}

/// Returns whether a pod was waiting, in which case the store now has all artifacts.
async fn upload_if_awaited(
    cluster: &ClusterBackend,
    topology: &Topology,
    digests: &[String],
) -> Result<bool> {
    let pods = cluster.list_pods(&topology.id, PodFilter::PendingWorkers).await?;
    let Some(pod) = pods.iter().find(|pod| is_installing(pod)) else { return Ok(false) };
    let send = async |input: PodInput<'_>, output: PodOutput<'_>| {
        send_missing_artifacts(&topology.id.name, digests, input, output).await
    };
    let arguments = build_arguments("receive", digests);
    run_in_container(cluster, topology, pod, INSTALLER_CONTAINER, &arguments, send).await?;
    Ok(true)
}

fn is_installing(pod: &Pod) -> bool {
    let statuses = pod.status.iter().flat_map(|status| status.init_container_statuses.iter());
    pod.metadata.deletion_timestamp.is_none()
        && statuses.flatten().any(|container| {
            container.name == INSTALLER_CONTAINER
                && container.state.as_ref().is_some_and(|state| state.running.is_some())
        })
}

fn build_arguments<'a>(subcommand: &'a str, digests: &'a [String]) -> Vec<&'a str> {
    ["artifacts", subcommand].into_iter().chain(digests.iter().map(String::as_str)).collect()
}

async fn send_missing_artifacts(
    topology_name: &str,
    digests: &[String],
    input: PodInput<'_>,
    output: PodOutput<'_>,
) -> std::io::Result<()> {
    let mut line = String::new();
    if output.read_line(&mut line).await? == 0 {
        // The command has failed, and its exit status says so.
        return Ok(());
    }
    let missing_digests: Vec<String> = serde_json::from_str(&line)?;
    if !missing_digests.is_empty() {
        eprintln!("{topology_name}: uploading {} of {} jars", missing_digests.len(), digests.len());
    }
    // The pod selects among `digests`, and cannot name any other file of this machine.
    for digest in digests.iter().filter(|digest| missing_digests.contains(digest)) {
        let path = artifact::get_directory().join(digest);
        let content = std::fs::read(&path).map_err(|error| {
            let message =
                format!("cannot read {}, which `gale jar` writes: {error}", path.display());
            std::io::Error::new(ErrorKind::NotFound, message)
        })?;
        input.write_u64(content.len() as u64).await?;
        input.write_all(&content).await?;
    }
    tokio::io::copy(output, &mut tokio::io::sink()).await?;
    Ok(())
}

/// Deletes the artifacts in the store of `topology` that are not in `kept_digests`.
pub async fn prune_store(
    cluster: &ClusterBackend,
    topology: &Topology,
    kept_digests: &[String],
) -> Result<()> {
    let pods = list_running_pods(cluster, topology).await?;
    let discard_output = async |_: PodInput<'_>, output: PodOutput<'_>| {
        tokio::io::copy(output, &mut tokio::io::sink()).await.map(drop)
    };
    let arguments = build_arguments("prune", kept_digests);
    run_in_pod(cluster, topology, &pods[0], &arguments, discard_output).await
}
