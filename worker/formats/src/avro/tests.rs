use fastrand::Rng;
use gale_tuple::Tuple;
use serde_json::{Value as Json, json};

use super::*;
use crate::test_values::{decode_to_json, encode_json};

fn build_record(name: &str, fields: Json) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

fn build_sample_schema() -> Json {
    let point = build_record(
        "Point",
        json!([{"name": "x", "type": "double"}, {"name": "next", "type": ["null", "Point"]}]),
    );
    build_record(
        "a.Event",
        json!([
            {"name": "id", "type": "long"},
            {"name": "point", "type": ["null", point]},
            {"name": "labels", "type": {"type": "map", "values": ["int", "string", "boolean"]}},
            {"name": "nulls", "type": {"type": "array", "items": "null"}},
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
            {"name": "exact", "type": {"type": "bytes", "logicalType": "big-decimal"}},
            {"name": "day", "type": {"type": "int", "logicalType": "date"}},
            {"name": "uuid", "type": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}},
            {"name": "color", "type": {"type": "enum", "name": "Color", "symbols": ["RED", "BLUE"]}, "default": "BLUE"},
        ]),
    )
}

fn build_sample_value() -> Json {
    json!({
        "id": -300, "point": {"x": 1.5, "next": {"x": 2.5, "next": null}}, "labels": {"a": 1, "b": "é", "c": true},
        "nulls": [null, null], "price": -12.25, "exact": 0.125, "day": "2024-02-29T00:00:00Z",
        "uuid": "123e4567-e89b-12d3-a456-426614174000", "color": "RED",
    })
}

fn encode(schema: &Json, value: &Json) -> Result<Vec<u8>, String> {
    let encoder =
        AvroEncoder::new(&SchemaText { text: schema.to_string(), references: Vec::new() }).unwrap();
    encode_json(&encoder, value)
}

fn create_format(schema: &Json, fields: &[&str]) -> AvroFormat {
    let settings = json!({"format": "avro", "schema": schema.to_string(), "optional": fields});
    AvroFormat::new(&serde_json::from_value(settings).unwrap()).unwrap()
}

#[test]
fn declared_fields_are_decoded_in_their_order_at_any_depth() {
    let schema = build_sample_schema();
    let value = build_sample_value();
    let datum = encode(&schema, &value).unwrap();
    let paths = [
        "uuid",
        "point.next.x",
        "point",
        "labels.b",
        "point.next.next.x",
        "absent",
        "price",
        "exact",
        "day",
        "id",
    ];
    let expected = json!([
        value["uuid"],
        2.5,
        value["point"],
        "é",
        null,
        null,
        -12.25,
        0.125,
        value["day"],
        -300
    ]);
    assert_eq!(decode_to_json(&mut create_format(&schema, &paths), &datum), Ok(expected));
}

#[test]
fn reader_schema_supplies_aliases_defaults_and_promotions() {
    let color =
        |symbols| json!({"type": "enum", "name": "Color", "symbols": symbols, "default": "RED"});
    let writer = build_record(
        "R",
        json!([{"name": "old", "type": "int"}, {"name": "gone", "type": "string"}, {"name": "color", "type": color(json!(["RED", "PINK"]))}]),
    );
    let inner = build_record("Inner", json!([{"name": "n", "type": "int", "default": 4}]));
    let reader = build_record(
        "R",
        json!([
            {"name": "new", "aliases": ["old"], "type": ["null", "double"]},
            {"name": "color", "type": color(json!(["RED"]))},
            {"name": "inner", "type": inner, "default": {}},
        ]),
    );
    let datum = encode(&writer, &json!({"old": 7, "gone": "x", "color": "PINK"})).unwrap();
    let mut format = create_format(&reader, &["new", "gone", "color", "inner.n"]);
    format.read_header(writer.to_string().as_bytes()).unwrap();
    assert_eq!(decode_to_json(&mut format, &datum), Ok(json!([7.0, null, "RED", 4])));
}

#[test]
fn sized_blocks_are_read_and_a_repeated_key_has_its_last_value() {
    let schema =
        build_record("R", json!([{"name": "m", "type": {"type": "map", "values": "int"}}]));
    let datum = [3, 12, 2, b'a', 2, 2, b'b', 4, 2, 2, b'a', 6, 0];
    let mut format = create_format(&schema, &["m", "m.a"]);
    assert_eq!(decode_to_json(&mut format, &datum), Ok(json!([{"a": 3, "b": 2}, 3])));
}

