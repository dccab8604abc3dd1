"""Updating streams with deletes, from real spouts to real sinks."""

import json
import random
import time
from collections import Counter
from decimal import Decimal
from typing import Any

import yaml

from harness import REPOSITORY, Json, build_bolt, build_file_sink, build_log_spec, build_topology, wait_until


def apply_changes(changes: list[Json], key: str) -> dict[Any, Json]:
    """Returns the rows that remain after the upserts and deletes in `changes`, by their field `key`."""
    latest_rows = {change[key]: dict(change) for change in changes}
    return {value: row for value, row in latest_rows.items() if not row.pop("_deleted", False)}


def build_change_sink(source: str) -> Json:
    return {"inputs": [{"from": source, "deletes": "field"}], "file": {"path": "out"}}


def build_upsert_spec(fields: list[str], **bolts: Json) -> Json:
    spec = build_log_spec(fields, **bolts)
    spec["spouts"]["read"]["decode"]["changelog"] = {"format": "upsert", "key": fields[:1]}
    return spec


def print_rows(gale: Any, spec: Json) -> list[Json]:
    (gale.directory / "job.yaml").write_text(json.dumps(build_topology("job", spec)))
    return [json.loads(line) for line in gale.run_command("run", "job.yaml").stdout.splitlines()]


def test_revenue_per_customer_follows_corrections_cancellations_moves_and_deletes(gale: Any) -> None:
    example = REPOSITORY / "manifests/revenue-per-customer.yaml"
    output = gale.run_command("run", example, "--workers", 2, "--set", "bolts.revenue.replicas=3").stdout
    changes = [json.loads(line, parse_float=Decimal) for line in output.splitlines()]
    assert apply_changes(changes, "customer") == {
        "ada": {"customer": "ada", "largest": Decimal("17.90"), "orders": 2, "revenue": Decimal("22.90")}
    }


def test_deleting_the_only_order_of_a_customer_deletes_the_revenue(gale: Any) -> None:
    spec = yaml.safe_load((REPOSITORY / "manifests/revenue-per-customer.yaml").read_text())["spec"]
    *records, delete = map(json.loads, spec["spouts"]["orders"].pop("generate")["records"])
    spec["spouts"]["orders"]["file"] = {"path": "in", "follow": True}
    spec["bolts"]["show"] = build_file_sink("revenue")
    # Without the wait in between, the aggregate could coalesce the insert and the delete, and emit neither.
    gale.append_records(records)
    process = gale.start(spec | {"state": {"interval": "50ms"}}, "--workers=2")
    wait_until("the insert", lambda: "cy" in apply_changes(gale.read_published_rows(), "customer"))
    gale.append_records([delete])
    wait_until("the delete", lambda: {"customer": "cy", "_deleted": True} in gale.read_published_rows())
    gale.stop(process)


def test_a_filter_deletes_only_rows_that_it_has_passed_also_after_a_restart(gale: Any) -> None:
    spec = build_log_spec(
        ["customer", "cents"],
        totals=build_bolt("read", aggregate={"by": ["customer"], "compute": {"total": "sum(cents)"}}),
        large=build_bolt("totals", filter={"where": "total >= 1000"}),
        out=build_change_sink("large"),
        alerts={"inputs": [{"from": "large", "deletes": "ignore"}], "file": {"path": "alerts"}},
    )
    gale.append_records([{"customer": 2, "cents": 5}, {"customer": 1, "cents": 1500}])
    gale.run_until(spec, gale.read_published_rows)
    gale.append_records([{"customer": 2, "cents": 5}, {"customer": 1, "cents": -1400}])
    gale.run_until(spec, lambda: len(gale.read_published_rows()) > 1, "--workers", "2")
    assert gale.read_published_rows() == [
        {"customer": 1, "total": 1500, "_deleted": False},
        {"customer": 1, "total": None, "_deleted": True},
    ]
    assert gale.read_published_rows("alerts") == [{"customer": 1, "total": 1500}]


