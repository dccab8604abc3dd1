//! The kinds of components.

use super::*;

/// A component's kind, with its settings.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A `generate` spout.
    Generate(Generate, Decode),
    /// A `file` spout.
    FileSpout(FileSpout, Decode),
    /// A `redis` spout.
    RedisSpout(RedisSpout, Decode),
    /// A `kafka` spout.
    KafkaSpout(KafkaSpout, Decode),
    /// An `http` spout.
    HttpSpout(HttpSpout, Decode),
    /// A `postgres` spout, whose `Decode` is always the default.
    PostgresSpout(PostgresSpout, Decode),
    /// A `python` spout.
    PythonSpout(Python),
    /// A `shell` spout.
    ShellSpout(Shell),
    /// A `java` spout.
    JavaSpout(Java),
    /// A `custom` spout.
    CustomSpout(Custom),
    /// A `parse` bolt.
    Parse(Parse),
    /// A `filter` bolt.
    Filter(Filter),
    /// A `map` bolt.
    Map(Map),
    /// A `split` bolt.
    Split(Split),
    /// An `aggregate` bolt.
    Aggregate(Aggregate),
    /// A `top` bolt.
    Top(Top),
    /// A `mergeTop` bolt.
    MergeTop,
    /// A `join` bolt, with its inputs, which hold the join keys.
    Join(Join, Vec<Input>),
    /// A `dedupe` bolt.
    Dedupe(Dedupe),
    /// A `match` bolt.
    Match(Match),
    /// A `lookup` bolt.
    Lookup(Lookup),
    /// A `print` sink.
    Print,
    /// A `discard` sink.
    Discard,
    /// A `file` sink.
    FileSink(FileSink),
    /// A `redis` sink.
    RedisSink(RedisSink),
    /// A `kafka` sink.
    KafkaSink(KafkaSink),
    /// An `hbase` sink.
    HbaseSink(HbaseSink),
    /// A `postgres` sink.
    PostgresSink(PostgresSink),
    /// An `http` sink.
    HttpSink(HttpSink),
    /// A `reply` sink.
    Reply(Reply),
    /// A `python` bolt.
    PythonBolt(Python),
    /// A `shell` bolt.
    ShellBolt(Shell),
    /// A `java` bolt.
    JavaBolt(Java),
    /// A `custom` bolt.
    CustomBolt(Custom),
    /// A `custom` bolt with `delivery`, which is a sink.
    CustomSink(Custom),
}

impl Kind {
    /// Returns the kind's key in the manifest.
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Generate(..) => "generate",
            Kind::FileSpout(..) | Kind::FileSink(_) => "file",
            Kind::RedisSpout(..) | Kind::RedisSink(_) => "redis",
            Kind::CustomSpout(_) | Kind::CustomBolt(_) | Kind::CustomSink(_) => "custom",
            Kind::KafkaSpout(..) | Kind::KafkaSink(_) => "kafka",
            Kind::PythonSpout(_) | Kind::PythonBolt(_) => "python",
            Kind::ShellSpout(_) | Kind::ShellBolt(_) => "shell",
            Kind::JavaSpout(_) | Kind::JavaBolt(_) => "java",
            Kind::HttpSpout(..) | Kind::HttpSink(_) => "http",
            Kind::HbaseSink(_) => "hbase",
            Kind::PostgresSpout(..) | Kind::PostgresSink(_) => "postgres",
            Kind::Reply(_) => "reply",
            Kind::Join(..) => "join",
            Kind::Dedupe(_) => "dedupe",
            Kind::Match(_) => "match",
            Kind::Lookup(_) => "lookup",
            Kind::Parse(_) => "parse",
            Kind::Filter(_) => "filter",
            Kind::Map(_) => "map",
            Kind::Split(_) => "split",
            Kind::Aggregate(_) => "aggregate",
            Kind::Top(_) => "top",
            Kind::MergeTop => "mergeTop",
            Kind::Print => "print",
            Kind::Discard => "discard",
        }
    }
}

impl SpoutSpec {
    pub(crate) const KINDS: &[&str] = &[
        "generate", "file", "redis", "kafka", "http", "postgres", "python", "shell", "java",
        "custom",
    ];

    pub(crate) fn list_kinds(&self) -> Vec<Kind> {
        // The pattern has no `..`, so that a new kind cannot be omitted.
        let SpoutSpec {
            scale: _,
            event_time: _,
            on_data_loss: _,
            keep_downstream_state: _,
            decode,
            generate,
            file,
            redis,
            kafka,
            http,
            postgres,
            python,
            shell,
            java,
            custom,
        } = self.clone();
        let decode = || decode.clone().unwrap_or_default();
        let kinds = [
            generate.map(|settings| Kind::Generate(settings, decode())),
            file.map(|settings| Kind::FileSpout(settings, decode())),
            redis.map(|settings| Kind::RedisSpout(settings, decode())),
            kafka.map(|settings| Kind::KafkaSpout(settings, decode())),
            http.map(|settings| Kind::HttpSpout(settings, decode())),
            postgres.map(|settings| Kind::PostgresSpout(settings, decode())),
            python.map(Kind::PythonSpout),
            shell.map(Kind::ShellSpout),
            java.map(Kind::JavaSpout),
            custom.map(Kind::CustomSpout),
        ];
        kinds.into_iter().flatten().collect()
    }
}

impl BoltSpec {
    pub(crate) const KINDS: &[&str] = &[
        "parse",
        "filter",
        "map",
        "split",
        "aggregate",
        "top",
        "mergeTop",
        "join",
        "dedupe",
        "match",
        "lookup",
        "print",
        "discard",
        "file",
        "redis",
        "kafka",
        "hbase",
        "postgres",
        "http",
        "reply",
        "python",
        "shell",
        "java",
        "custom",
    ];

    pub(crate) fn list_kinds(&self) -> Vec<Kind> {
        // The pattern has no `..`, so that a new kind cannot be omitted.
        let BoltSpec {
            scale: _,
            tick: _,
            on_data_loss: _,
            inputs,
            parse,
            filter,
            map,
            split,
            aggregate,
            top,
            merge_top,
            join,
            dedupe,
            r#match,
            lookup,
            print,
            discard,
            file,
            redis,
            kafka,
            hbase,
            postgres,
            http,
            reply,
            python,
            shell,
            java,
            custom,
        } = self.clone();
        let kinds = [
            parse.map(Kind::Parse),
            filter.map(Kind::Filter),
            map.map(Kind::Map),
            split.map(Kind::Split),
            aggregate.map(Kind::Aggregate),
            top.map(Kind::Top),
            merge_top.map(|_| Kind::MergeTop),
            join.map(|join| Kind::Join(join, inputs)),
            dedupe.map(Kind::Dedupe),
            r#match.map(Kind::Match),
            lookup.map(Kind::Lookup),
            print.map(|_| Kind::Print),
            discard.map(|_| Kind::Discard),
            file.map(Kind::FileSink),
            redis.map(Kind::RedisSink),
            kafka.map(Kind::KafkaSink),
            hbase.map(Kind::HbaseSink),
            postgres.map(Kind::PostgresSink),
            http.map(Kind::HttpSink),
            reply.map(Kind::Reply),
            python.map(Kind::PythonBolt),
            shell.map(Kind::ShellBolt),
            java.map(Kind::JavaBolt),
            custom.map(|custom| match custom.delivery {
                Some(_) => Kind::CustomSink(custom),
                None => Kind::CustomBolt(custom),
            }),
        ];
        kinds.into_iter().flatten().collect()
    }
}
