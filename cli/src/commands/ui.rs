//! `gale ui`

use std::sync::Arc;

use anyhow::Result;

use crate::backend::Backend;
use crate::backend::cluster::ClusterBackend;
use crate::signals::ShutdownSignals;
use crate::{args, ui};

pub async fn serve_cluster_ui(args: args::Ui) -> Result<()> {
    let mut cluster = ClusterBackend::connect(&args.cluster, args.namespace.as_deref()).await?;
    cluster.all_namespaces = args.namespace.is_none();
    // A user who may not list all namespaces still sees the default one.
    cluster.all_namespaces &= cluster.list_topologies().await.is_ok();
    let mut signals = ShutdownSignals::new()?;
    ui::spawn_server(Arc::new(cluster), ui::StateSource::Cluster(args.cluster), args.port).await?;
    signals.recv().await;
    Ok(())
}
