"""Avro and Protobuf through Kafka, against fastavro, Google's protobuf and Confluent's serializers."""

import base64
import importlib
import io
import json
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import grpc_tools
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

from harness import REPOSITORY, build_bolt, build_file_sink, wait_until
from harness.schema_registry import SchemaRegistry

RECORD_COUNT = 200
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The default strategy would first request an API that the double lacks.
SERDE_SETTINGS = {"subject.name.strategy.type": "TOPIC"}


def build_record(name, /, **types):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": value} for key, value in types.items()],
    }


USER = build_record("people.User", id="long", name=["null", "string"])
EVENT_TYPES = {
    "n": "int",
    "user": ["null", USER],
    "flag": "boolean",
    "ratio": "float",
    "amount": "double",
    "raw": "bytes",
    "color": {"type": "enum", "name": "Color", "symbols": ["RED", "BLUE"]},
    "sizes": {"type": "array", "items": "long"},
    "labels": {"type": "map", "values": ["null", "string", "long", "double"]},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4},
    "fee": {"type": "fixed", "name": "Fee", "size": 8, "logicalType": "decimal", "precision": 9, "scale": 2},
    "uuid": {"type": "string", "logicalType": "uuid"},
    "day": {"type": "int", "logicalType": "date"},
    "clock": {"type": "long", "logicalType": "time-micros"},
    "sent": {"type": "long", "logicalType": "timestamp-millis"},
    "seen": {"type": "long", "logicalType": "timestamp-micros"},
}

USER_PROTO = 'syntax = "proto3"; package people; message User { int64 id = 1; optional string name = 2; }'
EVENT_PROTO = """syntax = "proto3"; package shop;
import "people/user.proto"; import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
message Other { int32 n = 1; }
message Batch {
  message Event {
    enum Color { RED = 0; BLUE = 1; }
    int32 n = 1; people.User user = 2; bool flag = 3; float ratio = 4; double amount = 5; bytes raw = 6;
    Color color = 7; repeated sint64 sizes = 8; map<int32, people.User> friends = 9;
    repeated string tags = 10;
    oneof payment { string card = 11; sfixed32 voucher = 12; }
    uint64 big = 13; fixed64 hash = 14; sint32 delta = 15; google.protobuf.Timestamp seen = 16;
    google.protobuf.Duration wait = 17; google.protobuf.Int64Value limit = 18;
    google.protobuf.Struct extra = 3000;
  }
}"""


@pytest.fixture
def registry(gale):
    gale.environment["REGISTRY_PASSWORD"] = SchemaRegistry.PASSWORD
    with SchemaRegistry() as server:
        yield server


def generate_long(rng):
    return rng.choice([0, -(2**63), 2**63 - 1, rng.randrange(-(2**40), 2**40), rng.randrange(-70, 70)])


def generate_text(rng):
    return "".join(rng.choices("a热\0\n😀", k=rng.choice([0, 3, 200])))


def generate_shared_fields(rng, number):
    return {
        "n": number,
        "user": rng.choice(
            [None, {"id": generate_long(rng), "name": rng.choice([None, generate_text(rng)])}]
        ),
        "flag": rng.random() < 0.5,
        "ratio": rng.randrange(-1000, 1000) / 8,
        "amount": rng.uniform(-1e9, 1e9),
        "raw": rng.randbytes(rng.randrange(4)),
        "color": rng.choice(["RED", "BLUE"]),
        "sizes": [generate_long(rng) for _ in range(rng.choice([0, 1, 30]))],
        "seen": EPOCH + timedelta(microseconds=rng.randrange(-(10**15), 10**15)),
    }


def generate_avro_event(rng, number):
    return generate_shared_fields(rng, number) | {
        "labels": {str(key): rng.choice([None, "x", 5, 2.0]) for key in range(rng.choice([0, 2, 20]))},
        "price": Decimal(rng.randrange(-(10**25), 10**25)).scaleb(-4),
        "fee": Decimal(rng.randrange(-40_000, 40_000)).scaleb(-2),
        "uuid": uuid.UUID(int=rng.getrandbits(128)),
        "day": date(1970, 1, 1) + timedelta(days=rng.randrange(-9000, 30_000)),
        "clock": time(rng.randrange(24), 5, 6, rng.randrange(10**6)),
        "sent": EPOCH + timedelta(milliseconds=rng.randrange(10**12)),
    }


def create_context(topic):
    return SerializationContext(topic, MessageField.VALUE)


