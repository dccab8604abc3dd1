import base64
import json
import os
import random
import socket
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from confluent_kafka import ElectionType, TopicPartition
from confluent_kafka.cimpl import NewPartitions

from harness import REPOSITORY, build_bolt, build_file_sink, wait_until
from harness.json_server import JsonServer
from harness.kafka import Kafka
from harness.servers import find_free_port


def build_kafka_spec(kafka, topic, **settings):
    spout = {"kafka": {"brokers": kafka.brokers, "topics": [topic], "group": topic, **settings}}
    return {
        "state": {"interval": "50ms"},
        "spouts": {"read": spout},
        "bolts": {"out": build_file_sink("read")},
    }


def build_window_count_spec(kafka, topic, **event_time):
    """Returns a spec that counts records, each a Unix time in seconds, in windows of 10 s."""
    spec = build_kafka_spec(kafka, topic)
    spec["spouts"]["read"]["eventTime"] = {"field": "line", "format": "unix", "lag": "1s", **event_time}
    windows = {"window": {"length": "10s"}, "compute": {"count": "count()"}}
    return spec | {
        "bolts": {
            "count": {"inputs": [{"from": "read"}], "aggregate": windows},
            "out": build_file_sink("count"),
        }
    }


def produce_values(kafka, topic, partition, *values):
    kafka.produce_messages(
        topic, [{"partition": partition, "value": value and str(value)} for value in values]
    )


def read_lines(gale):
    return [row["line"] for row in gale.read_published_rows()]


def wait_for_lines(gale, *lines):
    wait_until(str(lines), lambda: sorted(read_lines(gale)) == sorted(lines))


@pytest.mark.parametrize("example", ["pv-uv", "pv-uv-event-time"])
def test_page_views_in_hbase_equal_an_offline_count_after_kills_a_rebalance_and_outages(
    gale, kafka, hbase, example
):
    rng, topic, table = random.Random(3), kafka.create_topic("logs", 4), hbase.create_table("stats")
    visitors, by_event_time = defaultdict(list), example.endswith("time")
    gale.environment |= {"KAFKA_BROKERS": kafka.brokers, "HBASE_ADDRESS": hbase.url.removeprefix("thrift://")}

    def produce_visits(minute):
        minute_start, messages = datetime(2017, 8, 22, 13) + timedelta(minutes=minute), []
        for number in range(400):
            ip, url = f"10.10.10.{rng.randrange(200)}", f"http://example.com/{rng.randrange(20)}"
            visitors[url, f"{minute_start:%Y%m%d%H%M}"[:-1] + "0" if by_event_time else ""].append(ip)
            record = {"ip": ip, "timestamp": f"{minute_start:%Y%m%d%H%M}{rng.randrange(30):02}", "url": url}
            messages.append({"partition": number % 4, "value": json.dumps(record)})
        kafka.produce_messages(topic, messages)

    def start_topology(worker_count):
        settings = [
            f"spouts.logs.kafka.topics=[{topic}]",
            f"bolts.store.hbase.table={table}",
            "state.interval=100ms",
        ]
        settings += [
            f"bolts.compute.replicas={rng.randint(1, 5)}",
            f"spouts.logs.replicas={rng.randint(1, 5)}",
        ]
        # With processing time, all records must fall in one window.
        settings += (
            []
            if by_event_time
            else ["bolts.compute.aggregate.window.length=36500d", "bolts.compute.aggregate.every=100ms"]
        )
        return gale.start_manifest(
            REPOSITORY / f"manifests/{example}.yaml",
            f"--workers={worker_count}",
            *(f"--set={s}" for s in settings),
        )

    process = start_topology(2)
    for minute in range(0, 120, 4):
        produce_visits(minute)
        time.sleep(rng.uniform(0, 0.2))
        if minute in (20, 44, 88):
            gale.kill_one_worker(process)
        elif minute in (32, 100):
            gale.kill(process)
            process = start_topology(3)
        elif minute == 56:
            gale.stop(process)
            process = start_topology(2)
        elif minute == 68:
            hbase.kill()
        elif minute == 80:
            kafka.kill()
            gale.wait_for_log("Kafka: ")
            kafka.start()
            hbase.start()
    expected = {(url, window, "stats:pv"): len(ips) for (url, window), ips in visitors.items()}
    expected |= {(url, window, "stats:uv"): len(set(ips)) for (url, window), ips in visitors.items()}
    if by_event_time:
        produce_visits(130)

    def read_table():
        cells = (
            (*row.decode().split("_"), column, value)
            for (row, column), value in hbase.read_cells(table).items()
        )
        return {
            (url, window if by_event_time else "", column): int.from_bytes(value)
            for url, window, column, value in cells
        }

    wait_until("the exact table", lambda: read_table() == expected)
    assert not gale.read_dead_letters()


