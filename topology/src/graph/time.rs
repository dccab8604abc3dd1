//! Queries on which spouts' watermarks each bolt depends on.

use std::collections::BTreeSet;

use super::{Component, Graph};
use crate::spec::{Kind, WindowKind, gcd};

/// The names of the fields that hold a window's bounds.
pub const WINDOW_FIELDS: [&str; 2] = ["window_start", "window_end"];

/// The watermark step of a count window that sorts its tuples by event time, in microseconds.
const COUNT_WINDOW_STEP: i64 = 100_000;

impl Graph {
    /// Returns the step in which the watermark of `spout` should advance, in microseconds, or
    /// `None` if no bolt depends on it.
    pub fn get_watermark_step(&self, spout: usize) -> Option<i64> {
        let downstream =
            iter_time_based_bolts(&self.components).filter(|(_, spouts)| spouts.contains(&spout));
        let steps =
            downstream.map(|(bolt, _)| [bolt.kind.get_watermark_step(), self.get_sort_step(bolt)]);
        steps.flatten().flatten().reduce(gcd)
    }

    /// Returns the watermark step at which `bolt` takes its tuples in event-time order, in
    /// microseconds, or `None` if it takes them in arrival order.
    pub fn get_sort_step(&self, bolt: &Component) -> Option<i64> {
        get_sort_step(&self.components, bolt)
    }

    /// Returns whether every record that reaches `bolt` has an event time.
    pub fn has_only_event_times(&self, bolt: &Component) -> bool {
        has_only_event_times(&self.components, bolt)
    }

    /// Returns whether the spouts upstream of `bolt` have `eventTime`.
    pub fn has_event_time(&self, bolt: &Component) -> bool {
        // Validation ensures that all upstream spouts have the same time domain.
        let upstream = std::iter::successors(Some(bolt), |subscriber| {
            Some(&self.components[subscriber.inputs.first()?.from])
        });
        upstream.last().is_some_and(|spout| spout.event_time.is_some())
    }

    /// Returns the time zone in which the timestamps that reach `component` are converted to dates:
    /// that of the nearest upstream windows that have a zone or are days in UTC, or else of the
    /// spouts' `eventTime`, or else UTC after any window. Returns `None` unless all paths agree.
    pub fn find_day_zone<'g>(&'g self, component: &'g Component) -> Option<&'g str> {
        const MICROS_PER_DAY: i64 = 86_400_000_000;
        let mut zones = BTreeSet::new();
        // Each component has the zone that applies if none is stated upstream.
        let mut unvisited: BTreeSet<_> =
            component.inputs.iter().map(|edge| (edge.from, None)).collect();
        while let Some((index, mut default_zone)) = unvisited.pop_last() {
            let source = &self.components[index];
            let window = source.kind.get_window().and_then(|window| window.resolve_kind().ok());
            if let Some(WindowKind::Time { extent, zone }) = window {
                default_zone = Some("UTC");
                if zone.is_some() || extent.slide % MICROS_PER_DAY == 0 {
                    zones.insert(zone.or(default_zone));
                    continue;
                }
            }
            match &source.event_time {
                Some(event_time) => {
                    _ = zones.insert(event_time.time_zone.as_deref().or(default_zone))
                }
                None if source.inputs.is_empty() => zones.extend(default_zone.map(Some)),
                None => {
                    unvisited.extend(source.inputs.iter().map(|edge| (edge.from, default_zone)))
                }
            }
        }
        zones.pop_first().flatten().filter(|_| zones.is_empty())
    }

    /// Returns the spouts whose watermarks some bolt combines with that of `spout`, including
    /// `spout` itself.
    pub fn find_aligned_spouts(&self, spout: usize) -> BTreeSet<usize> {
        let groups = iter_time_based_bolts(&self.components).map(|(_, spouts)| spouts);
        groups.filter(|spouts| spouts.contains(&spout)).flatten().collect()
    }
}

fn get_sort_step(components: &[Component], bolt: &Component) -> Option<i64> {
    let step = match (&bolt.kind, bolt.kind.get_window().map(|window| window.resolve_kind())) {
        (Kind::Match(_), _) => bolt.kind.get_watermark_step(),
        (_, Some(Ok(WindowKind::Count(_)))) => Some(COUNT_WINDOW_STEP),
        _ => None,
    };
    step.filter(|_| has_only_event_times(components, bolt))
}

fn has_only_event_times(components: &[Component], bolt: &Component) -> bool {
    let mut unvisited: BTreeSet<_> =
        bolt.inputs.iter().map(|edge| (edge.from, edge.stream)).collect();
    while let Some((index, stream)) = unvisited.pop_last() {
        let source = &components[index];
        // A record that cannot be decoded has no event time.
        if source.is_spout()
            && (source.event_time.is_none() || source.streams[stream].name == "errors")
        {
            return false;
        }
        unvisited.extend(source.inputs.iter().map(|edge| (edge.from, edge.stream)));
    }
    true
}

/// Returns the bolts that depend on watermarks, each with the indexes of its upstream spouts.
pub(crate) fn iter_time_based_bolts(
    components: &[Component],
) -> impl Iterator<Item = (&Component, BTreeSet<usize>)> {
    let time_based = components.iter().enumerate().filter(|(_, bolt)| {
        bolt.kind.get_watermark_step().or_else(|| get_sort_step(components, bolt)).is_some()
    });
    time_based.map(|(index, bolt)| {
        let mut upstream = BTreeSet::from([index]);
        for subscriber in (0..=index).rev() {
            if upstream.contains(&subscriber) {
                upstream.extend(components[subscriber].inputs.iter().map(|edge| edge.from));
            }
        }
        upstream.retain(|&index| components[index].is_spout());
        (bolt, upstream)
    })
}