def build_decode_spec(kafka, topic, decode):
    return {
        "state": {"interval": "50ms"},
        "spouts": {"read": {"kafka": {"brokers": kafka.brokers, "topics": [topic]}, "decode": decode}},
        "bolts": {"out": build_file_sink("read")},
    }


def copy_records(gale, kafka, topic, records, events, decode, encode):
    """Decodes `records` and encodes them to a new topic, which it returns with its records. It also checks
    that the decoded fields have the values in `events`."""
    output_topic = kafka.create_topic("out", 1)
    kafka.produce_messages(topic, [{"value": record} for record in records])
    spec = build_decode_spec(kafka, topic, decode)
    spec["bolts"]["copy"] = build_bolt(
        "read", kafka={"brokers": kafka.brokers, "topic": output_topic, "encode": encode}
    )
    gale.run_until(spec, lambda: len(kafka.read_messages(output_topic)) >= len(records))
    assert not gale.read_dead_letters()
    rows = sorted(gale.read_published_rows(), key=lambda row: row["n"])
    for row, event in zip(rows, events, strict=True):
        converted = {"raw": base64.b64decode(row["raw"]), "seen": datetime.fromisoformat(row["seen"])}
        names = generate_shared_fields(random.Random(), 0)
        assert {name: (row | converted)[name] for name in names} == {name: event[name] for name in names}
    return output_topic, [message.value() for message in kafka.read_messages(output_topic)]


def test_avro_with_a_schema_file_agrees_with_fastavro(gale, kafka):
    rng, schema = random.Random(1), build_record("shop.Event", **EVENT_TYPES)
    events = [generate_avro_event(rng, number) for number in range(RECORD_COUNT)]
    (gale.directory / "event.avsc").write_text(
        json.dumps(schema, indent=1), encoding="utf-8-sig", newline="\r\n"
    )

    def serialize(event):
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, event)
        return buffer.getvalue()

    records, settings = list(map(serialize, events)), {"format": "avro", "schema": "event.avsc"}
    decode = settings | {"fields": sorted(EVENT_TYPES)}
    _, copies = copy_records(gale, kafka, kafka.create_topic("in", 1), records, events, decode, settings)
    assert sorted(copies) == sorted(records)
    rows = sorted(gale.read_published_rows(), key=lambda row: row["n"])
    for row, event in zip(rows, events, strict=True):
        assert (row["fee"], row["labels"], row["uuid"]) == (
            float(event["fee"]),
            event["labels"],
            str(event["uuid"]),
        )
        assert (row["day"], datetime.fromisoformat(row["sent"])) == (
            f"{event['day']}T00:00:00Z",
            event["sent"],
        )


def test_avro_with_a_registry_and_a_reference_agrees_with_confluent(gale, kafka, registry):
    rng, client, topic = (
        random.Random(2),
        SchemaRegistryClient(registry.client_settings),
        kafka.create_topic("in", 1),
    )
    client.register_schema("users", Schema(json.dumps(USER), "AVRO"))
    text = json.dumps(build_record("shop.Event", **EVENT_TYPES | {"user": ["null", "people.User"]}))
    serializer = AvroSerializer(
        client, Schema(text, "AVRO", [SchemaReference("people.User", "users", 1)]), conf=SERDE_SETTINGS
    )
    events = [generate_avro_event(rng, number) for number in range(RECORD_COUNT)]
    records = [serializer(event, create_context(topic)) for event in events]
    settings = {"format": "avro", "registry": registry.setting}
    decode, encode = settings | {"fields": list(EVENT_TYPES)}, settings | {"subject": f"{topic}-value"}
    output_topic, copies = copy_records(gale, kafka, topic, records, events, decode, encode)
    assert sorted(copies) == sorted(records)
    deserializer = AvroDeserializer(client, conf=SERDE_SETTINGS)
    assert (
        sorted(
            (deserializer(copy, create_context(output_topic)) for copy in copies),
            key=lambda event: event["n"],
        )
        == events
    )


