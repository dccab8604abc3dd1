//! Divides time into numbered *panes*, so that each window is a range of panes.

use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use gale_spi::EntrySchedule;
use gale_topology::spec::{Window, WindowKind};
use gale_tuple::time::{TimeZone, parse_zone};
use jiff::Timestamp;
use jiff::tz::AmbiguousOffset;

const HOUR_MICROS: i64 = 3_600_000_000;

pub(crate) struct PaneAssigner {
    /// The length of a pane, in microseconds.
    pane_duration: i64,
    /// The length of a window, in panes.
    pub length: i64,
    /// The distance between the starts of consecutive windows, in panes.
    pub slide: i64,
    zone: TimeZone,
    /// The zone's UTC offset in microseconds, if it is constant.
    fixed_offset: Option<i64>,
    /// The most recently assigned pane.
    cached_pane: i64,
    cached_times: Range<i64>,
}

impl PaneAssigner {
    pub fn new(window: &Window) -> Result<Self> {
        let Ok(WindowKind::Time { extent, zone: name }) = window.resolve_kind() else {
            bail!("the window `{window}` is not a tumbling or sliding time window")
        };
        let pane_duration = extent.get_pane_length();
        let mut zone = parse_zone(name).map_err(|error| anyhow!(error))?;
        // A daylight saving transition leaves such windows aligned, so they keep their length through it.
        // Longer ones follow the wall clock, in which a day may have 23 hours.
        if HOUR_MICROS % extent.slide == 0 {
            zone = TimeZone::fixed(zone.to_offset(Timestamp::constant(1_700_000_000, 0)));
        }
        Ok(PaneAssigner {
            fixed_offset: zone
                .to_fixed_offset()
                .ok()
                .map(|offset| i64::from(offset.seconds()) * 1_000_000),
            pane_duration,
            length: extent.length / pane_duration,
            slide: extent.slide / pane_duration,
            zone,
            cached_pane: 0,
            cached_times: 0..0,
        })
    }

    /// Returns the length of a window without a change of summer time, in microseconds.
    pub fn get_window_duration(&self) -> i64 {
        self.length * self.pane_duration
    }

    /// Returns the time at which `pane` starts.
    #[inline]
    pub fn get_start_time(&self, pane: i64) -> i64 {
        let wall_time = pane.saturating_mul(self.pane_duration);
        if let Some(offset) = self.fixed_offset {
            return wall_time.saturating_sub(offset);
        }
        self.convert_wall_time(wall_time)
    }

    fn convert_wall_time(&self, wall_time: i64) -> i64 {
        let instant = Timestamp::from_microsecond(wall_time).and_then(|wall_time| {
            let candidates = self.zone.to_ambiguous_timestamp(TimeZone::UTC.to_datetime(wall_time));
            let earlier = candidates.earlier()?;
            // A skipped wall-clock time maps to the transition, so that start times are monotonic.
            let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
            Ok(self
                .zone
                .following(earlier)
                .next()
                .filter(|_| is_skipped)
                .map_or(earlier, |transition| transition.timestamp()))
        });
        instant.map_or(wall_time, |instant| instant.as_microsecond())
    }

    /// Returns the pane that contains `time`.
    #[inline(always)]
    pub fn assign_pane(&mut self, time: i64) -> i64 {
        if !self.cached_times.contains(&time) {
            self.cache_pane(time);
        }
        self.cached_pane
    }

    fn cache_pane(&mut self, time: i64) {
        let pane = self.find_pane(time);
        self.cached_pane = pane;
        self.cached_times = self.get_start_time(pane)..self.get_start_time(pane + 1);
    }

    /// Works as [`PaneAssigner::assign_pane`], without the cache.
    pub fn find_pane(&self, time: i64) -> i64 {
        let offset =
            Timestamp::from_microsecond(time).map_or(0, |time| self.zone.to_offset(time).seconds());
        let mut pane =
            time.saturating_add(i64::from(offset) * 1_000_000).div_euclid(self.pane_duration);
        // The wall clock repeats or skips an hour, and a pane may start within that.
        while self.get_start_time(pane + 1) <= time {
            pane += 1;
        }
        while self.get_start_time(pane) > time {
            pane -= 1;
        }
        pane
    }

