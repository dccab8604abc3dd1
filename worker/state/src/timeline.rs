//! State with values in time order for each key, which expire by their time.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use anyhow::{Context as _, Result};
use gale_spi::Snapshot;
use gale_tuple::{Entry, Tuple, Value, Writer};

use crate::backend::{EntryCounts, KeyedState, SnapshotMode};
use crate::key_table::KeyTable;
use crate::small_map::SmallMap;
use crate::timers::may_have_cold_keys;

/// Keyed state with numbered *timelines*, each of which has encoded values by key and time.
///
/// Values are partitioned into buckets of time. So input that is nearly in order touches little memory,
/// a value has no allocation of its own, and expiry drops whole buckets. Expiry writes no removals; see
/// [`EntryCounts`].
///
/// A stored entry's part is its timeline, its time and a sequence number.
pub struct TimelineState {
    bucket_length: i64,
    /// By timeline, and then by time divided by `bucket_length`.
    timelines: Vec<BTreeMap<i64, Bucket>>,
    next_sequence_number: i64,
    latest_time: Option<i64>,
    progress: Option<TimelineProgress>,
    /// The progress when the state last had a value, so that an idle task's snapshot does not change.
    saved_progress: Option<TimelineProgress>,
    /// The number of stored entries that no bucket has.
    expired_entry_count: usize,
}

/// The event time that a [`TimelineState`] has reached.
#[derive(Clone, Copy)]
struct TimelineProgress {
    watermark: i64,
    /// Values before this time have expired.
    expired_until: i64,
}

/// The address of a value in a [`TimelineState`]. It is valid until the value expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValueId {
    /// The value's timeline.
    pub timeline: usize,
    /// The value's time.
    pub time: i64,
    sequence_number: i64,
    slot: u32,
}

#[derive(Default)]
struct Bucket {
    keys: KeyTable,
    /// By slot, and then by time and sequence number.
    locations: Vec<SmallMap<[i64; 2], Location>>,
    values: Vec<u8>,
    /// The values that have changed since the last snapshot.
    dirty_ids: Vec<ValueId>,
    stored_count: usize,
}

/// The position of a value in [`Bucket::values`].
#[derive(Clone, Copy)]
struct Location {
    offset: usize,
    length: u32,
    is_dirty: bool,
    is_stored: bool,
}

impl Location {
    fn to_range(self) -> Range<usize> {
        self.offset..self.offset + self.length as usize
    }
}

impl ValueId {
    fn to_map_key(self) -> [i64; 2] {
        [self.time, self.sequence_number]
    }
}

impl Bucket {
    fn with_capacity_of(other: &Bucket) -> Self {
        let keys = KeyTable::with_capacity_of(&other.keys);
        let key_count = other.keys.len().min(4096);
        Bucket {
            keys,
            locations: Vec::with_capacity(key_count + key_count / 8),
            values: Vec::with_capacity((other.values.len() * 9 / 8).min(256 << 10)),
            ..Bucket::default()
        }
    }

    #[inline]
    fn resolve_key(&mut self, key: &[u8]) -> u32 {
        let slot = self.keys.resolve_key(key);
        if slot == self.locations.len() {
            self.locations.push(SmallMap::default());
        }
        slot as u32
    }