def test_message_metadata_is_exposed_as_fields_and_the_sink_sets_message_keys(gale, kafka):
    topic, output_topic = kafka.create_topic("in", 2), kafka.create_topic("copies", 3)
    metadata = {name: name for name in ("key", "topic", "partition", "offset", "timestamp")}
    kafka.produce_messages(
        topic,
        [{"partition": 1, "key": key, "value": "v", "timestamp": 1503408450000} for key in ("热", None)],
    )
    spec = build_kafka_spec(kafka, topic, metadata=metadata)
    copy = {"brokers": kafka.brokers, "topic": output_topic, "key": "offset", "value": "key"}
    spec["bolts"]["copy"] = {"inputs": [{"from": "read"}], "kafka": copy}
    gale.start(spec)
    common_fields = {"line": "v", "topic": topic, "partition": 1, "timestamp": "2017-08-22T13:27:30Z"}
    expected = [common_fields | {"key": "热", "offset": 0}, common_fields | {"key": None, "offset": 1}]
    wait_until("both rows", lambda: gale.read_published_rows() == expected)
    wait_until(
        "the copied messages",
        lambda: (
            {m.key(): m.value() for m in kafka.read_messages(output_topic)}
            == {b"0": "热".encode(), b"1": None}
        ),
    )


def test_start_offset_precedence_is_checkpoint_then_start_then_group_then_earliest(gale, kafka):
    topic = kafka.create_topic("in", 1)

    def run_until_committed(offset, *options, **settings):
        for file in gale.directory.glob("out/*.jsonl"):
            file.unlink()
        process = gale.start(build_kafka_spec(kafka, topic, **settings), *options)
        wait_until(
            "the commit", lambda: kafka.get_committed_offsets(settings.get("group", topic), topic) == [offset]
        )
        gale.stop(process)
        return read_lines(gale)

    produce_values(kafka, topic, 0, "a")
    assert run_until_committed(1) == ["a"]
    produce_values(kafka, topic, 0, "b")
    assert run_until_committed(2, "--fresh") == ["b"]
    produce_values(kafka, topic, 0, "c")
    assert run_until_committed(3, "--fresh", start="earliest") == ["a", "b", "c"]
    produce_values(kafka, topic, 0, "d")
    assert run_until_committed(4, "--fresh", start="latest") == []
    produce_values(kafka, topic, 0, "e")
    assert run_until_committed(5, start="latest", group=f"{topic}-other") == ["e"]
    assert (
        run_until_committed(
            5, "--fresh", start=f"{datetime.now(UTC) + timedelta(days=1):%FT%TZ}", group=f"{topic}-later"
        )
        == []
    )


@pytest.mark.parametrize("reset", ["--fresh", "--set=spouts.read.stateVersion=1"])
def test_empty_state_does_not_resume_from_the_offsets_of_the_default_group(gale, kafka, reset):
    topic = kafka.create_topic("in", 1)
    produce_values(kafka, topic, 0, "a")
    spec = build_kafka_spec(kafka, topic, group=None)
    gale.run_until(spec, lambda: kafka.get_committed_offsets("gale.local.job.read", topic) == [1])
    gale.run_until(spec, lambda: read_lines(gale) == ["a", "a"], reset)


def test_start_timestamp_selects_the_first_record_at_or_after_it(gale, kafka):
    topic = kafka.create_topic("in", 1)
    kafka.produce_messages(topic, [{"value": str(n), "timestamp": n * 1000} for n in range(1, 5)])
    gale.run_until(
        build_kafka_spec(kafka, topic, start="1970-01-01T00:00:02.5Z"), lambda: read_lines(gale) == ["3", "4"]
    )