    /// Returns the schedule of a stored entry that is due whenever a window with `pane` closes.
    pub fn describe_pane<'e>(&self, pane: i64) -> EntrySchedule<'e> {
        let [due_time, expiry_time] =
            [self.get_first_window_end(pane), self.get_last_window_end(pane)]
                .map(|end| Some(self.get_start_time(end)));
        EntrySchedule { due_time, expiry_time, ..EntrySchedule::default() }
    }

    /// Implements [`gale_spi::EntryIndexer::find_next_due`] for [`PaneAssigner::describe_pane`].
    pub fn find_next_close_time(&self, first_close_time: i64, watermark: i64) -> Option<i64> {
        if first_close_time > watermark {
            return Some(first_close_time);
        }
        let last_end = self.get_last_window_end(self.find_pane(first_close_time - 1));
        (self.get_start_time(last_end) > watermark)
            .then(|| self.get_start_time(self.get_first_window_end(self.find_pane(watermark))))
    }

    /// Returns the end of the first window that ends after `pane` starts.
    pub fn get_first_window_end(&self, pane: i64) -> i64 {
        pane + 1 + (self.length - pane - 1).rem_euclid(self.slide)
    }

    /// Returns the end of the last window that contains `pane`.
    #[inline]
    pub fn get_last_window_end(&self, pane: i64) -> i64 {
        pane - pane.rem_euclid(self.slide) + self.length
    }

    /// Returns the least pane whose last window ends after `closed_until`.
    pub fn get_first_live_pane(&self, closed_until: i64) -> i64 {
        self.get_first_window_end(closed_until) - self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_pane_bounds(length: &str, zone: &str, time: &str) -> [String; 2] {
        let window = Window {
            length: length.to_string().try_into().ok(),
            gap: None,
            slide: None,
            time_zone: Some(zone.into()),
        };
        let mut assigner = PaneAssigner::new(&window).unwrap();
        let pane = assigner.assign_pane(time.parse::<Timestamp>().unwrap().as_microsecond());
        [pane, pane + 1].map(|pane| {
            Timestamp::from_microsecond(assigner.get_start_time(pane)).unwrap().to_string()
        })
    }

    #[test]
    fn first_live_pane_is_the_least_that_is_in_an_open_window() {
        for (length, slide) in [("1s", "1s"), ("4s", "1s"), ("5s", "3s")] {
            let [length, slide] = [length, slide].map(|span| span.to_string().try_into().ok());
            let window = Window { length, slide, gap: None, time_zone: None };
            let assigner = PaneAssigner::new(&window).unwrap();
            for closed_until in -20..20 {
                let expected =
                    (-40..).find(|&pane| assigner.get_last_window_end(pane) > closed_until);
                assert_eq!(Some(assigner.get_first_live_pane(closed_until)), expected);
            }
        }
    }

    #[test]
    fn days_follow_the_wall_clock_and_hours_keep_their_length() {
        let ambiguous_time = "2024-10-27T01:30:00Z";
        assert_eq!(
            get_pane_bounds("1d", "Europe/Berlin", ambiguous_time),
            ["2024-10-26T22:00:00Z", "2024-10-27T23:00:00Z"]
        );
        assert_eq!(
            get_pane_bounds("1h", "Europe/Berlin", ambiguous_time),
            ["2024-10-27T01:00:00Z", "2024-10-27T02:00:00Z"]
        );
        assert_eq!(
            get_pane_bounds("1h", "Asia/Kolkata", ambiguous_time),
            ["2024-10-27T01:30:00Z", "2024-10-27T02:30:00Z"]
        );
        assert_eq!(
            get_pane_bounds("45m", "Europe/Berlin", "2024-03-31T01:05:00Z"),
            ["2024-03-31T01:00:00Z", "2024-03-31T01:45:00Z"]
        );
        assert_eq!(
            get_pane_bounds("1d", "UTC", "1969-12-31T12:00:00Z"),
            ["1969-12-31T00:00:00Z", "1970-01-01T00:00:00Z"]
        );
    }
}
