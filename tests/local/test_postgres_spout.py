"""The `postgres` spout, and the deletes that it sends to the `postgres`, `redis` and `hbase` sinks."""

import contextlib
import json
import os
import random
import threading
import time

from harness import build_bolt, build_file_sink, wait_until
from harness.files import connect_to_minio, read_dataset

KILL_COUNT = int(os.environ.get("GALE_MIRROR_KILLS", "4"))
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, customer int, cents bigint, note text)"
ORDER_FIELDS = ["id", "customer", "cents", "note"]
# This text is too long for its row, and does not compress, so it is stored out of line.
LARGE_TEXT = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"


def build_mirror_spec(postgres, fields=ORDER_FIELDS, key=("id",), **spout_settings):
    """Returns a spec whose spout `changes` reads the table `orders`, and that copies it to `mirror`."""
    tables = [{"name": "orders", "fields": fields, "key": key}]
    spout = {"postgres": {"url": postgres.url, "slot": "job", "tables": tables}, **spout_settings}
    sink = {"url": postgres.url, "table": "mirror", "key": key}
    return {
        "state": {"interval": "50ms"},
        "spouts": {"changes": spout},
        "bolts": {"copy": build_bolt("changes", replicas=1, postgres=sink)},
    }


def create_tables(postgres, definition=ORDERS):
    postgres.execute_sql(f"{definition}; CREATE TABLE mirror (LIKE orders INCLUDING INDEXES)")


def wait_until_mirrored(postgres, process):
    def is_mirrored():
        assert process.poll() is None
        source, mirror = (f"SELECT row::text FROM {table} AS row" for table in ("orders", "mirror"))
        return not postgres.execute_sql(
            f"({source} EXCEPT {mirror}) UNION ({mirror} EXCEPT {source}) LIMIT 1"
        )

    wait_until("the mirror to equal its source", is_mirrored)


def apply_and_compare(postgres, process, *transactions):
    for statements in transactions:
        postgres.execute_sql(statements)
        wait_until_mirrored(postgres, process)


def generate_statement(rng, row_count):
    key, other = rng.randrange(row_count), rng.randrange(row_count)
    note = rng.choice([LARGE_TEXT, "'short'", "NULL"])
    return rng.choice(
        [
            f"INSERT INTO orders VALUES ({key}, {other % 20}, 0, {note}) ON CONFLICT DO NOTHING",
            f"UPDATE orders SET note = {note} WHERE id = {key}",
            f"UPDATE orders SET cents = cents + 1, customer = {other % 20} WHERE id / 4 = {key // 4}",
            f"UPDATE orders SET id = {other} WHERE id = {key} AND {other} NOT IN (SELECT id FROM orders)",
            f"DELETE FROM orders WHERE id BETWEEN {key} AND {key + 5}",
        ]
    )


@contextlib.contextmanager
def write_randomly(postgres, row_count):
    """Commits and rolls back random transactions on `orders` until the block ends."""
    rng, is_stopped = random.Random(1), threading.Event()

    def write():
        with postgres.connect() as connection:
            while not is_stopped.wait(0.01):
                for _ in range(rng.randint(1, 5)):
                    # Half of the writes go to a few keys, so that those are deleted and inserted again.
                    connection.execute(generate_statement(rng, rng.choice([60, row_count])))
                connection.commit() if rng.random() < 0.9 else connection.rollback()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
        assert writer.is_alive()
    finally:
        is_stopped.set()
        writer.join()


