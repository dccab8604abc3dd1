"""Redis and PostgreSQL servers that lose what they have acknowledged. Kafka's are in `test_kafka.py`."""

import re
import shutil
import subprocess

import pytest

from harness import build_bolt, build_file_sink, build_log_spec, wait_until
from harness.servers import Postgres, Redis


def read_lines(gale):
    return [row["line"] for row in gale.read_published_rows()]


def build_redis_spec(redis, on_data_loss=None, **source):
    spout = {"redis": {"url": redis.url, **source}, "onDataLoss": on_data_loss}
    return {
        "state": {"interval": "50ms"},
        "spouts": {"read": spout},
        # The order of the rows is defined only with a single sink task.
        "bolts": {"out": build_file_sink("read") | {"replicas": 1}},
    }


def assert_fails_with_data_loss(gale, spec, expected_message):
    """Runs `spec` twice, to check that the first failure leaves the data loss detectable."""
    for _ in range(2):
        assert (
            gale.run_to_completion(spec) == 1
            and "data loss: " in gale.read_log()
            and expected_message in gale.read_log()
        )


@pytest.fixture
def volatile_redis(tmp_path):
    """Yields a Redis server that retains only the last `SAVE` snapshot across a restart."""
    with Redis(tmp_path / "lossy") as server:
        yield server


def restart_server(server):
    server.kill()
    server.start()


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_redis_sink_fails_on_lost_writes_unless_on_data_loss_is_continue(gale, volatile_redis, has_snapshot):
    client, sink = (
        volatile_redis.client,
        {"url": volatile_redis.url, "command": "incrby", "key": "'sum'", "value": "n"},
    )
    spec = build_log_spec(["n"], add=build_bolt("read", redis=sink, replicas=1), out=build_file_sink("read"))
    gale.append_records([{"n": 1}])
    process = gale.start(spec)
    wait_until("the first write", lambda: client.get("sum") == "1")
    if has_snapshot:
        client.save()
    gale.append_records([{"n": 10}])
    wait_until("the second write", lambda: client.get("sum") == "11")
    wait_until(
        "its acknowledgement", lambda: re.search(r" 0 +redis bolt", gale.run_command("state", "list").stdout)
    )
    restart_server(volatile_redis)
    gale.append_records([{"n": 100}])
    assert process.wait(timeout=60) == 1 and "no longer has writes that it acknowledged" in gale.read_log()
    assert_fails_with_data_loss(gale, spec, "spec.bolts.add")
    spec["bolts"]["add"]["onDataLoss"] = "continue"
    gale.run_until(spec, lambda: client.get("sum") == str(100 + has_snapshot))
    assert "continuing" in gale.read_log()


def test_idle_sink_detects_data_loss(gale, redis):
    sink = {"url": redis.url, "command": "set", "key": "'last'", "value": "n"}
    gale.append_records([{"n": 1}])
    process = gale.start(build_log_spec(["n"], write=build_bolt("read", redis=sink)))
    wait_until("the write", lambda: redis.client.get("last"))
    redis.client.flushall()
    assert process.wait(timeout=60) == 1 and "data loss: " in gale.read_log()


def test_postgres_sink_fails_when_the_server_is_restored_from_an_older_backup(gale):
    with Postgres() as postgres:
        gale.environment |= postgres.environment
        postgres.execute_sql("CREATE TABLE events (n int)")
        spec = build_log_spec(
            ["n"], table=build_bolt("read", postgres={"url": postgres.url, "table": "events"})
        )
        data, backup = postgres.directory / "data", postgres.directory / "backup"
        for n in 1, 2:
            gale.append_records([{"n": n}])
            gale.run_until(spec, lambda n=n: len(postgres.execute_sql("TABLE events")) == n)
            postgres.kill()
            if n == 1:
                subprocess.run(["cp", "-a", data, backup], check=True)
            else:
                shutil.rmtree(data)
                backup.rename(data)
            postgres.start()
        gale.append_records([{"n": 3}])
        assert_fails_with_data_loss(gale, spec, "no longer has rows that it committed to public.events")
        spec["bolts"]["table"]["onDataLoss"] = "continue"
        gale.run_until(spec, lambda: postgres.execute_sql("TABLE events") == [(1,), (3,)])


def test_changing_the_server_of_a_sink_is_not_data_loss(gale, redis, volatile_redis):
    for n, server in enumerate([redis, volatile_redis]):
        sink = {"url": server.url, "command": "rpush", "key": "'out'", "value": "n"}
        gale.append_records([{"n": n}])
        spec = build_log_spec(["n"], push=build_bolt("read", redis=sink))
        gale.run_until(spec, lambda server=server, n=n: server.client.lrange("out", 0, -1) == [str(n)])