def test_retracted_values_leave_no_trace_in_the_results(gale: Any) -> None:
    values = ["1e300", "0.1", "'NaN'", "1", "2"]
    records = [json.dumps({"id": index}) for index in range(len(values))]
    records += [json.dumps({"id": index, "_deleted": True}) for index in range(3)]
    value = f"id < 3 ? double([{', '.join(values[:3])}][id]) : id - 2"
    compute = {name: f"{name}({value})" for name in ("sum", "min", "max", "approxDistinct", "list")}
    compute["money"] = "sum(decimal(id == 0 ? '0.12345' : '1.5'))"
    spout = {
        "generate": {"count": len(records), "rate": 50, "records": records},
        "decode": {"format": "json", "fields": ["id"], "changelog": {"format": "upsert", "key": ["id"]}},
    }
    bolts = {"all": build_bolt("rows", aggregate={"compute": compute}), "show": build_bolt("all", print={})}
    last_row = print_rows(gale, {"spouts": {"rows": spout}, "bolts": bolts})[-1]
    assert json.dumps(last_row) == json.dumps(
        {"approxDistinct": 2, "list": [1, 2], "max": 2, "min": 1, "money": 3.0, "sum": 3}
    )


def test_ordered_and_statistical_functions_cover_only_the_current_rows(gale: Any) -> None:
    rows = [
        {"id": index, "time": 1000 + index, "value": value} for index, value in enumerate([50, 4, 2, 6, -9])
    ]
    records = [json.dumps(row) for row in [*rows, {"id": 0, "_deleted": True}, {"id": 4, "_deleted": True}]]
    spout = {
        "generate": {"count": len(records), "rate": 50, "records": records},
        "decode": {
            "format": "json",
            "fields": list(rows[0]),
            "changelog": {"format": "upsert", "key": ["id"]},
        },
        "eventTime": {"field": "time", "format": "unix"},
    }
    compute = {name: f"{name}(value)" for name in ("first", "last", "stddev")}
    compute |= {name: f"{name}(id, value)" for name in ("minBy", "maxBy")}
    compute["median"] = "approxPercentile(value, 0.5)"
    bolts = {"all": build_bolt("rows", aggregate={"compute": compute}), "show": build_bolt("all", print={})}
    last_row = print_rows(gale, {"spouts": {"rows": spout}, "bolts": bolts})[-1]
    assert abs(last_row.pop("median") - 4) <= 0.04
    assert last_row == {"first": 4, "last": 6, "stddev": 2, "minBy": 2, "maxBy": 3}


def test_the_rows_of_expired_keys_leave_a_later_aggregate(gale: Any) -> None:
    spec = build_log_spec(
        ["user", "time"],
        visits=build_bolt("read", aggregate={"by": ["user"], "compute": {"count": "count()"}, "ttl": "100s"}),
        active=build_bolt("visits", aggregate={"compute": {"users": "list(user)"}}),
        out=build_file_sink("active"),
    )
    spec["spouts"]["read"]["eventTime"] = {"field": "time", "format": "unix", "lag": "1s"}
    process = gale.start(spec)

    def wait_for_users(*users: str) -> None:
        wait_until(str(users), lambda: gale.read_published_rows()[-1:] == [{"users": list(users)}])

    gale.append_records([{"user": "a", "time": 1000}, {"user": "b", "time": 1001}])
    wait_for_users("a", "b")
    gale.append_records([{"user": "b", "time": 1090}, {"user": "c", "time": 1150}])
    wait_for_users("b", "c")
    gale.stop(process)


