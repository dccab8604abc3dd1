use fastrand::Rng;
use gale_tuple::Tuple;
use serde_json::{Value as Json, json};

use super::*;
use crate::test_values::{decode_to_json, encode_json};

const SCHEMA: &str = "syntax = 'proto3'; package shop;
    import 'google/protobuf/struct.proto'; import 'google/protobuf/timestamp.proto';
    import 'confluent/meta.proto'; import 'confluent/type/decimal.proto';
    message Order {
        enum State { NEW = 0; PAID = 1; }
        int32 id = 1; Order parent = 2; repeated sint64 sizes = 3; map<string, int32> counts = 4;
        oneof payment { string card = 5; fixed32 voucher = 6; }
        State state = 7; google.protobuf.Timestamp time = 8; google.protobuf.Struct extra = 9;
        confluent.type.Decimal price = 100 [(confluent.field_meta) = {doc: 'net'}];
    }";

fn encode(schema: &str, value: &Json) -> Result<Vec<u8>, String> {
    let source = SchemaText { text: schema.into(), references: Vec::new() };
    encode_json(&ProtobufEncoder::new(&source, None).unwrap(), value)
}

fn create_format(schema: &str, fields: &[&str]) -> ProtobufFormat {
    let settings = json!({"format": "protobuf", "schema": schema, "optional": fields});
    ProtobufFormat::new(&serde_json::from_value(settings).unwrap()).unwrap()
}

fn build_sample_value() -> Json {
    json!({
        "id": -1, "parent": {"id": 2, "voucher": 0}, "sizes": [-1, 300], "counts": {"a": 0, "b": 2}, "card": "é",
        "state": "PAID", "time": "1969-12-31T23:59:59Z", "extra": {"list": [null, 1.5, {"ok": true}]}, "price": -12.25,
    })
}

#[test]
fn declared_fields_are_decoded_with_defaults_and_well_known_types() {
    let value = build_sample_value();
    let record = encode(SCHEMA, &value).unwrap();
    for (name, expected) in value.as_object().unwrap().iter().filter(|(name, _)| *name != "parent")
    {
        assert_eq!(
            decode_to_json(&mut create_format(SCHEMA, &[name]), &record),
            Ok(json!([expected]))
        );
    }
    let paths = [
        "parent.voucher",
        "parent.card",
        "parent.state",
        "parent.sizes",
        "parent.parent.id",
        "counts.b",
    ];
    assert_eq!(
        decode_to_json(&mut create_format(SCHEMA, &paths), &record),
        Ok(json!([0, null, "NEW", [], null, 2]))
    );
}

#[test]
fn concatenated_messages_are_merged() {
    let later =
        json!({"id": 5, "parent": {"state": 9}, "sizes": [7], "counts": {"a": 1}, "voucher": 3});
    let unpacked_size = vec![3 << 3, 16];
    let record = [
        encode(SCHEMA, &build_sample_value()).unwrap(),
        encode(SCHEMA, &later).unwrap(),
        unpacked_size,
    ]
    .concat();
    let paths = ["id", "parent.id", "parent.state", "sizes", "counts.a", "card", "voucher"];
    assert_eq!(
        decode_to_json(&mut create_format(SCHEMA, &paths), &record),
        Ok(json!([5, 2, 9, [-1, 300, 7, 8], 1, null, 3]))
    );
}

#[test]
fn proto2_has_groups_stated_defaults_and_required_fields() {
    let schema = "syntax = 'proto2'; message M { required int32 a = 1; optional string b = 2 [default = 'x'];
        optional int32 c = 3; repeated group Item = 4 { optional bool ok = 5; } }";
    let record = encode(schema, &json!({"a": 0, "item": [{"ok": true}]})).unwrap();
    assert_eq!(record, [8, 0, 35, 40, 1, 36]);
    let mut format = create_format(schema, &["a", "b", "c", "item"]);
    assert_eq!(decode_to_json(&mut format, &record), Ok(json!([0, "x", null, [{"ok": true}]])));
    assert_eq!(
        decode_to_json(&mut format, &[]),
        Err("`a`: the required field `a` is not set".into())
    );
}

#[test]
fn value_that_would_lose_data_is_not_encoded() {
    for (value, expected) in [
        (
            json!({"parent": {"id": 1_u64 << 31}}),
            "`parent.id`: int 2147483648 does not convert to int32",
        ),
        (json!({"card": "a", "voucher": 1}), "`voucher`: another field of its `oneof` is also set"),
        (json!({"state": "LOST"}), "does not convert to an enum of NEW, PAID"),
        (json!({"ID": 1}), "the schema has no field \"ID\""),
    ] {
        let error = encode(SCHEMA, &value).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn mutated_messages_are_rejected_or_give_whole_rows() {
    let records = [encode(SCHEMA, &build_sample_value()).unwrap(), vec![0x53; 300]];
    let paths =
        ["id", "parent", "parent.id", "sizes", "counts", "card", "state", "time", "extra", "price"];
    let mut format = create_format(SCHEMA, &paths);
    let mut rng = Rng::with_seed(1);
    let mut decoded_count = 0;
    for _ in 0..30_000 {
        let mut row = Vec::new();
        if format.decode(&gale_fuzz::mutate(&mut rng, &records), &mut Writer::new(&mut row)).is_ok()
        {
            assert_eq!(Tuple::new(&row).values().count(), paths.len());
            decoded_count += 1;
        }
    }
    assert!(decoded_count > 100, "{decoded_count}");
}
