//! Extracts each tuple's event time from its field.

use anyhow::{Context as _, Result, anyhow};
use gale_spi::{FileTimes, Origin, Output, TaskContext};
use gale_topology::graph::DeleteCodec;
use gale_topology::spec::EventTime;
use gale_tuple::time::{TimeContext, TimeFormat};
use gale_tuple::{Tuple, Value};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
const DEFAULT_MAX_AHEAD: i64 = MICROS_PER_HOUR;
/// The shortest time that any zone repeats.
const MIN_FOLD_LENGTH: i64 = MICROS_PER_HOUR / 2;
/// With no `lag`, a step back of more than this in a repeated hour is the end of summer time.
const DEFAULT_TOLERANCE: i64 = 60_000_000;
/// A record may be this much older than its file, as in a monthly rotation's copy. An older one shows that
/// the file's times are those of a later copy, and do not determine a missing year.
const MAX_RECORD_AGE: i64 = 35 * MICROS_PER_DAY;
/// A longer step back in inferred times shows that the earlier records were of an earlier year.
const MAX_STEP_BACK: i64 = 183 * MICROS_PER_DAY;

/// The two instants of a local time in the hour that the end of summer time repeats.
pub(super) type Occurrences = [i64; 2];

/// What is known about the split of a batch, apart from the batch's rows.
#[derive(Clone, Copy, Default)]
pub(super) struct SplitContext {
    /// The time of the previous record.
    pub previous_time: Option<i64>,
    /// Whether any earlier record had an unambiguous time. If not, `previous_time` may be an hour early.
    pub has_known_time: bool,
    /// Whether the previous read found no input, so that the batch has just been written.
    pub was_caught_up: bool,
    /// Set if the previous record was taken for the first of these, and no evidence confirms that yet.
    pub unconfirmed: Option<Occurrences>,
    pub file_times: Option<FileTimes>,
    /// The system clock.
    pub now: i64,
}

impl SplitContext {
    /// Returns a time before which all records were written.
    fn get_last_written(&self, tolerance: i64) -> i64 {
        self.file_times.map_or(self.now + tolerance, |times| times.modified)
    }
}

pub(super) struct TimestampAssigner {
    fields: Vec<String>,
    field_index: usize,
    /// The path of the time within the field at `field_index`.
    path: Option<String>,
    format: TimeFormat,
    repeats_hours: bool,
    /// The earliest time of the current batch whose year may be inferred, or `None` if no year is.
    min_inferred_time: Option<i64>,
    context: TimeContext,
    /// The last parsed text and its time, since consecutive records often have the same.
    cached: (Vec<u8>, i64),
    max_ahead: i64,
    delete_codec: Option<DeleteCodec>,
}

impl TimestampAssigner {
    pub fn new(context: TaskContext<'_>, settings: &EventTime) -> Result<Self> {
        let stream = context.component().streams.first().context("the spout has no stream")?;
        let (field_index, path) = settings
            .find_field(&stream.fields)
            .with_context(|| format!("the spout has no field `{}`", settings.field))?;
        let format = settings.parse_format().map_err(|error| anyhow!(error))?;
        Ok(TimestampAssigner {
            fields: stream.fields.clone(),
            field_index,
            path: path.map(String::from),
            repeats_hours: format.repeats_hours(),
            min_inferred_time: (format.lacks_year && settings.year.is_none()).then_some(i64::MIN),
            format,
            context: TimeContext {
                tolerance: settings.lag.map_or(DEFAULT_TOLERANCE, |lag| lag.as_micros()),
                first_year: settings.year.map(|year| year as i16),
                ..TimeContext::default()
            },
            cached: Default::default(),
            delete_codec: DeleteCodec::new(stream),
            max_ahead: settings
                .max_ahead
                .map_or(DEFAULT_MAX_AHEAD, |max_ahead| max_ahead.as_micros()),
        })
    }