    #[inline]
    fn append_value(&mut self, id: ValueId, is_stored: bool, write: impl FnOnce(&mut Writer<'_>)) {
        let offset = self.values.len();
        write(&mut Writer::new(&mut self.values));
        let length = (self.values.len() - offset) as u32;
        let location = Location { offset, length, is_dirty: !is_stored, is_stored };
        self.locations[id.slot as usize].insert(id.to_map_key(), location);
    }

    fn estimate_size(&self) -> usize {
        // A key's first location is inline.
        let value_count = self.stored_count + self.dirty_ids.len();
        let location_size = size_of::<([i64; 2], Location)>() * 3 / 2;
        size_of::<Self>()
            + self.keys.estimate_size()
            + size_of_val(&self.locations[..])
            + value_count.saturating_sub(self.locations.len()) * location_size
            + self.values.len()
            + size_of_val(&self.dirty_ids[..])
    }

    fn list_ids(&self, timeline: usize) -> Vec<ValueId> {
        let mut ids = Vec::new();
        for (locations, slot) in self.locations.iter().zip(0..) {
            let keys = locations.range([i64::MIN; 2]..=[i64::MAX; 2]).map(|(key, _)| key);
            ids.extend(keys.map(|[time, sequence_number]| ValueId {
                timeline,
                time,
                sequence_number,
                slot,
            }));
        }
        ids
    }

    /// Writes the dirty values whose time is at least `expired_until`.
    fn write_entries(&mut self, expired_until: i64, snapshot: &mut Snapshot) {
        for id in std::mem::take(&mut self.dirty_ids) {
            let slot = id.slot as usize;
            let Some(location) = self.locations[slot].get_mut(id.to_map_key()) else { continue };
            location.is_dirty = false;
            if id.time >= expired_until {
                self.stored_count += usize::from(!std::mem::replace(&mut location.is_stored, true));
                let part = [id.timeline as i64, id.time, id.sequence_number].map(Value::Int);
                let value = &self.values[location.to_range()];
                snapshot.put(self.keys.get_key(slot), &part, |out| out.encoded(value));
            }
        }
    }
}

impl TimelineState {
    /// Creates a state with no values, whose progress is that of the `items` that the component's tasks
    /// saved. `bucket_length` should be about the length of the ranges that are read, in microseconds.
    pub fn new<'a>(
        timeline_count: usize,
        bucket_length: i64,
        items: impl Iterator<Item = Tuple<'a>>,
    ) -> Self {
        // The item of the timers has only the watermark, as has that of format 1, where expiry wrote removals.
        let read_progress = |item: Tuple<'_>| {
            let expired_until = item.get(1).as_int().unwrap_or(i64::MIN);
            Some(TimelineProgress { watermark: item.get(0).as_int()?, expired_until })
        };
        let progress = items.filter_map(read_progress).reduce(|a, b| TimelineProgress {
            watermark: a.watermark.max(b.watermark),
            expired_until: a.expired_until.max(b.expired_until),
        });
        TimelineState {
            bucket_length: bucket_length.max(1),
            timelines: (0..timeline_count).map(|_| BTreeMap::new()).collect(),
            next_sequence_number: 0,
            latest_time: None,
            progress,
            saved_progress: progress,
            expired_entry_count: 0,
        }
    }

    /// Returns the timeline and the time of a stored entry, if it has the form that this state writes.
    #[inline]
    pub fn read_address(entry: Entry<'_>) -> Option<(usize, i64)> {
        let mut integers = entry.part.values().map(|value| value.as_int());
        let address = (integers.next()?? as usize, integers.next()??);
        integers.next().map(|_| address)
    }

    /// Returns the greatest watermark that the state has been advanced to.
    #[inline]
    pub fn watermark(&self) -> Option<i64> {
        self.progress.map(|progress| progress.watermark)
    }

    /// Returns the greatest time of any value that the state has had.
    pub fn latest_time(&self) -> Option<i64> {
        self.latest_time
    }

    #[inline]
    fn get_expired_until(&self) -> i64 {
        self.progress.map_or(i64::MIN, |progress| progress.expired_until)
    }

    /// Adds the value that `write` encodes as at least one field. `time` must not have expired.
    #[inline]
    pub fn insert(
        &mut self,
        timeline: usize,
        key: &[u8],
        time: i64,
        write: impl FnOnce(&mut Writer<'_>),
    ) -> ValueId {
        let sequence_number = self.next_sequence_number;
        self.next_sequence_number += 1;
        let bucket = self.get_or_create_bucket(timeline, time);
        let id = ValueId { timeline, time, sequence_number, slot: bucket.resolve_key(key) };
        bucket.append_value(id, false, write);
        bucket.dirty_ids.push(id);
        id
    }

    #[inline]
    fn get_or_create_bucket(&mut self, timeline: usize, time: i64) -> &mut Bucket {
        self.latest_time = self.latest_time.max(Some(time));
        let number = time.div_euclid(self.bucket_length);
        let buckets = &mut self.timelines[timeline];
        if !buckets.contains_key(&number) {
            let previous = buckets.get(&(number - 1));
            buckets.insert(number, previous.map(Bucket::with_capacity_of).unwrap_or_default());
        }
        buckets.entry(number).or_default()
    }

    /// Calls `visit` with each value of `key` whose time is in `times`, in time order, until that
    /// returns false.
    #[inline]
    pub fn visit_range<'s>(
        &'s self,
        timeline: usize,
        key: &[u8],
        times: RangeInclusive<i64>,
        mut visit: impl FnMut(ValueId, Tuple<'s>) -> bool,
    ) {
        let (start, end) = (self.get_expired_until().max(*times.start()), *times.end());
        if start > end {
            return;
        }
        let numbers = start.div_euclid(self.bucket_length)..=end.div_euclid(self.bucket_length);
        for (_, bucket) in self.timelines[timeline].range(numbers) {
            let Some(slot) = bucket.keys.find_slot(key) else { continue };
            for ([time, sequence_number], location) in
                bucket.locations[slot].range([start, 0]..=[end, i64::MAX])
            {
                let id = ValueId { timeline, time, sequence_number, slot: slot as u32 };
                if !visit(id, Tuple::new(&bucket.values[location.to_range()])) {
                    return;
                }
            }
        }
    }

    /// Returns the key and the value with this `id`.
    pub fn get(&self, id: ValueId) -> Option<(&[u8], Tuple<'_>)> {
        let bucket = self.timelines[id.timeline].get(&id.time.div_euclid(self.bucket_length))?;
        let location = bucket.locations[id.slot as usize].get(id.to_map_key())?;
        Some((
            bucket.keys.get_key(id.slot as usize),
            Tuple::new(&bucket.values[location.to_range()]),
        ))
    }

    /// Returns the encoded value with this `id` for an update in place, and marks it as changed.
    pub fn get_mut(&mut self, id: ValueId) -> Option<&mut [u8]> {
        let bucket =
            self.timelines[id.timeline].get_mut(&id.time.div_euclid(self.bucket_length))?;
        let location = bucket.locations[id.slot as usize].get_mut(id.to_map_key())?;
        if !std::mem::replace(&mut location.is_dirty, true) {
            bucket.dirty_ids.push(id);
        }
        Some(&mut bucket.values[location.to_range()])
    }

    /// Records `watermark`, and expires the values whose time is before `expired_until`.
    pub fn advance_to(&mut self, watermark: i64, expired_until: i64) {
        let expired_until = expired_until.max(self.get_expired_until());
        let watermark = self.watermark().map_or(watermark, |current| current.max(watermark));
        self.progress = Some(TimelineProgress { watermark, expired_until });
        let first_live_number = expired_until.div_euclid(self.bucket_length);
        for buckets in self.timelines.iter_mut().filter(|buckets| !buckets.is_empty()) {
            self.saved_progress = self.progress;
            while let Some(oldest) = buckets.first_entry()
                && *oldest.key() < first_live_number
            {
                self.expired_entry_count += oldest.remove().stored_count;
            }
        }
    }
}