def test_offsets_advance_over_compacted_records_and_tombstones_to_the_log_end(gale, kafka):
    topic = kafka.create_topic(
        "in", 1, cleanup_policy="compact", segment_ms="1", min_cleanable_dirty_ratio="0"
    )
    kafka.produce_messages(topic, [{"key": "a", "value": "first"}])
    gale.run_until(build_kafka_spec(kafka, topic), gale.read_published_rows)
    for key, value in ("a", "old"), ("b", "old"), ("a", "a"), ("b", "b"), ("c", None):
        kafka.produce_messages(topic, [{"key": key, "value": value}])
    wait_until("compaction", lambda: len(kafka.read_messages(topic)) == 3)
    gale.run_until(build_kafka_spec(kafka, topic), lambda: kafka.get_committed_offsets(topic, topic) == [6])
    assert read_lines(gale) == ["first", "a", "b"]


def test_aborted_and_open_transactions_are_not_read(gale, kafka):
    topic = kafka.create_topic("in", 1)
    producer = kafka.create_producer({"transactional.id": topic})
    producer.init_transactions()
    for value, end_transaction in (
        ("a", producer.commit_transaction),
        ("aborted", producer.abort_transaction),
        ("b", producer.flush),
    ):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush()
        end_transaction()
    # Each transaction ends with a marker, which has an offset.
    gale.run_until(build_kafka_spec(kafka, topic), lambda: kafka.get_committed_offsets(topic, topic) == [4])
    assert read_lines(gale) == ["a"]
    producer.commit_transaction()
    gale.run_until(build_kafka_spec(kafka, topic), lambda: kafka.get_committed_offsets(topic, topic) == [6])
    assert read_lines(gale) == ["a", "b"]


def truncate_log(kafka, topic, size):
    """Simulates a broker that loses its unflushed writes, by truncating the log to `size` bytes."""
    kafka.kill()
    [segment] = kafka.directory.glob(f"data/{topic}-0/*.log")
    os.truncate(segment, size)
    kafka.start()


@pytest.mark.parametrize(
    ("loss", "expected_message", "remaining"),
    [
        ("retention", "offsets 2 to 3 were deleted before they were read", ["z"]),
        ("recreation", "it was recreated", ["x", "y", "z"]),
        ("truncation", "the log ends at offset 1, and was read up to 2", ["z"]),
        ("truncation and growth", "no longer continues from offset 2", ["x", "y", "z"]),
    ],
)
def test_lost_records_fail_the_spout_unless_on_data_loss_is_continue(
    gale, kafka, loss, expected_message, remaining
):
    topic = kafka.create_topic("in", 1)
    spec = build_kafka_spec(kafka, topic)
    produce_values(kafka, topic, 0, "a")
    [first_size] = [path.stat().st_size for path in kafka.directory.glob(f"data/{topic}-0/*.log")]
    produce_values(kafka, topic, 0, "b")
    gale.run_until(spec, lambda: read_lines(gale) == ["a", "b"])
    if loss == "recreation":
        kafka.delete_topic(topic)
        kafka.create_topic_with_replicas(topic, [[1]])
    elif loss != "retention":
        truncate_log(kafka, topic, first_size)
    if loss != "truncation":
        produce_values(kafka, topic, 0, "x", "y")
    if loss == "retention":
        kafka.delete_records(topic, 0, 4)
    assert (
        gale.run_to_completion(spec) == 1
        and "data loss: " in gale.read_log()
        and expected_message in gale.read_log()
    )
    process = gale.start(spec, "--set=spouts.read.onDataLoss=continue")
    gale.wait_for_log("; continuing")
    produce_values(kafka, topic, 0, "z")
    wait_until("the remaining records", lambda: read_lines(gale) == ["a", "b", *remaining])
    gale.stop(process)


@pytest.mark.parametrize("on_data_loss", ["fail", "continue"])
def test_topic_recreated_while_the_spout_runs_is_data_loss(gale, kafka, on_data_loss):
    topic = kafka.create_topic("in", 1)
    produce_values(kafka, topic, 0, "a")
    process = gale.start(build_kafka_spec(kafka, topic), f"--set=spouts.read.onDataLoss={on_data_loss}")
    wait_for_lines(gale, "a")
    with gale.freeze_process(process):
        kafka.delete_topic(topic)
        kafka.create_topic_with_replicas(topic, [[1]])
        produce_values(kafka, topic, 0, "x", "y", "z")
    if on_data_loss == "fail":
        assert (
            process.wait(timeout=60) == 1 and "data loss: " in gale.read_log() and read_lines(gale) == ["a"]
        )
    else:
        wait_for_lines(gale, "a", "x", "y", "z")


