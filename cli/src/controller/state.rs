//! The checkpoint store of a local run, and the decision whether the run resumes or starts over.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gale_checkpoint::{
    StartingPoint, Store, dead_letters, delete_checkpoints, derive_initial_states,
    read_newest_checkpoint, store,
};
use gale_spi::ComponentFactory;
use gale_topology::Graph;
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_worker::{DiskRoot, Registry};

use crate::error::create_input_error;

pub struct LocalState {
    /// The directory or URL of the store.
    pub location: String,
    pub store: Arc<dyn Store>,
    pub disk_root: DiskRoot,
    _lock: Option<File>,
}

impl LocalState {
    /// Opens the store, and locks it if it is a directory.
    pub fn open(location: String) -> Result<Self> {
        let store = store::open(&location)?;
        let lock =
            (!location.contains("://")).then(|| lock_directory(location.as_ref())).transpose()?;
        let disk_root = DiskRoot::for_store(&location);
        Ok(LocalState { location, store, disk_root, _lock: lock })
    }

    /// Resets the state if the previous run has finished, or if `fresh` is set.
    async fn reset_if_needed(&self, graph: &Graph, fresh: bool) -> Result<()> {
        let location = &self.location;
        let final_manifest = read_newest_checkpoint(&*self.store)
            .await
            .ok()
            .flatten()
            .filter(|manifest| manifest.finished);
        if let Some(manifest) = &final_manifest {
            // A savepoint that has not been restored yet replaces the state anyway.
            if !fresh && StartingPoint::find(&*self.store, graph, None).await?.is_savepoint() {
                return Ok(());
            }
            if !fresh
                && let Some(sink) =
                    graph.components.iter().find(|sink| sink.kind.accumulates_writes())
            {
                return Err(create_input_error(format!(
                    "the run in {location} has finished, and another would add all of its output to `{}` again; give `--fresh` to do that",
                    sink.name
                )));
            }
            eprintln!("the run in {location} has finished; starting over");
            // The input is read again, and produces the same dead letters.
            for file in dead_letters::list_files(&*self.store, Some(&manifest.lineage)).await? {
                self.store.delete(&file.path).await?;
            }
        }
        if fresh || final_manifest.is_some() {
            delete_checkpoints(&*self.store).await?;
            self.disk_root.remove_all();
        }
        Ok(())
    }

    /// Prints which checkpoint the run starts from. Fails if `graph` is incompatible with it.
    pub async fn prepare_start(
        &self,
        graph: &Graph,
        fresh: bool,
        registry: &Registry,
        topology: &TopologyIdentity,
    ) -> Result<()> {
        self.reset_if_needed(graph, fresh).await?;
        let location = &self.location;
        let starting_point = StartingPoint::find(&*self.store, graph, None)
            .await
            .with_context(|| format!("in {location}"))?;
        let is_savepoint = starting_point.is_savepoint();
        let manifest = starting_point.into_checkpoint();
        let states = derive_initial_states(&manifest, graph).map_err(|errors| {
            create_input_error(if is_savepoint {
                format!("this manifest cannot start from the savepoint\n{errors}")
            } else {
                format!("the interrupted run in {location} cannot resume with this manifest; `--fresh` starts over\n{errors}")
            })
        })?;
        if is_savepoint {
            for spout in graph.components.iter().filter(|component| component.is_spout()) {
                registry
                    .verify_positions(topology, spout, &states[&spout.name].items)
                    .await
                    .with_context(|| {
                        format!("the savepoint is not restored: {}", spout.field_path())
                    })?;
            }
            eprintln!(
                "restoring checkpoint {} from the savepoint into {location}",
                manifest.number
            );
        } else if states.values().any(|state| !state.is_empty()) {
            eprintln!(
                "resuming from checkpoint {} in {location}; `--fresh` starts over",
                manifest.number
            );
        }
        Ok(())
    }
}

/// Takes an exclusive lock, because two runs on one directory would repeatedly fence each other.
fn lock_directory(directory: &Path) -> Result<File> {
    let file = File::create(directory.join(".gale-lock"))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    match file.try_lock() {
        Ok(()) => store::remove_partial_files(directory),
        Err(TryLockError::WouldBlock) => bail!(
            "another `gale run` is using {}; give this one its own `--state DIR`",
            directory.display()
        ),
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    Ok(file)
}