#[test]
fn value_that_would_lose_data_is_not_encoded() {
    for (field, value, expected) in [
        ("id", json!(1.5), "`id`: double 1.5 does not convert to long"),
        ("price", json!(0.125), "`price`: double 0.125 does not convert to decimal(6, 2)"),
        ("price", json!(10000), "does not convert to decimal(6, 2)"),
        ("point", json!({"x": "1"}), "`point.x`: string \"1\" does not convert to double"),
        ("point", json!({}), "`point.x`: it is missing, and has no default"),
        ("labels", json!({"a": 1_u64 << 40}), "does not convert to int or string or boolean"),
        ("colour", json!("RED"), "the schema has no field \"colour\""),
    ] {
        let mut record = build_sample_value();
        record[field] = value;
        let error = encode(&build_sample_schema(), &record).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn required_field_that_the_schema_lacks_is_an_error_in_the_settings() {
    let schema = build_sample_schema().to_string();
    let settings = json!({"format": "avro", "schema": schema, "fields": ["id", "point.y"]});
    let error = AvroFormat::new(&serde_json::from_value(settings).unwrap()).err().unwrap();
    assert_eq!(error.to_string(), "`schema` has no field `point.y`");
}

#[test]
fn datum_with_unbounded_work_is_rejected() {
    let nulls =
        build_record("R", json!([{"name": "a", "type": {"type": "array", "items": "null"}}]));
    let error =
        decode_to_json(&mut create_format(&nulls, &["a"]), b"\xfe\xff\xff\xff\x7f\0").unwrap_err();
    assert!(error.contains("too many values"), "{error}");
    let endless = build_record("R", json!([{"name": "a", "type": "R"}]));
    let error = decode_to_json(&mut create_format(&endless, &["a"]), b"").unwrap_err();
    assert!(error.contains("nested over 100 deep"), "{error}");
}

#[test]
fn mutated_datums_and_schemas_are_rejected_or_give_whole_rows() {
    let schema = build_sample_schema();
    let datums = [encode(&schema, &build_sample_value()).unwrap()];
    let headers = [schema.to_string().into_bytes()];
    let paths = [
        "id",
        "point",
        "point.next.x",
        "labels",
        "nulls",
        "price",
        "exact",
        "day",
        "uuid",
        "color",
    ];
    let mut format = create_format(&schema, &paths);
    let mut rng = Rng::with_seed(1);
    let mut decoded_count = 0;
    for iteration in 0..20_000 {
        if iteration % 20 == 0
            && format.read_header(&gale_fuzz::mutate(&mut rng, &headers)).is_err()
        {
            format.read_header(&headers[0]).unwrap();
        }
        let mut row = Vec::new();
        if format.decode(&gale_fuzz::mutate(&mut rng, &datums), &mut Writer::new(&mut row)).is_ok()
        {
            assert_eq!(Tuple::new(&row).values().count(), paths.len());
            decoded_count += 1;
        }
    }
    assert!(decoded_count > 100, "{decoded_count}");
}

#[test]
fn value_of_an_incompatible_type_is_an_error_only_in_a_declared_field() {
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2});
    let build_schema = |id: Json, price: Json| {
        let fields = json!([{"name": "id", "type": id}, {"name": "price", "type": price}]);
        build_record("R", fields)
    };
    let writer = build_schema(json!(["long", "string"]), json!("bytes"));
    let reader = build_schema(json!(["null", "long"]), price);
    let decode = |fields: &[&str], datum: &[u8]| {
        let mut format = create_format(&reader, fields);
        format.read_header(writer.to_string().as_bytes()).unwrap();
        decode_to_json(&mut format, datum)
    };
    let (with_long, with_string) = (b"\0\x0e\x02\x7d", b"\x02\x027\x02\x7d");
    assert_eq!(decode(&["id", "price"], with_long), Ok(json!([7, 1.25])));
    assert_eq!(decode(&["price"], with_string), Ok(json!([1.25])));
    let error = decode(&["id"], with_string).unwrap_err();
    assert!(error.contains("`id`: the writer's type string does not match"), "{error}");
}
