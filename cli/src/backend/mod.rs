//! The interface to the environment in which topologies run: a Kubernetes [`cluster`], or a [`local`] run.

pub mod change;
pub mod cluster;
pub mod local;
pub mod model;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use gale_topology::graph::Component;
use gale_topology::protocol::assignment::Assignment;
use gale_topology::{Graph, Plan};
use gale_tuple::format_suggestion;
use gale_worker::inspect::{InspectClient, SampledTuple};
use serde_json::Value;

use self::model::{Event, Node, Topology, TopologyId, find_component};
use crate::error::create_input_error;

/// The timeout for connecting to a worker and receiving one response.
const WORKER_TIMEOUT: Duration = Duration::from_secs(8);

/// The operations on topologies that the commands and the web UI need.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Returns the name of the kubeconfig context, or `None` for a local run.
    fn context(&self) -> Option<&str>;

    async fn list_topologies(&self) -> Result<Vec<Topology>>;

    async fn list_nodes(&self) -> Result<BTreeMap<String, Node>>;

    /// Returns the topology, or an input error if it does not exist.
    async fn get_topology(&self, id: &TopologyId) -> Result<Topology>;

    /// Returns the workers' current assignment, which may be older than the spec.
    async fn get_assignment(&self, topology: &Topology) -> Option<Assignment>;

    /// Returns the topology's events, newest first.
    async fn list_events(&self, topology: &Topology) -> Result<Vec<Event>>;

    async fn connect_to_worker(&self, id: &TopologyId, worker: &str) -> Result<InspectClient>;

    /// Applies a JSON merge patch to the spec, and returns the new generation.
    async fn patch_spec(&self, topology: &Topology, patch: Value) -> Result<i64>;

    async fn delete_topology(&self, topology: &Topology) -> Result<()>;

    /// Returns the plan of the current assignment if there is one, and otherwise that of the spec.
    async fn get_plan(&self, topology: &Topology) -> Result<Plan> {
        if let Some(assignment) = self.get_assignment(topology).await
            && let Ok(plan) = assignment.build_plan()
        {
            return Ok(plan);
        }
        let graph = Graph::from_json(&topology.spec)
            .ok()
            .with_context(|| format!("the spec of topology `{}` is not valid", topology.id.name))?;
        Ok(Plan::new(graph, topology.get_desired_worker_count() as usize))
    }
}

/// Runs a `request` to `worker` with a timeout.
pub async fn apply_worker_timeout<T>(
    worker: &str,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(WORKER_TIMEOUT, request)
        .await
        .ok()
        .with_context(|| format!("no response from {worker} within {WORKER_TIMEOUT:?}"))?
}

/// Returns up to `limit` of the tuples that `component` emits in one second, interleaved by worker.
/// Consecutive calls with one `subscription` id miss no tuple of a slow stream.
pub async fn sample_tuples(
    backend: &dyn Backend,
    topology: &Topology,
    component: &str,
    stream: Option<&str>,
    subscription: Option<&str>,
    limit: usize,
) -> Result<Vec<SampledTuple>> {
    let plan = backend.get_plan(topology).await?;
    let Component { name: component, streams, .. } = find_component(&plan.graph, component)?;
    let streams = streams.iter().map(|stream| &*stream.name);
    if let Some(stream) = stream.filter(|name| streams.clone().all(|declared| declared != *name)) {
        let hint = format_suggestion(stream, streams);
        return Err(create_input_error(format!("`{component}` has no stream `{stream}`; {hint}")));
    }
    let requests = topology.list_workers_of(component).map(String::from).map(|worker| async move {
        let request = async {
            let mut client = backend.connect_to_worker(&topology.id, &worker).await?;
            client.sample_tuples(component, stream, subscription, limit).await
        };
        apply_worker_timeout(&worker, request).await
    });
    let mut responses = futures::future::join_all(requests.collect::<Vec<_>>()).await;
    // A worker may just have terminated, so the sample fails only if all requests do.
    if responses.iter().all(Result::is_err) {
        responses.pop().transpose()?;
    }
    let mut tuples: Vec<_> =
        responses.into_iter().flatten().flat_map(|tuples| tuples.into_iter().enumerate()).collect();
    tuples.sort_by_key(|(index, _)| *index);
    Ok(tuples.into_iter().map(|(_, tuple)| tuple).take(limit).collect())
}
