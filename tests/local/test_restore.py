"""Backups, clones and savepoints, and how a run treats the state of an earlier run."""

import json
import shutil
from collections import Counter

from harness import build_bolt, build_file_sink, build_log_spec, wait_until
from harness.servers import Minio

COUNT_BOLT = build_bolt(
    "read", aggregate={"by": ["k"], "compute": {"count": "count()", "ids": "countDistinct(id)"}}
)


def append_ids(gale, ids):
    gale.append_records({"id": n, "k": n % 2} for n in ids)


def count_ids(gale, directory="out"):
    return Counter(row["id"] for row in gale.read_published_rows(directory))


def read_totals(gale, directory="totals"):
    return {row["k"]: row["count"] for row in gale.read_published_rows(directory)}


def test_restored_backup_duplicates_only_later_records_and_loses_none(gale, redis, postgres):
    postgres.execute_sql("CREATE TABLE events (id int, k int)")
    push = {"url": redis.url, "command": "rpush", "key": "'ids'", "value": "id"}
    table = {"url": postgres.url, "table": "events"}
    spec = build_log_spec(
        ["id", "k"],
        out=build_file_sink("read"),
        push=build_bolt("read", redis=push),
        table=build_bolt("read", postgres=table),
    )
    state, backup = gale.directory / ".gale", gale.directory / "backup"
    for step in range(4):
        if step == 1:
            shutil.copytree(state, backup)
        elif step == 3:
            shutil.rmtree(state)
            shutil.copytree(backup, state)
        append_ids(gale, range(10 * step, 10 * step + 10))
        gale.run_until(spec, lambda step=step: 10 * step + 9 in count_ids(gale))
    expected = Counter(range(40)) + Counter(range(10, 30))
    assert count_ids(gale) == Counter(map(int, redis.client.lrange("ids", 0, -1))) == expected
    assert Counter(n for (n,) in postgres.execute_sql("SELECT id FROM events")) == expected


def test_clone_does_not_affect_production_rows_even_with_unpublished_output(gale, postgres):
    def build_spec(table):
        return build_log_spec(
            ["id"],
            out=build_file_sink("read", table),
            table=build_bolt("read", postgres={"url": postgres.url, "table": table}),
        )

    # The table is missing, so the first rows stay in the checkpoint.
    append_ids(gale, range(5))
    process = gale.start(build_spec("production"))
    wait_until("a checkpoint", lambda: len(gale.read_published_rows("production")) == 5)
    gale.kill(process)
    shutil.copytree(gale.directory / ".gale/job", gale.directory / "clone")
    postgres.execute_sql("CREATE TABLE production (id int); CREATE TABLE staging (id int)")
    append_ids(gale, range(5, 10))
    for table, state in ("staging", "clone"), ("production", ".gale/job"):
        gale.run_until(build_spec(table), lambda table=table: 9 in count_ids(gale, table), f"--state={state}")
        assert postgres.execute_sql(f"SELECT id FROM {table} ORDER BY id") == [(n,) for n in range(10)]


def test_savepoints_of_a_busy_topology_each_restore_to_exact_totals(gale):
    def build_spec(rate, output):
        total = {"by": ["k"], "compute": {"count": "count()"}}
        bolts = {
            "label": build_bolt("numbers", map={"set": {"k": "seq % 500 + 0 / (seq % 1000)"}}),
            "count": build_bolt("label", aggregate=total),
            "totals": build_file_sink("count", output),
        }
        return {
            "state": {"interval": "10ms"},
            "spouts": {"numbers": {"generate": {"count": 200_000, "rate": rate}}},
            "bolts": bolts,
        }

    process = gale.start(build_spec(2000, "totals"), "--workers=2")
    for index in range(3):
        previous_count = len(gale.read_published_rows("totals"))
        wait_until(
            "progress",
            lambda previous_count=previous_count: (
                len(gale.read_published_rows("totals")) > previous_count + 500
            ),  # type: ignore[misc]
        )
        gale.run_command("savepoint", "job", "--state=.gale/job", f"--to=savepoint-{index}")
    assert "choose an empty one" in gale.run_command("savepoint", "--to=savepoint-0", exit_code=1).stderr
    gale.stop(process)
    for index in range(3):
        # Savepoint 0 replaces the state that it was taken from; the others use new directories.
        state = ".gale/job" if index == 0 else f"state-{index}"
        assert (
            gale.run_to_completion(
                build_spec(None, f"totals-{index}"), f"--restore-from=savepoint-{index}", f"--state={state}"
            )
            == 3
        )
        assert read_totals(gale, f"totals-{index}") == {k: 400 if k else 200 for k in range(500)}
        assert "200 dead letters" in gale.read_log()


