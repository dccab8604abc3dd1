//! `gale savepoint` and `gale state`

mod dump;
mod list;
mod transfer;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use gale_checkpoint::savepoint::{ensure_empty, run_pinned, write_savepoint};
use gale_checkpoint::{Store, read_newest_checkpoint, store};

use super::pod_exec::{
    PodInput, PodOutput, get_state_location, is_worker, list_running_pods, run_in_pod,
};
use crate::args::{Savepoint, State, StateSource};
use crate::backend::Backend;
use crate::backend::cluster::ClusterBackend;
use crate::backend::model::Topology;
use crate::error::create_input_error;

enum Source {
    /// This process can read the store.
    Store(Arc<dyn Store>),
    /// Only the topology's pods can read the store.
    Cluster(Box<(ClusterBackend, Topology)>),
}

async fn open_source(args: &StateSource) -> Result<Source> {
    let location = match (&args.state, &args.topology) {
        _ if args.in_pod => get_state_location()?,
        (Some(location), _) => location.clone(),
        (None, Some(name)) => {
            match ClusterBackend::connect(&args.cluster, args.namespace.as_deref()).await {
                Ok(cluster) => {
                    let topology = cluster.get_topology(&cluster.qualify_name(name)).await?;
                    return Ok(Source::Cluster(Box::new((cluster, topology))));
                }
                // With no cluster configured, the name can only be that of a local run.
                Err(_) if args.cluster.is_default() && Path::new(".gale").join(name).is_dir() => {
                    format!(".gale/{name}")
                }
                Err(error) => return Err(error),
            }
        }
        (None, None) => find_only_local_run()?,
    };
    store::open_existing(&location).map(Source::Store).map_err(create_input_error)
}

/// Returns the path of the only entry of `.gale`.
fn find_only_local_run() -> Result<String> {
    let entries: Vec<_> = Path::new(".gale").read_dir().into_iter().flatten().flatten().collect();
    match &entries[..] {
        [entry] => Ok(entry.path().display().to_string()),
        _ => Err(create_input_error(
            "specify the NAME of a topology on the cluster, or `--state DIR`",
        )),
    }
}

async fn copy_output(_: PodInput<'_>, output: PodOutput<'_>) -> std::io::Result<()> {
    tokio::io::copy(output, &mut tokio::io::stdout()).await.map(drop)
}

pub async fn save_state(Savepoint { to: location, source: args }: Savepoint) -> Result<()> {
    let (cluster, topology) = match open_source(&args).await? {
        Source::Cluster(target) => *target,
        Source::Store(source) => {
            let destination = match location.as_str() {
                transfer::STANDARD_OUTPUT if args.in_pod => Arc::new(transfer::StdoutStore),
                location => store::open(location)?,
            };
            let manifest = write_savepoint(&*source, &*destination).await?;
            eprintln!(
                "saved checkpoint {}, with {} bytes of data files",
                manifest.number,
                manifest.list_files().values().sum::<u64>()
            );
            return Ok(());
        }
    };
    let pods = list_running_pods(&cluster, &topology).await?;
    // A worker has the credentials with which the topology would also restore from a URL.
    if let Some(worker) = pods.iter().find(|pod| location.contains("://") && is_worker(pod)) {
        let arguments = ["savepoint", "--in-pod", "--to", &location];
        return run_in_pod(&cluster, &topology, worker, &arguments, copy_output).await;
    }
    let destination = store::open(&location)?;
    ensure_empty(&*destination).await?;
    let arguments = ["savepoint", "--in-pod", "--to", transfer::STANDARD_OUTPUT];
    run_in_pod(&cluster, &topology, &pods[0], &arguments, async |_, output| {
        transfer::receive_files(output, &*destination).await.map_err(std::io::Error::other)
    })
    .await
}

pub async fn inspect_state(command: State) -> Result<()> {
    let (args, component) = match &command {
        State::List(source) => (source, None),
        State::Dump { component, source } => (source, Some(component.as_str())),
    };
    let store = match open_source(args).await? {
        Source::Store(store) => store,
        Source::Cluster(target) => {
            let (cluster, topology) = *target;
            let arguments = match component {
                Some(component) => vec!["state", "dump", "--in-pod", "--", component],
                None => vec!["state", "list", "--in-pod"],
            };
            let pods = list_running_pods(&cluster, &topology).await?;
            return run_in_pod(&cluster, &topology, &pods[0], &arguments, copy_output).await;
        }
    };
    let read_latest_manifest =
        async || read_newest_checkpoint(&*store).await?.context("the store has no checkpoint");
    match component {
        None => list::print_components(&read_latest_manifest().await?),
        Some(component) => {
            let dump = async {
                dump::print_entries(store.clone(), &read_latest_manifest().await?, component).await
            };
            run_pinned(&*store, dump).await
        }
    }
}

/// Returns the items that the component itself has stored. Items with a timestamp belong to the engine.
fn read_component_items(state: &gale_checkpoint::State) -> Vec<gale_tuple::Tuple<'_>> {
    state
        .items
        .iter()
        .map(|item| gale_tuple::Tuple::new(item))
        .filter(|item| item.time().is_none())
        .collect()
}
