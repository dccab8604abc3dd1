use gale_formats::Decoder;
use gale_spi::Output;
use gale_topology::Graph;
use gale_topology::graph::DeleteCodec;
use gale_tuple::Value as FieldValue;
use gale_tuple::json::Object;
use serde_json::{Value, json};

use super::converter::EventConverter;

/// A Kafka spout without its client.
struct TestSpout {
    graph: Graph,
    decoder: Decoder,
    converter: EventConverter,
}

impl TestSpout {
    fn new(format: &str, mut decode: Value) -> Self {
        decode["format"] = "json".into();
        decode["changelog"]["format"] = format.into();
        decode["changelog"]["key"] = json!(["id"]);
        let spout = json!({"kafka": {"brokers": "unused", "topics": ["t"]}, "decode": decode});
        let graph = Graph::from_json(&json!({"spouts": {"rows": spout}})).unwrap();
        let spout = &graph.components[0];
        let decoder = Decoder::new(spout.kind.decode().unwrap()).unwrap();
        TestSpout { converter: EventConverter::new(&graph, spout).unwrap(), decoder, graph }
    }

    /// Returns each change as a line of JSON, followed by the reason of each bad tuple.
    fn convert(&mut self, write: impl FnOnce(&mut Self, &mut Output)) -> anyhow::Result<String> {
        let mut out = Output::new("rows", 0);
        write(self, &mut out);
        self.converter.convert_output(&mut out)?;
        let stream = &self.graph.components[0].streams[0];
        let (codec, mut lines) = (DeleteCodec::new(stream).unwrap(), Vec::new());
        for tuple in out.rows().iter() {
            assert_eq!(
                tuple.values().count(),
                stream.fields.len() + usize::from(codec.is_delete(tuple))
            );
            match codec.is_delete(tuple) {
                true => codec.write_line(tuple, &mut lines),
                false => Object { names: &stream.fields, tuple }.write_line(&mut lines),
            }
        }
        let reasons = out.errors().iter().map(|error| error.get(1).to_string());
        Ok(String::from_utf8_lossy(&lines).replace('\n', "") + &reasons.collect::<String>())
    }

    fn convert_record(&mut self, record: &[u8]) -> anyhow::Result<String> {
        self.convert(|spout, out| spout.decoder.emit(record, out, String::new))
    }

    fn convert_event(&mut self, event: Value) -> String {
        self.convert_record(event.to_string().as_bytes()).unwrap()
    }

    fn convert_tombstone(&mut self, key: &[u8]) -> String {
        let field_count = self.graph.components[0].kind.decode().unwrap().get_output_fields().len();
        let row = [vec![FieldValue::Null; field_count], vec![FieldValue::Bytes(key)]].concat();
        self.convert(|_, out| out.rows().push(&row)).unwrap()
    }
}

fn create_event_with_schema(column_schema: Value, total: Value) -> Value {
    let schema =
        json!({"fields": [{"field": "after", "fields": [{"field": "id"}, column_schema]}]});
    json!({"schema": schema, "payload": {"op": "c", "before": null, "after": {"id": 1, "total": total}}})
}

fn create_decimal_event(total: &str) -> Value {
    let name = "org.apache.kafka.connect.data.Decimal";
    let column_schema = json!({"field": "total", "name": name, "parameters": {"scale": "2"}});
    create_event_with_schema(column_schema, total.into())
}

