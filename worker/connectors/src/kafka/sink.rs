//! The `kafka` sink. A staged row is a key and a value, each bytes or null, and then the name and the
//! value of each header.

use anyhow::Result;
use gale_formats::Encoder;
use gale_operators::create_per_input;
use gale_spi::{BadTuple, Input, Instance, Operator, Output, SinkCommitter, TaskContext};
use gale_topology::graph::{DeleteCodec, Stream};
use gale_topology::spec::{Delivery, Encode, KafkaSink};
use gale_tuple::{Tuple, Value, Writer};

use super::immediate::ImmediateCommitter;
use super::producer::build_producer_config;
use super::transaction::{TransactionalCommitter, enable_transactions};
use crate::connector::Connector;
use crate::expand_setting;
use crate::values::{NamedExpression, to_plain_bytes};

pub(crate) struct SinkConnector<'a> {
    pub settings: &'a KafkaSink,
}

impl SinkConnector<'_> {
    fn create_encoder(&self) -> Result<Encoder> {
        let subject = format!("{}-value", self.settings.topic);
        Encoder::new(self.settings.encode.as_ref().unwrap_or(&Encode::default()), &subject)
    }
}

impl Connector for SinkConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        let settings = self.settings;
        let encoder = self.create_encoder()?;
        let stager =
            create_per_input(context, |input| MessageStager::new(settings, &encoder, input))?;
        let config = build_producer_config(settings)?;
        let topic = expand_setting(&settings.topic)?;
        let committer: Box<dyn SinkCommitter> = match settings.delivery.unwrap_or_default() {
            Delivery::ExactlyOnce => {
                Box::new(TransactionalCommitter::new(context, settings, config, topic)?)
            }
            Delivery::Immediate => Box::new(ImmediateCommitter::new(config, topic)),
        };
        Ok(Instance::Sink(encoder.wrap_operator(context, stager), committer))
    }

    fn validate_settings(&self) -> Result<()> {
        let mut config = build_producer_config(self.settings)?;
        if self.settings.delivery.unwrap_or_default() == Delivery::ExactlyOnce {
            enable_transactions(&mut config)?;
        }
        self.create_encoder().map(drop)
    }
}

struct MessageStager {
    key: Option<NamedExpression>,
    value: Option<NamedExpression>,
    headers: Vec<(String, NamedExpression)>,
    encoder: Encoder,
    /// Whether text and bytes from `value` are written unchanged.
    is_value_plain: bool,
    deletes: Option<DeleteCodec>,
}

impl MessageStager {
    fn new(settings: &KafkaSink, encoder: &Encoder, input: &Stream) -> Result<Self> {
        let headers = NamedExpression::compile_all(&settings.headers, input)?;
        Ok(MessageStager {
            key: NamedExpression::compile_optional("key", &settings.key, input)?,
            value: NamedExpression::compile_optional("value", &settings.value, input)?,
            headers: settings.headers.keys().cloned().zip(headers).collect(),
            encoder: encoder.clone(),
            is_value_plain: settings.encode.is_none(),
            deletes: DeleteCodec::new(input),
        })
    }
}

fn write_plain(value: Value<'_>, row: &mut Writer<'_>) {
    match value {
        Value::Null => row.value(Value::Null),
        _ => row.value(Value::Bytes(&to_plain_bytes(value))),
    }
}

impl Operator for MessageStager {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let delete = self.deletes.as_ref().filter(|codec| codec.is_delete(tuple));
        let has_key = self.key.is_some();
        out.rows().try_row(|row| {
            write_plain(self.key.as_mut().map_or(Ok(Value::Null), |key| key.eval(tuple))?, row);
            match (delete, &mut self.value) {
                (Some(_), _) if has_key => row.value(Value::Null),
                // A tombstone without a key would not say what is deleted.
                (Some(codec), _) => row.bytes(|json| {
                    codec.write_line(tuple, json);
                    json.pop();
                }),
                (None, None) => {
                    row.bytes(|record| self.encoder.encode_tuple(input.fields, tuple, record))?
                }
                (None, Some(expression)) => match expression.eval(tuple)? {
                    value if value.is_null() || self.is_value_plain => write_plain(value, row),
                    value => row.bytes(|record| self.encoder.encode_value(value, record))?,
                },
            }
            for (name, header) in &mut self.headers {
                // A delete has only the fields of its key.
                let value =
                    header.eval(tuple).or_else(|error| delete.map(|_| Value::Null).ok_or(error))?;
                if !value.is_null() {
                    row.value(name.as_str());
                    write_plain(value, row);
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use gale_topology::Graph;
    use gale_tuple::BatchBuilder;
    use serde_json::json;

    use super::*;

    /// Stages an upsert and a delete of the key `seq`, and returns the parts of their messages as text.
    fn stage_changes(mut settings: serde_json::Value) -> Vec<Vec<Option<String>>> {
        let count = json!({"inputs": [{"from": "in"}], "aggregate": {"by": ["seq"], "compute": {"total": "count()"}}});
        let graph = Graph::from_json(
            &json!({"spouts": {"in": {"generate": {}}}, "bolts": {"count": count}}),
        )
        .unwrap();
        let mut stream = graph.components[1].streams[0].clone();
        stream.changelog.as_mut().unwrap().has_deletes = true;
        let mut rows = BatchBuilder::default();
        rows.push(&[7.into(), 2.into()]);
        rows.push(&[7.into(), Value::Null, true.into()]);
        settings["brokers"] = "".into();
        settings["topic"] = "".into();
        let encoder = Encoder::new(&Encode::default(), "").unwrap();
        let mut stager =
            MessageStager::new(&serde_json::from_value(settings).unwrap(), &encoder, &stream)
                .unwrap();
        let mut out = Output::new("sink", 0);
        stager.execute_batch(
            Input { index: 0, task: 0, fields: &stream.fields },
            &rows.take(),
            &mut out,
        );
        let to_text =
            |value: Value<'_>| value.as_bytes().map(|bytes| String::from_utf8_lossy(bytes).into());
        out.rows().iter().map(|row| row.values().map(to_text).collect()).collect()
    }

    #[test]
    fn a_delete_is_a_tombstone_with_a_key_and_a_record_without_one() {
        let keyed =
            json!({"key": "seq", "value": "total + 1", "headers": {"a": "total + 2", "b": "seq"}});
        let expected = json!([["7", "3", "a", "4", "b", "7"], ["7", null, "b", "7"]]);
        assert_eq!(json!(stage_changes(keyed)), expected);
        let expected =
            json!([[null, r#"{"seq":7,"total":2}"#], [null, r#"{"seq":7,"_deleted":true}"#]]);
        assert_eq!(json!(stage_changes(json!({}))), expected);
    }
}
