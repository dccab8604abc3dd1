//! The `redis` sink. A staged row is a time to live in milliseconds, then the name and arguments of one command.

use anyhow::Result;
use gale_operators::create_per_input;
use gale_spi::{BadTuple, Input, Instance, Operator, Output, TaskContext};
use gale_topology::graph::{DELETED_FIELD, DeleteCodec, Stream};
use gale_topology::spec::{RedisCommand, RedisSink};
use gale_tuple::json::Object;
use gale_tuple::{Tuple, Value, Writer};

use super::Server;
use super::committer::CommandCommitter;
use crate::connector::Connector;
use crate::values::{NamedExpression, match_delete, to_plain_bytes};

pub(crate) struct SinkConnector<'a> {
    pub settings: &'a RedisSink,
}

impl Connector for SinkConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        create_sink(context, self.settings)
    }

    fn validate_settings(&self) -> Result<()> {
        Server::new(&self.settings.url).map(drop)
    }
}

fn create_sink(context: TaskContext<'_>, settings: &RedisSink) -> Result<Instance> {
    let markers_key = format!("gale:marks:{}:{}", context.run.lineage, context.component().name);
    let committer = CommandCommitter {
        server: Server::new(&settings.url)?,
        markers_key,
        token: context.run.token,
    };
    Ok(Instance::Sink(
        create_per_input(context, |input| CommandStager::new(settings, input))?,
        Box::new(committer),
    ))
}

enum Argument {
    Fixed(String),
    Expression(NamedExpression, ValueCheck),
    Field(usize),
    Json,
}

/// A predicate that the value of an argument must satisfy.
type ValueCheck = fn(Value<'_>) -> bool;
const IS_KEY: ValueCheck = |value| !value.is_null();
const IS_INTEGER: ValueCheck = |value| matches!(value, Value::Int(_));
const IS_NUMBER: ValueCheck = |value| value.as_double().is_some_and(|n| !n.is_nan());
const IS_ANY: ValueCheck = |_| true;

struct CommandStager {
    ttl: i64,
    arguments: Vec<Argument>,
    deletes: Option<DeleteCodec>,
    /// The command for a delete.
    delete_arguments: Vec<Argument>,
}

fn compile_argument(
    name: &str,
    source: &str,
    check: ValueCheck,
    input: &Stream,
) -> Result<Argument> {
    Ok(Argument::Expression(NamedExpression::compile(name, source, input)?, check))
}

/// A command that replaces a value has its inverse, and one that appends records the delete. Validation
/// has refused the other settings.
fn compile_delete(
    settings: &RedisSink,
    input: &Stream,
    key_slots: &[usize],
) -> Result<Vec<Argument>> {
    let fixed = |text: &str| Argument::Fixed(text.into());
    let key = compile_argument("key", &settings.key, IS_KEY, input)?;
    Ok(match (settings.command, &settings.value) {
        (RedisCommand::Set | RedisCommand::Hset, _) => vec![fixed("DEL"), key],
        (RedisCommand::Zadd, Some(member)) => {
            vec![fixed("ZREM"), key, compile_argument("value", member, IS_ANY, input)?]
        }
        (RedisCommand::Xadd, _) => {
            let fields = key_slots
                .iter()
                .flat_map(|&slot| [fixed(&input.fields[slot]), Argument::Field(slot)]);
            [fixed("XADD"), key, fixed("*")]
                .into_iter()
                .chain(fields)
                .chain([fixed(DELETED_FIELD), fixed("true")])
                .collect()
        }
        (command, _) => vec![fixed(&format!("{command:?}").to_uppercase()), key, Argument::Json],
    })
}

impl CommandStager {
    fn new(settings: &RedisSink, input: &Stream) -> Result<Self> {
        let compile =
            |name: &str, source: &str, check| compile_argument(name, source, check, input);
        let command = settings.command;
        let mut arguments = vec![
            Argument::Fixed(format!("{command:?}").to_uppercase()),
            compile("key", &settings.key, IS_KEY)?,
        ];
        arguments.extend((command == RedisCommand::Xadd).then(|| Argument::Fixed("*".into())));
        arguments.extend(
            settings.score.as_ref().map(|score| compile("score", score, IS_NUMBER)).transpose()?,
        );
        match (command, &settings.fields, &settings.value) {
            (_, Some(fields), _) => {
                for (name, source) in fields {
                    arguments
                        .extend([Argument::Fixed(name.clone()), compile(name, source, IS_ANY)?]);
                }
            }
            (RedisCommand::Hset | RedisCommand::Xadd, ..) => {
                let fields = input.fields.iter().enumerate();
                arguments.extend(fields.flat_map(|(slot, name)| {
                    [Argument::Fixed(name.clone()), Argument::Field(slot)]
                }));
            }
            (RedisCommand::Incrby, _, Some(value)) => {
                arguments.push(compile("value", value, IS_INTEGER)?)
            }
            (
                RedisCommand::Set
                | RedisCommand::Zadd
                | RedisCommand::Lpush
                | RedisCommand::Rpush
                | RedisCommand::Publish,
                _,
                Some(value),
            ) => arguments.push(compile("value", value, IS_ANY)?),
            (
                RedisCommand::Incrby
                | RedisCommand::Set
                | RedisCommand::Zadd
                | RedisCommand::Lpush
                | RedisCommand::Rpush
                | RedisCommand::Publish,
                _,
                None,
            ) => arguments.push(Argument::Json),
        }
        let deletes = DeleteCodec::new(input);
        let delete_arguments = match &deletes {
            Some(deletes) => compile_delete(settings, input, deletes.key_slots())?,
            None => Vec::new(),
        };
        let ttl = settings.ttl.map_or(0, |ttl| ttl.0.as_millis() as i64);
        Ok(CommandStager { ttl, arguments, deletes, delete_arguments })
    }
}

impl Operator for CommandStager {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let delete = match_delete(&self.deletes, tuple);
        let arguments =
            if delete.is_some() { &mut self.delete_arguments } else { &mut self.arguments };
        out.rows().row(|row| {
            row.value(self.ttl);
            for argument in arguments {
                match argument {
                    Argument::Fixed(text) => write_argument(text.as_str().into(), row),
                    Argument::Field(slot) => write_argument(tuple.get(*slot), row),
                    Argument::Json => row.bytes(|json| match delete {
                        Some(codec) => {
                            codec.write_line(tuple, json);
                            json.pop();
                        }
                        None => Object { names: input.fields, tuple }.write_to(json),
                    }),
                    Argument::Expression(value, check) => {
                        write_argument(value.eval_checked(tuple, *check)?, row)
                    }
                }
            }
            Ok(())
        })
    }
}

fn write_argument(value: Value<'_>, row: &mut Writer<'_>) {
    row.value(Value::Bytes(&to_plain_bytes(value)));
}
