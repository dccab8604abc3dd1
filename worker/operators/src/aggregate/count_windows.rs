//! Count windows. Each key's tuples are numbered from 0, and a window ends at each multiple of the
//! slide. With event time they first wait in a [`ReorderBuffer`], and otherwise their order is that of arrival.
//!
//! As in [`super::sliding_sums`], a window is a suffix sum plus a running sum. Each pane before the key's
//! `suffix_end` holds all tuples from its own start up to there, and the running sum holds the complete
//! panes after that.

use anyhow::{Context as _, Result, bail};
use gale_spi::{BadTuple, Input, Operator, Output, Snapshot, TaskContext};
use gale_state::{ExpiringValue, KeyId, KeyedStateBackend, MapState, MapValue, Ttl};
use gale_topology::spec::{self, WindowExtent};
use gale_tuple::{Batch, Entry, Tuple, Value, Writer};

use super::accumulators::Accumulators;
use super::arguments::ArgumentEvaluator;
use super::pool::AccumulatorPool;
use crate::window::{ReorderBuffer, check_order};

/// The position of one key in its sequence of tuples.
#[derive(Clone, Copy)]
struct Cursor {
    tuple_count: i64,
    suffix_end: i64,
    update_time: Option<i64>,
    open_pane_slot: usize,
    running_sum_slot: usize,
}

impl MapValue for Cursor {
    type Context = AccumulatorPool;

    fn write(&self, pool: &AccumulatorPool, out: &mut Writer<'_>) {
        out.value(self.tuple_count);
        out.value(self.suffix_end);
        out.value(self.update_time.map_or(Value::Null, Value::Time));
        for slot in [self.open_pane_slot, self.running_sum_slot] {
            out.list(|partials| pool.accumulators.write_partials(slot, partials));
        }
    }

    fn read(pool: &mut AccumulatorPool, value: Tuple<'_>) -> Result<Self> {
        let read_integer = |index| {
            let describe = || format!("field {index} of a stored count window is not an integer");
            value.get(index).as_int().with_context(describe)
        };
        let mut restore_slot = |index| {
            let Value::List(partials) = value.get(index) else {
                bail!("field {index} of a stored count window is not a list of partials")
            };
            pool.restore_slot(partials.iter())
        };
        Ok(Cursor {
            tuple_count: read_integer(0)?,
            suffix_end: read_integer(1)?,
            update_time: value.get(2).as_time(),
            open_pane_slot: restore_slot(3)?,
            running_sum_slot: restore_slot(4)?,
        })
    }
}

impl ExpiringValue for Cursor {
    fn update_time(&self) -> Option<i64> {
        self.update_time
    }

    fn set_update_time(&mut self, time: i64) {
        self.update_time = Some(time);
    }
}

/// A complete pane. Its part is the number of its first tuple.
#[derive(Clone, Copy)]
struct Pane {
    slot: usize,
}

impl MapValue for Pane {
    type Context = AccumulatorPool;

    fn write(&self, pool: &AccumulatorPool, out: &mut Writer<'_>) {
        pool.accumulators.write_partials(self.slot, out);
    }

    fn read(pool: &mut AccumulatorPool, value: Tuple<'_>) -> Result<Self> {
        Ok(Pane { slot: pool.restore_slot(value.values())? })
    }
}

type CountWindowState = (MapState<0, Cursor>, MapState<1, Pane>);

pub(super) struct CountWindowAggregate {
    extent: WindowExtent,
    pane_length: i64,
    ttl: Option<Ttl>,
    watermark: Option<i64>,
    is_time_ordered: bool,
    evaluators: Vec<ArgumentEvaluator>,
    pool: AccumulatorPool,
    /// A buffered value is the tuple's partials, so it has the layout of a pane.
    backend: KeyedStateBackend<(CountWindowState, ReorderBuffer<AccumulatorPool>)>,
}

/// The windows of a [`CountWindowAggregate`], borrowed apart from its buffer and evaluators.
struct Windows<'a> {
    extent: WindowExtent,
    pane_length: i64,
    ttl: Option<Ttl>,
    watermark: Option<i64>,
    pool: &'a mut AccumulatorPool,
    state: &'a mut CountWindowState,
}