impl KeyedState for TimelineState {
    type Context = ();
    /// The id of the value, unless it is a removal, has expired or replaces another.
    type Restored = Option<ValueId>;

    fn estimate_size(&self) -> usize {
        self.timelines.iter().flat_map(BTreeMap::values).map(Bucket::estimate_size).sum()
    }

    fn count_entries(&self) -> EntryCounts {
        let buckets = self.timelines.iter().flat_map(BTreeMap::values);
        let live = buckets.map(|bucket| bucket.stored_count).sum();
        EntryCounts { live, expired: self.expired_entry_count }
    }

    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        (): &(),
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        let expired_until = self.get_expired_until();
        for (timeline, buckets) in self.timelines.iter_mut().enumerate() {
            for bucket in buckets.values_mut() {
                if mode == SnapshotMode::Full {
                    bucket.dirty_ids = bucket.list_ids(timeline);
                }
                bucket.write_entries(expired_until, snapshot);
                self.saved_progress = self.progress;
            }
        }
        if mode == SnapshotMode::Full {
            self.expired_entry_count = 0;
        }
        if may_have_cold_keys(snapshot, self.watermark()) {
            self.saved_progress = self.progress;
        }
        if let Some(TimelineProgress { watermark, expired_until }) = self.saved_progress {
            snapshot.item(|item| {
                [watermark, expired_until].into_iter().for_each(|time| item.value(time))
            });
        }
        Ok(())
    }

    #[inline]
    fn owns_entry(&self, entry: Entry<'_>) -> bool {
        entry.part.values().count() == 3
    }

    fn restore_entry(&mut self, (): &mut (), entry: Entry<'_>) -> Result<Option<ValueId>> {
        let get_integer = |index| {
            let integer = entry.part.get(index).as_int();
            integer.with_context(|| {
                format!("the part {:?} of a stored entry does not have 3 integers", entry.part)
            })
        };
        let (timeline, time, sequence_number) =
            (get_integer(0)? as usize, get_integer(1)?, get_integer(2)?);
        anyhow::ensure!(
            timeline < self.timelines.len(),
            "a stored entry has the unknown timeline {timeline}"
        );
        if time < self.get_expired_until() {
            self.expired_entry_count += 1;
            return Ok(None);
        }
        self.next_sequence_number = self.next_sequence_number.max(sequence_number + 1);
        let bucket = self.get_or_create_bucket(timeline, time);
        let id = ValueId {
            timeline,
            time,
            sequence_number,
            slot: bucket.resolve_key(entry.key.encoded()),
        };
        let is_new = bucket.locations[id.slot as usize].remove(id.to_map_key()).is_none();
        if entry.is_removal() {
            return Ok(None);
        }
        bucket.append_value(id, true, |out| out.encoded(entry.value.encoded()));
        bucket.stored_count += usize::from(is_new);
        Ok(is_new.then_some(id))
    }
}