@pytest.mark.parametrize("has_registry", [False, True])
def test_protobuf_agrees_with_google_and_confluent(gale, kafka, registry, monkeypatch, has_registry):
    for name, text in ("people/user.proto", USER_PROTO), ("shop/event.proto", EVENT_PROTO):
        (gale.directory / name).parent.mkdir()
        (gale.directory / name).write_text(text)
    includes = [f"-I{gale.directory}", f"-I{Path(grpc_tools.__path__[0])}/_proto"]
    assert (
        protoc.main(
            ["protoc", *includes, f"--python_out={gale.directory}", "people/user.proto", "shop/event.proto"]
        )
        == 0
    )
    monkeypatch.syspath_prepend(gale.directory)
    event_class = importlib.import_module("shop.event_pb2").Batch.Event
    rng, topic = random.Random(3), kafka.create_topic("in", 1)
    events = [generate_shared_fields(rng, number) for number in range(RECORD_COUNT)]
    messages = [
        event_class(
            **event,
            **rng.choice([{}, {"card": generate_text(rng)}, {"voucher": rng.choice([0, -5])}]),
            friends={key - 1: {"id": key} for key in range(rng.choice([0, 3]))},
            tags=[generate_text(rng) for _ in range(rng.randrange(3))],
            big=rng.choice([0, 2**64 - 1]),
            hash=rng.getrandbits(64),
            delta=rng.choice([-(2**31), 2**31 - 1, -1]),
            wait=timedelta(microseconds=rng.randrange(-(10**9), 10**9)),
            limit=rng.choice([None, {"value": 0}, {"value": 7}]),
            extra=rng.choice([None, {"a": [None, 1.5, "x", {"b": True}, []]}]),
        )
        for event in events
    ]
    encode = {"format": "protobuf", "schema": "shop/event.proto", "message": "Batch.Event"}
    fields = {"fields": list(event_class.DESCRIPTOR.fields_by_name)}
    if has_registry:
        client = SchemaRegistryClient(registry.client_settings)
        serializer = ProtobufSerializer(event_class, client, SERDE_SETTINGS)
        records = [serializer(message, create_context(topic)) for message in messages]
        location = {"format": "protobuf", "registry": registry.setting}
        output_topic, copies = copy_records(
            gale, kafka, topic, records, events, location | fields, encode | location
        )
        deserializer = ProtobufDeserializer(event_class, SERDE_SETTINGS)
        decoded = [deserializer(copy, create_context(output_topic)) for copy in copies]
        registered: Any = client.get_latest_version(f"{output_topic}-value")
        assert {copy[:8] for copy in copies} == {b"\0" + registered.schema_id.to_bytes(4) + records[0][5:8]}
        [reference] = registered.schema.references
        assert client.get_version(reference.subject, reference.version).schema.schema_str == USER_PROTO
    else:
        records = [message.SerializeToString() for message in messages]
        decoded = list(
            map(
                event_class.FromString,
                copy_records(gale, kafka, topic, records, events, encode | fields, encode)[1],
            )
        )
    assert sorted(decoded, key=lambda message: message.n) == messages


def serialize_avro(registry, topic, schema, record):
    serializer = AvroSerializer(
        SchemaRegistryClient(registry.client_settings), json.dumps(schema), conf=SERDE_SETTINGS
    )
    return serializer(record, create_context(topic))


@pytest.mark.parametrize("uses_parse", [False, True])
def test_evolved_schemas_are_read_in_order_and_a_registry_outage_makes_no_dead_letter(
    gale, kafka, registry, uses_parse
):
    topic = kafka.create_topic("in", 1)
    versions = [build_record("R", count="int"), build_record("R", note="string", total="long", user=USER)]
    reader = build_record("R", total="double", user=["null", USER])
    reader["fields"][0]["aliases"], reader["fields"][1]["default"] = ["count"], None
    values = [{"count": 1}, {"note": "", "total": 2, "user": {"id": 9, "name": None}}]
    old, new = (serialize_avro(registry, topic, *pair) for pair in zip(versions, values, strict=True))
    decode = {
        "format": "avro",
        "registry": registry.setting,
        "schema": json.dumps(reader),
        "fields": ["total"],
        "optional": ["user.id"],
    }
    spec = build_decode_spec(kafka, topic, {"format": "bytes"} if uses_parse else decode)
    if uses_parse:
        parse = build_bolt("read", parse=decode | {"field": "bytes"}, replicas=1)
        spec["bolts"] = {"parse": parse, "out": build_file_sink("parse")}
    spec["bolts"]["out"]["replicas"] = 1
    process = gale.start(spec)
    kafka.produce_messages(topic, [{"value": old}])
    wait_until("the first row", gale.read_published_rows)
    # Without the registry's own error code, a 404 may be from a proxy.
    registry.outage_status = 404
    kafka.produce_messages(
        topic, [{"value": value} for value in (old, new, b"\0\0\0\0\x63", b"{}", new[:-1], old)]
    )
    gale.wait_for_log("schema 2: 404 Not Found: out of service")
    registry.outage_status = None
    wait_until("all rows", lambda: len(gale.read_published_rows()) == 4)
    gale.stop(process)
    expected = [{"total": 1.0, "user.id": None}] * 2 + [
        {"total": 2.0, "user.id": 9},
        {"total": 1.0, "user.id": None},
    ]
    assert gale.read_published_rows() == expected and registry.PASSWORD not in gale.read_log()
    causes = [
        "the schema registry has no schema 99",
        "does not start with a zero byte",
        "ends within a value",
    ]
    assert all(
        cause in letter["reason"] for cause, letter in zip(causes, gale.read_dead_letters(), strict=True)
    )