def run_through_kills(gale, postgres, spec, row_count=3000):
    """Runs `spec`, from `build_mirror_spec`, through kills under random writes.

    Returns the last run, once the writes have stopped and `mirror` equals `orders`.
    """
    create_tables(postgres)
    note = "repeat('x', CASE WHEN n % 10 = 0 THEN 80000 ELSE 10 END)"
    postgres.execute_sql(
        f"INSERT INTO orders SELECT n, n % 20, n, {note} FROM generate_series(1, {row_count}) n"
    )
    # The table exceeds what a blocked sink buffers, so the first kill comes in the middle of the snapshot.
    with write_randomly(postgres, row_count):
        with postgres.connect() as blocker:
            blocker.execute("LOCK TABLE mirror IN EXCLUSIVE MODE")
            process = gale.start(spec, "--state", "state")
            wait_until("a partial snapshot", lambda: "snapshot after" in list_state(gale))
            gale.kill(process)
        rng = random.Random(2)
        for _ in range(KILL_COUNT):
            previous = list_state(gale)
            process = gale.start(spec, "--state", "state", "--workers", str(rng.randint(1, 2)))
            wait_until("progress", lambda previous=previous: list_state(gale) != previous)  # type: ignore[misc]
            time.sleep(rng.uniform(0, 0.8))
            gale.kill(process)
        process = gale.start(spec, "--state", "state")
        wait_until("the end of the snapshot", lambda: "streaming" in list_state(gale))
    wait_until_mirrored(postgres, process)
    return process


def list_state(gale):
    """Returns the lines of `gale state list` that have the spout's position."""
    with contextlib.suppress(AssertionError):
        lines = gale.run_command("state", "list", "--state", "state").stdout.splitlines()
        return "".join(line for line in lines if "LSN" in line or "default by" in line)
    return ""


def test_table_under_random_writes_is_mirrored_and_aggregated_through_kills(gale, postgres, minio):
    spec = build_mirror_spec(postgres)
    totals = {"by": ["customer"], "compute": {"count": "count()", "total": "sum(cents)"}}
    spec["bolts"]["totals"] = build_bolt("changes", aggregate=totals)
    spec["bolts"]["lake"] = build_file_sink("totals", "s3://state/totals", format="parquet")
    gale.stop(run_through_kills(gale, postgres, spec))
    latest = {
        row["customer"]: row for row in read_dataset("state/totals", file_system=connect_to_minio(minio))
    }
    actual = {(key, row["count"], row["total"]) for key, row in latest.items() if not row["_deleted"]}
    assert actual == set(postgres.execute_sql("SELECT customer, count(*), sum(cents) FROM orders GROUP BY 1"))


def test_each_change_of_a_transaction_is_emitted_once_through_a_kill(gale, postgres):
    create_tables(postgres)
    postgres.execute_sql("INSERT INTO orders VALUES (0)")
    spec = build_mirror_spec(postgres) | {"bolts": {"out": build_file_sink("changes")}}
    process = gale.start(spec)
    wait_until("the snapshot", gale.read_published_rows)
    postgres.execute_sql(
        "INSERT INTO orders SELECT n, 0, 0, repeat('x', 500) FROM generate_series(1, 40000) n"
    )
    wait_until("a part of the transaction", lambda: len(list(gale.directory.glob("out/*.jsonl"))) > 1)
    gale.kill(process)
    gale.run_until(spec, lambda: len(gale.read_published_rows()) > 40_000)
    assert sorted(row["id"] for row in gale.read_published_rows()) == list(range(40_001))


