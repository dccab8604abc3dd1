"""Redis behind Sentinel, and Redis Cluster, through failovers and slot migrations."""

import json
from typing import Any

import pytest
from redis.crc import key_slot

from harness import RUNS_ALL_TESTS, build_bolt, build_file_sink, build_log_spec, wait_until
from harness.redis_groups import RedisCluster, RedisSentinel
from harness.servers import find_free_port

COUNTER_COUNT = 200
# The hash tag is in a slot of a cluster's first master.
LIST = "records:{b}"


def build_counter_spec(url):
    """Counts the records of a list. The sink's keys are in many slots."""
    sink = {"url": url, "command": "incrby", "key": f"id % {COUNTER_COUNT}", "value": "1"}
    spout = {"redis": {"url": url, "list": LIST}, "decode": {"format": "json", "fields": ["id"]}}
    bolts = {"count": build_bolt("read", replicas=1, redis=sink)}
    return {"state": {"interval": "50ms"}, "spouts": {"read": spout}, "bolts": bolts}


def push_rounds(group, round_count):
    """Pushes `round_count` records for each counter."""
    group.client.lpush(LIST, *(json.dumps({"id": index}) for index in range(round_count * COUNTER_COUNT)))


def assert_counters_reach(group, process, expected):
    def read_counters():
        return {int(group.client.get(key) or 0) for key in range(COUNTER_COUNT)}

    wait_until("the counters", lambda: process.poll() is not None or min(read_counters()) >= expected)
    assert process.poll() is None and read_counters() == {expected}


def test_lookup_reports_an_unreachable_server_before_it_has_input(gale):
    url = f"redis+cluster://127.0.0.1:{find_free_port('127.0.0.1')}"
    lookup = build_bolt("read", lookup={"redis": {"url": url, "key": "id"}, "into": "name"})
    gale.start(build_log_spec(["id"], find=lookup))
    gale.wait_for_log("Connection refused")


FAILOVERS: dict[str, Any] = {
    "sentinel": (RedisSentinel, RedisSentinel.kill_master),
    "sentinel-manual": (RedisSentinel, RedisSentinel.request_failover),
    "cluster": (lambda path: RedisCluster(path, has_replica=True), RedisCluster.kill_master),
}


@pytest.mark.parametrize("failover", FAILOVERS if RUNS_ALL_TESTS else ["sentinel"])
def test_list_spout_and_sink_are_exact_through_a_failover(gale, failover):
    create_group, fail_over = FAILOVERS[failover]
    with create_group(gale.directory / "redis") as group:
        push_rounds(group, 300)
        assert group.nodes[0].client.wait(1, 30_000) == 1
        process = gale.start(build_counter_spec(group.url))
        wait_until("output", lambda: group.client.get(0))
        fail_over(group)
        assert_counters_reach(group, process, 300)
        push_rounds(group, 1)
        assert_counters_reach(group, process, 301)


def test_cluster_is_exact_through_migrations_and_detects_the_loss_of_one_master(gale, redis_cluster):
    cluster = redis_cluster
    process = gale.start(build_counter_spec(cluster.url))
    slots = {key_slot(str(key).encode()) for key in [*range(30), LIST]} | {0}
    slots = {slot for slot in slots if slot < 5000}
    for slot in slots:
        push_rounds(cluster, 5)
        wait_until("output", lambda: cluster.client.get(0))
        cluster.migrate_slot(slot, cluster.masters[0], cluster.masters[1])
    assert_counters_reach(cluster, process, 5 * len(slots))
    gale.stop(process)

    cluster.masters[2].client.flushall()
    assert gale.run_to_completion(build_counter_spec(cluster.url)) == 1
    assert "no longer has writes that it acknowledged" in gale.read_log()

    for key in range(COUNTER_COUNT):
        cluster.client.set(f"user:{key}", f"name {key}")
    cluster.client.xadd("stream", {"line": "1"})
    for key in range(2, COUNTER_COUNT + 1):
        cluster.client.xadd("stream", {"line": key})
    lookup = {"redis": {"url": cluster.url, "key": "'user:' + line"}, "into": "name"}
    spec = {
        "state": {"interval": "50ms"},
        "spouts": {"read": {"redis": {"url": cluster.url, "stream": "stream", "field": "line"}}},
        "bolts": {"find": build_bolt("read", lookup=lookup), "out": build_file_sink("find")},
    }
    gale.run_until(spec, lambda: len(gale.read_published_rows()) >= COUNTER_COUNT, "--state", "lookup")
    expected = {str(key): f"name {key}" for key in range(1, COUNTER_COUNT)} | {str(COUNTER_COUNT): None}
    assert {row["line"]: row["name"] for row in gale.read_published_rows()} == expected