def test_old_markers_are_pruned_and_restoring_an_older_backup_is_not_data_loss(gale, redis, postgres):
    postgres.execute_sql("CREATE TABLE events (n int)")
    push = {"url": redis.url, "command": "rpush", "key": "'out'", "value": "n"}
    spec = build_log_spec(
        ["n"],
        push=build_bolt("read", redis=push, replicas=1),
        table=build_bolt("read", postgres={"url": postgres.url, "table": "events"}, replicas=1),
    )

    def write_record(n, *arguments):
        gale.append_records([{"n": n}])
        gale.run_until(spec, lambda: (n,) in postgres.execute_sql("TABLE events"), *arguments)

    write_record(1)
    shutil.copytree(gale.directory / ".gale/job", gale.directory / "backup")
    [key] = redis.client.keys("gale:marks:*")
    [(field, marker)] = redis.client.hgetall(key).items()
    redis.client.hset(key, field, marker.rsplit(" ", 1)[0] + " 1")
    postgres.execute_sql("UPDATE gale_marks SET time = '2000-01-01'")
    gale.append_records([{"n": 2}])

    # Each sink prunes after its first write, and a stop does not wait for that.
    def has_pruned():
        origins = postgres.execute_sql("SELECT origin FROM gale_marks")
        return (-1,) in origins and field not in redis.client.hkeys(key)

    gale.run_until(spec, has_pruned)
    assert redis.client.hlen(key) == 2
    assert postgres.execute_sql("SELECT origin FROM gale_marks ORDER BY 1") == [(-1,), (0,)]
    write_record(3, "--state=backup")
    assert redis.client.lrange("out", 0, -1) == ["1", "2", "2", "3"]


def add_entries(redis, *values, first_id=None):
    for offset, value in enumerate(values):
        redis.client.xadd("in", {"record": value}, f"{first_id + offset}-0" if first_id else "*")


@pytest.mark.parametrize(
    ("change", "expected_message", "remaining"),
    [
        ("trim", "2 entries after 2-0 were trimmed", ["e"]),
        ("replace by a shorter one", "it is not the stream that was read", ["x"]),
        ("replace by a longer one", "it is not the stream that was read", ["x", "y", "z"]),
        ("replace by a later one", "it is not the stream that was read", ["x"]),
    ],
)
def test_lost_stream_entries_fail_the_spout_unless_on_data_loss_is_continue(
    gale, redis, change, expected_message, remaining
):
    source = {"stream": "in", "field": "record"}
    add_entries(redis, "a", "b", first_id=1)
    gale.run_until(build_redis_spec(redis, **source), lambda: len(read_lines(gale)) == 2)
    if change == "trim":
        add_entries(redis, "c", "d", "e", first_id=3)
        redis.client.xtrim("in", 1, approximate=False)
    else:
        redis.client.delete("in")
        add_entries(redis, *remaining, first_id=None if "later" in change else 1)
    assert_fails_with_data_loss(gale, build_redis_spec(redis, **source), expected_message)
    gale.run_until(
        build_redis_spec(redis, "continue", **source), lambda: read_lines(gale) == ["a", "b", *remaining]
    )


def test_trimming_consumed_entries_or_deleting_single_entries_is_not_data_loss(gale, redis):
    spec, expected = build_redis_spec(redis, stream="in", field="record"), []
    add_entries(redis, "trimmed before the first run", first_id=1)
    redis.client.xtrim("in", 0, approximate=False)
    for first_id in 10, 20, 30, 40:
        add_entries(redis, "a", "b", "c", first_id=first_id)
        if first_id == 20:
            redis.client.xdel("in", "21-0")
        expected += ["a", "c"] if first_id == 20 else ["a", "b", "c"]
        gale.run_until(spec, lambda expected=expected: read_lines(gale) == expected)
        if first_id == 10:
            redis.client.xdel("in", "12-0")
        else:
            redis.client.xtrim("in", 0, approximate=False)


@pytest.mark.parametrize(
    ("has_snapshot", "expected_message"),
    [(False, "does not have the journal"), (True, "has lost its latest writes")],
)
def test_lost_list_journal_fails_the_spout_unless_on_data_loss_is_continue(
    gale, volatile_redis, has_snapshot, expected_message
):
    spec = build_redis_spec(volatile_redis, list="in")
    process = gale.start(spec)
    for record in "a", "b":
        volatile_redis.client.lpush("in", record)
        wait_until("the record", lambda record=record: record in read_lines(gale))  # type: ignore[misc]
        if record == "a" and has_snapshot:
            volatile_redis.client.save()
    restart_server(volatile_redis)
    volatile_redis.client.lpush("in", "c", "d")
    assert process.wait(timeout=60) == 1
    assert_fails_with_data_loss(gale, spec, expected_message)
    gale.run_until(
        build_redis_spec(volatile_redis, "continue", list="in"), lambda: read_lines(gale) == [*"abcd"]
    )


def test_restoring_a_savepoint_whose_list_records_were_consumed_fails(gale, redis):
    spec = build_redis_spec(redis, list="in")
    for record in "a", "b":
        if record == "b":
            gale.run_command("savepoint", "--to=savepoint")
        redis.client.lpush("in", record)
        gale.run_until(spec, lambda record=record: record in read_lines(gale))
    assert (
        gale.run_to_completion(spec, "--restore-from=savepoint") == 1
        and "has consumed 1 records" in gale.read_log()
    )
