//! The `http` spout, the `reply` bolt that responds to its calls, and the `http` sink.

mod endpoint;
mod listener;
mod sink;
mod spout;

use anyhow::{Context as _, Result, ensure};
use gale_operators::create_per_input;
use gale_spi::{BadTuple, Input, Instance, Operator, Output, TaskContext};
use gale_topology::spec::{CALL_FIELD, Decode, HttpSpout, Reply};
use gale_tuple::{Tuple, Value};

pub(crate) use self::sink::SinkConnector;
use self::spout::RequestSpout;
use crate::connector::{Connector, box_spout};
use crate::values::NamedExpression;

/// A call id has a sequence number in this many low bits, and above them the id of the task that has the request.
const CALL_BITS: u32 = 40;

pub(crate) struct SpoutConnector<'a> {
    pub settings: &'a HttpSpout,
    pub decode: &'a Decode,
}

impl Connector for SpoutConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        RequestSpout::new(context, self.settings, self.decode).map(box_spout)
    }

    fn validate_settings(&self) -> Result<()> {
        expand_token(self.settings).map(drop)
    }
}

fn expand_token(settings: &HttpSpout) -> Result<Option<String>> {
    let token = settings.token.as_deref().map(crate::expand_setting).transpose()?;
    // A Secret that was made from a file often ends with a newline, which a header cannot contain.
    let token = token.map(|token| token.trim().to_string());
    ensure!(token.as_deref() != Some(""), "the `token` is empty");
    Ok(token)
}

pub(crate) struct ReplyConnector<'a> {
    pub settings: &'a Reply,
}

impl Connector for ReplyConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        let bolt = create_per_input(context, |input| {
            let call_slot = input
                .find_slot(CALL_FIELD)
                .with_context(|| format!("the input of `reply` has no field `{CALL_FIELD}`"))?;
            let value = NamedExpression::compile_optional("value", &self.settings.value, input)?;
            Ok(ReplyBolt { call_slot, value })
        })?;
        Ok(Instance::Bolt(bolt))
    }

    fn validate_settings(&self) -> Result<()> {
        Ok(())
    }
}

/// Sends a call id and the response directly to the task that has the request.
struct ReplyBolt {
    call_slot: usize,
    value: Option<NamedExpression>,
}

impl Operator for ReplyBolt {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let call = match tuple.get(self.call_slot) {
            Value::Int(call) => call,
            other => {
                let actual = other.describe();
                return Err(format!(
                    "`{CALL_FIELD}` is {actual}, not a call id of the `http` spout"
                )
                .into());
            }
        };
        let value = self.value.as_mut().map(|value| value.eval(tuple)).transpose()?;
        out.direct(0, (call >> CALL_BITS) as u32).row(|row| {
            row.value(call);
            match value {
                Some(value) => row.value(value),
                None => row.map(|object| {
                    for (name, value) in input
                        .fields
                        .iter()
                        .zip(tuple.values())
                        .filter(|(name, _)| *name != CALL_FIELD)
                    {
                        object.value(name.as_str());
                        object.value(value);
                    }
                }),
            }
        });
        Ok(())
    }
}