def test_a_leader_change_loses_nothing_and_a_leaderless_partition_blocks_no_other(gale, kafka, tmp_path):
    with Kafka(tmp_path / "second", controller_node=kafka) as second_broker:
        topic = kafka.create_topic_with_replicas(tmp_path.name[:40], [[1], [2]])
        replicated = kafka.create_topic_with_replicas(f"{topic}-replicated", [[2, 1]])
        output_topic = kafka.create_topic_with_replicas(f"{topic}-copies", [[2, 1]])
        spec, expected = build_kafka_spec(kafka, topic), []
        spec["spouts"]["read"]["kafka"]["topics"].append(replicated)
        spec["spouts"]["read"]["replicas"] = 1
        spec["bolts"]["copy"] = build_bolt(
            "read", kafka={"brokers": kafka.brokers, "topic": output_topic, "value": "line"}
        )

        def produce_and_wait(name, *indexes):
            for index in indexes:
                produce_values(kafka, *[(topic, 0), (replicated, 0), (topic, 1)][index], f"{name}{index}")
                expected.append(f"{name}{index}")
            wait_for_lines(gale, *expected)

        process = gale.start(spec)
        produce_and_wait("before", 0, 1, 2)
        second_broker.kill()
        wait_until(
            "the leader change",
            lambda: kafka.get_leaders(topic) + kafka.get_leaders(replicated) == [1, -1, 1],
        )
        produce_and_wait("during", 0, 1)
        gale.stop(process)
        process = gale.start(spec)
        produce_and_wait("restarted", 0, 1)
        gale.wait_for_log(f"partition 1 of `{topic}` has no leader")
        second_broker.start()
        admin = kafka.create_admin()

        def elect_preferred_leader():
            admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(replicated, 0)]).result()
            return kafka.get_leaders(topic) + kafka.get_leaders(replicated) == [1, 2, 2]

        wait_until("the leader change", elect_preferred_leader)
        produce_and_wait("after", 0, 1, 2)
        gale.stop(process)
        assert sorted(message.value().decode() for message in kafka.read_messages(output_topic)) == sorted(
            expected
        )
        for name in topic, replicated, output_topic:
            kafka.delete_topic(name)


def test_rejected_group_commit_is_logged_and_not_fatal(gale, kafka):
    topic = kafka.create_topic("in", 1)
    produce_values(kafka, topic, 0, "a")
    # A group with an active member rejects commits from non-members.
    with kafka.open_consumer(topic) as member:
        member.subscribe([topic])
        wait_until("the member to join", lambda: member.poll(0.1) is not None or member.assignment())
        gale.start(build_kafka_spec(kafka, topic))
        gale.wait_for_log("the group's lag is outdated")
        wait_for_lines(gale, "a")
    wait_until("the next commit", lambda: kafka.get_committed_offsets(topic, topic) == [1])


def test_added_partition_is_read_from_the_beginning_even_with_start_latest(gale, kafka):
    topic, admin = kafka.create_topic("in", 1), kafka.create_admin()
    process = gale.start(build_kafka_spec(kafka, topic, start="latest"))
    wait_until("the initial offset commit", lambda: kafka.get_committed_offsets(topic, topic) == [0])
    with gale.freeze_process(process):
        admin.create_partitions([NewPartitions(topic, 3, [[1], [1]])])[topic].result()
        wait_until("the leaders of the new partitions", lambda: kafka.get_leaders(topic) == [1, 1, 1])
        produce_values(kafka, topic, 1, "a")
        produce_values(kafka, topic, 2, "b")
    wait_for_lines(gale, "a", "b")


def test_empty_or_idle_partition_stops_blocking_the_watermark(gale, kafka):
    topic = kafka.create_topic("in", 3)
    produce_values(kafka, topic, 0, *range(100, 135))
    produce_values(kafka, topic, 1, 100)
    gale.start(build_window_count_spec(kafka, topic, idleAfter="500ms"))
    wait_until("three windows", lambda: [row["count"] for row in gale.read_published_rows()] == [11, 10, 10])


