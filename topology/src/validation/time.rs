//! Validates event time and windows.

use gale_tuple::time::parse_zone;

use super::ValidationErrors;
use super::validator::Validator;
use crate::graph::{Component, Stream, iter_time_based_bolts};
use crate::spec::{Aggregate, EventTime, Window, WindowKind};

const MAX_PANES: i64 = 100_000;

pub(super) fn check_time_domains(components: &[Component], errors: &mut ValidationErrors) {
    // A record that cannot be decoded has no event time.
    let mut error_sources: Vec<Option<&str>> = Vec::new();
    for component in components {
        error_sources.push(component.inputs.iter().find_map(|edge| {
            let source = &components[edge.from];
            let is_error_stream =
                source.event_time.is_some() && source.streams[edge.stream].name == "errors";
            error_sources[edge.from].or(is_error_stream.then_some(&*source.name))
        }));
        if let (Some(Some(spout)), Some(_)) =
            (error_sources.last(), component.kind.get_watermark_step())
        {
            let message = format!(
                "the errors of `{spout}` have no event time, so they cannot be assigned to a window"
            );
            errors.add(format!("{}.{}", component.field_path(), component.kind.name()), message);
        }
    }
    for (bolt, spouts) in iter_time_based_bolts(components) {
        let find_spout = |has_event_time| {
            spouts
                .iter()
                .map(|&spout| &components[spout])
                .find(|spout| spout.event_time.is_some() == has_event_time)
        };
        if let (Some(timed_spout), Some(untimed_spout)) = (find_spout(true), find_spout(false)) {
            let message = format!(
                "`{}` has `eventTime` and `{}` has none; a window cannot mix event time and processing time",
                timed_spout.name, untimed_spout.name
            );
            errors.add(format!("{}.{}", bolt.field_path(), bolt.kind.name()), message);
        }
    }
}

impl Validator<'_> {
    pub fn check_event_time(&mut self, settings: &EventTime, streams: &[Stream]) {
        match streams {
            [stream, _errors] if settings.find_field(&stream.fields).is_some() => {}
            [stream, _errors] => {
                self.check_fields_exist("eventTime.field", [&settings.field], stream);
            }
            _ => self.add_error(
                "eventTime",
                "`eventTime` is valid only on a spout with exactly one output stream",
            ),
        }
        match settings.parse_format() {
            Err(message) => self.add_error("eventTime", message),
            Ok(format) if settings.year.is_some() && !format.lacks_year => {
                self.add_error(
                    "eventTime.year",
                    "`year` is valid only with a `format` that has no year",
                );
            }
            Ok(_) => {}
        }
    }

    pub fn check_window<'w>(&mut self, key: &str, window: &'w Window) -> Option<WindowKind<'w>> {
        let window_kind =
            window.resolve_kind().map_err(|message| self.add_error(key, message)).ok()?;
        if let Err(message) = parse_zone(window.time_zone.as_deref()) {
            self.add_error(&format!("{key}.timeZone"), message);
        }
        if let WindowKind::Time { extent, .. } | WindowKind::Count(extent) = window_kind {
            let key = format!("{key}.slide");
            if extent.slide > extent.length {
                self.add_error(
                    &key,
                    "`slide` is longer than `length`, so some tuples would be in no window",
                );
            } else if extent.length / extent.get_pane_length() > MAX_PANES {
                self.add_error(&key, format!("a window would have over {MAX_PANES} panes; make `slide` longer, and a divisor of `length`"));
            }
        }
        Some(window_kind)
    }

    pub fn check_aggregate_window(&mut self, aggregate: &Aggregate) {
        let Some(window_kind) = aggregate
            .window
            .as_ref()
            .and_then(|window| self.check_window("aggregate.window", window))
        else {
            return;
        };
        if aggregate.every.is_some() && !matches!(window_kind, WindowKind::Time { .. }) {
            self.add_error("aggregate.every", "`every` is not valid with a count or session window: its bounds are not known until it closes, so a result could not replace an early one");
        }
        if aggregate.ttl.is_some() && !matches!(window_kind, WindowKind::Count(_)) {
            self.add_error("aggregate.ttl", "`ttl` is not valid with a time or session window, whose state is dropped when it closes");
        }
    }
}
