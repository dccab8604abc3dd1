//! Tracks the event time of one split, without I/O.
//!
//! One record with a wrong clock must not make all that follow it late. So a time that is far ahead of
//! its split, or ahead of the system clock, counts only once the next records confirm it.

use gale_tuple::{Tuple, Value, Writer};

use super::timestamps::Occurrences;

/// A time is far ahead if it is more than this, and more than the `lag`, after its split's latest.
const MIN_JUMP: i64 = 60_000_000;
/// The number of consecutive records that confirm a jump, including the first.
const CONFIRMATIONS: usize = 3;
/// A split that is caught up accepts a jump of up to this without confirmation, since it may be sparse.
const MAX_UNCONFIRMED_GAP: i64 = 3_600_000_000;

#[derive(Clone, Copy)]
pub(super) struct JumpLimits {
    now: i64,
    jump: i64,
    future: i64,
}

impl JumpLimits {
    pub fn new(lag: i64, now: i64) -> Self {
        JumpLimits { now, jump: lag.max(MIN_JUMP), future: now.saturating_add(lag) }
    }
}

#[derive(Clone, Debug)]
pub(super) struct SplitProgress {
    /// The highest confirmed time.
    pub latest: i64,
    /// The time of the last record.
    pub previous: Option<i64>,
    /// The two instants that the last record may have, if it is in a repeated hour.
    pub occurrences: Option<Occurrences>,
    /// The times of the last records, which are all far ahead.
    unconfirmed: Vec<i64>,
}

impl Default for SplitProgress {
    fn default() -> Self {
        SplitProgress {
            latest: i64::MIN,
            previous: None,
            occurrences: None,
            unconfirmed: Vec::new(),
        }
    }
}

impl SplitProgress {
    /// Returns whether any time has been observed.
    pub fn has_time(&self) -> bool {
        self.latest > i64::MIN || !self.unconfirmed.is_empty()
    }

    #[inline]
    pub fn observe_time(&mut self, time: i64, limits: JumpLimits) {
        if time <= self.latest || time <= self.latest.saturating_add(limits.jump).min(limits.future)
        {
            self.latest = self.latest.max(time);
            self.unconfirmed.clear();
        } else {
            self.unconfirmed.push(time);
            if self.unconfirmed.len() == CONFIRMATIONS {
                self.confirm_earliest(limits);
            }
        }
    }

    fn confirm_earliest(&mut self, limits: JumpLimits) {
        let Some(&earliest) = self.unconfirmed.iter().min() else { return };
        let limit = (earliest + limits.jump).min(limits.future).max(earliest);
        self.latest =
            self.unconfirmed.extract_if(.., |time| *time <= limit).fold(self.latest, i64::max);
    }

    /// Confirms the plausible times, since no further record is available to do that.
    pub fn confirm_when_caught_up(&mut self, is_idle: bool, limits: JumpLimits) {
        while let Some(&earliest) = self.unconfirmed.iter().min()
            && earliest <= limits.future
            && (is_idle
                || self.unconfirmed.len() > 1
                || self.latest == i64::MIN
                || earliest <= self.latest + MAX_UNCONFIRMED_GAP
                || earliest >= limits.now - limits.jump)
        {
            self.confirm_earliest(limits);
        }
    }

    /// Writes an item with the timestamp `latest`, followed by `name`, `previous`, the unconfirmed times as
    /// integers, and `occurrences` as timestamps.
    pub fn save(&self, name: &str, item: &mut Writer<'_>) {
        item.stamp(self.latest);
        item.value(name);
        item.value(self.previous.map_or(Value::Null, Value::Int));
        self.unconfirmed.iter().for_each(|&time| item.value(time));
        self.occurrences.iter().flatten().for_each(|&time| item.value(Value::Time(time)));
    }

    pub fn restore(item: Tuple<'_>) -> Option<(&str, Self)> {
        let unconfirmed = item.values().skip(2).filter_map(|time| time.as_int()).collect();
        let mut times = item.values().filter_map(|time| time.as_time());
        let occurrences = times.next().zip(times.next()).map(Occurrences::from);
        Some((
            item.get(0).as_str()?,
            SplitProgress {
                latest: item.time()?,
                previous: item.get(1).as_int(),
                occurrences,
                unconfirmed,
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;
    const NOW: i64 = 1_000_000;

    #[test]
    fn saved_progress_is_restored() {
        let occurrences = Some([2, 62]);
        let progress =
            SplitProgress { latest: 1, previous: Some(2), occurrences, unconfirmed: vec![9] };
        let mut item = Vec::new();
        progress.save("split", &mut Writer::new(&mut item));
        let restored = SplitProgress::restore(Tuple::new(&item));
        assert_eq!(format!("{restored:?}"), format!("{:?}", Some(("split", progress))));
    }

    #[test]
    fn a_jump_counts_once_later_records_or_the_clock_confirm_it() {
        for (times, is_caught_up, expected) in [
            (&[1, 2, 3, 9000, 4][..], false, 4),
            (&[9000, 1, 2, 3], false, 3),
            (&[1, 2, 3, 9000, 9001, 4, 9002], false, 4),
            (&[1, 2, 3, 9000, 9002, 9001], false, 9002),
            (&[1, 2, 3, 9000], true, 3),
            (&[1, 2, 3, 900], true, 900),
            (&[1, 2, 3, NOW], true, NOW),
            (&[NOW, NOW, NOW, NOW + 30], true, NOW),
            (&[NOW + 30, NOW + 31, NOW + 32], true, NOW + 30),
        ] {
            let (mut progress, limits) =
                (SplitProgress::default(), JumpLimits::new(5 * SECOND, NOW * SECOND));
            times.iter().for_each(|time| progress.observe_time(time * SECOND, limits));
            if is_caught_up {
                progress.confirm_when_caught_up(false, limits);
            }
            assert_eq!(progress.latest / SECOND, expected, "{times:?}");
        }
    }
}
