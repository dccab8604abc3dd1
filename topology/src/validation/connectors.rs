//! Validates the settings of the components that connect to external systems.

use std::collections::BTreeMap;

use super::ValidationErrors;
use super::validator::Validator;
use crate::graph::{Component, Stream};
use crate::protocol::pod::{METRICS_PORT, PEER_PORT};
use crate::spec::RedisCommand::{Hset, Incrby, Lpush, Publish, Rpush, Set, Xadd, Zadd};
use crate::spec::category::{Sink, Source};
use crate::spec::{CALL_FIELD, Decode, Format, HttpSpout, Kind, Lookup, RedisSink, RedisSpout};

const REDIS_SCHEMES: &[&str] = &[
    "redis://",
    "rediss://",
    "redis+sentinel://",
    "rediss+sentinel://",
    "redis+cluster://",
    "rediss+cluster://",
];
pub(super) const POSTGRES_SCHEMES: &[&str] = &["postgres://", "postgresql://"];

pub(super) fn check_http_spouts(components: &[Component], errors: &mut ValidationErrors) {
    let mut ports =
        BTreeMap::from([PEER_PORT, METRICS_PORT].map(|port| (port, "Gale".to_string())));
    let mut calling_spout = None;
    for component in components {
        let Kind::HttpSpout(spout, _) = &component.kind else { continue };
        calling_spout = calling_spout.or(spout.calls.then_some(component));
        if let Some(owner) = ports.insert(spout.port, format!("the spout `{}`", component.name)) {
            errors.add(
                format!("{}.http.port", component.field_path()),
                format!("port {} is already used by {owner}", spout.port),
            );
        }
    }
    let reply = components.iter().find(|component| matches!(component.kind, Kind::Reply(_)));
    match (calling_spout, reply) {
        (None, Some(bolt)) => {
            errors.add(bolt.field_path(), "a `reply` bolt needs an `http` spout with `calls: true`")
        }
        // After an error, the `reply` bolt may be unresolved.
        (Some(spout), None) if errors.error_count() == 0 => errors.add(
            format!("{}.http.calls", spout.field_path()),
            "`calls: true` needs a `reply` bolt",
        ),
        _ => {}
    }
}