def test_types_are_exact_in_the_snapshot_and_in_changes(gale, postgres):
    values = {
        "bool": "true",
        "bigint": "-9223372036854775808",
        "real": "0.1",
        "float8": "'-Infinity'",
        "numeric": "12345678901234567890.120",
        "bytea": r"'\x00ff'",
        "timestamptz": "'2024-05-06 07:08:09.123456+05:30'",
        "timestamp": "'infinity'",
        "date": "'2024-02-29'",
        "interval": "'1 month -2 days 00:00:01.5'",
        "uuid": "gen_random_uuid()",
        "jsonb": """'{"a": [1, null, "热"], "b": 1234567890123456789012.5}'""",
        "int[]": "'{{1,2},{NULL,4}}'",
        "text[]": r"""ARRAY['a,b', 'NULL', NULL, '"\']""",
    }
    columns = ", ".join(f"c{index} {name}" for index, name in enumerate(values))
    create_tables(postgres, f'CREATE TABLE orders ("Name" text, id int, {columns}, PRIMARY KEY ("Name", id))')
    literals, nulls = ", ".join(values.values()), ", ".join(["NULL"] * len(values))
    insert = f"INSERT INTO orders VALUES ('it''s', ID, {literals}), ('', ID, {nulls})"
    postgres.execute_sql(insert.replace("ID", "1"))
    fields = ["Name", "id", *(f"c{index}" for index in range(len(values)))]
    spec = build_mirror_spec(postgres, fields, ["Name", "id"])
    typed = {"set": {"sum": "c4 == null ? null : c4 + 1", "year": "c6 == null ? null : c6.getFullYear()"}}
    spec["bolts"] |= {"typed": build_bolt("changes", map=typed), "out": build_file_sink("typed")}
    process = gale.start(spec)
    wait_until_mirrored(postgres, process)
    apply_and_compare(postgres, process, insert.replace("ID", "2"))
    wait_until("the files", lambda: len(gale.read_published_rows()) == 4)
    output = "".join(path.read_text() for path in gale.directory.glob("out/*.jsonl"))
    assert output.count('"sum":12345678901234567891.120,"year":2024') == 2
    apply_and_compare(postgres, process, "DELETE FROM orders WHERE id = 1", "TRUNCATE orders")


def test_large_values_truncation_and_new_columns_are_followed_and_an_idle_slot_advances(gale, postgres):
    create_tables(postgres)
    postgres.execute_sql(f"INSERT INTO orders SELECT n, 0, 0, {LARGE_TEXT} FROM generate_series(1, 3) n")
    process = gale.start(build_mirror_spec(postgres))
    wait_until_mirrored(postgres, process)
    apply_and_compare(
        postgres,
        process,
        "UPDATE orders SET cents = 1; UPDATE orders SET id = 9 WHERE id = 1; DELETE FROM orders WHERE id = 2",
        "ALTER TABLE orders REPLICA IDENTITY FULL; UPDATE orders SET cents = 2, id = id + 100",
        "TRUNCATE orders; INSERT INTO orders SELECT n, 0, 0 FROM generate_series(100, 105) n",
        "ALTER TABLE orders ALTER cents TYPE numeric USING cents + 7",
        "ALTER TABLE orders ADD tax int; ALTER TABLE mirror ADD tax int; UPDATE orders SET customer = 1",
    )
    gale.stop(process)
    assert "pg_drop_replication_slot('job')" in gale.read_log()
    postgres.execute_sql("UPDATE orders SET tax = id; DELETE FROM orders WHERE id = 100")
    process = gale.start(build_mirror_spec(postgres, [*ORDER_FIELDS, "tax"]))
    wait_until_mirrored(postgres, process)

    postgres.execute_sql("CREATE TABLE unrelated AS SELECT generate_series(1, 1000)")
    [(lsn,)] = postgres.execute_sql("SELECT pg_current_wal_lsn()")
    has_advanced = f"SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{lsn}'"
    wait_until("the slot to advance", lambda: postgres.execute_sql(has_advanced))


