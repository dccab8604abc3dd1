use std::any::Any;
use std::pin::Pin;

use bytes::Bytes;
use gale_tuple::{BatchBuilder, Entry, Value, Writer};

/// The item that tells a restored aggregate to emit all of its keys again.
#[doc(hidden)]
pub const RESEND_ITEM: &str = "resend";

/// The state that one task contributes to a checkpoint.
///
/// *Keyed* state moves with its key when the number of tasks changes, and only changes are saved.
/// *Items* are saved in full each time. On restore, every task receives the items of all tasks from
/// [`crate::Context::items`], and selects its own.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The changed entries, as rows of [`Entry`] without duplicates.
    pub changes: BatchBuilder,
    /// Whether `changes` has all of this task's entries, so that any other entry is deleted.
    pub complete: bool,
    /// The items that [`Snapshot::item`] has added.
    pub items: Vec<Bytes>,
    #[doc(hidden)]
    pub validation: Option<Validation>,
    #[doc(hidden)]
    pub extent: SnapshotExtent,
    /// The files of the disk tier, which replace `changes`.
    #[doc(hidden)]
    pub local_files: Option<Box<dyn Any + Send>>,
}

/// What the engine requires of the keyed state in a [`Snapshot`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SnapshotExtent {
    /// The operator has all of the task's keys, and chooses between changes and all entries.
    #[default]
    Any,
    /// The snapshot must have all entries, which are about to move to disk.
    Full,
    /// Other keys are on disk. Changes are much cheaper than all entries, and items must have the
    /// current progress even if the operator is empty.
    Partial,
}

/// A check that the checkpoint waits for. An error ends the run, and the checkpoint is not committed.
#[doc(hidden)]
pub struct Validation(pub Pin<Box<dyn Future<Output = crate::Result<()>> + Send>>);

impl std::fmt::Debug for Validation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Validation")
    }
}

impl Snapshot {
    /// Saves the entry with this `key` and `part`. `key` must be the grouping key of the bolt's input,
    /// from [`gale_tuple::KeyFields`]. `value` must write at least one value.
    #[inline]
    pub fn put(&mut self, key: &[u8], part: &[Value<'_>], value: impl FnOnce(&mut Writer<'_>)) {
        Entry::write(&mut self.changes, key, part, value);
    }

    /// Deletes an entry that [`Snapshot::put`] has saved.
    pub fn remove(&mut self, key: &[u8], part: &[Value<'_>]) {
        self.put(key, part, |_| {});
    }

    /// Adds an item, which [`gale_tuple::Tuple::new`] reads back.
    pub fn item(&mut self, values: impl FnOnce(&mut Writer<'_>)) {
        let mut item = Vec::new();
        values(&mut Writer::new(&mut item));
        self.items.push(item.into());
    }
}
