//! Holds tuples until the watermark has passed them, and releases them in event-time order.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use anyhow::Result;
use gale_spi::{BadTuple, EntrySchedule, Output, Snapshot, TaskContext};
use gale_state::{EntryCounts, KeyedState, SnapshotMode, TimelineState, ValueId};
use gale_topology::spec::Kind;
use gale_tuple::{Entry, Tuple, Value, Writer};

/// The duration of one bucket of values, in microseconds.
const BUCKET_LENGTH: i64 = 1_000_000;

/// Nothing is freed before the end of files that have no `lag`. Long buckets then save the memory that one
/// for each second of a sparse log would take.
const LONG_BUCKET_LENGTH: i64 = 3600 * BUCKET_LENGTH;

/// A large jump of the watermark releases about this many values between two checks for backpressure.
const RELEASE_SIZE: usize = 1024;

/// Keyed state with one value for each waiting tuple. Tuples with equal times keep their arrival order.
/// `C` is the context of the state with which this shares a backend.
pub(crate) struct ReorderBuffer<C = ()> {
    values: TimelineState,
    /// The ids of the waiting values, by their time divided by [`BUCKET_LENGTH`].
    buckets: BTreeMap<i64, Vec<ValueId>>,
    context: PhantomData<C>,
}

impl<C> ReorderBuffer<C> {
    pub fn new(context: TaskContext<'_>) -> Self {
        let graph = &context.plan.graph;
        let holds_all_input = graph.find_upstream(context.component()).into_iter().any(|index| {
            let source = &graph.components[index];
            matches!(&source.kind, Kind::FileSpout(spout, _) if !spout.follow)
                && source.event_time.as_ref().is_some_and(|time| time.lag.is_none())
        });
        let bucket_length = if holds_all_input { LONG_BUCKET_LENGTH } else { BUCKET_LENGTH };
        let values = TimelineState::new(1, bucket_length, context.items());
        ReorderBuffer { values, buckets: BTreeMap::new(), context: PhantomData }
    }

    /// Returns the time before which all values have been released.
    pub fn watermark(&self) -> Option<i64> {
        self.values.watermark()
    }

    /// Returns the lowest watermark that releases all values, if there are any.
    pub fn get_end_time(&self) -> Option<i64> {
        self.values.latest_time().filter(|_| !self.buckets.is_empty()).map(|time| time + 1)
    }

    /// Adds the value that `write` encodes. `time` must not be before [`ReorderBuffer::watermark`].
    #[inline]
    pub fn insert(&mut self, key: &[u8], time: i64, write: impl FnOnce(&mut Writer<'_>)) {
        let id = self.values.insert(0, key, time, write);
        self.index_value(id);
    }

    #[inline]
    fn index_value(&mut self, id: ValueId) {
        self.buckets.entry(id.time.div_euclid(BUCKET_LENGTH)).or_default().push(id);
    }

    /// Removes the values before `watermark`, and calls `visit` with the key, time and value of each.
    pub fn release(&mut self, watermark: i64, mut visit: impl FnMut(&[u8], i64, Tuple<'_>)) {
        while let Some(mut bucket) = self.buckets.first_entry()
            && bucket.key() * BUCKET_LENGTH < watermark
        {
            let ids = bucket.get_mut();
            // The stable sort is linear for ids that are nearly in order.
            ids.sort();
            for id in ids.drain(..ids.partition_point(|id| id.time < watermark)) {
                if let Some((key, value)) = self.values.get(id) {
                    visit(key, id.time, value);
                }
            }
            if !ids.is_empty() {
                break;
            }
            bucket.remove();
        }
        self.values.advance_to(watermark, watermark);
    }

    /// Returns the watermark that releases [`RELEASE_SIZE`] values. Fewer need no backpressure, so the
    /// operator releases them with any later watermark, or at the end of the input.
    pub fn get_next_due(&self) -> Option<i64> {
        let mut count = 0;
        self.buckets.iter().find_map(|(number, ids)| {
            count += ids.len();
            (count >= RELEASE_SIZE).then(|| (number + 1) * BUCKET_LENGTH)
        })
    }
}

/// Returns the schedule of a stored entry if it belongs to a [`ReorderBuffer`].
pub(crate) fn describe_buffered_entry(entry: Entry<'_>) -> Option<EntrySchedule<'_>> {
    let (_, time) = TimelineState::read_address(entry)?;
    Some(EntrySchedule { due_time: Some(time + 1), ..EntrySchedule::expire_at(time + 1) })
}

/// Rejects a tuple whose `time` is before `watermark`, since later tuples of its key may have been released.
#[inline]
pub(crate) fn check_order(
    time: i64,
    watermark: Option<i64>,
    out: &mut Output,
) -> Result<(), BadTuple> {
    if Some(time) >= watermark {
        return Ok(());
    }
    // With its own time, the dead letter would also be late for a window on `errors`.
    out.set_time(None);
    Err(format!(
        "the tuple is late: tuples after {} may have been processed; increase `eventTime.lag` to accept later tuples",
        Value::Time(time)
    )
    .into())
}

impl<C> KeyedState for ReorderBuffer<C> {
    type Context = C;
    type Restored = ();

    fn estimate_size(&self) -> usize {
        self.values.estimate_size()
            + self.buckets.values().map(|ids| size_of_val(&ids[..])).sum::<usize>()
    }

    fn count_entries(&self) -> EntryCounts {
        self.values.count_entries()
    }

    fn write_snapshot(&mut self, mode: SnapshotMode, _: &C, snapshot: &mut Snapshot) -> Result<()> {
        self.values.write_snapshot(mode, &(), snapshot)
    }

    fn owns_entry(&self, entry: Entry<'_>) -> bool {
        entry.part.values().count() == 3
    }

    fn restore_entry(&mut self, _: &mut C, entry: Entry<'_>) -> Result<()> {
        if let Some(id) = self.values.restore_entry(&mut (), entry)? {
            self.index_value(id);
        }
        Ok(())
    }
}
