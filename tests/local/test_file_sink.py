"""The formats, partitions and rolling of the `file` sink. test_sinks.py has its conformance suite."""

import csv
import json
import os
import signal
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import REPOSITORY, build_bolt, build_file_sink, build_log_spec, wait_until
from harness.files import read_dataset


def build_spec(records, types=None, **settings):
    decode = {"format": "json", "fields": list(records[0]), "types": types or {}}
    generate = {"count": len(records), "records": [json.dumps(record) for record in records]}
    return {
        "spouts": {"read": {"generate": generate, "decode": decode, "replicas": 1}},
        "bolts": {"write": build_file_sink("read", **settings) | {"replicas": 1}},
    }


def build_number_spec(count=None, rate=None, **settings):
    return {
        "state": {"interval": "50ms"},
        "spouts": {"numbers": {"generate": {"count": count, "rate": rate}, "replicas": 1}},
        "bolts": {"write": build_file_sink("numbers", **settings) | {"replicas": 1}},
    }


def list_parts(gale):
    return [
        name for _, _, names in os.walk(gale.directory / "out") for name in names if name.endswith("part")
    ]


def read_numbers(gale, directory="out"):
    return [row["seq"] for row in gale.read_published_rows(directory)]


def test_pyarrow_reads_each_type_of_column(gale):
    first = {"i": -5, "u": 2**64 - 1, "d": 1.5, "b": True, "s": "é", "n": "-0.25", "l": [1, {"a": None}]}
    first |= {"mixed": 1, "empty": None, "t": "2026-03-01T09:30:00.000001Z"}
    spec = build_spec([first, dict.fromkeys(first), first | {"d": 2, "mixed": "1"}], {"n": "decimal"})
    computed = {"t": "t == null ? null : timestamp(t)", "raw": "b'\\xff'", "span": "duration('1500ms')"}
    spec["bolts"] = {
        "convert": build_bolt("read", map={"set": computed}, replicas=1),
        "write": build_file_sink("convert", format="parquet") | {"replicas": 1},
    }
    assert gale.run_to_completion(spec) == 0
    [path] = gale.directory.glob("out/*.parquet")
    table = pq.read_table(path)
    assert {field.name: field.type for field in table.schema} == {
        **{"i": pa.int64(), "u": pa.uint64(), "d": pa.float64(), "b": pa.bool_(), "s": pa.string()},
        **{"n": pa.decimal128(38, 18), "l": pa.json_(), "mixed": pa.json_(), "empty": pa.string()},
        **{"t": pa.timestamp("us", "UTC"), "raw": pa.binary(), "span": pa.string()},
    }
    constants = {"raw": b"\xff", "span": "1.5s"}
    expected = first | constants | {"n": Decimal("-0.25"), "l": '[1,{"a":null}]', "mixed": "1"}
    expected["t"] = datetime(2026, 3, 1, 9, 30, 0, 1, UTC)
    assert table.to_pylist() == [
        expected,
        dict.fromkeys(first) | constants,
        expected | {"d": 2.0, "mixed": '"1"'},
    ]


def test_column_keeps_its_type_across_runs_and_a_misfit_is_replayed_after_a_change(gale):
    spec = build_spec([{"price": 1}], format="parquet")
    spec["spouts"]["read"] = {"file": {"path": "in"}, "decode": {"format": "json", "fields": ["price"]}}
    spec["spouts"]["read"]["file"]["follow"] = True
    spec["bolts"]["write"]["file"]["roll"] = {"age": "10ms"}

    def read_columns():
        paths = sorted(gale.directory.glob("out/*.parquet"))
        return [(str(column.type), column.to_pylist()) for column in (pq.read_table(p)[0] for p in paths)]

    gale.append_records([{"price": 1}])
    gale.run_until(spec, read_columns)
    gale.append_records([{"price": 2.5}, {"price": 3.0}])
    gale.run_until(spec, lambda: len(read_columns()) == 2)
    [dead_letter] = gale.read_dead_letters()
    assert "`price` is double 2.5" in dead_letter["reason"]
    spec["bolts"]["write"]["file"]["types"] = {"price": "double"}
    gale.run_until(spec | {"deadLetters": {"replay": 1}}, lambda: len(read_columns()) == 3)
    assert read_columns() == [("int64", [1]), ("int64", [3]), ("double", [2.5])]


