"""Avro from Kafka into an aggregate, and Kafka to Kafka exactly once, beside Flink."""

import argparse
import io
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

import fastavro
from confluent_kafka import IsolationLevel

from harness import Json
from harness.kafka import Kafka
from harness.schema_registry import SchemaRegistry
from peers import start_flink
from systems import Measurement, run_gale
from throughput import compute_efficiency_ratios, format_ratios, format_table_rows, warm_up
from topics import PARTITION_COUNT, KafkaWorkload
from workloads import Results, Workload, generate_vocabulary

TARGET_RATIO = 3
# The input repeats this many distinct orders.
ORDER_COUNT = 50_000
FIELD_TYPES = {
    "id": "long",
    "placed": {"type": "long", "logicalType": "timestamp-millis"},
    "customer": "string",
    "product": "string",
    "quantity": "int",
    "cents": "long",
    "coupon": ["null", "string"],
    "tags": {"type": "array", "items": "string"},
}


def build_schema(*names: str) -> Json:
    return {
        "type": "record",
        "name": "Order",
        "fields": [{"name": name, "type": FIELD_TYPES[name]} for name in names],
    }


def generate_orders() -> list[Json]:
    rng = random.Random(1)
    words = generate_vocabulary(rng, 1000, 0)
    return [
        {
            "id": number,
            "placed": 1_700_000_000_000 + number,
            "customer": f"{rng.choice(words)}@example.com",
            "product": rng.choice(words),
            "quantity": rng.randint(1, 9),
            "cents": rng.randrange(100_000),
            "coupon": rng.choice([None, rng.choice(words)]),
            "tags": rng.sample(words, rng.randrange(4)),
        }
        for number in range(ORDER_COUNT)
    ]


def create_workload(
    name: str,
    broker: Kafka,
    messages: list[bytes],
    pass_count: int,
    extract_results: Callable[[list[Json]], Results],
    expected: Results,
) -> KafkaWorkload:
    """Loads a new topic with `pass_count` copies of `messages`."""
    topic = broker.create_topic(name, PARTITION_COUNT)
    producer = broker.create_producer({"batch.size": 128 << 10, "linger.ms": 100})
    for _ in range(pass_count):
        for index, message in enumerate(messages):
            producer.produce(topic, message, partition=index % PARTITION_COUNT)
        assert producer.flush(60) == 0
    # Otherwise the kernel writes the topic back during the measurement.
    subprocess.run(["sync", *broker.directory.glob(f"data/{topic}-*/*.log")], check=True)
    workload = KafkaWorkload(
        name=name,
        record_count=pass_count * len(messages),
        generate_input=lambda *_: {},
        extract_results=extract_results,
        final_results=expected,
        spout_name="orders",
        broker=broker,
        topic=topic,
    )
    workload.prepare_input()
    return workload


def compare_systems(
    workload: Workload,
    round_count: int,
    measure_gale: Callable[[], Measurement],
    measure_flink: Callable[[], Measurement],
) -> bool:
    """Prints the figures of alternating runs, and returns whether the median ratio reaches the target."""
    warm_up(measure_flink, round_count)
    rounds = [(measure_gale(), measure_flink()) for _ in range(round_count)]
    runs = {"Gale": [gale for gale, _ in rounds], "Flink": [flink for _, flink in rounds]}
    print(format_table_rows(workload, runs))
    ratios = compute_efficiency_ratios(runs["Gale"], runs["Flink"])
    summary = f"{format_ratios(ratios)} Flink's records per CPU-second; the target is {TARGET_RATIO}x"
    print(f"{workload.name}: {summary}", flush=True)
    return median(ratios) >= TARGET_RATIO


