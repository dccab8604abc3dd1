//! An as-of join: each *probe* is joined with the *version* that its key has at the probe's time.
//!
//! The tuples of both inputs wait for the watermark, and are then applied in time order, versions first.
//! So a key needs only its current version, besides those that the watermark has not passed.

use anyhow::Result;
use either::Either;
use gale_spi::{BadTuple, Input, Operator, Output, Snapshot, TaskContext};
use gale_state::{
    KeyedStateBackend, RowColumn, TableOptions, TableState, TimelineState, TimerQueue, ValueId,
};
use gale_topology::graph::DeleteCodec;
use gale_topology::spec::{self, JoinType};
use gale_tuple::{Entry, KeyFields, Tuple, Value, Writer};
use smallvec::SmallVec;

use super::{LEFT, can_match, create_key_fields};
use crate::window::get_event_time;

/// The timelines of the waiting tuples. At equal times, the lower one is applied first.
const VERSIONS: usize = 0;
const PROBES: usize = 1;

const STEP: i64 = spec::Join::AS_OF_STEP;
const BUCKET_LENGTH: i64 = 10 * STEP;

/// A version is its time and its object, which is null for a delete. A probe is its object.
type VersionTable = TableState<RowColumn<true>>;

pub(super) struct AsOfJoin {
    versioned_input: usize,
    is_left_join: bool,
    /// Indexed by input.
    key_fields: Vec<KeyFields>,
    /// Whether the versioned input is an updating stream.
    is_changelog: bool,
    deletes: Option<DeleteCodec>,
    /// Each waiting tuple has a timer, whose payload orders it by time and then by timeline.
    backend: KeyedStateBackend<(VersionTable, TimelineState), (i64, ValueId)>,
    /// For a changelog, the time of the last waiting version of each key. It is derived from `backend`.
    last_version_times: foldhash::HashMap<SmallVec<[u8; 24]>, i64>,
}

/// Returns the time before which all tuples have been applied at `watermark`.
fn get_applied_until(watermark: i64) -> i64 {
    watermark.saturating_sub(watermark.rem_euclid(STEP))
}

/// Returns the watermark at which a tuple at `time` is applied.
pub(super) fn get_due_time(time: i64) -> i64 {
    get_applied_until(time) + STEP
}

/// Makes `version` the current one of `key`.
fn apply_version(versions: &mut VersionTable, key: &[u8], version: Tuple<'_>) {
    let slot = versions.resolve_key(key);
    let row = if version.get(1).is_null() { Tuple::new(&[]) } else { version };
    versions.update_row(slot, None).set(slot, row);
}