@pytest.mark.parametrize("escapes", [None, False])
def test_csv_is_quoted_and_formulas_stay_text(gale, escapes):
    plain, formulas = ['a,"b"\r\n', "é;", "", "-1.5", "'a"], ["=1+1", "@A1", "-2+3", "\t=1", " +A1", "'=1"]
    records = [{"text": text, "other": other} for text in plain + formulas for other in (-1, None, [1, 2])]
    assert gale.run_to_completion(build_spec(records, format="csv", escapeFormulas=escapes)) == 0
    [path] = gale.directory.glob("out/*.csv")
    cells = plain + [("" if escapes is False else "'") + text for text in formulas]
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["text", "other"],
            *([text, other] for text in cells for other in ("-1", "", "[1,2]")),
        ]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_partition_values_stay_in_their_directory(gale, file_format):
    values = ["../../up", "/root", "..", "a=b/c", "50%2F #1", "北京", "a\\b\n", None]
    records = [{"id": index, "k": value} for index, value in enumerate([*values, "x" * 300])]
    assert gale.run_to_completion(build_spec(records, format=file_format, partitionBy={"k": "k"})) == 3
    paths = list(gale.directory.rglob(f"*.{file_format}"))
    assert len(paths) == len(values) and {path.parents[1] for path in paths} == {gale.directory / "out"}
    rows = read_dataset(gale.directory / "out", file_format)
    assert sorted(rows, key=lambda row: row["id"]) == records[:-1]
    assert "too long" in gale.read_dead_letters()[0]["reason"]


@pytest.mark.parametrize("file_format", ["json", "csv", "parquet"])
def test_delete_is_recorded_with_its_key(gale, file_format):
    spec = build_log_spec(
        ["word"],
        count=build_bolt("read", aggregate={"by": ["word"], "compute": {"total": "count()"}}),
        rare=build_bolt("count", filter={"where": "total < 2"}),
        write=build_file_sink("rare", format=file_format, roll={"age": "10ms"}),
    )

    def read_rows():
        if file_format == "json":
            return gale.read_published_rows()
        return read_dataset(gale.directory / "out", file_format)

    gale.append_records([{"word": "a"}])
    process = gale.start(spec)
    # The aggregate may coalesce updates, and the filter deletes only a row that it has passed.
    wait_until("the upsert", read_rows)
    gale.append_records([{"word": "a"}])
    wait_until("the delete", lambda: len(read_rows()) > 1)
    gale.stop(process)
    null_columns = {} if file_format == "json" else {"total": None}
    assert read_rows()[1:] == [{"word": "a", "_deleted": True} | null_columns]


def test_files_roll_at_their_size_in_order(gale):
    assert gale.run_to_completion(build_number_spec(2000, 4000, roll={"size": "8Ki", "age": "1h"})) == 0
    sizes = [path.stat().st_size for path in sorted(gale.directory.glob("out/*.jsonl"))]
    assert len(sizes) == 4 and all(8192 <= size < 8192 + 20 for size in sizes[:-1])
    assert read_numbers(gale) == list(range(2000)) and not list_parts(gale)


def test_file_rolls_at_its_age_without_further_input(gale):
    spec = build_number_spec(roll={"age": "300ms"})
    spec["spouts"]["numbers"] = {"file": {"path": "in", "follow": True}}
    gale.append_records([1, 2])
    gale.run_until(spec, lambda: len(gale.read_published_rows()) == 2)


def test_open_files_are_closed_at_a_stop_and_after_a_kill_with_another_path(gale):
    spec = build_number_spec(5000, 50, roll={"age": "1h"})
    gale.run_until(spec, lambda: len(list_parts(gale)) > 3)
    assert len(list(gale.directory.glob("out/*.jsonl"))) == 1 and not list_parts(gale)
    process = gale.start(spec)
    wait_until("parts", lambda: len(list_parts(gale)) > 3)
    gale.kill(process)
    assert gale.run_to_completion(build_number_spec(5000, path="moved")) == 0
    assert not list_parts(gale)
    assert set(read_numbers(gale) + read_numbers(gale, "moved")) == set(range(5000))


