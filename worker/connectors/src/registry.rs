//! Maps the spec to connectors. No other module outside a system's directory names that system.

use gale_topology::spec::{Kind, Lookup};
use gale_tuple::Tuple;

use crate::connector::Connector;
use crate::{file, hbase, http, kafka, postgres, redis};

/// Returns the connector of `kind`, or `None` if another crate implements that kind. The match is
/// exhaustive, so a kind without an entry does not compile.
pub(crate) fn find_connector(kind: &Kind) -> Option<Box<dyn Connector + '_>> {
    Some(match kind {
        Kind::FileSpout(settings, decode) => Box::new(file::SpoutConnector { settings, decode }),
        Kind::FileSink(settings) => Box::new(file::SinkConnector { settings }),
        Kind::HbaseSink(settings) => Box::new(hbase::SinkConnector { settings }),
        Kind::HttpSpout(settings, decode) => Box::new(http::SpoutConnector { settings, decode }),
        Kind::HttpSink(settings) => Box::new(http::SinkConnector { settings }),
        Kind::Reply(settings) => Box::new(http::ReplyConnector { settings }),
        Kind::KafkaSpout(settings, decode) => Box::new(kafka::SpoutConnector { settings, decode }),
        Kind::KafkaSink(settings) => Box::new(kafka::SinkConnector { settings }),
        Kind::PostgresSpout(settings, _) => Box::new(postgres::SpoutConnector { settings }),
        Kind::PostgresSink(settings) => Box::new(postgres::SinkConnector { settings }),
        Kind::RedisSpout(settings, decode) => Box::new(redis::SpoutConnector { settings, decode }),
        Kind::RedisSink(settings) => Box::new(redis::SinkConnector { settings }),
        Kind::Lookup(lookup) => return find_lookup_connector(lookup),
        Kind::Generate(..)
        | Kind::PythonSpout(_)
        | Kind::PythonBolt(_)
        | Kind::ShellSpout(_)
        | Kind::CustomSpout(_)
        | Kind::Parse(_)
        | Kind::Filter(_)
        | Kind::Map(_)
        | Kind::Split(_)
        | Kind::Aggregate(_)
        | Kind::Top(_)
        | Kind::MergeTop
        | Kind::Join(..)
        | Kind::Dedupe(_)
        | Kind::Match(_)
        | Kind::Print
        | Kind::Discard
        | Kind::ShellBolt(_)
        | Kind::JavaSpout(_)
        | Kind::JavaBolt(_)
        | Kind::CustomBolt(_)
        | Kind::CustomSink(_) => return None,
    })
}

/// Validation has ensured that `lookup` names exactly one system.
fn find_lookup_connector(lookup: &Lookup) -> Option<Box<dyn Connector + '_>> {
    // Every field is named, so a system without an entry does not compile.
    let Lookup { redis, postgres, into: _, missing: _, cache: _ } = lookup;
    Some(match (redis, postgres) {
        (Some(settings), _) => Box::new(redis::LookupConnector { settings, lookup }),
        (None, Some(settings)) => Box::new(postgres::LookupConnector { settings, lookup }),
        (None, None) => return None,
    })
}

/// Calls [`Connector::describe_positions`] of the spout whose stored signature starts with `kind_name`.
/// Returns `None` for a spout that has no description of its own.
pub(crate) fn describe_positions(
    kind_name: &str,
    variant: &[&str],
    items: &[Tuple<'_>],
) -> Option<Vec<String>> {
    match kind_name {
        "file" => Some(file::SpoutConnector::describe_positions(variant, items)),
        "kafka" => Some(kafka::SpoutConnector::describe_positions(variant, items)),
        "postgres" => Some(postgres::SpoutConnector::describe_positions(variant, items)),
        "redis" => Some(redis::SpoutConnector::describe_positions(variant, items)),
        _ => None,
    }
}