impl AsOfJoin {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Join,
        inputs: &[spec::Input],
        versioned_input: usize,
    ) -> Self {
        let versions = TableState::new(RowColumn::new(2), TableOptions::default());
        let waiting = TimelineState::new(2, BUCKET_LENGTH, context.items());
        let stream = context.inputs().nth(versioned_input);
        let timers = TimerQueue::from_context(context);
        AsOfJoin {
            versioned_input,
            is_left_join: settings.r#type == JoinType::Left,
            key_fields: create_key_fields(context, inputs),
            is_changelog: stream.is_some_and(|stream| stream.changelog.is_some()),
            deletes: stream.and_then(DeleteCodec::new),
            backend: KeyedStateBackend::with_timers((versions, waiting), timers),
            last_version_times: Default::default(),
        }
    }

    fn register_waiting_tuple(&mut self, id: ValueId) {
        self.backend.timers.register(get_due_time(id.time), (id.time, id));
        if self.is_changelog
            && id.timeline == VERSIONS
            && let Some((key, _)) = self.backend.state.1.get(id)
        {
            let last_time =
                self.last_version_times.entry(SmallVec::from_slice(key)).or_insert(id.time);
            *last_time = id.time.max(*last_time);
        }
    }

    fn add_probe(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        watermark: Option<i64>,
    ) -> Result<(), BadTuple> {
        let time = get_event_time(tuple, watermark)?;
        if Some(time) < watermark {
            return Err(format!(
                "the tuple is late: the version of its key at {} may have been dropped; increase `eventTime.lag` to accept later tuples",
                Value::Time(time)
            )
            .into());
        }
        let key = self.key_fields[input.index].key(tuple);
        let waiting = &mut self.backend.state.1;
        let id = waiting.insert(PROBES, key, time, |probe| probe.object(input.fields, tuple));
        self.register_waiting_tuple(id);
        Ok(())
    }

    /// A late version is reported, but still applies. Otherwise its key would stay outdated.
    fn add_version(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        watermark: Option<i64>,
        out: &mut Output,
    ) {
        let (versions, waiting) = &mut self.backend.state;
        let key = self.key_fields[input.index].key(tuple);
        if !can_match(key) {
            return;
        }
        let mut time = tuple.time().or(watermark).unwrap_or(i64::MIN);
        let current = versions.find_slot(key).map(|slot| versions.rows().columns.get(slot));
        let is_outdated =
            !self.is_changelog && Some(time) < current.and_then(|row| row.get(0).as_time());
        if Some(time) < watermark {
            let reason = format!(
                "the version is late: it takes effect, but tuples from {} on may have been joined without it; increase `eventTime.lag` to accept later versions",
                Value::Time(time)
            );
            out.reject_tuple(&reason, input.fields, tuple);
        }
        if is_outdated {
            return;
        }
        // A changelog defines the order of a key's versions, even where their times decrease.
        if let Some(&last_time) = self.last_version_times.get(key) {
            time = time.max(last_time);
        }
        let is_delete = self.deletes.as_ref().is_some_and(|deletes| deletes.is_delete(tuple));
        let write_version = |version: &mut Writer<'_>| {
            version.value(Value::Time(time));
            if is_delete { version.value(Value::Null) } else { version.object(input.fields, tuple) }
        };
        if time == i64::MIN || Some(time) < waiting.watermark().map(get_applied_until) {
            let mut version = Vec::new();
            write_version(&mut Writer::new(&mut version));
            apply_version(versions, key, Tuple::new(&version));
        } else {
            let id = waiting.insert(VERSIONS, key, time, write_version);
            self.register_waiting_tuple(id);
        }
    }
}

impl Operator for AsOfJoin {
    #[inline]
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let watermark = self.backend.state.1.watermark().max(out.source_watermark());
        if input.index != self.versioned_input {
            return self.add_probe(input, tuple, watermark);
        }
        self.add_version(input, tuple, watermark, out);
        Ok(())
    }

    fn process_watermark(&mut self, watermark: i64, out: &mut Output) {
        let KeyedStateBackend { state: (versions, waiting), timers } = &mut self.backend;
        while let Some((_, (time, id))) = timers.pop_due(watermark) {
            let Some((key, value)) = waiting.get(id) else { continue };
            if id.timeline == VERSIONS {
                apply_version(versions, key, value);
                if self.last_version_times.get(key) == Some(&time) {
                    self.last_version_times.remove(key);
                }
                continue;
            }
            let slot = versions.find_slot(key);
            let version = slot.map(|slot| versions.rows().columns.get(slot).get(1));
            let version = version.unwrap_or(Value::Null);
            if self.is_left_join || !version.is_null() {
                let mut objects = [value.get(0), version];
                if self.versioned_input == LEFT {
                    objects.reverse();
                }
                out.set_time(Some(time));
                out.emit(objects);
            }
        }
        waiting.advance_to(watermark, get_applied_until(watermark));
    }

    fn get_next_due(&self) -> Option<i64> {
        self.backend.timers.get_next_due_time()
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size() + 48 * self.last_version_times.capacity())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        if let Either::Right(Some(id)) = self.backend.restore(entry)? {
            self.register_waiting_tuple(id);
        }
        Ok(())
    }
}