def compare_avro_totals(broker: Kafka, pass_count: int, round_count: int) -> bool:
    orders, schema, totals, messages = generate_orders(), build_schema(*FIELD_TYPES), Counter[str](), []
    for order in orders:
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, order)
        messages.append(b"\0\0\0\0\1" + buffer.getvalue())
        totals[order["product"]] += pass_count * order["cents"]
    expected = {product: str(cents) for product, cents in totals.items()}

    def extract_totals(rows: list[Json]) -> Results:
        return {row["product"]: str(row["cents"]) for row in rows}

    def check_totals(measurement: Measurement) -> Measurement:
        assert measurement.results == expected
        return measurement

    workload = create_workload("avro-totals", broker, messages, pass_count, extract_totals, expected)
    schemas = {"writer_schema": schema, "reader_schema": build_schema("product", "cents")}
    with SchemaRegistry() as registry, start_flink(workload) as flink:
        registry.register_schema("orders-value", {"schema": json.dumps(schema)})
        os.environ["REGISTRY_PASSWORD"] = registry.PASSWORD
        setting = f"--set=spouts.orders.decode.registry={registry.setting}"
        return compare_systems(
            workload,
            round_count,
            lambda: check_totals(run_gale(workload, setting)),
            lambda: check_totals(flink.run_job(workload, **schemas)),
        )


def count_messages(broker: Kafka, topic: str) -> Counter[tuple[bytes | None, bytes | None]]:
    """Counts the committed messages of each key and value. Polling them singly would take minutes."""
    counts, finished_partitions = Counter[tuple[bytes | None, bytes | None]](), set[int | None]()
    with broker.open_consumer("reader") as consumer:
        consumer.assign(broker.list_partitions(topic))
        while len(finished_partitions) < PARTITION_COUNT:
            messages = consumer.consume(10_000, 0.1)
            counts.update((message.key(), message.value()) for message in messages if not message.error())
            finished_partitions.update(message.partition() for message in messages if message.error())
    return counts


def compare_copy(broker: Kafka, pass_count: int, round_count: int) -> bool:
    orders, record_count = generate_orders(), pass_count * ORDER_COUNT
    expected = Counter[tuple[bytes | None, bytes | None]]()
    for order in orders:
        value = f'{{"product":"{order["product"]}","cents":{order["cents"]}}}'
        expected[order["product"].encode(), value.encode()] += pass_count

    def check_completion(_: list[Json]) -> Results:
        offset_sum = broker.sum_end_offsets(os.environ["OUTPUT_TOPIC"], IsolationLevel.READ_COMMITTED)
        return {"is_complete": str(offset_sum >= record_count)}

    def measure_copy(run_system: Callable[[str], Measurement]) -> Measurement:
        topic = os.environ["OUTPUT_TOPIC"] = broker.create_topic(
            "copies", PARTITION_COUNT, file_delete_delay_ms="0"
        )
        measurement = run_system(topic)
        assert count_messages(broker, topic) == expected
        broker.delete_topic(topic)
        return measurement

    messages = [json.dumps(order, separators=(",", ":")).encode() for order in orders]
    workload = create_workload(
        "kafka-copy", broker, messages, pass_count, check_completion, {"is_complete": "True"}
    )
    with start_flink(workload) as flink:
        return compare_systems(
            workload,
            round_count,
            lambda: measure_copy(lambda _: run_gale(workload)),
            lambda: measure_copy(lambda topic: flink.run_job(workload, output_topic=topic)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # A run of Gale should last at least five checkpoint intervals.
    comparisons = {"avro": (compare_avro_totals, 20_000_000), "copy": (compare_copy, 4_000_000)}
    parser.add_argument("--only", choices=comparisons, help="the one workload to run")
    parser.add_argument("--records", type=int, help="the number of input records")
    parser.add_argument("--rounds", type=int, default=3, help="the number of runs of each system")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Kafka(Path(directory)) as broker:
        os.environ["BROKERS"] = broker.brokers
        outcomes = [
            compare(broker, max(1, (arguments.records or record_count) // ORDER_COUNT), arguments.rounds)
            for name, (compare, record_count) in comparisons.items()
            if arguments.only in (None, name)
        ]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
