"""Behaviour that is specific to the HBase and PostgreSQL sinks, and lookups."""

import json
import re
import socket
import struct
import time
from datetime import UTC, datetime
from typing import Any

import pytest

from harness import build_bolt, build_file_sink, build_log_spec, wait_until
from harness.hbase import Gateway


def build_numbers_spec(count, rate=None, **kind):
    spout = {"replicas": 1, "generate": {"count": count, "rate": rate}}
    bolts = {"use": {"replicas": 1, "inputs": [{"from": "numbers"}], **kind}}
    bolts |= {"out": build_file_sink("use") | {"replicas": 1}} if "lookup" in kind else {}
    return {"state": {"interval": "50ms"}, "spouts": {"numbers": spout}, "bolts": bolts}


@pytest.mark.parametrize("mode", [{}, {"framed": True}, {"framed": True, "compact": True}], ids=str)
def test_hbase_cells_use_java_encodings_and_the_last_write_wins(gale, hbase, mode):
    values = {
        "long": "-seq",
        "double": "1.5",
        "yes": "true",
        "text": "'热'",
        "time": "timestamp(2)",
        "list": "[seq]",
    }
    columns = {f"f:{name}": value for name, value in values.items()} | {"f:none": "null", "f:": "b'\\xff'"}
    with Gateway(hbase.master, *(f"--{flag}" for flag in mode)) as gateway:
        table = hbase.create_table("f")
        sink = {"url": gateway.url, "table": table, "rowKey": "'row'", "columns": columns, **mode}
        assert gale.run_to_completion(build_numbers_spec(3, hbase=sink)) == 0
        assert {column: value for (_, column), value in hbase.read_cells(table).items()} == {
            "f:long": struct.pack(">q", -2),
            "f:double": struct.pack(">d", 1.5),
            "f:yes": b"\xff",
            "f:text": "热".encode(),
            "f:time": struct.pack(">q", 2000),
            "f:list": b"[2]",
            "f:": b"\xff",
        }
        # These rows exceed the size of one Thrift frame.
        assert (
            gale.run_to_completion(
                build_numbers_spec(
                    300, hbase=sink | {"rowKey": "seq", "columns": {"f:pad": f"'{'x' * 10_000}'"}}
                )
            )
            == 0
        )
        assert len(hbase.read_cells(table)) == 307


def test_hbase_call_stays_within_the_row_limit_of_the_region_server(gale, hbase):
    table = hbase.create_table("f")
    sink = {"url": hbase.url, "table": table, "rowKey": "seq", "columns": {"f:q": "seq"}}
    assert (
        gale.run_to_completion(build_numbers_spec(12_000, hbase=sink) | {"state": {"interval": "10s"}}) == 0
    )
    assert len(hbase.read_cells(table)) == 12_000


@pytest.mark.parametrize(
    ("first", "later", "encoding", "stored"),
    [(7, [8.0, 9.5, 10], ">q", [7, 8, 10]), (7.5, [8, 2**53 + 1, 9.5], ">d", [7.5, 8, 9.5])],
    ids=["long", "double"],
)
def test_an_hbase_column_keeps_one_encoding_across_tasks_and_runs(
    gale, hbase, first, later, encoding, stored
):
    sink = {"url": hbase.url, "table": hbase.create_table("f"), "rowKey": "id", "columns": {"f:n": "n"}}
    spec = build_log_spec(["id", "n"], store=build_bolt("read", replicas=4, hbase=sink))
    for first_id, values, row_count in (0, [first], 1), (1, later, 3):
        gale.append_records({"id": id, "n": n} for id, n in enumerate(values, first_id))
        gale.run_until(spec, lambda row_count=row_count: len(hbase.read_cells(sink["table"])) == row_count)
    assert [struct.unpack(encoding, cell)[0] for cell in hbase.read_cells(sink["table"]).values()] == stored
    [dead_letter] = gale.read_dead_letters()
    assert "the column `f:n` has each number as a" in dead_letter["reason"]


def test_integer_beyond_a_java_long_is_a_dead_letter_in_hbase(gale, hbase):
    sink = {"url": hbase.url, "table": hbase.create_table("f"), "rowKey": "id", "columns": {"f:n": "n"}}
    gale.append_records([{"id": 0, "n": 2**63 - 1}, {"id": 1, "n": 2**63}])
    spec = build_log_spec(["id", "n"], store=build_bolt("read", hbase=sink))
    gale.run_until(spec, lambda: hbase.read_cells(sink["table"]))
    assert list(hbase.read_cells(sink["table"]).values()) == [struct.pack(">q", 2**63 - 1)]
    [dead_letter] = gale.read_dead_letters()
    assert f"cannot hold {2**63}" in dead_letter["reason"] and "`decimal(…)`" in dead_letter["reason"]