    /// Assigns each emitted row its time and calls `observe` with that, or rejects the row. Returns the
    /// context for the split's next batch.
    pub fn assign(
        &mut self,
        out: &mut Output,
        mut split: SplitContext,
        mut observe: impl FnMut(i64),
    ) -> SplitContext {
        let (rows, max_time) = (out.rows().take(), split.now.saturating_add(self.max_ahead));
        self.context.previous_time = split.previous_time;
        self.context.modified_time = split.file_times.map(|times| times.modified);
        self.cached.0.clear();
        if let Some(min_time) = &mut self.min_inferred_time {
            let created = split.file_times.and_then(|times| times.created);
            *min_time = split.get_last_written(0).min(created.unwrap_or(i64::MAX)) - MAX_RECORD_AGE;
        }
        // With a zone that repeats hours: the last accepted row, and its time.
        let mut last_row = None;
        for tuple in rows.iter() {
            // A delete may lack a time, and must not be lost for that. It moves no watermark, since a
            // time of commit may be far from the times in the rows.
            if self.delete_codec.as_ref().is_some_and(|codec| codec.is_delete(tuple)) {
                let own_time = match tuple.get(self.field_index) {
                    Value::Time(time) => Some(time),
                    _ => self.extract_time(tuple, max_time).ok(),
                };
                out.rows().push_encoded(own_time.or(self.context.previous_time), tuple.encoded());
                continue;
            }
            let result = self.extract_time(tuple, max_time).and_then(|time| {
                self.context.previous_time = Some(time);
                if !self.repeats_hours && split.has_known_time {
                    return Ok(time);
                }
                let time = match (split.has_known_time, std::mem::take(&mut split.was_caught_up)) {
                    (false, _) => self.resolve_first_time(tuple, time, split)?,
                    (true, true) => self.resolve_live_time(tuple, time, split.now),
                    (true, false) => time,
                };
                let previous_row = last_row.replace((tuple, time));
                if previous_row
                    .is_none_or(|(_, previous)| (time - previous).abs() >= MIN_FOLD_LENGTH)
                {
                    self.check_repeated_hour_exit(previous_row, time, split, out);
                }
                Ok(time)
            });
            match result {
                Ok(time) => {
                    split.has_known_time = true;
                    observe(time);
                    out.rows().push_at(time, tuple);
                }
                Err(reason) => {
                    out.reject_from(Origin::Decoded, &reason, |row| row.object(&self.fields, tuple))
                }
            }
        }
        if let Some(row) = last_row {
            split.unconfirmed = self.find_unconfirmed(row, split);
        }
        SplitContext { previous_time: self.context.previous_time, ..split }
    }

    /// Returns both occurrences, if `time` is the first occurrence of the local time in `tuple`.
    fn find_occurrences(&self, tuple: Tuple<'_>, time: i64) -> Option<Occurrences> {
        let context = TimeContext {
            previous_time: Some(time + MIN_FOLD_LENGTH),
            tolerance: 0,
            ..self.context
        };
        let second = self.format.read(self.find_value(tuple).ok()?, &context).ok()?;
        (1..=2 * MICROS_PER_HOUR).contains(&(second - time)).then_some([time, second])
    }

    /// Returns the maximum difference at which a clock matches one of `occurrences`.
    fn get_clock_tolerance(&self, [first, second]: Occurrences) -> i64 {
        self.context.tolerance.clamp(DEFAULT_TOLERANCE, (second - first) / 2)
    }

