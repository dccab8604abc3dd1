//! The disk tier of keyed state.
//!
//! A [`SpillingBolt`] wraps each bolt that has keyed state. Within the worker's [`MemoryBudget`] it only
//! forwards calls. Beyond it, the bolt's memory becomes a cache: the wrapper *evicts* by writing the
//! bolt's changes to a sorted file and emptying the bolt, and restores a key's entries before the bolt
//! next needs them. So operators have one implementation, and a [`StateLayout`](gale_spi::StateLayout)
//! is all that the tier knows about them.
//!
//! # Invariants
//!
//! 1. A key is *resident* with all of its entries or with none. Its state is that of the bolt if it
//!    is resident, and otherwise that of the files, where a newer file overrides an older one.
//! 2. Each call of the bolt follows the loading of every key that the call can affect.
//! 3. Files are immutable, and each is uploaded as one layer of the checkpoint by the [`FileMirror`].
//!    A file's name is a digest of its layer, which proves that it is current after a restart.
//! 4. The checkpoint store is the only durable copy. Files are never synced, every block has a
//!    checksum, and a failure ends the run. The next run rebuilds what is missing.

#![deny(missing_docs)]

mod bolt;
mod budget;
mod directory;
mod file;
mod merge;
mod mirror;
mod scan;
#[cfg(test)]
mod tests;
mod tier;

pub use bolt::{SpillingBolt, SpillingSettings, StateMetrics};
pub use budget::MemoryBudget;
pub use directory::{DiskDirectory, FileName};
pub use file::{DamagedFile, FileSettings};
pub use mirror::{FileMirror, FileSet};