def test_stale_batch_resent_to_hbase_does_not_overwrite_a_newer_value(gale, hbase):
    # The table is missing, so the first value stays in the checkpoint, of which `stale` is a copy.
    sink = {
        "url": hbase.url,
        "table": f"late_{gale.directory.name}",
        "rowKey": "'row'",
        "columns": {"f:n": "n"},
    }
    spec = build_log_spec(["n"], store=build_bolt("read", hbase=sink), out=build_file_sink("read"))
    gale.append_records([{"n": 1}])
    process = gale.start(spec)
    wait_until("a checkpoint", gale.read_published_rows)
    gale.kill(process)
    gale.run_command("savepoint", "--to=stale")
    hbase.create_table("f", sink["table"])
    gale.append_records([{"n": 2}])
    latest_cells = {(b"row", "f:n"): (2).to_bytes(8)}
    gale.run_until(spec, lambda: hbase.read_cells(sink["table"]) == latest_cells)

    def is_published():
        return re.search(r" 0 +hbase bolt", gale.run_command("state", "list", "--state=stale").stdout)

    gale.run_until(spec | {"suspended": True}, is_published, "--state=stale")
    assert hbase.read_cells(sink["table"]) == latest_cells


def test_row_key_too_long_for_the_hbase_region_lookup_is_a_dead_letter(gale, hbase):
    table = hbase.create_table("f")
    max_key_length = 32_751 - len(table)
    (gale.directory / "keys").write_text(f"{'x' * max_key_length}\n{'x' * (max_key_length + 1)}\n")
    sink = {"url": hbase.url, "table": table, "rowKey": "line", "columns": {"f:q": "1"}}
    bolts = {"store": {"inputs": [{"from": "keys"}], "hbase": sink}}
    assert gale.run_to_completion({"spouts": {"keys": {"file": {"path": "keys"}}}, "bolts": bolts}) == 3
    assert [len(row) for row, _ in hbase.read_cells(table)] == [max_key_length]


def test_wrong_hbase_table_family_or_transport_is_logged_with_the_cause(gale, hbase):
    sink = {"url": hbase.url, "table": hbase.create_table("f"), "rowKey": "seq", "columns": {"f:q": "seq"}}
    invalid_settings: Any
    for invalid_settings, expected_message in [
        ({"table": "missing"}, "HBase has no table missing"),
        ({"columns": {"g:q": "seq"}}, "family g does not exist"),
        ({"framed": True}, "do `framed` and `compact` match"),
    ]:
        process = gale.start(build_numbers_spec(None, 1, hbase=sink | invalid_settings), "--fresh")
        gale.wait_for_log(expected_message)
        gale.kill(process)


def test_postgres_upserts_the_last_row_of_each_key_with_the_column_types(gale, postgres):
    postgres.execute_sql("""CREATE TABLE "Odd; name" (k int PRIMARY KEY, "a""b" text, errorrate numeric(4, 1),
        at timestamptz, raw bytea, tags int[], extra jsonb, kept text DEFAULT 'own')""")
    columns = {"k": "seq % 2", 'a"b': json.dumps("'); DROP TABLE x; -- \\ 热"), "errorRate": "seq / 4.0"}
    columns |= {"at": "timestamp(seq)", "raw": r"b'\xff\x00'", "tags": "[seq]", "extra": "{'a': null}"}
    sink = {
        "url": postgres.url + "?sslmode=verify-full",
        "table": '"Odd; name"',
        "key": ["k"],
        "columns": columns,
    }
    assert gale.run_to_completion(build_numbers_spec(10, postgres=sink)) == 0
    rows = postgres.execute_sql('SELECT * FROM "Odd; name" ORDER BY k')
    assert [(row[0], float(row[2]), row[5]) for row in rows] == [(0, 2.0, [8]), (1, 2.3, [9])]
    expected = ("'); DROP TABLE x; -- \\ 热", datetime.fromtimestamp(9, UTC), b"\xff\0", {"a": None}, "own")
    assert tuple(rows[1][column] for column in (1, 3, 4, 6, 7)) == expected


