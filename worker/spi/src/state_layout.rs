//! What the disk tier must know about a bolt's keyed state to keep part of it out of memory.

use std::time::Duration;

use gale_tuple::{Entry, KeyFields};

/// The relation of a bolt's stored entries to its input and to event time.
pub struct StateLayout {
    /// Indexed by input: the key whose entries a tuple can read or change.
    pub keys: Vec<KeyFields>,
    /// Indexed by input: the [alias](EntrySchedule::alias) of another entry that a tuple can change. It is
    /// empty if no input has any.
    pub aliases: Vec<Option<KeyFields>>,
    /// The description of single entries.
    pub indexer: Box<dyn EntryIndexer>,
    /// Whether [`Operator::get_next_due`](crate::Operator::get_next_due) must cover the due times.
    pub reports_due_times: bool,
    /// Whether [`Operator::finish`](crate::Operator::finish) also affects keys that are neither pending
    /// nor due.
    pub finishes_all_keys: bool,
    /// The minimum interval between two emissions of pending output.
    pub flush_interval: Option<Duration>,
    /// Text that differs between two layouts that describe an entry differently.
    pub fingerprint: String,
}

impl StateLayout {
    /// Creates a layout with no aliases, no flush interval and neither flag.
    pub fn new(keys: Vec<KeyFields>, indexer: impl EntryIndexer + 'static) -> Self {
        StateLayout {
            keys,
            aliases: Vec::new(),
            indexer: Box::new(indexer),
            reports_due_times: false,
            finishes_all_keys: false,
            flush_interval: None,
            fingerprint: String::new(),
        }
    }

    /// Describes `entry`. A removal counts as having always been expired.
    #[inline]
    pub fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e> {
        if entry.is_removal() {
            return EntrySchedule::expire_at(i64::MIN);
        }
        self.indexer.describe_entry(entry)
    }

    /// Returns the maximum number of distinct keys and aliases in `entry_count` entries.
    pub fn count_hashes(&self, entry_count: usize) -> usize {
        entry_count * (1 + usize::from(self.aliases.iter().any(Option::is_some)))
    }
}

/// The occasions, besides a tuple of its key, on which a bolt needs an entry.
#[derive(Clone, Copy, Debug, Default)]
pub struct EntrySchedule<'e> {
    /// The first watermark at which the bolt acts on the entry.
    pub due_time: Option<i64>,
    /// What applies if `due_time` has passed when the entry is written.
    pub overdue_policy: OverduePolicy,
    /// The watermark from which the bolt ignores the entry, although it has not removed it.
    pub expiry_time: Option<i64>,
    /// Whether the next flush acts on the entry.
    pub has_pending_output: bool,
    /// Encoded fields by which the bolt finds the entry without its key.
    pub alias: Option<&'e [u8]>,
}

/// The time at which a bolt acts on an entry whose due time has already passed.
#[derive(Clone, Copy, Debug, Default)]
pub enum OverduePolicy {
    /// The entry is due at the next watermark.
    #[default]
    NextWatermark,
    /// The entry is due at the next multiple of this many microseconds.
    NextMultiple(i64),
    /// The entry is not due again.
    Skip,
}

impl OverduePolicy {
    /// Returns the due time of an entry that is overdue at `watermark`.
    pub fn get_due_time(self, watermark: i64) -> Option<i64> {
        match self {
            Self::NextWatermark => Some(watermark.saturating_add(1)),
            Self::NextMultiple(step) => {
                Some(watermark.saturating_add(step - watermark.rem_euclid(step)))
            }
            Self::Skip => None,
        }
    }
}

impl EntrySchedule<'_> {
    /// Returns the schedule of an entry that has only a due time.
    pub fn fire_at(due_time: Option<i64>) -> Self {
        EntrySchedule { due_time, ..EntrySchedule::default() }
    }

    /// Returns the schedule of an entry that has only an expiry time.
    pub fn expire_at(expiry_time: i64) -> Self {
        EntrySchedule { expiry_time: Some(expiry_time), ..EntrySchedule::default() }
    }

    /// Returns whether the bolt ignores the entry at `watermark`.
    #[inline]
    pub fn has_expired(&self, watermark: i64) -> bool {
        self.expiry_time.is_some_and(|time| time <= watermark)
    }
}

/// Derives the schedule of each stored entry of one bolt.
pub trait EntryIndexer: Send + Sync {
    /// Describes `entry`, which is not a removal.
    fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e>;

    /// Returns the first time after `watermark` at which an entry with `due_time` is due. It is due only
    /// once by default. The result must not decrease as `due_time` increases.
    fn find_next_due(&self, due_time: i64, watermark: i64) -> Option<i64> {
        (due_time > watermark).then_some(due_time)
    }
}

impl<F: Fn(Entry<'_>) -> EntrySchedule<'_> + Send + Sync> EntryIndexer for F {
    fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e> {
        self(entry)
    }
}
