"""Each keyed sink ends with the last update of each key, at any replica count."""

import json
import random

import pytest

from harness import Json, build_bolt

KEY_COUNT = 200


def open_postgres(request):
    postgres = request.getfixturevalue("postgres")
    postgres.execute_sql("CREATE TABLE latest (id int PRIMARY KEY, version int)")
    sink = {
        "url": postgres.url,
        "table": "latest",
        "key": ["id"],
        "columns": {"id": "key", "version": "version"},
    }
    return {"postgres": sink}, lambda: dict(postgres.execute_sql("TABLE latest"))


def open_redis_set(request):
    redis = request.getfixturevalue("redis")
    sink = {
        "url": redis.url,
        "command": "set",
        "key": f"(key + version * {KEY_COUNT}) % {KEY_COUNT}",
        "value": "version",
    }
    return {"redis": sink}, lambda: {
        int(key): int(redis.client.get(key)) for key in redis.client.keys("[0-9]*")
    }


def open_redis_zadd(request):
    redis = request.getfixturevalue("redis")
    sink = {"url": redis.url, "command": "zadd", "key": "'latest'", "score": "version", "value": "key"}
    return {"redis": sink}, lambda: {
        int(key): score for key, score in redis.client.zrange("latest", 0, -1, withscores=True)
    }


def open_hbase(request):
    hbase = request.getfixturevalue("hbase")
    sink = {
        "url": hbase.url,
        "table": hbase.create_table("f"),
        "rowKey": "'' + string(key)",
        "columns": {"f:v": "version"},
    }
    return {"hbase": sink}, lambda: {
        int(row): int.from_bytes(cell) for (row, _), cell in hbase.read_cells(sink["table"]).items()
    }


def open_kafka(request):
    kafka = request.getfixturevalue("kafka")
    sink = {
        "brokers": kafka.brokers,
        "topic": kafka.create_topic("latest", 3),
        "key": "key",
        "value": "version",
    }
    return {"kafka": sink}, lambda: {int(m.key()): int(m.value()) for m in kafka.read_messages(sink["topic"])}


@pytest.mark.parametrize(
    "open_sink", [open_postgres, open_redis_set, open_redis_zadd, open_hbase, open_kafka]
)
def test_multi_block_file_ends_with_the_last_version_of_each_key(gale, request, open_sink):
    rng, (sink, read_versions) = random.Random(1), open_sink(request)
    records = [{"id": rng.randrange(KEY_COUNT), "version": n, "padding": "x" * 200} for n in range(20_000)]
    (gale.directory / "changes").write_text("".join(json.dumps(record) + "\n" for record in records))
    spout = {
        "replicas": 3,
        "file": {"path": "changes"},
        "decode": {"format": "json", "fields": ["id", "version"]},
    }
    bolts = {
        "rename": build_bolt("read", replicas=4, map={"set": {"key": "id"}, "keep": ["version"]}),
        "pass": build_bolt("rename", replicas=2, filter={"where": "version >= 0"}),
        "write": build_bolt("pass", replicas=3, **sink),
    }
    assert (
        gale.run_to_completion(
            {"state": {"interval": "50ms"}, "spouts": {"read": spout}, "bolts": bolts}, "--workers=2"
        )
        == 0
    )
    assert read_versions() == {record["id"]: record["version"] for record in records}


@pytest.mark.parametrize("source", ["generate", "list"])
def test_source_with_several_replicas_keeps_its_order(gale, redis, source):
    count = 20_000
    spout: Json = {"generate": {"count": count}}
    if source == "list":
        redis.client.lpush("in", *(json.dumps({"seq": n}) for n in range(count)))
        spout = {"redis": {"url": redis.url, "list": "in"}, "decode": {"format": "json", "fields": ["seq"]}}
    sink = {"url": redis.url, "command": "hset", "key": "seq % 7", "fields": {"seq": "seq"}}
    journal = {"url": redis.url, "command": "rpush", "key": "'journal'", "value": "seq"}
    bolts = {
        "write": build_bolt("read", replicas=2, redis=sink),
        "journal": build_bolt("read", redis=journal),
    }
    spouts = {"read": spout | {"replicas": 3}, "endless": {"generate": {"rate": 1}}}
    gale.run_until({"spouts": spouts, "bolts": bolts}, lambda: redis.client.llen("journal") == count)
    assert [int(redis.client.hget(n % 7, "seq")) for n in range(count - 7, count)] == list(
        range(count - 7, count)
    )


def test_values_that_the_sink_converts_to_one_key_keep_their_order(gale, postgres):
    postgres.execute_sql("CREATE TABLE daily (day date PRIMARY KEY, hour int)")
    (gale.directory / "hours").write_text("".join(json.dumps({"t": 3600 * n}) + "\n" for n in range(240)))
    spout = {
        "file": {"path": "hours"},
        "decode": {"format": "json", "fields": ["t"]},
        "eventTime": {"field": "t", "format": "unix"},
    }
    columns = {"day": "window_start", "hour": "window_start.getHours()"}
    bolts = {
        "hourly": build_bolt("read", aggregate={"window": {"length": "1h"}, "compute": {"n1": "count()"}}),
        "write": build_bolt(
            "hourly",
            replicas=4,
            postgres={"url": postgres.url, "table": "daily", "key": ["day"], "columns": columns},
        ),
    }
    assert gale.run_to_completion({"spouts": {"read": spout}, "bolts": bolts}) == 0
    assert postgres.execute_sql("SELECT hour FROM daily") == [(23,)] * 10
