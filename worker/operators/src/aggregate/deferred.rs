//! Partial results that an aggregate can merge only once the watermark has reached some time.
//!
//! | Aggregate | Defers | Its two times |
//! |---|---|---|
//! | with a `ttl` | a partial that resets its key, unless tuples before it are still to arrive | its first and last event time |
//! | sliding windows | a partial that some of its pane's windows must omit | the pane up to which those end, and its own |
//! | sessions | a tuple that is behind its source watermark | that watermark, and its event time |
//!
//! Each is stored under its key, with its first time and a sequence number as the part.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use anyhow::{Context as _, Result};
use gale_state::{KeyId, MapState, MapValue};
use gale_tuple::{Entry, Tuple, Writer};

/// `C` is the context of the state with which this shares a backend.
pub(super) type DeferredState<C = ()> = MapState<2, DeferredPartial<C>>;

pub(super) struct DeferredPartial<C> {
    last_time: i64,
    partials: Box<[u8]>,
    context: PhantomData<C>,
}

impl<C> MapValue for DeferredPartial<C> {
    type Context = C;

    const NAMESPACE: Option<&'static str> = Some("deferred");

    fn write(&self, _: &C, out: &mut Writer<'_>) {
        out.value(self.last_time);
        out.encoded(&self.partials);
    }

    fn get_heap_size(&self) -> usize {
        self.partials.len()
    }

    fn read(_: &mut C, value: Tuple<'_>) -> Result<Self> {
        let last_time = value.get(0).as_int().context("a deferred partial has no event time")?;
        Ok(DeferredPartial { last_time, partials: value.around(0).2.into(), context: PhantomData })
    }
}

/// Returns whether a stored entry is a deferred partial.
pub(super) fn is_deferred(entry: Entry<'_>) -> bool {
    DeferredPartial::<()>::is_in_namespace(entry)
}

/// Returns the first time of a stored entry, if it is a deferred partial.
pub(super) fn read_first_time(entry: Entry<'_>) -> Option<i64> {
    is_deferred(entry).then(|| entry.part.get(1).as_int())?
}

/// An index of a [`DeferredState`] by first time, across keys.
#[derive(Default)]
pub(super) struct DeferredIndex {
    /// This may include entries that a catch-up has removed from the state.
    entries: BTreeSet<([i64; 2], KeyId)>,
    last_sequence_number: i64,
}

impl DeferredIndex {
    pub fn defer_partials<C>(
        &mut self,
        state: &mut DeferredState<C>,
        key: &[u8],
        [first_time, last_time]: [i64; 2],
        partials: &[u8],
    ) {
        let part = [first_time, self.last_sequence_number + 1];
        let value = DeferredPartial { last_time, partials: partials.into(), context: PhantomData };
        let id = state.insert(key, part, value);
        self.insert(id, part);
    }

    /// Indexes an entry that is already in the state.
    pub fn insert(&mut self, id: KeyId, part @ [_, sequence_number]: [i64; 2]) {
        self.last_sequence_number = self.last_sequence_number.max(sequence_number);
        self.entries.insert((part, id));
    }

    /// Returns the earliest first time.
    pub fn get_earliest_time(&self) -> Option<i64> {
        self.entries.first().map(|&([time, _], _)| time)
    }

    /// Removes the partials whose first time is `time`, which must be the earliest. Returns each as its
    /// last time, its key and its partials, in that order.
    pub fn take_earliest<C>(
        &mut self,
        state: &mut DeferredState<C>,
        time: i64,
    ) -> Vec<(i64, Vec<u8>, Vec<u8>)> {
        let mut taken = Vec::new();
        self.drain_before(state, time + 1, |key, [_, last_time], partials| {
            taken.push((last_time, key.to_vec(), partials.to_vec()));
            true
        });
        taken.sort_unstable();
        taken
    }

    /// Passes the partials that start before `end_time` to `try_merge`, earliest first, and removes each
    /// for which it returns true.
    pub fn drain_before<C>(
        &mut self,
        state: &mut DeferredState<C>,
        end_time: i64,
        mut try_merge: impl FnMut(&[u8], [i64; 2], &[u8]) -> bool,
    ) {
        let drained = self.entries.extract_if(..([end_time, 0], 0), |&(part, id)| {
            let Some(DeferredPartial { last_time, partials, .. }) = state.get(id, part) else {
                return true;
            };
            let is_merged = try_merge(&state.get_key(id), [part[0], *last_time], partials);
            if is_merged {
                state.remove(id, part);
            }
            is_merged
        });
        drained.for_each(drop);
    }
}