def test_lost_or_foreign_slot_follows_on_data_loss(gale, postgres):
    create_tables(postgres)
    postgres.execute_sql("INSERT INTO orders VALUES (1), (2)")
    spec = build_mirror_spec(postgres)
    process = gale.start(spec)
    wait_until_mirrored(postgres, process)
    assert gale.run_to_completion(spec, "--state", "other") == 1 and "belongs to another" in gale.read_log()
    gale.stop(process)
    wait_until(
        "the slot's release",
        lambda: postgres.execute_sql("SELECT 1 FROM pg_replication_slots WHERE NOT active"),
    )
    postgres.execute_sql("DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (3)")
    for statement, expected in [
        (
            "SELECT pg_replication_slot_advance('job', pg_current_wal_lsn())",
            "another consumer or a later state",
        ),
        ("SELECT pg_drop_replication_slot('job')", "does not exist"),
    ]:
        postgres.execute_sql(statement)
        assert gale.run_to_completion(spec) == 1 and expected in gale.read_log()
    process = gale.start(build_mirror_spec(postgres, onDataLoss="continue"))
    wait_until_mirrored(postgres, process)
    apply_and_compare(postgres, process, "DELETE FROM orders WHERE id = 2")


def test_tables_have_their_own_streams_and_a_table_can_be_added(gale, postgres):
    create_tables(postgres)
    postgres.execute_sql("INSERT INTO orders VALUES (1); CREATE TABLE users AS SELECT 'ada' AS name")
    postgres.execute_sql("ALTER TABLE users ADD PRIMARY KEY (name)")
    spec = build_mirror_spec(postgres)
    settings = spec["spouts"]["changes"]["postgres"]
    settings["url"] += "?sslmode=disable"
    process = gale.start(spec)
    wait_until_mirrored(postgres, process)
    gale.stop(process)
    postgres.execute_sql("UPDATE orders SET id = 2")
    settings["tables"].insert(0, {"name": "users", "fields": ["name"], "key": ["name"], "stream": "users"})
    spec["bolts"]["out"] = {"inputs": [{"from": "changes", "stream": "users"}], "file": {"path": "out"}}
    process = gale.start(spec)
    wait_until("the new table's snapshot", gale.read_published_rows)
    apply_and_compare(postgres, process, "INSERT INTO users VALUES ('bob'); INSERT INTO orders VALUES (3)")
    gale.stop(process)
    assert sorted(row["name"] for row in gale.read_published_rows()) == ["ada", "bob"]


def test_spout_continues_on_a_new_timeline_and_stops_at_a_truncation_of_unknown_keys(gale, postgres):
    create_tables(postgres)
    postgres.execute_sql("INSERT INTO orders SELECT 1000 * n FROM generate_series(1, 20000) n")
    process = gale.start(build_mirror_spec(postgres))
    wait_until_mirrored(postgres, process)
    postgres.kill()
    (postgres.directory / "data/standby.signal").touch()
    postgres.start()
    postgres.execute_sql("SELECT pg_promote()")
    apply_and_compare(postgres, process, "INSERT INTO orders VALUES (1)")
    postgres.execute_sql("TRUNCATE orders")
    assert process.wait(timeout=60) == 1 and "too many keys to delete each one" in gale.read_log()


def test_table_that_cannot_be_followed_is_refused_before_it_is_published(gale, postgres):
    postgres.execute_sql("CREATE TABLE orders (id int NOT NULL)")
    gale.start(build_mirror_spec(postgres, ["id"]) | {"bolts": {}})
    gale.wait_for_log("that have a unique index")
    postgres.execute_sql("CREATE UNIQUE INDEX ON orders (id)")
    gale.wait_for_log("ALTER TABLE public.orders REPLICA IDENTITY FULL")
    assert not postgres.execute_sql("SELECT 1 FROM pg_publication UNION SELECT 1 FROM pg_replication_slots")


# The key 1 is deleted, 2 is deleted and inserted again without `note`, and 4 exists only briefly.
DELETES = """
    DELETE FROM orders WHERE id < 3; INSERT INTO orders VALUES (2, 0, 22, NULL), (4, 0, 4, 'old');
    DELETE FROM orders WHERE id = 4"""


def run_deletes(gale, postgres, spec, has_snapshot):
    create_tables(postgres)
    postgres.execute_sql("INSERT INTO orders SELECT n, 0, n, 'old' FROM generate_series(1, 3) n")
    process = gale.start(spec)
    wait_until("the snapshot", has_snapshot)
    wait_until_mirrored(postgres, process)
    apply_and_compare(postgres, process, DELETES)
    gale.stop(process)