def test_next_postgres_host_is_tried_after_a_connect_timeout(gale, postgres):
    postgres.execute_sql("CREATE TABLE results (seq int)")
    # A listener with a full backlog does not respond to connection attempts.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as unresponsive_listener,
        socket.create_connection(unresponsive_listener.getsockname()),
    ):
        url = (
            postgres.url.replace("@", f"@127.0.0.1:{unresponsive_listener.getsockname()[1]},")
            + "?connect_timeout=1"
        )
        assert gale.run_to_completion(build_numbers_spec(1, postgres={"url": url, "table": "results"})) == 0
    assert postgres.execute_sql("SELECT seq FROM results") == [(0,)]


def test_next_postgres_host_is_tried_after_a_handshake_timeout(gale, postgres):
    postgres.execute_sql("CREATE TABLE results (seq int)")
    with socket.create_server(("127.0.0.1", 0)) as frozen_listener:
        url = (
            postgres.url.replace("@", f"@127.0.0.1:{frozen_listener.getsockname()[1]},")
            + "?connect_timeout=1"
        )
        assert gale.run_to_completion(build_numbers_spec(1, postgres={"url": url, "table": "results"})) == 0
    assert postgres.execute_sql("SELECT seq FROM results") == [(0,)]


def test_row_rejected_by_a_trigger_is_a_dead_letter_unless_the_error_is_retryable(gale, postgres):
    postgres.execute_sql("""CREATE TABLE results (seq int); CREATE SEQUENCE tries;
        CREATE FUNCTION validate_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF new.seq = 1 THEN RAISE 'no'; END IF;
            IF new.seq = 2 THEN RAISE check_violation; END IF;
            IF new.seq = 3 THEN RAISE 'no' USING ERRCODE = 'U0001'; END IF;
            IF new.seq = 4 AND nextval('tries') < 4 THEN RAISE serialization_failure; END IF;
            RETURN new;
        END $$;
        CREATE TRIGGER validate_row BEFORE INSERT ON results FOR EACH ROW EXECUTE FUNCTION validate_row()""")
    assert (
        gale.run_to_completion(build_numbers_spec(5, postgres={"url": postgres.url, "table": "results"})) == 3
    )
    assert postgres.execute_sql("SELECT seq FROM results ORDER BY 1") == [(0,), (4,)]


@pytest.mark.parametrize(
    ("column", "valid_value", "invalid_value"),
    [
        ("ltree", "a.b", "a..b"),
        ("tsvector", "a", "'a"),
        ("hstore", "a=>b", "a=>"),
        ("regclass", "pg_class", "missing"),
        ("text CHECK (value::ltree IS NOT NULL)", "a.b", "a..b"),
        ("text", "allowed", "forbidden"),
    ],
)
def test_row_rejected_by_postgres_is_a_dead_letter_for_any_error_code(
    gale, postgres, column, valid_value, invalid_value
):
    postgres.execute_sql(f"""CREATE EXTENSION ltree; CREATE EXTENSION hstore;
        CREATE TABLE results (value {column});
        DROP ROLE IF EXISTS writer; CREATE ROLE writer; GRANT ALL ON SCHEMA public TO writer;
        GRANT ALL ON results TO writer; ALTER TABLE results ENABLE ROW LEVEL SECURITY;
        CREATE POLICY allowed ON results WITH CHECK (value::text <> 'forbidden')""")
    columns = {"value": f"seq == 1 ? {json.dumps(invalid_value)} : {json.dumps(valid_value)}"}
    sink = {"url": f"{postgres.url}?options=-crole%3Dwriter", "table": "results", "columns": columns}
    assert gale.run_to_completion(build_numbers_spec(3, postgres=sink)) == 3
    assert len(postgres.execute_sql("TABLE results")) == 2 and len(gale.read_dead_letters()) == 1


def test_trigger_that_references_a_missing_table_is_an_outage(gale, postgres):
    postgres.execute_sql("""CREATE TABLE results (seq int);
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN INSERT INTO log VALUES (1); RETURN new; END $$;
        CREATE TRIGGER audit BEFORE INSERT ON results FOR EACH ROW EXECUTE FUNCTION audit()""")
    process = gale.start(build_numbers_spec(3, postgres={"url": postgres.url, "table": "results"}))
    gale.wait_for_log('relation "log" does not exist')
    postgres.execute_sql("CREATE TABLE log (n int)")
    assert process.wait(timeout=60) == 0 and len(postgres.execute_sql("TABLE results")) == 3


