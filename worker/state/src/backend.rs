//! The backend, and the interface between it and its kinds of state.

use anyhow::Result;
use either::Either;
use gale_spi::{Snapshot, SnapshotExtent, Validation};
use gale_tuple::Entry;

use crate::timers::TimerQueue;

/// The keyed state and the timers of one task.
///
/// An operator chooses a kind of state `S`, says how one value is encoded, and forwards its `save` and
/// `restore` calls. The backend tracks changes and removals, enforces the TTL, and chooses between a
/// full and an incremental snapshot.
///
/// | `S` | Maps | The operator implements |
/// |---|---|---|
/// | [`TableState`](crate::TableState) | key → row of columns | [`StateColumns`](crate::StateColumns) |
/// | [`WindowState`](crate::WindowState) | pane and key → row of columns | [`StateColumns`](crate::StateColumns) |
/// | [`MapState`](crate::MapState) | key → ordered map of values | [`MapValue`](crate::MapValue) |
/// | [`TimelineState`](crate::TimelineState) | key and time → encoded values | |
/// | [`MultimapState`](crate::MultimapState) | key → sets of encoded rows | |
/// | `(A, B)` | two states with the same keys | |
///
/// A table is used a batch at a time: resolve a [`KeyBatch`](crate::KeyBatch) to slots, then work on the
/// columns at those slots. `T` is the payload of a timer.
///
/// # Invariants
///
/// 1. Values are mutable only through a method that names the slots or entries that change. So applying
///    each snapshot to the earlier ones yields the state at the time of that snapshot.
/// 2. A snapshot contains no entry twice. A full snapshot contains no removal.
/// 3. Entries are restored in any order. A restored entry replaces an earlier one with the same key and
///    part, and a restored removal deletes it. So a task can preload one checkpoint and later catch up
///    with the changes of a newer one. Restoring marks nothing as changed.
/// 4. A slot is valid until the next snapshot or TTL sweep, either of which may compact the table. A
///    [`KeyId`](crate::KeyId) is valid while its key has an entry, and a [`RowId`](crate::RowId) until
///    its row is removed.
/// 5. The timer queue is not stored, only its progress. The backend rebuilds the key timers of a table,
///    and an operator registers any other timer again when it restores the entry that the timer is for.
/// 6. The checkpoint store is the only durable copy.
///
/// # The disk tier and hosts
///
/// This is the memory tier. The disk tier (`gale-disk`) saves and empties a whole operator, and restores
/// keys into it while it runs. So the backend may hold only some of a task's keys, as
/// [`SnapshotExtent::Partial`] tells it. State for a component in another language is a table with one
/// column of opaque bytes, of which the rows at a batch's slots travel with the batch.
pub struct KeyedStateBackend<S, T = usize> {
    /// The keyed state.
    pub state: S,
    /// The timers, which fire as the watermark advances.
    pub timers: TimerQueue<T>,
}

/// The extent of a snapshot. The greater mode satisfies a state that asks for the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SnapshotMode {
    /// The snapshot contains the entries that changed or were removed since the previous one.
    Incremental,
    /// The snapshot contains all entries, and replaces all earlier ones.
    Full,
}

/// The approximate numbers of a state's stored entries.
///
/// State that expires by time writes no removals. Each of its snapshots has an item by which a restore
/// skips the expired entries, and the backend deletes those with a full snapshot once they are the majority.
#[derive(Clone, Copy, Debug, Default)]
pub struct EntryCounts {
    /// The number of entries that a full snapshot would write again.
    pub live: usize,
    /// The number of entries that have expired since the last full snapshot.
    pub expired: usize,
}

/// A kind of state that a [`KeyedStateBackend`] holds. Only the backend calls these methods.
pub trait KeyedState {
    /// Data outside the state that encoding and decoding its values needs.
    type Context;
    /// What the operator learns about a restored entry.
    type Restored;

    /// Compacts the state if that is due, and returns the least mode that its next snapshot needs.
    fn prepare_snapshot(&mut self) -> SnapshotMode {
        SnapshotMode::Incremental
    }

    /// Returns whether most entries have changed, so that a full snapshot costs little more and saves
    /// the store a merge.
    fn is_full_snapshot_cheap(&self) -> bool {
        false
    }

    /// Returns the approximate bytes of memory that the state uses.
    fn estimate_size(&self) -> usize;

    /// Counts the stored entries, so that the backend can weigh the cost of a full snapshot.
    fn count_entries(&self) -> EntryCounts {
        EntryCounts::default()
    }

