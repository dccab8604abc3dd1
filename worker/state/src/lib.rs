//! The keyed state backend of Gale's operators. [`KeyedStateBackend`] describes the design.

mod backend;
mod bytes_column;
mod key_table;
mod map;
mod multimap;
mod size;
mod slot_index;
mod slot_set;
mod small_map;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod timers;
mod ttl;
mod window;

pub use backend::{EntryCounts, KeyedState, KeyedStateBackend, SnapshotMode};
pub use bytes_column::BytesColumn;
pub use key_table::{KeyBatch, KeyTable};
pub use map::{ExpiringValue, KeyId, MapState, MapValue, SharedKey};
pub use multimap::{MultimapState, RowId, RowSetKind, StoredRow};
pub use size::estimate_total_size;
pub use table::{
    KeyMetadata, KeyedColumns, PendingRow, RowColumn, StateColumns, TableOptions, TableState,
    retain_slots,
};
pub use timeline::{TimelineState, ValueId};
pub use timers::{TimerQueue, read_saved_progress};
pub use ttl::Ttl;
pub use window::WindowState;
