//! Decides in which form each bolt receives the deletes of an updating input.
//!
//! A bolt either applies them, or reads a *view* of the stream that has none: the input's `deletes`
//! setting drops them, or turns them into ordinary tuples with the field `_deleted`.

use gale_expression::Expression;

use super::order::{SinkKey, find_sink_key};
use super::validator::Validator;
use crate::graph::{Changelog, Component, DELETED_FIELD, Edge, Graph, Stream};
use crate::spec::category::{Category, Sink};
use crate::spec::{ChangelogFormat, Decode, Deletes, EncodeFormat, Format, Kind, RedisCommand};

const ADVICE_TO_STATE: &str = "set `deletes: field` on this input to receive them with the field `_deleted`, or `deletes: ignore` to drop them";

/// One input of a bolt.
pub(super) struct InputContext<'a> {
    pub kind: &'a Kind,
    pub input_count: usize,
    pub edge: &'a Edge,
    pub upstream: &'a [Component],
}

impl InputContext<'_> {
    fn get_stream(&self) -> &Stream {
        &self.upstream[self.edge.from].streams[self.edge.stream]
    }

    /// Returns the form for an input without `deletes`, which is `None` if the bolt applies them.
    /// An error is the reason why the setting is required.
    pub fn choose_default(&self) -> Result<Option<Deletes>, String> {
        let stream = self.get_stream();
        let Some(changelog) = stream.changelog.as_ref().filter(|input| input.has_deletes) else {
            return Ok(None);
        };
        let problem = match self.kind.as_category() {
            Category::UserCode(_) | Category::Sink(Sink::Custom(_) | Sink::Reply(_)) => {
                format!("a `{}` bolt cannot apply them; {ADVICE_TO_STATE}", self.kind.name())
            }
            Category::Sink(sink) => {
                let result = check_sink(self.kind, sink, stream, changelog);
                return result.map(|()| None).map_err(|problem| self.describe_problem(&problem));
            }
            Category::Stateless(_) if self.input_count > 1 => {
                "they would also delete the rows of the other inputs; give each input its own bolt, or set `deletes: ignore`".into()
            }
            Category::Stateless(_) if matches!(self.kind, Kind::Split(split) if split.index.is_none()) => {
                "the items of a row have no key; set `split.index`, or `deletes: ignore`".into()
            }
            _ => return Ok(None),
        };
        match self.has_only_filtered_deletes(self.edge) {
            true => Ok(Some(Deletes::Ignore)),
            false => Err(self.describe_problem(&problem)),
        }
    }

    fn describe_problem(&self, problem: &str) -> String {
        format!("`{}` emits deletes, but {problem}", self.upstream[self.edge.from].name)
    }

    /// Returns whether each delete on `edge` only says that a row has stopped passing a `filter` or
    /// a `lookup`. A bolt that ignores those receives exactly the tuples that pass.
    fn has_only_filtered_deletes(&self, edge: &Edge) -> bool {
        let source = &self.upstream[edge.from];
        let is_filtering = matches!(source.kind.as_category(), Category::Stateless(_))
            && !matches!(source.kind, Kind::Split(_));
        !edge.get_stream(self.upstream).has_deletes()
            || (is_filtering
                && source.inputs.iter().all(|edge| self.has_only_filtered_deletes(edge)))
    }

    /// Returns the reason why the bolt cannot have the setting `deletes`, if there is one.
    pub fn check_setting(&self, deletes: Deletes) -> Result<(), String> {
        let stream = self.get_stream();
        let changelog = stream.changelog.as_ref().ok_or("`deletes` needs an updating stream")?;
        match self.kind.as_category() {
            _ if deletes == Deletes::Ignore => Ok(()),
            _ if stream.find_slot(DELETED_FIELD).is_some() => {
                Err(format!("the input already has a field `{DELETED_FIELD}`"))
            }
            Category::UserCode(_) => Ok(()),
            Category::Sink(_) => find_sink_key(self.kind)
                .map_or(Ok(()), |key| check_sink_key(&key, stream, changelog)),
            _ => {
                Err("`deletes: field` is valid only on a sink, or on a bolt with user code".into())
            }
        }
    }

    /// Returns the stream as the bolt sees it with `deletes`, if that differs from the emitted one.
    pub fn create_view(&self, deletes: Deletes) -> Option<Stream> {
        let mut view = self.get_stream().clone();
        view.changelog.as_mut()?.has_deletes = false;
        view.fields.extend((deletes == Deletes::Field).then(|| DELETED_FIELD.into()));
        Some(view).filter(|view| view != self.get_stream())
    }
}

/// A keyed sink deletes the row, and another one records the delete if it writes whole tuples.
fn check_sink(
    kind: &Kind,
    sink: Sink<'_>,
    stream: &Stream,
    changelog: &Changelog,
) -> Result<(), String> {
    if let Sink::Redis(sink) = sink
        && sink.command == RedisCommand::Zadd
        && sink.value.is_none()
    {
        return Err("a delete does not have the whole tuple, which is the member of `zadd`; compute `value` from the key".into());
    }
    // The key of an `http` sink only orders its requests.
    if let Some(key) = find_sink_key(kind).filter(|_| !matches!(sink, Sink::Http(_))) {
        return check_sink_key(&key, stream, changelog);
    }
    let records_deletes = match sink {
        Sink::Print | Sink::Discard | Sink::File(_) => true,
        Sink::Kafka(sink) => {
            sink.value.is_none()
                && sink.encode.as_ref().is_none_or(|encode| encode.format == EncodeFormat::Json)
        }
        // `incrby` is rejected for any updating stream.
        Sink::Redis(sink) => {
            sink.command == RedisCommand::Incrby || (sink.value.is_none() && sink.fields.is_none())
        }
        _ => false,
    };
    records_deletes.then_some(()).ok_or_else(|| {
        format!(
            "this sink only appends, and cannot record them; use a keyed sink, or {ADVICE_TO_STATE}"
        )
    })
}

