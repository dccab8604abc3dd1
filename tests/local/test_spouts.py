"""The conformance suite for spouts. Each `Source` subclass produces records such as {"id": 7}."""

import gzip
import http.client
import itertools
import random
import threading
import time
from collections import Counter
from typing import Any

import pytest

from harness import RUNS_ALL_TESTS, build_file_sink, wait_until, wait_until_stable
from harness.servers import find_free_port


class Source:
    server: Any
    settings: Any
    has_decoder = True
    # Whether all input must exist before the spout starts.
    is_finite = False
    is_scalable = True
    # Whether the producer resends a record after getting no response.
    allows_duplicates = False
    # The text that Gale logs during an outage.
    outage_message = "Connection refused"

    def produce_records(self, records):
        raise NotImplementedError

    def produce_ids(self, ids):
        self.produce_records([b'{"id": %d}' % number for number in ids])

    def start_outage(self):
        self.server.kill()

    def end_outage(self):
        self.server.start()

    def wait_for_producers(self):
        pass

    def list_rejected_records(self, gale):
        return [dead_letter["tuple"] for dead_letter in gale.read_dead_letters()]


class File(Source):
    is_finite, outage_message = True, "cannot read input"

    def __init__(self, request):
        self.directory, self.file_numbers = (
            request.getfixturevalue("gale").directory / "input",
            itertools.count(),
        )
        self.directory.mkdir()
        self.settings = {"file": {"path": "input"}}

    def produce_records(self, records):
        (self.directory / str(next(self.file_numbers))).write_bytes(b"\n".join(records))

    def start_outage(self):
        self.directory.rename(self.directory.with_name("away"))

    def end_outage(self):
        self.directory.with_name("away").rename(self.directory)


class GzipFile(File):
    def produce_records(self, records):
        super().produce_records([gzip.compress(b"\n".join(records))])


class FollowedFile(File):
    is_finite, is_scalable = False, False

    def __init__(self, request):
        super().__init__(request)
        self.settings = {"file": {"path": "input", "follow": True}}

    def produce_records(self, records):
        with (self.directory / "log").open("ab") as log:
            log.write(b"".join(record + b"\n" for record in records))
        if (file_number := next(self.file_numbers)) % 2:
            (self.directory / "log").rename(self.directory / f"log.{file_number}")

    def start_outage(self):
        pytest.skip("a missing log counts as rotated, not as an outage")


class RedisList(Source):
    fixture_name = "redis"

    def __init__(self, request):
        self.server = request.getfixturevalue(self.fixture_name)
        self.client, self.settings = self.server.client, {"redis": {"url": self.server.url, "list": "in"}}

    def produce_records(self, records):
        self.client.lpush("in", *records)


class RedisStream(RedisList):
    is_scalable = False

    def __init__(self, request):
        super().__init__(request)
        self.settings = {"redis": {"url": self.server.url, "stream": "in", "field": "record"}}

    def produce_records(self, records):
        with self.client.pipeline() as commands:
            for record in records:
                commands.xadd("in", {"record": record})
            commands.execute()


class RedisSentinelList(RedisList):
    fixture_name = "redis_sentinel"


class RedisSentinelStream(RedisStream):
    fixture_name = "redis_sentinel"


class RedisClusterList(RedisList):
    fixture_name = "redis_cluster"


class RedisClusterStream(RedisStream):
    fixture_name = "redis_cluster"


class PostgresTable(Source):
    is_scalable, has_decoder = False, False

    def __init__(self, request):
        self.server = request.getfixturevalue("postgres")
        self.server.execute_sql("CREATE TABLE input (id int PRIMARY KEY)")
        tables = [{"name": "input", "fields": ["id"], "key": ["id"]}]
        self.settings = {"postgres": {"url": self.server.url, "slot": "job", "tables": tables}}

    def produce_records(self, records):
        pytest.skip("a table has no malformed records")

    def produce_ids(self, ids):
        self.server.execute_sql(f"INSERT INTO input SELECT generate_series({ids[0]}, {ids[-1]})")


class KafkaTopic(Source):
    outage_message = "Kafka: "

    def __init__(self, request):
        self.kafka = self.server = request.getfixturevalue("kafka")
        self.topic, self.codecs = (
            self.kafka.create_topic("in", 5),
            itertools.cycle(["gzip", "snappy", "lz4", "zstd", "none"]),
        )
        self.settings = {"kafka": {"brokers": self.kafka.brokers, "topics": [self.topic]}}

    def produce_records(self, records):
        self.kafka.produce_messages(
            self.topic, ({"key": record, "value": record} for record in records), next(self.codecs)
        )