    /// Writes the entries that `mode` calls for, and marks the state as unchanged.
    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        context: &Self::Context,
        snapshot: &mut Snapshot,
    ) -> Result<()>;

    /// Returns whether `entry` has the form that this state writes.
    fn owns_entry(&self, _entry: Entry<'_>) -> bool {
        true
    }

    /// Applies one stored entry or removal.
    fn restore_entry(
        &mut self,
        context: &mut Self::Context,
        entry: Entry<'_>,
    ) -> Result<Self::Restored>;
}

impl<S: KeyedState> KeyedStateBackend<S> {
    /// Creates a backend for an operator that sets no timers.
    pub fn new(state: S) -> Self {
        Self::with_timers(state, TimerQueue::new(1, None))
    }
}

impl<S: KeyedState, T: Ord> KeyedStateBackend<S, T> {
    /// Creates a backend with the timer queue `timers`.
    pub fn with_timers(state: S, timers: TimerQueue<T>) -> Self {
        KeyedStateBackend { state, timers }
    }

    /// Implements [`gale_spi::Operator::estimate_state_size`].
    pub fn estimate_size(&self) -> usize {
        self.state.estimate_size() + self.timers.estimate_size()
    }

    /// Writes this task's part of a checkpoint. A value that cannot be encoded fails the checkpoint.
    pub fn save_with(&mut self, context: &S::Context, snapshot: &mut Snapshot) {
        let least_mode = self.state.prepare_snapshot();
        let EntryCounts { live, expired } = self.state.count_entries();
        let is_full_preferred = match snapshot.extent {
            SnapshotExtent::Any => expired > live || self.state.is_full_snapshot_cheap(),
            SnapshotExtent::Full => true,
            SnapshotExtent::Partial => false,
        };
        let mode = if is_full_preferred { SnapshotMode::Full } else { least_mode };
        snapshot.complete = mode == SnapshotMode::Full;
        if let Err(error) = self.state.write_snapshot(mode, context, snapshot) {
            snapshot.validation = Some(Validation(Box::pin(std::future::ready(Err(error)))));
        }
        self.timers.save_progress(snapshot);
    }

    /// Applies one entry of a restored or preloaded checkpoint.
    #[inline]
    pub fn restore_with(
        &mut self,
        context: &mut S::Context,
        entry: Entry<'_>,
    ) -> Result<S::Restored> {
        self.state.restore_entry(context, entry)
    }
}

impl<S: KeyedState<Context = ()>, T: Ord> KeyedStateBackend<S, T> {
    /// Calls [`KeyedStateBackend::save_with`] for a state that needs no context.
    pub fn save(&mut self, snapshot: &mut Snapshot) {
        self.save_with(&(), snapshot);
    }

    /// Calls [`KeyedStateBackend::restore_with`] for a state that needs no context.
    #[inline]
    pub fn restore(&mut self, entry: Entry<'_>) -> Result<S::Restored> {
        self.restore_with(&mut (), entry)
    }
}

/// Two states share each snapshot. An entry goes to `B` if that owns it, and otherwise to `A`.
impl<A: KeyedState, B: KeyedState<Context = A::Context>> KeyedState for (A, B) {
    type Context = A::Context;
    type Restored = Either<A::Restored, B::Restored>;

    fn prepare_snapshot(&mut self) -> SnapshotMode {
        self.0.prepare_snapshot().max(self.1.prepare_snapshot())
    }

    fn is_full_snapshot_cheap(&self) -> bool {
        self.0.is_full_snapshot_cheap() || self.1.is_full_snapshot_cheap()
    }

    fn estimate_size(&self) -> usize {
        self.0.estimate_size() + self.1.estimate_size()
    }

    fn count_entries(&self) -> EntryCounts {
        let (a, b) = (self.0.count_entries(), self.1.count_entries());
        EntryCounts { live: a.live + b.live, expired: a.expired + b.expired }
    }

    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        context: &Self::Context,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        self.0.write_snapshot(mode, context, snapshot)?;
        self.1.write_snapshot(mode, context, snapshot)
    }

    fn owns_entry(&self, entry: Entry<'_>) -> bool {
        self.0.owns_entry(entry) || self.1.owns_entry(entry)
    }

    #[inline]
    fn restore_entry(
        &mut self,
        context: &mut Self::Context,
        entry: Entry<'_>,
    ) -> Result<Self::Restored> {
        if self.1.owns_entry(entry) {
            self.1.restore_entry(context, entry).map(Either::Right)
        } else {
            self.0.restore_entry(context, entry).map(Either::Left)
        }
    }
}