def test_each_savepoint_is_restored_once_also_from_an_object_store(gale, tmp_path):
    spec = build_log_spec(["id", "k"], count=COUNT_BOLT, totals=build_file_sink("count", "totals"))
    with Minio(tmp_path / "minio") as minio:
        gale.environment |= minio.environment
        append_ids(gale, range(4))
        gale.run_until(spec, lambda: read_totals(gale) == {0: 2, 1: 2})
        gale.run_command("savepoint", "job", "--to=s3://state/first")
        append_ids(gale, range(4, 6))
        gale.run_until(spec, lambda: read_totals(gale) == {0: 3, 1: 3})
        spec["state"]["restoreFrom"] = "s3://state/first"
        for last_id, message in (7, "restoring checkpoint"), (9, "resuming from checkpoint"):
            append_ids(gale, [last_id - 1, last_id])
            gale.run_until(spec, lambda n=last_id // 2 + 1: read_totals(gale) == {0: n, 1: n})
            assert message in gale.read_log()
        spec["state"]["restoreFrom"] += "#2"
        append_ids(gale, [10, 11])
        gale.run_until(spec, lambda: read_totals(gale) == {0: 6, 1: 6})
        assert "restoring checkpoint" in gale.read_log()
        spec["state"]["restoreFrom"] = "s3://state/missing"
        assert (
            gale.run_to_completion(spec) == 1
            and "there is no savepoint at s3://state/missing" in gale.read_log()
        )


def test_state_list_shows_positions_and_dump_shows_results(gale):
    append_ids(gale, [0, 1, 2, 2])
    spec = build_log_spec(["id", "k"], count=COUNT_BOLT, totals=build_file_sink("count", "totals"))
    gale.run_until(spec, lambda: read_totals(gale) == {0: 3, 1: 1})
    listing = gale.run_command("state", "list").stdout
    assert f"in/log: byte {(gale.directory / 'in/log').stat().st_size}" in listing
    assert "aggregate by [k] of [count: count, ids: countDistinct]" in listing
    lines = gale.run_command("state", "dump", "count", "--state=.gale/job").stdout.splitlines()
    assert sorted(map(json.loads, lines), key=str) == [
        {"key": {"k": 0}, "value": {"count": 3, "ids": 2}},
        {"key": {"k": 1}, "value": {"count": 1, "ids": 1}},
    ]
    assert "did you mean `count`?" in gale.run_command("state", "dump", "cuont", exit_code=2).stderr
    assert "is not a directory" in gale.run_command("state", "list", "--state=missing", exit_code=2).stderr


def test_data_files_without_manifests_are_an_error_and_are_kept(gale):
    # The state of only a part of these ids may fit in the manifest, and have no data file.
    append_ids(gale, range(20_000))
    spec = build_log_spec(["id", "k"], count=COUNT_BOLT, totals=build_file_sink("count", "totals"))
    gale.run_until(spec, lambda: read_totals(gale) == {0: 10_000, 1: 10_000})
    data_files = set(gale.directory.glob(".gale/job/data/*"))
    assert data_files
    shutil.rmtree(gale.directory / ".gale/job/manifests")
    assert gale.run_to_completion(spec) == 1 and "but no manifests" in gale.read_log()
    assert set(gale.directory.glob(".gale/job/data/*")) == data_files


def test_finished_run_restarts_from_empty_state_and_repeats_increments_only_with_fresh(gale, redis):
    def build_spec(command):
        sink = {"url": redis.url, "command": command, "key": f"'{command}'", "value": "1"}
        return {
            "spouts": {"numbers": {"generate": {"count": 3}}},
            "bolts": {"write": build_bolt("numbers", redis=sink)},
        }

    assert gale.run_to_completion(build_spec("incrby")) == 0
    assert gale.run_to_completion(build_spec("incrby")) == 2 and "give `--fresh`" in gale.read_log()
    assert redis.client.get("incrby") == "3"
    assert gale.run_to_completion(build_spec("incrby"), "--fresh") == 0 and redis.client.get("incrby") == "6"
    assert gale.run_to_completion(build_spec("set")) == 0 and "has finished; starting over" in gale.read_log()


def test_a_stop_that_leaves_output_unpublished_fails_and_the_next_run_publishes_it(gale):
    append_ids(gale, range(3))
    (gale.directory / "blocked").touch()
    spec = build_log_spec(["id"], out=build_file_sink("read"), late=build_file_sink("read", "blocked"))
    process = gale.start(spec)
    wait_until("a checkpoint of all ids", lambda: len(gale.read_published_rows()) == 3)
    process.terminate()
    assert process.wait(timeout=60) == 1 and "unpublished output of `late`" in gale.read_log()
    (gale.directory / "blocked").unlink()
    gale.run_until(spec, lambda: count_ids(gale, "blocked") == Counter(range(3)))


def test_restoring_a_savepoint_with_consumed_input_leaves_the_state_unchanged(gale, redis):
    spout = {"redis": {"url": redis.url, "list": "in"}, "decode": {"format": "json", "fields": ["id", "k"]}}
    spec = {
        "spouts": {"read": spout},
        "bolts": {"count": COUNT_BOLT, "totals": build_file_sink("count", "totals")},
    }
    for total in 1, 2, 3:
        if total == 2:
            gale.run_command("savepoint", "--to=savepoint")
        elif total == 3:
            assert (
                gale.run_to_completion(spec, "--restore-from=savepoint") == 1
                and "has consumed 1 records" in gale.read_log()
            )
        redis.client.lpush("in", json.dumps({"id": total, "k": 0}))
        gale.run_until(spec, lambda total=total: read_totals(gale) == {0: total})


def test_a_new_savepoint_in_the_same_directory_is_restored_too(gale):
    spec = build_log_spec(["id", "k"], out=build_file_sink("read"))
    for last_id in 1, 3:
        append_ids(gale, [last_id - 1])
        gale.run_until(spec, lambda n=last_id - 1: n in count_ids(gale))
        gale.run_command("savepoint", "--to=savepoint")
        append_ids(gale, [last_id])
        gale.run_until(spec, lambda n=last_id: n in count_ids(gale))
        gale.run_until(spec, lambda n=last_id: count_ids(gale)[n] == 2, "--restore-from=savepoint")
        shutil.rmtree(gale.directory / "savepoint")
    (gale.directory / "savepoint").mkdir()
    assert (
        gale.run_to_completion(spec, "--restore-from=savepoint") == 2
        and "there is no savepoint" in gale.read_log()
    )
