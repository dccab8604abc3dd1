//! Applies a Storm topology to the cluster, and uploads its artifacts.

use std::time::Duration;

use anyhow::Result;
use gale_topology::{Graph, artifact};
use serde_json::Value;

use crate::args::{ClusterOptions, Lifecycle, Target, WaitOptions};
use crate::artifacts::upload::{prune_store, supply_pods};
use crate::backend::Backend;
use crate::backend::change::SpecChange;
use crate::backend::cluster::{ClusterBackend, resolve_target};
use crate::backend::model::Topology;
use crate::commands::lifecycle;

/// The cluster is contacted only for a request, since a `main` may use nothing but a `LocalCluster`.
pub struct ClusterDestination {
    pub options: ClusterOptions,
    pub namespace: Option<String>,
    pub wait_options: WaitOptions,
}

impl ClusterDestination {
    async fn connect(&self) -> Result<ClusterBackend> {
        ClusterBackend::connect(&self.options, self.namespace.as_deref()).await
    }

    fn build_target(&self, name: &str) -> Target {
        Target {
            name: name.into(),
            namespace: self.namespace.clone(),
            cluster: self.options.clone(),
        }
    }

    pub async fn list_topologies(&self) -> Result<Vec<Topology>> {
        self.connect().await?.list_topologies().await
    }

    pub async fn find_topology(&self, name: &str) -> Result<Option<Topology>> {
        let cluster = self.connect().await?;
        cluster.find_topology(&cluster.qualify_name(name)).await
    }

    /// Creates or updates the topology, and waits until it runs.
    pub async fn apply_topology(&self, name: &str, object: Value) -> Result<()> {
        let cluster = self.connect().await?;
        let id = cluster.qualify_name(name);
        let previous_digests = cluster.find_topology(&id).await?.as_ref().map(list_digests);
        let topology = cluster.create_or_replace(&id, object).await?;
        wait_until_supplied(&cluster, &topology, self.wait_options.timeout).await?;
        // The previous spec's artifacts are kept, so that a rollback needs no upload.
        let digests = list_digests(&topology);
        if let Some(previous_digests) = previous_digests.filter(|previous| *previous != digests)
            && let Err(error) =
                prune_store(&cluster, &topology, &[digests, previous_digests].concat()).await
        {
            eprintln!("{name}: warning: the unused jars remain in the store: {error:#}");
        }
        Ok(())
    }

    pub async fn apply_change(&self, name: &str, change: SpecChange) -> Result<()> {
        let target = self.build_target(name);
        lifecycle::apply_change(&target, change, self.wait_options.timeout).await.map(drop)
    }

    pub async fn kill_topology(&self, name: &str, delay: Duration) -> Result<()> {
        let args = Lifecycle { target: self.build_target(name), wait_options: self.wait_options };
        lifecycle::kill_topology(args, delay).await
    }
}

/// `gale upload`
pub async fn upload_artifacts(args: Lifecycle) -> Result<()> {
    let (cluster, topology) = resolve_target(&args.target).await?;
    wait_until_supplied(&cluster, &topology, args.wait_options.timeout).await
}

/// Uploads the artifacts that the pods of `topology` wait for, until its spec is running.
async fn wait_until_supplied(
    cluster: &ClusterBackend,
    topology: &Topology,
    timeout: Duration,
) -> Result<()> {
    let digests = list_digests(topology);
    tokio::select! {
        result = lifecycle::wait_until_running(cluster, topology, timeout) => result,
        error = supply_pods(cluster, topology, &digests) => Err(error),
    }
}

fn list_digests(topology: &Topology) -> Vec<String> {
    Graph::from_json(&topology.spec).map_or(Vec::new(), |graph| {
        artifact::list_digests(&graph.spec).into_iter().map(String::from).collect()
    })
}