#[test]
fn each_debezium_operation_gives_its_changes_with_or_without_the_envelope() {
    let mut spout = TestSpout::new("debezium", json!({"fields": ["id", "total"]}));
    let (row, upsert) = (json!({"id": 1, "total": 5, "other": 0}), r#"{"id":1,"total":5}"#);
    let key_change = r#"{"id":2,"_deleted":true}{"id":1,"total":5}"#;
    for (event, expected) in [
        (json!({"op": "r", "after": row}), upsert),
        (json!({"op": "c", "before": null, "after": row}), upsert),
        (json!({"op": "u", "before": null, "after": row}), upsert),
        (json!({"op": "u", "before": {"id": 1, "total": 4}, "after": row}), upsert),
        (json!({"op": "u", "before": {"id": 2}, "after": row}), key_change),
        (json!({"op": "d", "before": {"id": 1, "total": null}}), r#"{"id":1,"_deleted":true}"#),
        (json!({"op": "m"}), ""),
    ] {
        assert_eq!(spout.convert_event(json!({"schema": {}, "payload": event})), expected);
        assert_eq!(spout.convert_event(event), expected);
    }
    assert_eq!(spout.convert_event(Value::Null), "");
}

#[test]
fn an_invalid_debezium_event_is_a_bad_tuple_that_names_the_cause() {
    let decode = json!({"fields": ["id", "total"], "types": {"total": "decimal"}});
    let mut spout = TestSpout::new("debezium", decode);
    let create_event = |total: &str| json!({"op": "u", "after": {"id": 1, "total": total}});
    for (event, expected) in [
        (json!({"id": 1, "total": 5}), "`op` is null"),
        (json!({"op": "c"}), "`after` is null"),
        (json!({"op": "c", "after": {"id": 1}}), "no column `total`"),
        (json!({"op": "d", "before": {"id": null}}), "REPLICA IDENTITY"),
        (create_event("__debezium_unavailable_value"), "omits the unchanged value of `total`"),
        (create_event("BNI="), "`decimal.handling.mode`"),
        (create_decimal_event("!"), "not a valid decimal"),
    ] {
        let actual = spout.convert_event(event);
        assert!(actual.starts_with('"') && actual.contains(expected), "{actual}");
    }
}

#[test]
fn base64_decimals_are_decoded_with_their_scale() {
    let mut spout = TestSpout::new("debezium", json!({"fields": ["id", "total"]}));
    let variable_schema =
        json!({"field": "total", "name": "io.debezium.data.VariableScaleDecimal"});
    for (event, expected) in [
        (create_decimal_event("BNI="), "12.34"),
        (create_decimal_event("+y4="), "-12.34"),
        (create_event_with_schema(variable_schema, json!({"scale": 3, "value": "BNI="})), "1.234"),
    ] {
        assert_eq!(spout.convert_event(event), format!(r#"{{"id":1,"total":{expected}}}"#));
    }
}

#[test]
fn dates_and_times_are_decoded_with_their_unit_unless_a_number_is_requested() {
    let time = r#""2018-06-20T15:13:16.945Z""#;
    for (name, value, expected) in [
        ("io.debezium.time.Date", json!(19782), r#""2024-02-29""#),
        ("org.apache.kafka.connect.data.Date", json!(-1), r#""1969-12-31""#),
        ("io.debezium.time.Date", json!(null), "null"),
        ("io.debezium.time.Timestamp", json!(1_529_507_596_945_i64), time),
        ("io.debezium.time.MicroTimestamp", json!(1_529_507_596_945_000_i64), time),
        ("io.debezium.time.NanoTimestamp", json!(1_529_507_596_945_000_999_i64), time),
        ("io.debezium.time.ZonedTimestamp", json!("2018-06-20T17:13:16.945+02:00"), time),
        ("io.debezium.time.MicroTime", json!(61_500_000), r#""61.5s""#),
    ] {
        let event = create_event_with_schema(json!({"field": "total", "name": name}), value);
        let actual =
            TestSpout::new("debezium", json!({"fields": ["id", "total"]})).convert_event(event);
        assert_eq!(actual, format!(r#"{{"id":1,"total":{expected}}}"#), "{name}");
    }
    let column_schema = json!({"field": "total", "name": "io.debezium.time.Date"});
    let decode = json!({"fields": ["id", "total"], "types": {"total": "int"}});
    let event = create_event_with_schema(column_schema, 7.into());
    assert_eq!(TestSpout::new("debezium", decode).convert_event(event), r#"{"id":1,"total":7}"#);
}

#[test]
fn a_truncate_fails_unless_it_is_ignored() {
    let error =
        TestSpout::new("debezium", json!({"fields": ["id"]})).convert_record(br#"{"op":"t"}"#);
    assert!(error.unwrap_err().to_string().contains("`decode.changelog.onTruncate: ignore`"));
    let decode = json!({"fields": ["id"], "changelog": {"onTruncate": "ignore"}});
    assert_eq!(TestSpout::new("debezium", decode).convert_event(json!({"op": "t"})), "");
}

#[test]
fn a_debezium_tombstone_deletes_only_if_its_delete_was_compacted() {
    let mut spout = TestSpout::new("debezium", json!({"fields": ["id"]}));
    let delete = spout.convert_event(json!({"op": "d", "before": {"id": 1}}));
    assert_eq!(spout.convert_tombstone(br#"{"id":1}"#), "");
    assert_eq!(spout.convert_tombstone(br#"{"schema":{},"payload":{"id":1}}"#), delete);
}

#[test]
fn a_tombstone_deletes_the_key_of_its_message() {
    for (types, key, expected_ids) in [
        (json!({}), r#"{"id": 7}"#, &["7"][..]),
        (json!({}), "abc", &[r#""abc""#]),
        (json!({}), "7", &["7", r#""7""#]),
        (json!({"id": "int"}), "7", &["7"]),
        (json!({"id": "string"}), "7", &[r#""7""#]),
        (json!({"id": "string"}), r#""abc""#, &[r#""abc""#]),
    ] {
        let mut spout = TestSpout::new("upsert", json!({"fields": ["name", "id"], "types": types}));
        let expected = expected_ids.iter().map(|id| format!(r#"{{"id":{id},"_deleted":true}}"#));
        assert_eq!(spout.convert_tombstone(key.as_bytes()), expected.collect::<String>());
        assert!(spout.convert_tombstone(&7i64.to_be_bytes()).contains("`kafka.metadata`"));
    }
}

#[test]
fn mutated_events_and_keys_give_whole_rows_or_errors() {
    let update = json!({"op": "u", "before": {"id": 2}, "after": {"id": 1, "total": "5"}});
    let samples = [update, create_decimal_event("BNI="), json!({"id": 1}), json!(7)];
    let samples = samples.map(|sample| sample.to_string().into_bytes());
    let decode = json!({"fields": ["id", "total"], "types": {"total": "decimal"}});
    let mut spouts = ["debezium", "upsert"].map(|format| TestSpout::new(format, decode.clone()));
    let (mut rng, mut change_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..10_000 {
        let (bytes, spout) = (gale_fuzz::mutate(&mut rng, &samples), &mut spouts[rng.usize(..2)]);
        let changes =
            spout.convert_record(&bytes).unwrap_or_default() + &spout.convert_tombstone(&bytes);
        change_count += usize::from(changes.starts_with('{'));
    }
    assert!(change_count > 100, "only {change_count} mutations were valid");
}
