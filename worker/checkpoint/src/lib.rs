//! The stored format of checkpoints, and the stores that hold them.
//!
//! A checkpoint is a numbered [`Manifest`] and the files that it references. The [`ManifestLog`] of manifests
//! decides which run owns the state, and which checkpoint is the newest. Each task keeps its keyed
//! state as [`Layers`] of changes. All files are in a [`Store`]. Small layers and batches of output are
//! *inline*: the manifest holds them, because an object store charges for each file that is written.

pub mod artifacts;
mod compatibility;
pub mod dead_letters;
mod file;
#[cfg(test)]
mod fuzz;
mod layers;
mod log;
mod manifests;
mod names;
mod registers;
pub mod savepoint;
mod segment;
pub mod store;
#[cfg(test)]
mod tests;

mod proto {
    tonic::include_proto!("gale.checkpoint");
}

pub use compatibility::{IncompatibleState, derive_initial_states};
pub use file::{DataFiles, UnreadableFile};
pub use layers::{Layers, find_merge_start};
pub use log::{Fenced, ManifestLog, StartingPoint};
pub use manifests::{delete_checkpoints, purge_store, read_newest_checkpoint};
pub use proto::{Acknowledgement, Claim, Manifest, Restore, Segment, State, Unpublished};
pub use registers::StoredRegisters;
pub use segment::{LayerReader, LayerWriter};
pub use store::Store;

impl State {
    /// Returns whether the state has no data. Acknowledgements do not count.
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.items.is_empty() && self.pending_batches.is_empty()
    }

    /// Returns the size of the state in bytes. A file that several segments share is counted once.
    pub fn compute_size(&self) -> u64 {
        let files: std::collections::BTreeMap<_, _> = self.iter_files().collect();
        let bodies = self.segments.iter().map(|segment| &segment.inline_body);
        let bodies = bodies.chain(self.pending_batches.iter().map(|batch| &batch.inline_body));
        let inline_size: usize = bodies.chain(&self.items).map(|body| body.len()).sum();
        files.values().sum::<u64>() + inline_size as u64
    }

    fn iter_files(&self) -> impl Iterator<Item = (&str, u64)> {
        let segments = self.segments.iter().map(|segment| (&*segment.file, segment.size));
        let batches = self.pending_batches.iter().map(|batch| (&*batch.file, batch.size));
        segments.chain(batches).filter(|(file, _)| !file.is_empty())
    }

    /// Adds the state of another task of the same component.
    pub fn append(&mut self, other: State) {
        self.segments.extend(other.segments);
        self.items.extend(other.items);
        self.pending_batches.extend(other.pending_batches);
        self.acknowledgements.extend(other.acknowledgements);
    }
}

impl Manifest {
    /// Returns the fencing token of the run that wrote the manifest.
    pub fn get_token(&self) -> u64 {
        self.run.as_ref().map_or(0, |run| run.token)
    }

    /// Returns the names of the sinks that have unpublished output in the checkpoint.
    pub fn list_unpublished(&self) -> Vec<String> {
        let sinks = self.components.iter().filter(|(_, state)| !state.pending_batches.is_empty());
        sinks.map(|(name, _)| name.clone()).collect()
    }

    /// Returns the path and size of each data file that the checkpoint references.
    pub fn list_files(&self) -> std::collections::BTreeMap<&str, u64> {
        self.components.values().flat_map(State::iter_files).collect()
    }
}