def test_open_files_are_closed_after_a_kill_and_a_change_of_a_variable_in_path(gale):
    gale.environment["OUTPUT_DIRECTORY"] = "out"
    process = gale.start(build_number_spec(5000, 50, path="$(OUTPUT_DIRECTORY)", roll={"age": "1h"}))
    wait_until("parts", lambda: len(list_parts(gale)) > 3)
    gale.kill(process)
    gale.environment["OUTPUT_DIRECTORY"] = "moved"
    assert gale.run_to_completion(build_number_spec(5000, path="$(OUTPUT_DIRECTORY)")) == 0
    assert set(read_numbers(gale) + read_numbers(gale, "moved")) == set(range(5000))


def test_frozen_run_that_resumes_after_its_successor_repeats_nothing(gale):
    spec = build_number_spec(3000, 100, roll={"size": "1Ki"})
    zombie = gale.start(spec, "--state", "file://" + str(gale.directory / "state"))
    wait_until("output", gale.read_published_rows)
    os.killpg(zombie.pid, signal.SIGSTOP)
    spec["spouts"]["numbers"]["generate"]["rate"] = None
    assert gale.run_to_completion(spec, "--state", "file://" + str(gale.directory / "state")) == 0
    numbers = read_numbers(gale)
    for path in gale.directory.glob("out/*.jsonl"):
        path.unlink()
    os.killpg(zombie.pid, signal.SIGCONT)
    zombie.wait(timeout=60)
    assert sorted(numbers + read_numbers(gale)) == list(range(3000))


def test_small_dead_letter_files_are_compacted_without_loss_through_a_kill(gale):
    spec = {
        "state": {"interval": "5ms"},
        "spouts": {"numbers": {"generate": {"count": 12_000, "rate": 200}, "replicas": 4}},
        "bolts": {"fail": build_bolt("numbers", filter={"where": "int('x' + string(seq)) > 0"})},
    }

    def count_largest_file():
        paths = gale.directory.glob(".gale/*/dead-letters/*.jsonl")
        return max((int(path.stem.rpartition("-")[2]) for path in paths), default=0)

    process = gale.start(spec)
    wait_until("a compacted file", lambda: count_largest_file() >= 90)
    gale.kill(process)
    spec["spouts"]["numbers"]["generate"]["rate"] = 10_000  # type: ignore[index]
    assert gale.run_to_completion(spec) == 3
    assert sorted(letter["tuple"]["seq"] for letter in gale.read_dead_letters()) == list(range(12_000))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"partitionBy": {"a/b": "seq"}}, "only letters, digits"),
        ({"partitionBy": {"seq": "seq % 2"}}, "would hide the field"),
        ({"partitionBy": {"seq": "seq"}, "format": "csv"}, "no column"),
        ({"types": {"seq": "int"}}, "needs `format: parquet`"),
        ({"types": {"seq": "decimal(39,0)"}, "format": "parquet"}, "not a column type"),
        ({"roll": {}, "delivery": "immediate"}, "cannot be combined"),
        ({"roll": {"size": "2Gi"}}, "at most 1Gi"),
    ],
)
def test_invalid_settings_are_rejected(gale, settings, expected_message):
    assert gale.run_to_completion(build_number_spec(1, **settings)) == 2
    assert expected_message in gale.read_log()


def test_example_manifest_writes_a_partitioned_table(gale):
    assert gale.start_manifest(REPOSITORY / "manifests/json-to-parquet.yaml").wait(timeout=60) == 0
    assert sorted((row["day"], row["total"]) for row in read_dataset(gale.directory / "orders")) == [
        ("2026-03-01", Decimal("8")),
        ("2026-03-01", Decimal("12.5")),
        ("2026-03-02", Decimal("0.99")),
    ]
