//! A view of [`Kind`] that groups the kinds by their role in the graph.
//!
//! Each decision that depends on the kind matches exhaustively on [`Category`] or on one of its
//! groups, without listing the kinds of the other groups. The compiler therefore reports every
//! decision that a new kind needs.

use super::{
    Aggregate, Custom, Decode, FileSink, FileSpout, Filter, Generate, HbaseSink, HttpSpout, Input,
    Java, Join, KafkaSink, KafkaSpout, Kind, Lookup, Map, Parse, PostgresSink, Python, RedisSink,
    RedisSpout, Reply, Shell, Split, Top,
};

/// The role of a kind, with its settings.
#[derive(Clone, Copy)]
pub(crate) enum Category<'a> {
    Source(Source<'a>, &'a Decode),
    Stateless(Stateless<'a>),
    Stateful(Stateful<'a>),
    Sink(Sink<'a>),
    UserCode(UserCode<'a>),
}

/// A built-in spout.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Generate(&'a Generate),
    File(&'a FileSpout),
    Redis(&'a RedisSpout),
    Kafka(&'a KafkaSpout),
    Http(&'a HttpSpout),
    Postgres(&'a super::PostgresSpout),
}

/// A built-in bolt whose output for a tuple does not depend on other tuples.
#[derive(Clone, Copy)]
pub(crate) enum Stateless<'a> {
    Parse(&'a Parse),
    Filter(&'a Filter),
    Map(&'a Map),
    Split(&'a Split),
    Lookup(&'a Lookup),
}

/// A built-in bolt that combines tuples.
#[derive(Clone, Copy)]
pub(crate) enum Stateful<'a> {
    Aggregate(&'a Aggregate),
    Top(&'a Top),
    MergeTop,
    Join(&'a Join, &'a [Input]),
    Dedupe(&'a super::Dedupe),
    Match(&'a super::Match),
}

/// A bolt that writes to a destination, and has no `default` stream.
#[derive(Clone, Copy)]
pub(crate) enum Sink<'a> {
    Print,
    Discard,
    File(&'a FileSink),
    Redis(&'a RedisSink),
    Kafka(&'a KafkaSink),
    Hbase(&'a HbaseSink),
    Postgres(&'a PostgresSink),
    Http(&'a super::HttpSink),
    Reply(&'a Reply),
    Custom(&'a Custom),
}

/// A spout or bolt whose tuples the user's code emits.
#[derive(Clone, Copy)]
pub(crate) enum UserCode<'a> {
    PythonSpout(&'a Python),
    PythonBolt(&'a Python),
    ShellSpout(&'a Shell),
    ShellBolt(&'a Shell),
    Java(&'a Java),
    CustomSpout(&'a Custom),
    CustomBolt(&'a Custom),
}

impl Kind {
    pub(crate) fn as_category(&self) -> Category<'_> {
        match self {
            Kind::Generate(spout, decode) => Category::Source(Source::Generate(spout), decode),
            Kind::FileSpout(spout, decode) => Category::Source(Source::File(spout), decode),
            Kind::RedisSpout(spout, decode) => Category::Source(Source::Redis(spout), decode),
            Kind::KafkaSpout(spout, decode) => Category::Source(Source::Kafka(spout), decode),
            Kind::HttpSpout(spout, decode) => Category::Source(Source::Http(spout), decode),
            Kind::PostgresSpout(spout, decode) => Category::Source(Source::Postgres(spout), decode),
            Kind::Parse(parse) => Category::Stateless(Stateless::Parse(parse)),
            Kind::Filter(filter) => Category::Stateless(Stateless::Filter(filter)),
            Kind::Map(map) => Category::Stateless(Stateless::Map(map)),
            Kind::Split(split) => Category::Stateless(Stateless::Split(split)),
            Kind::Lookup(lookup) => Category::Stateless(Stateless::Lookup(lookup)),
            Kind::Aggregate(aggregate) => Category::Stateful(Stateful::Aggregate(aggregate)),
            Kind::Top(top) => Category::Stateful(Stateful::Top(top)),
            Kind::MergeTop => Category::Stateful(Stateful::MergeTop),
            Kind::Join(join, inputs) => Category::Stateful(Stateful::Join(join, inputs)),
            Kind::Dedupe(dedupe) => Category::Stateful(Stateful::Dedupe(dedupe)),
            Kind::Match(settings) => Category::Stateful(Stateful::Match(settings)),
            Kind::Print => Category::Sink(Sink::Print),
            Kind::Discard => Category::Sink(Sink::Discard),
            Kind::FileSink(sink) => Category::Sink(Sink::File(sink)),
            Kind::RedisSink(sink) => Category::Sink(Sink::Redis(sink)),
            Kind::KafkaSink(sink) => Category::Sink(Sink::Kafka(sink)),
            Kind::HbaseSink(sink) => Category::Sink(Sink::Hbase(sink)),
            Kind::PostgresSink(sink) => Category::Sink(Sink::Postgres(sink)),
            Kind::HttpSink(sink) => Category::Sink(Sink::Http(sink)),
            Kind::Reply(reply) => Category::Sink(Sink::Reply(reply)),
            Kind::CustomSink(custom) => Category::Sink(Sink::Custom(custom)),
            Kind::PythonSpout(python) => Category::UserCode(UserCode::PythonSpout(python)),
            Kind::PythonBolt(python) => Category::UserCode(UserCode::PythonBolt(python)),
            Kind::ShellSpout(shell) => Category::UserCode(UserCode::ShellSpout(shell)),
            Kind::ShellBolt(shell) => Category::UserCode(UserCode::ShellBolt(shell)),
            Kind::JavaSpout(java) | Kind::JavaBolt(java) => {
                Category::UserCode(UserCode::Java(java))
            }
            Kind::CustomSpout(custom) => Category::UserCode(UserCode::CustomSpout(custom)),
            Kind::CustomBolt(custom) => Category::UserCode(UserCode::CustomBolt(custom)),
        }
    }
}