impl CountWindowAggregate {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Aggregate,
        extent: WindowExtent,
        accumulators: Accumulators,
    ) -> Result<Self> {
        Ok(CountWindowAggregate {
            extent,
            pane_length: extent.get_pane_length(),
            ttl: settings.ttl.map(Ttl::from),
            watermark: None,
            is_time_ordered: context.plan.graph.get_sort_step(context.component()).is_some(),
            evaluators: ArgumentEvaluator::create_for_inputs(context, settings)?,
            pool: AccumulatorPool::new(settings.by.clone(), accumulators),
            backend: KeyedStateBackend::new((Default::default(), ReorderBuffer::new(context))),
        })
    }

    #[inline]
    fn borrow_parts(
        &mut self,
    ) -> (Windows<'_>, &mut ReorderBuffer<AccumulatorPool>, &mut [ArgumentEvaluator]) {
        let Self { extent, pane_length, ttl, watermark, .. } = *self;
        let (state, buffer) = &mut self.backend.state;
        let windows = Windows { extent, pane_length, ttl, watermark, pool: &mut self.pool, state };
        (windows, buffer, &mut self.evaluators)
    }

    /// Adds the buffered tuples before `watermark` to their windows.
    fn release_tuples(&mut self, watermark: i64, out: &mut Output) {
        let (mut windows, buffer, _) = self.borrow_parts();
        buffer.release(watermark, |key, time, partials| {
            let add =
                |pool: &mut AccumulatorPool, slot| pool.merge_partials(slot, partials.encoded());
            windows.add_tuple(key, Some(time), add, out);
        });
    }

    fn release_all_tuples(&mut self, out: &mut Output) {
        if let Some(end_time) = self.backend.state.1.get_end_time() {
            self.release_tuples(end_time, out);
        }
    }
}

impl Windows<'_> {
    /// Makes a tuple the next of `key`, and emits the window that it completes. `add` adds it to a slot.
    #[inline]
    fn add_tuple(
        &mut self,
        key: &[u8],
        time: Option<i64>,
        add: impl FnOnce(&mut AccumulatorPool, usize),
        out: &mut Output,
    ) {
        if let Some(id) = self.find_expired_key(key, time) {
            self.close_key(id, out);
        }
        out.set_time(time);
        let (cursors, _) = &mut *self.state;
        let existing_id = cursors.find_key(key).filter(|&id| cursors.get(id, []).is_some());
        let id = existing_id.unwrap_or_else(|| {
            let cursor = Cursor {
                tuple_count: 0,
                suffix_end: 0,
                update_time: None,
                open_pane_slot: self.pool.allocate_slot(),
                running_sum_slot: self.pool.allocate_slot(),
            };
            cursors.insert(key, [], cursor)
        });
        let Some(cursor) = cursors.get_mut(id, []) else { return };
        cursor.tuple_count += 1;
        cursor.update_time = cursor.update_time.max(time);
        add(self.pool, cursor.open_pane_slot);
        self.pool.report_conflicts(key, out);
        if cursor.tuple_count % self.pane_length == 0 {
            let mut updated_cursor = *cursor;
            self.seal_pane(key, &mut updated_cursor);
            if updated_cursor.tuple_count % self.extent.slide == 0 {
                self.emit_window(key, &mut updated_cursor, out);
            }
            let (cursors, _) = &mut *self.state;
            if let Some(cursor) = cursors.get_mut(id, []) {
                *cursor = updated_cursor;
            }
        }
    }

    /// Stores the open pane as a complete one, and opens a new one.
    fn seal_pane(&mut self, key: &[u8], cursor: &mut Cursor) {
        if !self.pool.accumulators.has_append_only_column() {
            self.pool.merge_slots(cursor.running_sum_slot, cursor.open_pane_slot);
        }
        let start = (cursor.tuple_count - 1) / self.pane_length * self.pane_length;
        let slot = std::mem::replace(&mut cursor.open_pane_slot, self.pool.allocate_slot());
        let (_, panes) = &mut *self.state;
        panes.insert(key, [start], Pane { slot });
    }

    /// Emits the window that contains the latest tuple, whose pane must be sealed, and removes the panes
    /// that the next window does not need.
    fn emit_window(&mut self, key: &[u8], cursor: &mut Cursor, out: &mut Output) {
        let (_, panes) = &mut *self.state;
        let Some(id) = panes.find_key(key) else { return };
        let WindowExtent { length, slide } = self.extent;
        let nominal_start = (cursor.tuple_count + slide - 1) / slide * slide - length;
        let start = nominal_start.max(0);
        let total_slot = self.pool.allocate_slot();
        // Suffix sums of append-only accumulators would hold each element once for every pane.
        if self.pool.accumulators.has_append_only_column() {
            for (_, pane) in panes.range(id, [start]..=[cursor.tuple_count]) {
                self.pool.merge_slots(total_slot, pane.slot);
            }
        } else {
            if start >= cursor.suffix_end {
                build_suffix_sums(panes, self.pool, id, start, cursor);
            }
            if let Some(suffix) = panes.get(id, [start]) {
                self.pool.merge_slots(total_slot, suffix.slot);
            }
            self.pool.merge_slots(total_slot, cursor.running_sum_slot);
        }
        self.pool.emit_window(key, [start, cursor.tuple_count].map(Value::Int), total_slot, out);
        self.pool.release_slot(total_slot);
        self.remove_panes_before(id, nominal_start + slide);
    }

    fn remove_panes_before(&mut self, id: KeyId, end: i64) {
        let (_, panes) = &mut *self.state;
        let parts: Vec<_> = panes.range(id, [i64::MIN]..=[end - 1]).map(|(part, _)| part).collect();
        for pane in parts.into_iter().filter_map(|part| panes.remove(id, part)) {
            self.pool.release_slot(pane.slot);
        }
    }

    /// Removes a key. Its tuples that no window has included yet are emitted as a partial window.
    fn close_key(&mut self, id: KeyId, out: &mut Output) {
        let (cursors, _) = &mut *self.state;
        let key = cursors.get_key(id);
        let Some(mut cursor) = cursors.remove(id, []) else { return };
        // An earlier time would be late downstream.
        out.set_time(cursor.update_time.max(self.watermark).max(out.source_watermark()));
        if cursor.tuple_count % self.pane_length != 0 {
            self.seal_pane(&key, &mut cursor);
        }
        if cursor.tuple_count % self.extent.slide != 0 {
            self.emit_window(&key, &mut cursor, out);
        }
        let (_, panes) = &*self.state;
        if let Some(id) = panes.find_key(&key) {
            self.remove_panes_before(id, i64::MAX);
        }
        self.pool.release_slot(cursor.open_pane_slot);
        self.pool.release_slot(cursor.running_sum_slot);
    }

    /// Returns the id of `key` if that has expired by `time`. The watermark may be far behind that time.
    fn find_expired_key(&self, key: &[u8], time: Option<i64>) -> Option<KeyId> {
        let (ttl, time) = self.ttl.zip(time)?;
        let (cursors, _) = &*self.state;
        let id = cursors.find_key(key)?;
        (ttl.get_expiry_time(cursors.get(id, [])?.update_time?) <= time).then_some(id)
    }
}

