//! The built-in components that use no external system, and the adapters for users' components.

mod aggregate;
pub mod custom;
mod dedupe;
mod event_time;
mod join;
mod layout;
mod pattern;
mod row_updates;
mod sink;
mod source;
mod throttle;
mod top;
mod transform;
mod window;

pub use aggregate::{StoredAggregate, create as create_aggregate, create_migration};
use anyhow::Result;
pub use event_time::{create_replay_decoder, with_timestamps};
use gale_spi::{Instance, Operator, TaskContext};
use gale_topology::graph::Stream;
use gale_topology::spec::Kind;
pub use layout::describe_state_layout;
pub use sink::write_stdout;
pub use source::{BlockAssignment, BlockPosition, EmptySpout};
pub use transform::{DeleteEmitter, create_per_input};

/// Creates one task of a built-in operator. Returns `None` for a connector or a user's component.
pub fn create(context: TaskContext<'_>) -> Result<Option<Instance>> {
    let bolt: Box<dyn Operator> = match &context.component().kind {
        Kind::Generate(..) if context.task >= context.count_readers_per_split() => {
            return Ok(Some(Instance::Spout(Box::new(EmptySpout))));
        }
        Kind::Generate(settings, decode) => {
            return Ok(Some(Instance::Spout(Box::new(source::GenerateSource::new(
                context, settings, decode,
            )?))));
        }
        Kind::Parse(settings) => {
            let parse = create_per_input(context, |input| transform::Parse::new(settings, input))?;
            gale_formats::SchemaGate::wrap_parse(context, settings, parse)?
        }
        Kind::Filter(settings) => {
            create_per_input(context, |input| transform::Filter::new(settings, input))?
        }
        Kind::Map(settings) => {
            create_per_input(context, |input| transform::Map::new(settings, input))?
        }
        Kind::Split(settings) => {
            create_per_input(context, |input| transform::Split::new(settings, input))?
        }
        Kind::Aggregate(settings) => aggregate::create(context, settings)?,
        Kind::Join(settings, inputs) => join::create_join(context, settings, inputs)?,
        Kind::Top(settings) => top::create_top(context, settings)?,
        Kind::MergeTop => top::create_merge_top(context)?,
        Kind::Dedupe(settings) => dedupe::create(context, settings),
        Kind::Match(settings) => Box::new(pattern::Match::new(context, settings)?),
        Kind::Print => Box::new(sink::Print::new(context)),
        Kind::Discard => Box::new(sink::Discard),
        Kind::FileSpout(..)
        | Kind::RedisSpout(..)
        | Kind::KafkaSpout(..)
        | Kind::HttpSpout(..)
        | Kind::FileSink(_)
        | Kind::RedisSink(_)
        | Kind::KafkaSink(_)
        | Kind::HbaseSink(_)
        | Kind::PostgresSink(_)
        | Kind::PostgresSpout(..)
        | Kind::HttpSink(_)
        | Kind::Lookup(_)
        | Kind::Reply(_)
        | Kind::PythonSpout(_)
        | Kind::PythonBolt(_)
        | Kind::ShellSpout(_)
        | Kind::ShellBolt(_)
        | Kind::JavaSpout(_)
        | Kind::JavaBolt(_)
        | Kind::CustomSpout(_)
        | Kind::CustomBolt(_)
        | Kind::CustomSink(_) => return Ok(None),
    };
    Ok(Some(Instance::Bolt(bolt)))
}

/// Implements [`gale_spi::ComponentFactory::create_combiner`].
pub fn create_combiner(bolt: TaskContext<'_>, input: &Stream) -> Result<Option<Box<dyn Operator>>> {
    let kind = &bolt.component().kind;
    let Some(settings) = kind.to_aggregate().filter(|_| bolt.component().is_pre_aggregated())
    else {
        return Ok(None);
    };
    Ok(Some(Box::new(aggregate::Combiner::new(bolt, &settings, input)?)))
}