def test_partition_an_hour_ahead_makes_no_record_late(gale, kafka):
    topic = kafka.create_topic("in", 2)
    produce_values(kafka, topic, 0, *range(3700, 3800))
    gale.start(build_window_count_spec(kafka, topic), "--set=spouts.read.replicas=1")
    for start in range(100, 3900, 950):
        produce_values(kafka, topic, 1, *range(start, start + 950))
    wait_until("all windows", lambda: sum(row["count"] for row in gale.read_published_rows()) == 3690 + 90)
    assert not gale.read_dead_letters()


def test_sink_blocked_for_longer_than_idle_after_makes_no_record_late(gale, kafka):
    topic, blocking_file, count = kafka.create_topic("in", 4), gale.directory / "padded", 10_000
    blocking_file.touch()
    for partition in range(4):
        produce_values(kafka, topic, partition, *range(100, 100 + count))
    spec = build_window_count_spec(kafka, topic, idleAfter="300ms")
    spec["bolts"]["pad"] = {"inputs": [{"from": "read"}], "map": {"set": {"pad": f"'{'x' * 1500}'"}}}
    spec["bolts"]["padded"] = build_file_sink("pad", "padded")
    gale.start(spec)
    gale.wait_for_log("cannot write")
    time.sleep(3)
    blocking_file.unlink()
    wait_until(
        "all windows",
        lambda: [row["count"] for row in gale.read_published_rows()] == [40] * (count // 10 - 1),
    )
    assert not gale.read_dead_letters()


def test_wrong_address_topic_or_property_is_logged_with_the_cause(gale, kafka):
    topic = kafka.create_topic("in", 1)
    settings: Any
    for settings, expected_message in [
        ({"brokers": f"127.0.0.1:{find_free_port('127.0.0.1')}"}, "Connection refused"),
        ({"topics": ["missing"]}, "the topic `missing`: UnknownTopicOrPartition"),
        ({"properties": {"sasl.pasword": "hunter2"}}, "No such configuration property"),
    ]:
        process = gale.start(build_kafka_spec(kafka, topic, **settings))
        gale.wait_for_log(expected_message)
        assert "hunter2" not in gale.read_log()
        gale.kill(process)
    spec = build_kafka_spec(kafka, topic)
    gale.start(
        spec
        | {
            "bolts": {
                "out": {"inputs": [{"from": "read"}], "kafka": {"brokers": kafka.brokers, "topic": "absent"}}
            }
        }
    )
    gale.wait_for_log("the topic `absent`: UnknownTopicOrPartition")


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
def test_spout_and_sink_use_tls_with_sasl_and_never_log_the_password(gale, kafka, mechanism):
    topic, output_topic = kafka.create_topic("in", 1), kafka.create_topic("copies", 1)
    produce_values(kafka, topic, 0, "a")
    properties = {
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": mechanism,
        "sasl.username": "gale",
        "sasl.password": "$(PASSWORD)",
    }
    properties_with_ca = properties | {"ssl.ca.location": str(kafka.certificate)}
    for password, settings, expected_message in [
        (kafka.PASSWORD, properties, "certificate verify failed"),
        ("hunter2", properties_with_ca, "Authentication failed"),
    ]:
        gale.environment["PASSWORD"] = password
        process = gale.start(
            build_kafka_spec(kafka, topic, brokers=kafka.secure_brokers, properties=settings)
        )
        gale.wait_for_log(expected_message)
        assert password not in gale.read_log()
        gale.kill(process)
    gale.environment["PASSWORD"] = kafka.PASSWORD
    secure_settings = {"brokers": kafka.secure_brokers, "properties": properties_with_ca}
    spec = build_kafka_spec(kafka, topic, **secure_settings)
    spec["bolts"]["copy"] = build_bolt(
        "read", kafka=secure_settings | {"topic": output_topic, "value": "line"}
    )
    gale.run_until(spec, lambda: [message.value() for message in kafka.read_messages(output_topic)] == [b"a"])


@pytest.mark.parametrize(
    ("config", "sizes", "accepted"),
    [
        ({}, [1, 1_040_000, 1_050_000, 2], [1, 1_040_000, 2]),
        ({"max_message_bytes": "5000000"}, [4_000_000, 6_000_000, 1], [4_000_000, 1]),
        ({"max_message_bytes": "1000"}, [400] * 6 + [2000, 1], [400] * 6 + [1]),
    ],
    ids=["default", "large", "small"],
)
@pytest.mark.parametrize("delivery", ["exactlyOnce", "immediate"])
def test_the_sink_sends_each_message_that_the_topic_accepts(gale, kafka, config, sizes, accepted, delivery):
    topic = kafka.create_topic("out", 1, **config)
    (gale.directory / "lines").write_text("".join("x" * size + "\n" for size in sizes))
    sink = build_bolt(
        "read", replicas=1, kafka={"brokers": kafka.brokers, "topic": topic, "key": "'k'", "value": "line"}
    )
    sink["kafka"]["delivery"] = delivery
    assert (
        gale.run_to_completion({"spouts": {"read": {"file": {"path": "lines"}}}, "bolts": {"out": sink}}) == 3
    )
    written = [len(message.value()) for message in kafka.read_messages(topic)]
    assert written == accepted or delivery == "immediate"
    # With `immediate`, after a rejection, the later messages of the same key are sent again.
    assert set(written) == set(accepted) and written[-1] == accepted[-1] and len(written) >= len(accepted)
    assert len(gale.read_dead_letters()) == 1


def test_message_without_a_key_for_a_compacted_topic_is_a_dead_letter(gale, kafka):
    topic = kafka.create_topic("out", 1, cleanup_policy="compact")
    sink = build_bolt(
        "in", replicas=1, kafka={"brokers": kafka.brokers, "topic": topic, "key": "seq == 3 ? null : seq"}
    )
    assert gale.run_to_completion({"spouts": {"in": {"generate": {"count": 8}}}, "bolts": {"out": sink}}) == 3
    assert sorted(int(message.key()) for message in kafka.read_messages(topic)) == [0, 1, 2, 4, 5, 6, 7]


def test_headers_are_read_as_a_map_and_written_from_expressions(gale, kafka):
    topic, output_topic = kafka.create_topic("in", 1), kafka.create_topic("copies", 1)
    headers = [("trace", b"old"), ("trace", "热".encode()), ("raw", b"\xff"), ("none", None)]
    kafka.produce_messages(topic, [{"value": "a", "headers": headers}, {"value": "b"}])
    spec = build_kafka_spec(kafka, topic, metadata={"headers": "headers"})
    expressions = {"raw": "'raw' in headers ? headers.raw : null", "size": "size(headers)"}
    spec["bolts"]["copy"] = build_bolt(
        "read",
        kafka={"brokers": kafka.brokers, "topic": output_topic, "value": "line", "headers": expressions},
    )
    gale.run_until(spec, lambda: len(kafka.read_messages(output_topic)) == 2)
    assert [row["headers"] for row in gale.read_published_rows()] == [
        {"trace": "热", "raw": "/w==", "none": None},
        {},
    ]
    assert {message.value(): message.headers() for message in kafka.read_messages(output_topic)} == {
        b"a": [("raw", b"\xff"), ("size", b"3")],
        b"b": [("size", b"0")],
    }


def test_topic_pattern_reads_later_topics_from_their_beginning_and_outlives_a_deleted_one(gale, kafka):
    first, unmatched = kafka.create_topic("sensors", 1), kafka.create_topic("sensors-old", 1)
    produce_values(kafka, first, 0, "before")
    spec = build_kafka_spec(kafka, first, topics=None, topicPattern=r"\d+-sensors", start="latest")
    process = gale.start(spec)
    wait_until("the start offset", lambda: kafka.get_committed_offsets(first, first) == [1])
    produce_values(kafka, unmatched, 0, "unmatched")
    produce_values(kafka, kafka.create_topic("sensors", 2), 1, "while running")
    wait_for_lines(gale, "while running")
    kafka.delete_topic(first)
    gale.wait_for_log(f"the topic `{first}` is no longer listed")
    gale.stop(process)
    produce_values(kafka, kafka.create_topic("sensors", 1), 0, "while stopped")
    gale.start(spec)
    wait_for_lines(gale, "while running", "while stopped")


def test_matched_topic_that_is_deleted_with_unread_records_is_data_loss(gale, kafka):
    topic = kafka.create_topic("unread", 1)
    kafka.produce_messages(topic, [{"value": b"\0\0\0\0\1\2"}] * 2)
    spec = build_kafka_spec(kafka, topic, topics=None, topicPattern=topic)
    # A registry that refuses connections keeps the records unread.
    with socket.socket() as registry:
        registry.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{registry.getsockname()[1]}"
        spec["spouts"]["read"]["decode"] = {"format": "avro", "registry": url, "fields": ["n"]}
        gale.run_until(spec, lambda: kafka.get_committed_offsets(topic, topic) == [0])
        kafka.delete_topic(topic)
        assert gale.run_to_completion(spec) == 1 and "offsets 0 to 1 were not read" in gale.read_log()
        gale.start(spec, "--set=spouts.read.onDataLoss=continue")
        gale.wait_for_log("were not read; continuing")


def test_json_messages_of_any_layout_keep_their_order_and_bad_ones_their_offsets(gale, kafka):
    topic = kafka.create_topic("in", 1)
    layouts = ['{"n":%d}', '{"n":%d}', '{\n"n": %d\n}', '{"n":%d}\n', '{"m":%d}', '{"n":%d}{"n":0}']
    choices = random.Random(1).choices(layouts, weights=[20, 20, 1, 1, 1, 1], k=500)
    produce_values(kafka, topic, 0, *(layout % offset for offset, layout in enumerate(choices)), '{"n":500}')
    spec = build_kafka_spec(kafka, topic)
    spec["spouts"]["read"] |= {"decode": {"format": "json", "fields": ["n"]}, "replicas": 1}
    spec["bolts"]["out"]["replicas"] = 1
    expected = [offset for offset, layout in enumerate(choices) if layout in layouts[:4]] + [500]
    gale.run_until(spec, lambda: len(gale.read_published_rows()) >= len(expected))
    assert [row["n"] for row in gale.read_published_rows()] == expected
    offsets = [
        int(letter["reason"].split("at offset ")[1].split(":")[0]) for letter in gale.read_dead_letters()
    ]
    assert sorted(offsets + expected) == list(range(501))


def create_unsigned_token(lifetime_seconds):
    parts = (
        {"alg": "none"},
        {"sub": "gale", "iat": int(time.time()), "exp": int(time.time()) + lifetime_seconds},
    )
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


def test_oauth_tokens_come_from_an_endpoint_or_a_file_and_are_renewed(gale, kafka):
    topic, output_topic = kafka.create_topic("in", 1), kafka.create_topic("copies", 1)
    produce_values(kafka, topic, 0, "a")
    requests = []

    def issue_token(request):
        requests.append(request.body)
        if request.credentials != "gale:s3cret":
            return 401, {"error": "invalid_client"}
        return 200, {"access_token": create_unsigned_token(600), "expires_in": 4}

    (gale.directory / "token").write_text(create_unsigned_token(600) + "\n")
    properties = {
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": str(kafka.certificate),
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": f"file://{gale.directory}/token",
    }
    with JsonServer(issue_token) as server:
        client_properties = properties | {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"{server.url}/token",
            "sasl.oauthbearer.client.id": "gale",
            "sasl.oauthbearer.client.secret": "$(SECRET)",
            "sasl.oauthbearer.scope": "read write",
        }
        spec = build_kafka_spec(kafka, topic, brokers=kafka.secure_brokers, properties=client_properties)
        spec["spouts"]["read"]["replicas"] = 1
        sink = {
            "brokers": kafka.secure_brokers,
            "properties": properties,
            "topic": output_topic,
            "value": "line",
        }
        spec["bolts"]["copy"] = build_bolt("read", kafka=sink)
        gale.environment["SECRET"] = "hunter2"
        process = gale.start(spec)
        gale.wait_for_log("401 Unauthorized: invalid_client")
        assert "hunter2" not in gale.read_log()
        gale.kill(process)
        requests.clear()
        gale.environment["SECRET"] = "s3cret"
        gale.run_until(spec, lambda: len(requests) >= 2 and kafka.read_messages(output_topic))
    assert set(requests) == {b"grant_type=client_credentials&scope=read%20write"}
    assert [message.value() for message in kafka.read_messages(output_topic)] == [b"a"]