/// A delete must name exactly the row that its key's updates have written.
fn check_sink_key(key: &SinkKey<'_>, stream: &Stream, changelog: &Changelog) -> Result<(), String> {
    let fields: Vec<&String> = match key {
        SinkKey::Fields(fields) => fields.iter().collect(),
        SinkKey::Expressions(sources) => {
            let compiled = sources.iter().map(|source| Expression::compile(source, &stream.fields));
            // The sink's own check reports an invalid expression.
            let Ok(expressions) = compiled.collect::<Result<Vec<_>, _>>() else { return Ok(()) };
            if !expressions.iter().all(Expression::is_deterministic) {
                return Err("the sink's key calls `now()`, so a delete would not name the row that was written; compute it from the stream's key alone, or set `deletes: ignore` to keep deleted rows".into());
            }
            let slots = expressions.iter().flat_map(Expression::slots);
            slots.map(|&slot| &stream.fields[slot]).collect()
        }
    };
    let stream_key = changelog.key.join(", ");
    let Some(sources) = changelog.find_key_sources(fields.iter().copied()) else {
        let field = fields.iter().find(|&&field| !changelog.determines([field]));
        return Err(format!(
            "a delete has only the key [{stream_key}], and the sink's key reads `{}`; compute it from that key, aggregate by that field, or set `deletes: ignore` to keep deleted rows",
            field.map_or("", |field| field)
        ));
    };
    let is_window = |field: &String| stream.find_slot(field) == stream.find_window_key_slot();
    // Without deletes, a later window replaces an earlier one in a sink whose key omits the window.
    let is_omitted =
        |field: &&String| !sources.contains(*field) && (changelog.has_deletes || !is_window(field));
    match changelog.key.iter().find(is_omitted) {
        Some(field) if is_window(field) => Err(format!(
            "the sink's key omits the window, so a delete in one window would remove the row of another, depending on how updates are coalesced; add `{field}` to the sink's key, or set `deletes: ignore` to keep the last row that was written"
        )),
        Some(field) => Err(format!(
            "the sink's key omits `{field}` of the key [{stream_key}], so one delete would remove what other keys have written; add that field, or set `deletes: ignore` to keep deleted rows"
        )),
        None => Ok(()),
    }
}

impl Graph {
    /// Returns whether a keyed sink applies the deletes of `bolt`, and only stateless bolts that emit
    /// at most one row for each key are on the path, including `bolt`.
    pub fn feeds_keyed_sink(&self, bolt: &Component) -> bool {
        let applies_deletes = |edge: &Edge| {
            edge.stream == 0 && edge.view.is_none() && self.components[edge.from].name == bolt.name
        };
        matches!(bolt.kind.as_category(), Category::Stateless(_))
            && !matches!(bolt.kind, Kind::Split(_))
            && bolt.streams[0].has_deletes()
            && self.components.iter().any(|subscriber| {
                subscriber.inputs.iter().any(applies_deletes)
                    && (find_sink_key(&subscriber.kind).is_some()
                        || self.feeds_keyed_sink(subscriber))
            })
    }
}

impl Validator<'_> {
    /// Returns the changelog of a spout that emits `stream`, if it has `decode.changelog`.
    pub fn check_changelog_decode(
        &mut self,
        kind: &Kind,
        decode: &Decode,
        stream: &Stream,
    ) -> Option<Changelog> {
        let settings = decode.changelog.as_ref()?;
        let is_debezium = settings.format == ChangelogFormat::Debezium;
        let columns = Stream::new("", decode.get_output_fields());
        let key_source = if is_debezium { &columns } else { stream };
        self.check_fields_exist("decode.changelog.key", &settings.key, key_source);
        self.check_unique_fields("decode.changelog.key", &settings.key);
        let is_flat =
            matches!(decode.format, Format::Lines | Format::Bytes | Format::Csv | Format::Regex);
        for (is_invalid, message) in [
            (is_debezium && is_flat, "Debezium events are nested; set `decode.format: json`"),
            (
                !is_debezium && settings.on_truncate.is_some(),
                "`onTruncate` needs `format: debezium`",
            ),
            (
                matches!(kind, Kind::HttpSpout(spout, _) if spout.calls),
                "`changelog` cannot be combined with `http.calls`",
            ),
            (
                stream.find_slot(DELETED_FIELD).is_some(),
                "the field name `_deleted` is reserved in an updating stream",
            ),
        ] {
            if is_invalid {
                self.add_error("decode.changelog", message);
            }
        }
        Some(Changelog { key: settings.key.clone(), has_deletes: true, ..Changelog::default() })
    }
}