@pytest.mark.parametrize(
    ("window", "event_zone", "days"),
    [
        ({"timeZone": "Asia/Shanghai"}, None, ["2017-08-22"]),
        ({}, "America/New_York", ["2017-08-21"]),
        ({"length": "1h"}, "Asia/Shanghai", ["2017-08-22"]),
        (None, "Asia/Shanghai", ["2017-08-22"]),
        (None, None, []),
    ],
)
def test_timestamp_in_a_date_column_is_its_local_date_or_a_bad_tuple(
    gale, postgres, window, event_zone, days
):
    postgres.execute_sql("CREATE DOMAIN day AS date; CREATE TABLE days (day day, list date[])")
    spout = {
        "generate": {"count": 1, "records": ["2017-08-22T01:00:00+08:00"]},
        "eventTime": {"field": "line", "timeZone": event_zone},
    }
    daily = (
        {"map": {"set": {"window_start": "timestamp(line)"}}}
        if window is None
        else {"aggregate": {"window": {"length": "1d", **window}, "compute": {"count": "count()"}}}
    )
    sink = {
        "url": postgres.url,
        "table": "days",
        "columns": {"day": "window_start", "list": "[window_start]"},
    }
    bolts = {"daily": build_bolt("read", **daily), "table": build_bolt("daily", postgres=sink)}
    assert gale.run_to_completion({"spouts": {"read": spout}, "bolts": bolts}) == (0 if days else 3)
    assert postgres.execute_sql("SELECT day::text, list[1]::text FROM days") == [(day, day) for day in days]


def test_integer_column_accepts_an_integral_double(gale, postgres):
    postgres.execute_sql("CREATE TABLE results (half int, halves bigint[], shown text)")
    columns = {"half": "seq / 2.0", "halves": "[seq / 2.0]", "shown": "seq / 2.0"}
    assert (
        gale.run_to_completion(
            build_numbers_spec(3, postgres={"url": postgres.url, "table": "results", "columns": columns})
        )
        == 3
    )
    assert postgres.execute_sql("SELECT * FROM results ORDER BY 1") == [(0, [0], "0.0"), (1, [1], "1.0")]


def test_list_of_bytes_is_written_as_a_bytea_array(gale, postgres):
    postgres.execute_sql("CREATE TABLE results (parts bytea[])")
    sink = {"url": postgres.url, "table": "results", "columns": {"parts": r"[b'\xff\x00', b'a']"}}
    assert gale.run_to_completion(build_numbers_spec(1, postgres=sink)) == 0
    assert postgres.execute_sql("SELECT parts FROM results") == [([b"\xff\0", b"a"],)]


def test_wrong_postgres_password_table_column_or_key_is_logged_and_loses_no_rows(gale, postgres):
    postgres.execute_sql("CREATE TABLE results (seq int, other int)")
    sink = {"url": postgres.url, "table": "results"}
    invalid_settings: Any
    for invalid_settings, environment, expected_message in [
        ({}, {"PASSWORD": "hunter2"}, "password authentication failed"),
        ({}, {"SSL_CERT_FILE": "/dev/null"}, "sslmode=disable"),
        ({"table": "missing"}, {}, 'relation "missing" does not exist'),
        ({"columns": {"otehr": "seq"}}, {}, "no column `otehr`; did you mean `other`?"),
        ({"key": ["seq"]}, {}, "no unique or exclusion constraint"),
    ]:
        gale.environment |= postgres.environment | environment
        process = gale.start(build_numbers_spec(5, postgres=sink | invalid_settings))
        gale.wait_for_log(expected_message)
        assert "hunter2" not in gale.read_log()
        gale.kill(process)
    assert gale.run_to_completion(build_numbers_spec(5, postgres=sink)) == 0
    assert postgres.execute_sql("SELECT seq FROM results ORDER BY 1") == [(n,) for n in range(5)]


def test_a_lookup_in_redis_finds_strings_and_hashes_and_keeps_the_order(gale, redis):
    redis.client.set("k0", "热")
    redis.client.hset("k1", mapping={"a": "b"})
    redis.client.rpush("k3", "a list")
    lookup = {"redis": {"url": redis.url, "key": "'k' + string(seq % 4)"}, "into": "found"}
    assert gale.run_to_completion(build_numbers_spec(20_000, lookup=lookup)) == 3
    found = ["热", {"a": "b"}, None]
    assert gale.read_published_rows() == [
        {"seq": n, "found": found[n % 4]} for n in range(20_000) if n % 4 < 3
    ]
    assert {dead_letter["reason"] for dead_letter in gale.read_dead_letters()} == {
        "the key is neither a string nor a hash"
    }
    # Each batch queries each distinct key once.
    assert redis.client.info("commandstats")["cmdstat_type"]["calls"] < 2000