class Http(Source):
    is_scalable, allows_duplicates = False, True

    def __init__(self, _):
        self.port, self.senders, self.rejected_records = find_free_port("127.0.0.1"), [], []
        self.settings = {"http": {"port": self.port, "open": True}}

    def produce_records(self, records):
        self.senders.append(threading.Thread(target=self.send_records, args=[records], daemon=True))
        self.senders[-1].start()

    def send_records(self, records):
        deadline = time.monotonic() + 90
        for batch in (records[start : start + 1000] for start in range(0, len(records), 1000)):
            while (status := self.send_post(b"\n".join(batch))) not in (
                200,
                400,
            ) and time.monotonic() < deadline:
                time.sleep(0.05)
            self.rejected_records += [record.decode() for record in batch if status == 400]

    def send_post(self, body):
        try:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
            connection.request("POST", "/", body)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return None

    def start_outage(self):
        pytest.skip("the http spout depends on no server")

    def wait_for_producers(self):
        for sender in self.senders:
            sender.join()

    def list_rejected_records(self, gale):
        return self.rejected_records


SOURCES = [File, GzipFile, FollowedFile, RedisList, RedisStream, PostgresTable, KafkaTopic, Http]
REDIS_GROUPS = [RedisSentinelList, RedisSentinelStream, RedisClusterList, RedisClusterStream]


@pytest.fixture(params=[*SOURCES, *(REDIS_GROUPS if RUNS_ALL_TESTS else [])])
def source(request):
    return request.param(request)


def build_spec(source, replicas=None, **bolts):
    spout = {
        **source.settings,
        "decode": {"format": "json", "fields": ["id"]} if source.has_decoder else None,
    }
    spouts = {"read": spout | {"replicas": replicas if source.is_scalable else None}}
    return {
        "state": {"interval": "50ms"},
        "spouts": spouts,
        "bolts": {"out": build_file_sink("read"), **bolts},
    }


def assert_all_read(gale, source, count):
    source.wait_for_producers()
    wait_until("all records", lambda: len({row["id"] for row in gale.read_published_rows()}) >= count)
    ids = Counter(row["id"] for row in gale.read_published_rows())
    assert set(ids) == set(range(count)) and (source.allows_duplicates or ids.total() == count)


def test_spout_is_exact_through_kills_and_rescales(gale, source):
    rng, round_count = random.Random(1), 6
    records_per_round = 40_000 if source.is_finite else 1500
    for round_index in range(round_count if source.is_finite else 0):
        source.produce_ids(range(round_index * records_per_round, (round_index + 1) * records_per_round))
    for round_index in range(round_count):
        spec, previous_count = build_spec(source, rng.randint(1, 4)), len(gale.read_published_rows())
        # An unbounded spout keeps the run from finishing, so the next run resumes from its state.
        spec["spouts"]["endless"] = {"generate": {"rate": 1}}
        process = gale.start(spec, "--workers", str(rng.randint(1, 3)))
        if not source.is_finite:
            source.produce_ids(range(round_index * records_per_round, (round_index + 1) * records_per_round))
        if round_index % 2 == 0 and previous_count < round_count * records_per_round:
            wait_until(
                "progress",
                lambda previous_count=previous_count: len(gale.read_published_rows()) > previous_count,  # type: ignore[misc]
            )
        time.sleep(rng.uniform(0, 0.2))
        if round_index < round_count - 1:
            gale.kill(process)
    assert_all_read(gale, source, round_count * records_per_round)


def test_outage_is_logged_with_its_cause_and_loses_no_records(gale, source):
    source.produce_ids(range(100))
    if source.is_finite:
        source.start_outage()
        assert gale.run_to_completion(build_spec(source)) == 1 and source.outage_message in gale.read_log()
        source.end_outage()
        assert gale.run_to_completion(build_spec(source)) == 0
        return assert_all_read(gale, source, 100)
    gale.start(build_spec(source))
    assert_all_read(gale, source, 100)
    source.start_outage()
    gale.wait_for_log(source.outage_message)
    source.end_outage()
    source.produce_ids(range(100, 200))
    assert_all_read(gale, source, 200)


def test_only_the_bad_record_is_rejected(gale, source):
    for records in [b'{"id": 0}'], [b'{"id": oops}'], [b'{"id": 1}', b" "]:
        source.produce_records(records)
    gale.start(build_spec(source))
    assert_all_read(gale, source, 2)
    assert wait_until("the bad record", lambda: source.list_rejected_records(gale)) == ['{"id": oops}']


def test_blocked_sink_applies_backpressure_to_the_spout(gale, source):
    count, blocking_file = 30_000, gale.directory / "padded"
    blocking_file.touch()
    source.produce_ids(range(count))
    pad = {"inputs": [{"from": "read"}], "map": {"set": {"pad": f"'{'x' * 1500}'"}}}
    spec = build_spec(
        source, 1, pad=pad | {"replicas": 1}, padded=build_file_sink("pad", "padded") | {"replicas": 1}
    )
    spec["bolts"]["out"]["file"]["delivery"] = "immediate"
    gale.start(spec)
    assert wait_until_stable("some records", lambda: len(gale.read_published_rows())) < count
    blocking_file.unlink()
    assert_all_read(gale, source, count)