def test_a_lookup_deletes_a_row_that_no_longer_matches(gale: Any, redis: Any) -> None:
    redis.client.set("known", "yes")
    lookup = {"redis": {"url": redis.url, "key": "name"}, "into": "found", "missing": "drop"}
    spec = build_upsert_spec(
        ["id", "name"], find=build_bolt("read", lookup=lookup), out=build_change_sink("find")
    )
    gale.append_records({"id": index, "name": "known"} for index in range(3))
    gale.run_until(spec, lambda: len(gale.read_published_rows()) == 3)
    gale.append_records([{"id": 9, "name": "other"}, {"id": 0, "name": "other"}, {"id": 1, "_deleted": True}])
    gale.run_until(spec, lambda: len(gale.read_published_rows()) >= 5)
    changes = gale.read_published_rows()
    assert len(changes) == 5
    assert apply_changes(changes, "id") == {2: {"id": 2, "name": "known", "found": "yes"}}


def test_a_tombstone_ends_the_row_of_an_as_of_join_at_the_time_of_its_message(gale, kafka):
    topics = {name: kafka.create_topic(name, 1) for name in ("order", "rate")}
    producer = kafka.create_producer({})
    start = int(time.time()) - 50
    for name, key, offset in [("rate", 1, 0), ("rate", None, 10), ("order", 1, 5), ("order", 1, 15)]:
        value = key and json.dumps({"id": key, "at": start + offset})
        producer.produce(topics[name], value, b"1", timestamp=1000 * (start + offset))
    for topic in topics.values():
        producer.produce(topic, json.dumps({"id": 2, "at": start + 20}))
        producer.produce(topic, json.dumps({"id": 3, "at": start + 30}))
    producer.flush()
    decode = {"format": "json", "fields": ["id", "at"]}
    spouts = {
        name: {
            "kafka": {"brokers": kafka.brokers, "topics": [topic]},
            "decode": decode | ({"changelog": {"format": "upsert", "key": ["id"]}} if name == "rate" else {}),
            "eventTime": {"field": "at", "format": "unix", "lag": "1s"},
        }
        for name, topic in topics.items()
    }
    inputs = [{"from": name, "as": name, "key": ["id"]} for name in topics]
    bolts = {"priced": {"inputs": inputs, "join": {"asOf": "rate"}}, "out": build_file_sink("priced")}

    def read_offsets():
        return sorted(row["order"]["at"] - start for row in gale.read_published_rows())

    gale.run_until({"spouts": spouts, "bolts": bolts}, lambda: 20 in read_offsets())
    assert read_offsets() == [5, 20]


def test_a_compacted_kafka_topic_is_counted_through_tombstones_and_a_kill(gale: Any, kafka: Any) -> None:
    rng, topic = random.Random(1), kafka.create_topic("users", 3)
    countries: dict[int, str | None] = {}
    spout = {
        "kafka": {"brokers": kafka.brokers, "topics": [topic], "metadata": {"offset": "offset"}},
        "decode": {
            "format": "json",
            "fields": ["id", "country"],
            "changelog": {"format": "upsert", "key": ["id"]},
        },
    }
    count = {"by": ["country"], "compute": {"users": "count()"}}
    bolts = {"count": build_bolt("read", replicas=2, aggregate=count), "out": build_change_sink("count")}
    process = gale.start(
        {"state": {"interval": "50ms"}, "spouts": {"read": spout}, "bolts": bolts}, "--workers", "2"
    )

    def has_expected_counts() -> bool:
        rows = apply_changes(gale.read_published_rows(), "country")
        return {country: row["users"] for country, row in rows.items()} == Counter(
            filter(None, countries.values())
        )

    for choices in ["de", "fr", "jp", None], ["fr", "us", None]:
        changes = [(rng.randrange(100), rng.choice(choices)) for _ in range(2000)]
        countries |= dict(changes)
        messages = [
            {"key": str(user), "value": country and json.dumps({"id": user, "country": country})}
            for user, country in changes
        ]
        kafka.produce_messages(topic, messages)
        wait_until("the counts", has_expected_counts)
        gale.kill_one_worker(process)