    /// Returns the occurrences of a row that was taken for the first, unless it was written before the second.
    fn find_unconfirmed(
        &self,
        (tuple, time): (Tuple<'_>, i64),
        split: SplitContext,
    ) -> Option<Occurrences> {
        self.find_occurrences(tuple, time).filter(|&occurrences| {
            occurrences[1] <= split.get_last_written(self.get_clock_tolerance(occurrences))
        })
    }

    /// Reports a split that leaves the repeated hour for `time` with no step back, which alone would have
    /// shown that its records in that hour were of the first occurrence.
    #[cold]
    fn check_repeated_hour_exit(
        &self,
        previous_row: Option<(Tuple<'_>, i64)>,
        time: i64,
        split: SplitContext,
        out: &mut Output,
    ) {
        let unconfirmed =
            previous_row.map_or(split.unconfirmed, |row| self.find_unconfirmed(row, split));
        if let Some([first, second]) = unconfirmed
            && (time - first).abs() >= second - first
        {
            report_unconfirmed([first, second], out);
        }
    }

    /// A sparse split may not step back at the end of summer time, but a new record is near the clock.
    #[cold]
    fn resolve_live_time(&mut self, tuple: Tuple<'_>, time: i64, now: i64) -> i64 {
        match self.find_occurrences(tuple, time) {
            Some([first, second])
                if (now - second).abs() < self.get_clock_tolerance([first, second]) =>
            {
                self.replace_time(second)
            }
            _ => time,
        }
    }

    /// Makes `time` that of the current record, and returns it.
    fn replace_time(&mut self, time: i64) -> i64 {
        self.context.previous_time = Some(time);
        self.cached.0.clear();
        time
    }

    /// The first record of a split has no predecessor that tells the occurrences of a repeated hour apart.
    #[cold]
    fn resolve_first_time(
        &mut self,
        tuple: Tuple<'_>,
        time: i64,
        split: SplitContext,
    ) -> Result<i64, String> {
        let value = self.find_value(tuple)?;
        let Some(occurrences) = self.find_occurrences(tuple, time) else { return Ok(time) };
        let tolerance = self.get_clock_tolerance(occurrences);
        let time = choose_occurrence(occurrences, split, tolerance).ok_or_else(|| {
            format!(
                "the event time {value} is ambiguous: its split starts in the hour that the end of summer time repeats; write times with their UTC offset, or replay it with a `timeZone` that has no summer time"
            )
        })?;
        Ok(self.replace_time(time))
    }

    /// Fails if there is evidence against the year that was inferred for `value`.
    fn check_inferred_year(
        &self,
        value: Value<'_>,
        time: i64,
        min_time: i64,
    ) -> Result<(), String> {
        let cause = if matches!(value, Value::Time(_)) {
            return Ok(());
        } else if time < min_time {
            "it is over 35 days older than its file, or than the clock"
        } else if self.context.previous_time.is_some_and(|previous| previous - time > MAX_STEP_BACK)
        {
            "it is over half a year before the previous record, so that may be of an earlier year"
        } else {
            return Ok(());
        };
        Err(format!("the year of the event time {value} is unknown: {cause}; set `eventTime.year`"))
    }

    #[inline(always)]
    fn find_value<'t>(&self, tuple: Tuple<'t>) -> Result<Value<'t>, String> {
        let field = tuple.get(self.field_index);
        match &self.path {
            None => Ok(field),
            Some(path) => self.find_nested_value(field, path),
        }
    }

    #[inline(never)]
    fn find_nested_value<'t>(&self, field: Value<'t>, path: &str) -> Result<Value<'t>, String> {
        let describe_missing = || format!("`{}` has no `{path}`", self.fields[self.field_index]);
        field.find_nested(path).ok_or_else(describe_missing)
    }

    #[inline(always)]
    fn extract_time(&mut self, tuple: Tuple<'_>, max_time: i64) -> Result<i64, String> {
        let value = self.find_value(tuple)?;
        let text = value.as_bytes().filter(|text| !text.is_empty());
        if text == Some(&self.cached.0) {
            return Ok(self.cached.1);
        }
        let time = self.format.read(value, &self.context)?;
        if time > max_time {
            return Err(format!(
                "the event time {} is more than `maxAhead` past the clock",
                Value::Time(time)
            ));
        }
        if let Some(min_time) = self.min_inferred_time {
            self.check_inferred_year(value, time, min_time)?;
        }
        if let Some(text) = text {
            text.clone_into(&mut self.cached.0);
            self.cached.1 = time;
        }
        Ok(time)
    }
}

/// Emits a bad tuple for records that have been emitted at the first occurrence, and may be of the second.
#[cold]
pub(super) fn report_unconfirmed([first, second]: Occurrences, out: &mut Output) {
    let reason = format!(
        "the event time {} may be {}, and the split's earlier times in that hour may be as much too early: the end of summer time repeats the hour, and the split has it only once; write times with their UTC offset",
        Value::Time(first),
        Value::Time(second)
    );
    out.reject_from(Origin::NotReplayable, &reason, |row| row.value(Value::Time(first)));
}

/// Returns the occurrence of a repeated local time that fits when the first record of a split was written,
/// or `None` if both may.
fn choose_occurrence(
    [first, second]: Occurrences,
    split: SplitContext,
    tolerance: i64,
) -> Option<i64> {
    let is_near = |a: i64, b: i64| (a - b).abs() <= tolerance;
    let created = split.file_times.and_then(|times| times.created);
    if second > split.get_last_written(tolerance)
        || created.is_some_and(|created| is_near(created, first))
    {
        return Some(first);
    }
    let is_created_after_first =
        created.is_some_and(|created| (first..=second + tolerance).contains(&created));
    (is_created_after_first || is_near(split.now, second)).then_some(second)
}

#[cfg(test)]
mod tests;