def test_redis_sinks_delete_keys_or_record_the_delete(gale, postgres, redis):
    spec, client = build_mirror_spec(postgres), redis.client
    for command, settings in {
        "set": {"key": "'text:' + string(id)", "value": "cents"},
        "hset": {"key": "'hash:' + string(id)"},
        "zadd": {"key": "'ranking'", "value": "id", "score": "cents"},
        "rpush": {"key": "'list'"},
        "xadd": {"key": "'stream'"},
    }.items():
        sink = {"url": redis.url, "command": command, **settings}
        spec["bolts"][command] = build_bolt("changes", replicas=1, redis=sink)
    run_deletes(gale, postgres, spec, lambda: client.llen("list") == 3)
    assert client.mget(f"text:{key}" for key in range(1, 5)) == [None, "22", "3", None]
    assert sorted(client.keys("hash:*")) == ["hash:2", "hash:3"]
    assert client.zrange("ranking", 0, -1, withscores=True) == [("3", 3), ("2", 22)]
    rows = [json.loads(row) for row in client.lrange("list", 3, -1)]
    assert [row["id"] for row in rows] == [1, 2, 2, 4, 4] and rows[-1] == {"id": 4, "_deleted": True}
    assert client.xrange("stream")[-1][1] == {"id": "4", "_deleted": "true"}


def test_http_sink_delivers_deletes_as_a_field_in_the_order_of_their_key(gale, postgres, endpoint):
    spec = build_mirror_spec(postgres)
    spec["bolts"]["post"] = {
        "inputs": [{"from": "changes", "deletes": "field"}],
        "http": {"url": endpoint.url},
    }
    run_deletes(gale, postgres, spec, lambda: len(endpoint.applied) == 3)
    rows = [json.loads(body) for body in endpoint.list_bodies()]
    histories = [[row["_deleted"] for row in rows if row["id"] == key] for key in range(1, 5)]
    assert histories == [[False, True], [False, True, False], [False], [False, True]]


def test_hbase_sink_deletes_cells_in_order_with_puts(gale, postgres, hbase):
    spec, tables = build_mirror_spec(postgres), []
    for delivery in "exactlyOnce", "immediate":
        tables.append(hbase.create_table("f"))
        columns = {"f:cents": "string(cents)", "f:note": "note"}
        sink = {"url": hbase.url, "table": tables[-1], "rowKey": "string(id)", "columns": columns}
        spec["bolts"][delivery] = build_bolt("changes", hbase=sink | {"delivery": delivery})
    run_deletes(gale, postgres, spec, lambda: all(len(hbase.read_cells(table)) == 6 for table in tables))
    expected = {(b"2", "f:cents"): b"22", (b"3", "f:cents"): b"3", (b"3", "f:note"): b"old"}
    assert [hbase.read_cells(table) for table in tables] == [expected, expected]


def test_postgres_sink_rejects_only_the_delete_that_a_constraint_refuses(gale, postgres):
    create_tables(postgres)
    postgres.execute_sql("INSERT INTO orders VALUES (1), (2), (3)")
    process = gale.start(build_mirror_spec(postgres))
    wait_until_mirrored(postgres, process)
    postgres.execute_sql("CREATE TABLE payments (id int REFERENCES mirror); INSERT INTO payments VALUES (2)")
    postgres.execute_sql("DELETE FROM orders; INSERT INTO orders VALUES (4)")
    wait_until(
        "the deletes", lambda: postgres.execute_sql("SELECT id FROM mirror ORDER BY id") == [(2,), (4,)]
    )
    [dead_letter] = wait_until("the dead letter", gale.read_dead_letters)
    assert dead_letter["tuple"] == 'DELETE {"id":2}' and "foreign key" in dead_letter["reason"]
