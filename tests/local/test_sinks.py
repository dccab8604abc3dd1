"""The conformance suite for sinks. Each `SinkTarget` subclass writes tuples with an `id` and a `pad`."""

import json
import random
import time
from collections import Counter
from typing import Any

import pytest

from harness import RUNS_ALL_TESTS, build_file_sink, wait_until, wait_until_stable
from harness.endpoint import ACCEPTED
from harness.files import connect_to_minio, read_dataset


class SinkTarget:
    server: Any
    allows_duplicates = False
    # The text that Gale logs during an outage.
    outage_message = "Connection refused"

    def start_outage(self):
        self.server.kill()

    def end_outage(self):
        self.server.start()


class Directory(SinkTarget):
    outage_message = "cannot write to place/out"

    def __init__(self, request):
        self.gale = request.getfixturevalue("gale")
        self.symlink, self.settings = self.gale.directory / "place", {"file": {"path": "place/out"}}
        (self.gale.directory / "real").mkdir()
        self.symlink.symlink_to("real")

    def retarget_symlink(self, target):
        self.symlink.with_name("link").symlink_to(target)
        self.symlink.with_name("link").replace(self.symlink)

    def start_outage(self):
        self.retarget_symlink("/dev/null")

    def end_outage(self):
        self.retarget_symlink("real")

    def reject_id_7(self):
        pytest.skip("the file sink rejects no tuple")

    def read_ids(self):
        return [row["id"] for row in self.gale.read_published_rows("real/out")]


class RollingDirectory(Directory):
    def __init__(self, request):
        super().__init__(request)
        self.file: Any = {"path": "place/out", "format": "parquet", "roll": {"age": "300ms"}}
        self.file["partitionBy"] = {"shard": "id % 3"}
        self.settings = {"file": self.file}

    def reject_id_7(self):
        self.file["partitionBy"] = {"shard": f"id == 7 ? '{'x' * 300}' : 'a'"}

    def read_ids(self):
        return [row["id"] for row in read_dataset(self.gale.directory / "real/out")]


class ObjectStore(RollingDirectory):
    outage_message = "cannot write to s3://state/out"
    start_outage, end_outage = SinkTarget.start_outage, SinkTarget.end_outage

    def __init__(self, request):
        super().__init__(request)
        self.server = request.getfixturevalue("minio")
        self.file["path"] = "s3://state/out"

    def read_ids(self):
        return [row["id"] for row in read_dataset("state/out", file_system=connect_to_minio(self.server))]


class RedisList(SinkTarget):
    fixture_name = "redis"

    def __init__(self, request):
        self.server = request.getfixturevalue(self.fixture_name)
        self.settings = {"redis": {"url": self.server.url, "command": "rpush", "key": "'out'"}}

    def reject_id_7(self):
        self.server.client.set("text", "")
        self.settings["redis"]["key"] = "id == 7 ? 'text' : 'out'"

    def read_ids(self):
        return [json.loads(row)["id"] for row in self.server.client.lrange("out", 0, -1)]


class RedisSentinelList(RedisList):
    fixture_name = "redis_sentinel"


class RedisClusterLists(SinkTarget):
    def __init__(self, request):
        self.server = request.getfixturevalue("redis_cluster")
        self.settings = {"redis": {"url": self.server.url, "command": "rpush", "key": "id % 100"}}

    def reject_id_7(self):
        self.server.client.set("text", "")
        self.settings["redis"]["key"] = "id == 7 ? 'text' : string(id)"

    def read_ids(self):
        return [json.loads(row)["id"] for key in range(100) for row in self.server.client.lrange(key, 0, -1)]


class HttpEndpoint(SinkTarget):
    """The endpoint honours idempotency keys, so a key that changes shows as a duplicate."""

    def __init__(self, request):
        self.server = request.getfixturevalue("endpoint")
        self.settings = {"http": {"url": self.server.url, "batchSize": 50}}

    def reject_id_7(self):
        self.server.respond = lambda request: (422, {}, "") if b'"id":7,' in request.body else ACCEPTED

    def read_ids(self):
        return [row["id"] for body in self.server.list_bodies() for row in json.loads(body)]


class PostgresTable(SinkTarget):
    def __init__(self, request):
        self.server = request.getfixturevalue("postgres")
        self.server.execute_sql("CREATE TABLE results (id int, pad text)")
        self.settings = {"postgres": {"url": self.server.url, "table": "results"}}

    def reject_id_7(self):
        self.server.execute_sql("ALTER TABLE results ADD CHECK (id <> 7)")

    def read_ids(self):
        return [number for (number,) in self.server.execute_sql("SELECT id FROM results")]