@pytest.mark.parametrize(
    ("missing", "expected_seqs", "dead_letter_count"),
    [("keep", [0, 1], 2), ("drop", [0], 2), ("error", [0], 3)],
)
def test_postgres_lookup_with_an_ambiguous_or_mistyped_key_is_a_dead_letter(
    gale, postgres, missing, expected_seqs, dead_letter_count
):
    postgres.execute_sql(
        "CREATE TABLE users (id int, name text); INSERT INTO users VALUES (0, '热'), (2, 'a'), (2, 'b')"
    )
    source = {"url": postgres.url, "table": "users", "key": {"id": "seq == 3 ? 'x' : seq"}}
    assert (
        gale.run_to_completion(
            build_numbers_spec(4, lookup={"postgres": source, "into": "user", "missing": missing})
        )
        == 3
    )
    assert gale.read_published_rows() == [
        {"seq": n, "user": [{"id": 0, "name": "热"}, None][n]} for n in expected_seqs
    ]
    assert len(gale.read_dead_letters()) == dead_letter_count


def test_cached_lookup_result_is_used_until_its_ttl_expires(gale, redis):
    redis.client.set("key", "old")
    lookup = {"redis": {"url": redis.url, "key": "'key'"}, "into": "found", "cache": {"ttl": "1s"}}
    gale.start(build_numbers_spec(None, 500, lookup=lookup))
    start_time = time.monotonic()
    wait_until("output", gale.read_published_rows)
    redis.client.set("key", "new")
    wait_until("the new value", lambda: gale.read_published_rows()[-1]["found"] == "new")
    assert redis.client.info("commandstats")["cmdstat_type"]["calls"] <= time.monotonic() - start_time + 1


def test_a_lookup_is_exact_through_kills_and_an_outage_and_windows_wait_for_it(gale, redis):
    redis.client.set("key", "1")
    lookup = {"redis": {"url": redis.url, "key": "'key'"}, "into": "one"}
    windows = {"window": {"length": "10s"}, "compute": {"sum": "sum(int(one))"}}
    spec = build_log_spec(
        ["seq"],
        find=build_bolt("read", lookup=lookup),
        add=build_bolt("find", aggregate=windows),
        out=build_file_sink("add"),
    )
    spec["spouts"]["read"]["eventTime"] = {"field": "seq", "format": "unix", "lag": "1ms"}

    def append_numbers(start, end):
        gale.append_records({"seq": number} for number in range(start, end))

    append_numbers(0, 1000)
    process = gale.start(spec, "--workers=2")
    wait_until("output", gale.read_published_rows)
    append_numbers(1000, 2000)
    gale.kill_one_worker(process)
    redis.kill()
    # These records are certain to meet the outage. The last two close the window that ends at 3000.
    append_numbers(2000, 3002)
    gale.wait_for_log("Connection refused")
    redis.start()
    wait_until("all windows", lambda: len(gale.read_published_rows()) >= 300)
    gale.stop(process)
    assert [row["sum"] for row in gale.read_published_rows()] == [10] * 300


@pytest.mark.parametrize("kind", ["postgres", "hbase"])
def test_rows_staged_with_a_misspelt_column_are_dead_letters_after_the_fix(gale, postgres, hbase, kind):
    postgres.execute_sql('CREATE TABLE results ("f:seq" int)')
    table = {"url": hbase.url, "table": hbase.create_table("f"), "rowKey": "seq"}
    sink = table if kind == "hbase" else {"url": postgres.url, "table": "results"}

    def build_spec(count, column):
        spec = build_numbers_spec(count, **{kind: sink | {"columns": {column: "seq"}}})
        # This sink publishes only checkpointed rows, so its output implies that `use` has staged them too.
        spec["bolts"]["probe"] = build_file_sink("numbers")
        return spec

    process = gale.start(build_spec(3, "g:seq"))
    wait_until("a checkpoint of the rows", lambda: len(gale.read_published_rows()) == 3)
    gale.kill(process)
    assert gale.run_to_completion(build_spec(5, "f:seq")) == 3
    written = len(hbase.read_cells(table["table"])) + len(postgres.execute_sql("SELECT * FROM results"))
    assert (len(gale.read_dead_letters()), written) == (3, 2)
