//! Validates each kind's settings against its inputs, and derives its output streams.

use super::validator::Validator;
use crate::graph::{AggregateCall, Changelog, Component, Stream, WINDOW_FIELDS};
use crate::spec::category::{Category, Stateful, UserCode};
use crate::spec::{Aggregate, Kind, Window};

impl Validator<'_> {
    /// Returns the streams other than `errors`, or `None` if an error prevents deriving them.
    pub fn resolve_outputs(
        &mut self,
        kind: &Kind,
        sources: &[(&Component, &Stream)],
    ) -> Option<Vec<Stream>> {
        if matches!(kind, Kind::Top(_) | Kind::MergeTop) && sources.len() > 1 {
            self.add_error(
                "inputs",
                format!("`{}` takes one input, but has {}", kind.name(), sources.len()),
            );
        }
        let updating_count = sources.iter().filter(|(_, input)| input.changelog.is_some()).count();
        if matches!(kind, Kind::Aggregate(_)) && (1..sources.len()).contains(&updating_count) {
            self.add_error("inputs", "the inputs of an `aggregate` must be all updating streams or all append-only; aggregate the append-only input first");
        }
        let outputs: Option<Vec<_>> = match kind.as_category() {
            Category::Source(crate::spec::category::Source::Postgres(spout), _) => {
                return self.check_postgres_spout(spout);
            }
            Category::Source(source, decode) => {
                let stream = Stream::new("default", self.check_source(source, decode)?);
                let changelog = self.check_changelog_decode(kind, decode, &stream);
                return Some(vec![Stream { changelog, ..stream }]);
            }
            Category::UserCode(UserCode::CustomSpout(custom) | UserCode::CustomBolt(custom)) => {
                return Some(self.check_custom("custom", custom, sources));
            }
            Category::UserCode(UserCode::PythonSpout(python) | UserCode::PythonBolt(python)) => {
                return Some(self.check_python(python, sources));
            }
            Category::UserCode(UserCode::ShellSpout(shell) | UserCode::ShellBolt(shell)) => {
                return Some(self.check_shell(shell, sources));
            }
            Category::UserCode(UserCode::Java(java)) => {
                return Some(self.check_java(java, sources.is_empty()));
            }
            Category::Stateful(Stateful::Join(join, inputs)) => {
                return Some(vec![self.check_join(join, inputs, sources)?]);
            }
            Category::Sink(sink) => {
                for (_, input) in sources {
                    self.check_sink(sink, input);
                }
                return (!sources.is_empty()).then(Vec::new);
            }
            // Each of the remaining bolts derives an output from each of its inputs.
            Category::Stateless(bolt) => {
                sources.iter().map(|(_, input)| self.check_stateless_bolt(bolt, input)).collect()
            }
            Category::Stateful(Stateful::Aggregate(aggregate)) => sources
                .iter()
                .map(|(source, input)| self.check_aggregate(aggregate, source, input))
                .collect(),
            Category::Stateful(Stateful::Top(top)) => {
                Some(sources.iter().map(|(_, input)| self.check_top(top, input)).collect())
            }
            Category::Stateful(Stateful::Dedupe(dedupe)) => Some(
                sources
                    .iter()
                    .map(|(from, input)| self.check_dedupe(dedupe, from, input))
                    .collect(),
            ),
            Category::Stateful(Stateful::Match(settings)) => Some(
                sources
                    .iter()
                    .map(|(from, input)| self.check_match(settings, from, input))
                    .collect(),
            ),
            Category::Stateful(Stateful::MergeTop) => Some(
                sources.iter().map(|(source, input)| self.check_merge_top(source, input)).collect(),
            ),
        };
        Some(vec![self.merge_outputs(kind, &outputs?)?])
    }

    /// Merges the `outputs` that a bolt derives from each of its inputs. They must have one schema.
    fn merge_outputs(&mut self, kind: &Kind, outputs: &[Stream]) -> Option<Stream> {
        let first = outputs.first()?;
        let get_key =
            |stream: &Stream| stream.changelog.as_ref().map(|changelog| changelog.key.clone());
        let has_same_schema =
            |other: &&Stream| other.fields == first.fields && get_key(other) == get_key(first);
        if let Some(other) = outputs.iter().find(|other| !has_same_schema(other)) {
            let [a, b] = [first, other].map(|stream| {
                let prefix = if stream.changelog.is_some() { "updates of " } else { "" };
                format!("{prefix}[{}]", stream.fields.join(", "))
            });
            self.add_error(
                "inputs",
                format!(
                    "the inputs must produce the same output fields, but produce {a} and {b}; convert one of them with `map`"
                ),
            );
            return None;
        }
        let mut merged = first.clone();
        if outputs.len() > 1 && !matches!(kind, Kind::Aggregate(_)) {
            // Windows of two lengths can end at the same time, and a ranking would mix them.
            merged.is_windowed = false;
            if let Some(changelog) = &mut merged.changelog {
                // Two inputs' updates of one key would overwrite each other.
                changelog.invalidated_by = Some(self.name.into());
                changelog.has_deletes = false;
            }
        }
        Some(merged)
    }

    fn check_aggregate(
        &mut self,
        aggregate: &Aggregate,
        source: &Component,
        input: &Stream,
    ) -> Option<Stream> {
        if input.changelog.is_some() {
            self.check_unique_key("inputs", input);
            if aggregate.window.is_some() || aggregate.ttl.is_some() {
                self.add_error("aggregate", format!(
                    "`{}` emits an updating stream, whose rows count until they are replaced or deleted, so `window` and `ttl` are not valid; group by a field that holds the period, or put the window or `ttl` on the first aggregate",
                    source.name
                ));
            }
        }
        for (name, source) in &aggregate.compute {
            if let Err(message) = AggregateCall::compile(source, &input.fields) {
                self.add_error(&format!("aggregate.compute.{name}"), message);
            }
        }
        self.check_fields_exist("aggregate.by", &aggregate.by, input)?;
        self.check_aggregate_window(aggregate);
        let by = aggregate.by.iter().cloned();
        let has_window = aggregate.window.is_some();
        let bounds = WINDOW_FIELDS.map(String::from).into_iter().filter(|_| has_window);
        let final_field = (has_window && aggregate.every.is_some()).then(|| "final".to_string());
        let results = aggregate.compute.keys().cloned().chain(final_field);
        let fields: Vec<_> = by.clone().chain(bounds.clone()).chain(results).collect();
        self.check_unique_fields("aggregate", &fields);
        let changelog = Changelog {
            key: by.chain(bounds.take(1)).collect(),
            is_partitioned: !has_window,
            has_deletes: input.changelog.is_some(),
            derived_fields: (has_window.then_some(WINDOW_FIELDS).into_iter())
                .map(|[start, end]| (end.into(), [start.into()].into()))
                .collect(),
            invalidated_by: None,
            ttl: aggregate.ttl,
        };
        Some(Stream {
            changelog: (!has_window || aggregate.every.is_some()).then_some(changelog),
            is_windowed: aggregate.window.as_ref().is_some_and(Window::is_time_based),
            ..Stream::new("default", fields)
        })
    }
}