/// Turns each pane from `start` on into a suffix sum, and empties the running sum.
fn build_suffix_sums(
    panes: &mut MapState<1, Pane>,
    pool: &mut AccumulatorPool,
    id: KeyId,
    start: i64,
    cursor: &mut Cursor,
) {
    let window = panes.range(id, [start]..=[cursor.tuple_count]);
    let window: Vec<_> = window.map(|(part, pane)| (part, pane.slot)).collect();
    for &[(part, _), (_, later_slot)] in window.array_windows().rev() {
        if let Some(pane) = panes.get_mut(id, part) {
            pool.merge_slots(pane.slot, later_slot);
        }
    }
    pool.release_slot(cursor.running_sum_slot);
    cursor.running_sum_slot = pool.allocate_slot();
    cursor.suffix_end = cursor.tuple_count;
}

impl Operator for CountWindowAggregate {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let sort_time = tuple.time().filter(|_| self.is_time_ordered);
        if let Some(time) = sort_time {
            check_order(time, out.source_watermark(), out)?;
        } else if let Some(ttl) = self.ttl {
            ttl.check_lateness(tuple, out.source_watermark())?;
        }
        let (mut windows, buffer, evaluators) = self.borrow_parts();
        let evaluator = &mut evaluators[input.index];
        evaluator.evaluate_tuple(tuple)?;
        let (key, arguments) = (evaluator.key_fields.key(tuple), &evaluator.arguments);
        // A replay has no source watermark and may be behind the buffer. It becomes its key's next tuple.
        match sort_time.filter(|&time| Some(time) >= buffer.watermark()) {
            Some(time) => buffer
                .insert(key, time, |value| windows.pool.write_tuple_partials(arguments, value)),
            None => windows.add_tuple(
                key,
                tuple.time(),
                |pool, slot| pool.add_tuple(slot, arguments),
                out,
            ),
        }
        Ok(())
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        if !self.is_time_ordered {
            // Any buffered tuples are from before `eventTime` was removed from the spec.
            self.release_all_tuples(out);
        }
        batch.iter().for_each(|tuple| self.execute_or_reject(input, tuple, out));
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        if self.is_time_ordered {
            self.release_tuples(time, out);
        }
        if let Some(ttl) = &mut self.ttl {
            let ((cursors, _), _) = &mut self.backend.state;
            let settled_time = ttl.get_settled_time(time);
            for (id, _) in cursors.find_expired(ttl, settled_time) {
                self.borrow_parts().0.close_key(id, out);
            }
        }
        self.watermark = Some(time);
    }

    fn get_next_due(&self) -> Option<i64> {
        self.backend.state.1.get_next_due().filter(|_| self.is_time_ordered)
    }

    fn finish(&mut self, out: &mut Output) {
        self.release_all_tuples(out);
        let (mut windows, ..) = self.borrow_parts();
        for (id, _) in windows.state.0.find_entries(|_| true) {
            windows.close_key(id, out);
        }
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size() + self.pool.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save_with(&self.pool, snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.backend.restore_with(&mut self.pool, entry).map(drop)
    }
}
