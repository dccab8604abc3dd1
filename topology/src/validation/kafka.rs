//! Validates the settings of the `kafka` spout and sink.

use std::collections::BTreeMap;

use super::validator::Validator;
use crate::graph::Stream;
use crate::spec::{Decode, Delivery, Encode, EncodeFormat, KafkaSink, KafkaSpout};

/// The librdkafka properties that the delivery guarantee depends on, or that have their own spec
/// key.
const RESERVED_PROPERTIES: [&str; 11] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "enable.auto.commit",
    "auto.offset.reset",
    "enable.partition.eof",
    "transactional.id",
    "delivery.report.only.error",
    "plugin.library.paths",
    "topic.auto.offset.reset",
    "auto.commit.enable",
];

impl Validator<'_> {
    fn check_kafka_properties(&mut self, properties: &BTreeMap<String, String>) {
        for name in properties.keys().filter(|name| RESERVED_PROPERTIES.contains(&name.as_str())) {
            self.add_error(
                "kafka.properties",
                format!("the property `{name}` is reserved, because Gale sets it"),
            );
        }
    }

    /// Returns the fields that the spout emits.
    pub fn check_kafka_spout(
        &mut self,
        spout: &KafkaSpout,
        decode: &Decode,
    ) -> Option<Vec<String>> {
        self.check_kafka_properties(&spout.properties);
        if spout.topics.is_empty() == spout.topic_pattern.is_none() {
            self.add_error("kafka", "set exactly one of `topics` and `topicPattern`");
        }
        if let Err(error) = spout.compile_topic_pattern() {
            self.add_error("kafka.topicPattern", error);
        }
        if let Err(message) = spout.parse_start() {
            self.add_error("kafka.start", message);
        }
        let mut fields = self.check_decode_with_registry("decode", decode, false)?;
        fields.extend(spout.metadata.keys().cloned());
        self.check_unique_fields("kafka.metadata", &fields);
        Some(fields)
    }

    pub fn check_kafka_sink(&mut self, sink: &KafkaSink, input: &Stream) {
        self.check_kafka_properties(&sink.properties);
        self.check_optional_expression("kafka.key", &sink.key, input);
        self.check_optional_expression("kafka.value", &sink.value, input);
        self.check_expressions("kafka.headers", &sink.headers, input);
        if sink.delivery == Some(Delivery::Immediate) && sink.transactional_id_prefix.is_some() {
            self.add_error(
                "kafka.transactionalIdPrefix",
                "`transactionalIdPrefix` cannot be combined with `delivery: immediate`",
            );
        }
        if let Some(encode) = &sink.encode {
            self.check_registry_url("kafka.encode", &encode.registry);
            if let Err(message) = check_encode_settings(encode) {
                self.add_error("kafka.encode", message);
            }
        }
    }
}

/// Returns the first setting of `encode` that is invalid for its format.
fn check_encode_settings(encode: &Encode) -> Result<(), &'static str> {
    let has_schema = encode.schema.is_some() || encode.registry.is_some();
    match encode.format {
        EncodeFormat::Json if has_schema => {
            Err("`schema` and `registry` need `format: avro` or `format: protobuf`")
        }
        EncodeFormat::Avro | EncodeFormat::Protobuf if !has_schema => {
            Err("the formats `avro` and `protobuf` need a `schema` or a `registry`")
        }
        EncodeFormat::Json | EncodeFormat::Avro if encode.message.is_some() => {
            Err("`message` needs `format: protobuf`")
        }
        _ if encode.subject.is_some() && encode.registry.is_none() => {
            Err("`subject` needs a `registry`")
        }
        _ => Ok(()),
    }
}