def test_dead_letter_with_an_unknown_schema_is_replayed_once_that_is_registered(gale, kafka, registry):
    topic = kafka.create_topic("in", 1)
    kafka.produce_messages(topic, [{"value": b"\0\0\0\0\1\x0e"}])
    spec = build_decode_spec(kafka, topic, {"format": "avro", "registry": registry.setting, "fields": ["n"]})
    gale.run_until(spec, lambda: list(gale.directory.glob(".gale/*/dead-letters/*.jsonl")))
    registry.register_schema("any", {"schema": json.dumps(build_record("R", n="int"))})
    gale.run_until(spec | {"deadLetters": {"replay": 1}}, lambda: gale.read_published_rows() == [{"n": 7}])


def test_example_aggregates_by_the_payload_time_and_its_sink_waits_for_the_registry(gale, kafka, registry):
    topic, output_topic = kafka.create_topic("orders", 1), kafka.create_topic("revenue", 1)
    schema = build_record(
        "Order",
        customer=build_record("Customer", country="string"),
        amount=EVENT_TYPES["fee"],
        placed=EVENT_TYPES["sent"],
    )
    orders = [
        {
            "customer": {"country": "NL"},
            "amount": Decimal("0.10"),
            "placed": EPOCH + timedelta(days=19_000, seconds=second),
        }
        for second in (1, 2, 59, 70, 71, 72, 73)
    ]
    kafka.produce_messages(
        topic, [{"value": serialize_avro(registry, topic, schema, order)} for order in orders]
    )
    gale.environment |= {
        "KAFKA_BROKERS": kafka.brokers,
        "REGISTRY_URL": registry.url.replace("://", "://gale:p%40ss%2Fword@"),
    }
    registry.outage_status = 503
    gale.start_manifest(
        REPOSITORY / "manifests/revenue-avro.yaml",
        f"--set=spouts.orders.kafka.topics=[{topic}]",
        f"--set=bolts.publish.kafka.topic={output_topic}",
    )
    gale.wait_for_log(f"the subject `{output_topic}-value`: 503")
    registry.outage_status = None
    [message] = wait_until("the first window", lambda: kafka.read_messages(output_topic))
    deserializer = AvroDeserializer(SchemaRegistryClient(registry.client_settings), conf=SERDE_SETTINGS)
    expected = {
        "country": "NL",
        "minute": EPOCH + timedelta(days=19_000),
        "orders": 3,
        "revenue": Decimal("0.30"),
    }
    assert (message.key(), deserializer(message.value(), create_context(output_topic))) == (b"NL", expected)


def test_tombstones_pass_through_an_avro_changelog_to_a_keyed_sink(gale, kafka, registry):
    topic, output_topic = kafka.create_topic("in", 1), kafka.create_topic("out", 1)
    schema = build_record("Stock", item="string", count="long")
    rows = [{"item": "a", "count": 1}, {"item": "b", "count": 2}]
    first, second = (serialize_avro(registry, topic, schema, row) for row in rows)
    messages = [(b"a", first), (b"b", second), (b"a", None)]
    kafka.produce_messages(topic, [{"key": key, "value": value} for key, value in messages])
    settings = {"format": "avro", "registry": registry.setting}
    changelog = {"format": "upsert", "key": ["item"]}
    spec = build_decode_spec(kafka, topic, settings | {"fields": ["item", "count"], "changelog": changelog})
    encode = settings | {"subject": f"{topic}-value"}
    sink = {"brokers": kafka.brokers, "topic": output_topic, "key": "item", "encode": encode}
    spec["bolts"] = {"copy": build_bolt("read", replicas=1, kafka=sink)}
    gale.run_until(spec, lambda: len(kafka.read_messages(output_topic)) == 3)
    assert [(message.key(), message.value()) for message in kafka.read_messages(output_topic)] == messages