class HbaseTable(SinkTarget):
    def __init__(self, request):
        self.server = request.getfixturevalue("hbase")
        self.table = self.server.create_table("f")
        self.settings = {
            "hbase": {
                "url": self.server.url,
                "table": self.table,
                "rowKey": "id",
                "columns": {"f:pad": "pad"},
            }
        }

    def reject_id_7(self):
        self.settings["hbase"]["rowKey"] = "id == 7 ? '' : id"

    def read_ids(self):
        return [int.from_bytes(row) for row, _ in self.server.read_cells(self.table)]


class KafkaTopic(SinkTarget):
    outage_message = "Kafka: "

    def __init__(self, request):
        self.server = request.getfixturevalue("kafka")
        self.topic = self.server.create_topic("out", 4)
        self.settings: Any = {"kafka": {"brokers": self.server.brokers, "topic": self.topic, "key": "id"}}

    def reject_id_7(self):
        self.settings["kafka"] |= {
            "key": f"id == 7 ? '{'x' * 2000}' : id",
            "properties": {"message.max.bytes": "1000"},
        }

    def read_ids(self):
        return [json.loads(message.value())["id"] for message in self.server.read_messages(self.topic)]


REDIS_GROUPS = [RedisSentinelList, RedisClusterLists] if RUNS_ALL_TESTS else []


@pytest.fixture(
    params=[
        Directory,
        RollingDirectory,
        ObjectStore,
        RedisList,
        PostgresTable,
        HbaseTable,
        KafkaTopic,
        HttpEndpoint,
        *REDIS_GROUPS,
    ]
)
def sink(request):
    return request.param(request)


def build_spec(sink, count, rate=None, replicas=None, pad=""):
    row = {"set": {"id": "seq", "pad": f"'{pad}'"}, "keep": []}
    return {
        "state": {"interval": "50ms"},
        "spouts": {"numbers": {"generate": {"count": count, "rate": rate}}},
        "bolts": {
            "row": {"inputs": [{"from": "numbers"}], "map": row},
            "write": {"inputs": [{"from": "row"}], "replicas": replicas, **sink.settings},
            "seen": build_file_sink("numbers", "seen", delivery="immediate"),
        },
    }


def assert_written(sink, expected):
    ids = Counter(sink.read_ids())
    assert set(ids) == set(expected) and (sink.allows_duplicates or ids.total() == len(expected))


def test_sink_is_exact_through_kills_and_rescales(gale, sink):
    rng = random.Random(2)
    for _ in range(8):
        previous_count = min(len(gale.read_published_rows("seen")), 9_999)
        # A run that finished before its kill would make the next one start over, and write every row again.
        spec = build_spec(sink, 10_000, 500, rng.randint(1, 4))
        spec["spouts"]["endless"] = {"generate": {"rate": 1}}
        spec["bolts"]["ignore"] = {"inputs": [{"from": "endless"}], "discard": {}}
        process = gale.start(spec, "--workers", str(rng.randint(1, 3)))
        wait_until(
            "progress",
            lambda previous_count=previous_count: len(gale.read_published_rows("seen")) > previous_count,  # type: ignore[misc]
        )
        time.sleep(rng.uniform(0, 0.4))
        gale.kill(process)
    spec = build_spec(sink, 10_000)
    spec["state"]["discard"] = ["endless"]
    assert gale.run_to_completion(spec) == 0
    assert_written(sink, range(10_000))


def test_outage_is_logged_applies_backpressure_and_loses_no_records(gale, sink):
    sink.start_outage()
    process = gale.start(build_spec(sink, 4000, 4000, 1, "x" * 10_000))
    gale.wait_for_log(sink.outage_message)
    assert wait_until_stable("some records", lambda: len(gale.read_published_rows("seen"))) < 4000
    sink.end_outage()
    assert process.wait(timeout=90) == 0
    assert_written(sink, range(4000))


def test_outage_during_a_write_loses_and_duplicates_no_records(gale, sink):
    process = gale.start(build_spec(sink, 3000, 1000))
    wait_until("output", sink.read_ids)
    sink.start_outage()
    time.sleep(1)
    sink.end_outage()
    assert process.wait(timeout=90) == 0
    assert_written(sink, range(3000))


def test_only_a_permanently_rejected_tuple_is_a_dead_letter(gale, sink):
    sink.reject_id_7()
    assert gale.run_to_completion(build_spec(sink, 100)) == 3
    assert_written(sink, set(range(100)) - {7})
    [dead_letter] = gale.read_dead_letters()
    assert dead_letter["component"] == "write" and '"id":7' in json.dumps(dead_letter["tuple"]).replace(
        "\\", ""
    ).replace(" ", "")