impl Validator<'_> {
    pub fn check_url(&mut self, key: &str, url: &str, schemes: &[&str]) {
        if !schemes.iter().chain(&["$("]).any(|start| url.starts_with(start)) {
            self.add_error(key, format!("`url` must start with {}", schemes.join(" or ")));
        }
    }

    pub fn check_expressions<'e>(
        &mut self,
        key: &str,
        named: impl IntoIterator<Item = (&'e String, &'e String)>,
        input: &Stream,
    ) {
        for (name, source) in named {
            self.check_expression(&format!("{key}.{name}"), source, input);
        }
    }

    pub fn check_optional_expression(
        &mut self,
        key: &str,
        source: &Option<String>,
        input: &Stream,
    ) {
        if let Some(source) = source {
            self.check_expression(key, source, input);
        }
    }

    /// Returns the fields that the spout emits.
    pub fn check_source(&mut self, source: Source<'_>, decode: &Decode) -> Option<Vec<String>> {
        match source {
            Source::Generate(generate) if generate.records.is_none() => Some(vec!["seq".into()]),
            Source::Generate(_) => self.check_decode("decode", decode, false),
            Source::File(spout) => self.check_file_spout(spout, decode),
            Source::Redis(spout) => self.check_redis_spout(spout, decode),
            Source::Kafka(spout) => self.check_kafka_spout(spout, decode),
            Source::Http(spout) => self.check_http_spout(spout, decode),
            // It has a stream for each table; see `check_postgres_spout`.
            Source::Postgres(_) => None,
        }
    }

    fn check_redis_spout(&mut self, spout: &RedisSpout, decode: &Decode) -> Option<Vec<String>> {
        self.check_url("redis.url", &spout.url, REDIS_SCHEMES);
        match (&spout.list, &spout.stream, &spout.field) {
            (None, Some(_), None) if decode.format != Format::Json => self.add_error(
                "redis",
                "a `stream` needs either `field`, to name the field that contains the record, or `decode.format: json`",
            ),
            (Some(_), None, Some(_)) => self.add_error("redis.field", "`redis.field` is valid only with `stream`, not with `list`"),
            (Some(_), None, _) | (None, Some(_), _) => {}
            _ => self.add_error("redis", "set exactly one of `list` and `stream`"),
        }
        self.check_decode("decode", decode, false)
    }

    fn check_http_spout(&mut self, spout: &HttpSpout, decode: &Decode) -> Option<Vec<String>> {
        if spout.open == spout.token.is_some() {
            self.add_error(
                "http",
                "set either `token`, or `open: true` to allow unauthenticated requests",
            );
        }
        let mut fields = self.check_decode("decode", decode, false)?;
        fields.extend(spout.calls.then(|| CALL_FIELD.into()));
        self.check_unique_fields("http.calls", &fields);
        Some(fields)
    }

    pub fn check_lookup(&mut self, lookup: &Lookup, input: &Stream) -> Vec<String> {
        match (&lookup.redis, &lookup.postgres) {
            (Some(redis), None) => {
                self.check_url("lookup.redis.url", &redis.url, REDIS_SCHEMES);
                self.check_expression("lookup.redis.key", &redis.key, input);
            }
            (None, Some(postgres)) => {
                self.check_url("lookup.postgres.url", &postgres.url, POSTGRES_SCHEMES);
                self.check_expressions("lookup.postgres.key", &postgres.key, input);
            }
            _ => self.add_error("lookup", "set exactly one of `redis` and `postgres`"),
        }
        let fields: Vec<_> = input.fields.iter().chain([&lookup.into]).cloned().collect();
        self.check_unique_fields("lookup.into", &fields);
        fields
    }

    pub fn check_sink(&mut self, sink: Sink<'_>, input: &Stream) {
        match sink {
            Sink::Custom(sink) => self.check_custom_sink(sink, input),
            Sink::File(sink) => self.check_file_sink(sink, input),
            Sink::Redis(sink) => self.check_redis_sink(sink, input),
            Sink::Kafka(sink) => self.check_kafka_sink(sink, input),
            Sink::Hbase(sink) => {
                self.check_url("hbase.url", &sink.url, &["thrift://"]);
                self.check_expression("hbase.rowKey", &sink.row_key, input);
                self.check_expressions("hbase.columns", &sink.columns, input);
                for name in
                    sink.columns.keys().filter(|name| name.find(':').is_none_or(|index| index == 0))
                {
                    self.add_error(
                        "hbase.columns",
                        format!("the column `{name}` must have the form `family:qualifier`"),
                    );
                }
            }
            Sink::Postgres(sink) => {
                self.check_url("postgres.url", &sink.url, POSTGRES_SCHEMES);
                self.check_expressions("postgres.columns", sink.columns.iter().flatten(), input);
                let named = sink
                    .columns
                    .as_ref()
                    .map(|columns| Stream::new("", columns.keys().cloned().collect()));
                self.check_fields_exist("postgres.key", &sink.key, named.as_ref().unwrap_or(input));
            }
            Sink::Http(sink) => {
                self.check_url("http.url", &sink.url, &["http://", "https://"]);
                self.check_optional_expression("http.body", &sink.body, input);
                self.check_fields_exist("http.key", sink.key.iter().flatten(), input);
            }
            Sink::Reply(reply) => {
                self.check_optional_expression("reply.value", &reply.value, input);
                if input.find_slot(CALL_FIELD).is_none() {
                    self.add_error("inputs", "a `reply` bolt needs the field `call` of an `http` spout with `calls: true`; keep that field in each bolt between them");
                }
            }
            Sink::Print | Sink::Discard => {}
        }
    }

    fn check_redis_sink(&mut self, sink: &RedisSink, input: &Stream) {
        self.check_url("redis.url", &sink.url, REDIS_SCHEMES);
        let command = sink.command;
        let has_fields = match command {
            Hset | Xadd => true,
            Set | Incrby | Zadd | Lpush | Rpush | Publish => false,
        };
        for (key, is_set, is_allowed, is_required) in [
            ("value", sink.value.is_some(), !has_fields, command == Incrby),
            ("score", sink.score.is_some(), command == Zadd, command == Zadd),
            ("fields", sink.fields.is_some(), has_fields, false),
            ("ttl", sink.ttl.is_some(), command != Publish, false),
        ] {
            let command = format!("{command:?}").to_lowercase();
            if is_set && !is_allowed {
                self.add_error(
                    &format!("redis.{key}"),
                    format!("`{key}` is not valid with `command: {command}`"),
                );
            } else if is_required && !is_set {
                self.add_error("redis", format!("`command: {command}` needs a `{key}`"));
            }
        }
        if command == Incrby && input.changelog.is_some() {
            self.add_error("redis.command", "the input is an updating stream, so `incrby` would sum a key's running totals; use `set`");
        }
        self.check_expressions("redis.fields", sink.fields.iter().flatten(), input);
        self.check_expression("redis.key", &sink.key, input);
        self.check_optional_expression("redis.value", &sink.value, input);
        self.check_optional_expression("redis.score", &sink.score, input);
    }
}
