"""Columns that a file does not state: those in `NAME=VALUE` directories, and those with only nulls."""

import pyarrow.parquet as pq
import pytest

from harness import build_file_sink, build_log_spec


def build_copy_spec(path, decode, **sink):
    spout = {"file": {"path": path}, "decode": decode, "replicas": 1}
    return {"spouts": {"read": spout}, "bolts": {"write": build_file_sink("read", **sink)}}


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_partitioned_output_is_read_back_with_its_directories_as_fields(gale, file_format):
    names = ["a=b/c", "50%2F", "北京", "__HIVE_DEFAULT_PARTITION__", None]
    records = [{"day": index % 2, "id": index, "name": name} for index, name in enumerate(names)]
    gale.append_records(records, "records")
    sink = {"path": "table", "format": file_format, "partitionBy": {"day": "day", "name": "name"}}
    spec = build_copy_spec("records", {"format": "json", "fields": ["day", "id", "name"]})
    spec["bolts"]["write"]["file"] = sink
    assert gale.run_to_completion(spec) == 0

    decode = {"format": file_format, "fields": ["day", "id"], "optional": ["name"]}
    spec = build_copy_spec("table", decode | {"types": {"day": "int", "id": "int"}})
    assert gale.run_to_completion(spec, "--fresh") == 0
    assert sorted(gale.read_published_rows(), key=lambda row: row["id"]) == records


def test_followed_csv_file_has_the_values_of_its_directories(gale):
    for day in 1, 2:
        (gale.directory / f"table/day={day}").mkdir(parents=True)
        (gale.directory / f"table/day={day}/rows.csv").write_text(f"id\nrow{day}\nrow,extra\n")
    spec = build_copy_spec("table", {"format": "csv", "fields": ["id"], "optional": ["day"]})
    spec["spouts"]["read"]["file"]["follow"] = True
    gale.run_until(spec, lambda: len(gale.read_published_rows()) == 2 == len(gale.read_dead_letters()))
    rows = sorted(gale.read_published_rows(), key=lambda row: row["id"])
    assert rows == [{"id": "row1", "day": "1"}, {"id": "row2", "day": "2"}]


def test_number_in_a_parquet_column_that_began_with_nulls_is_a_bad_tuple(gale):
    spec = build_log_spec(["price"], write=build_file_sink("read", format="parquet", roll={"age": "10ms"}))

    def read_values():
        paths = sorted(gale.directory.glob("out/*.parquet"))
        return [value for path in paths for value in pq.read_table(path)[0].to_pylist()]

    gale.append_records([{"price": None}])
    gale.run_until(spec, read_values)
    gale.append_records([{"price": 2.5}, {"price": "free"}])
    gale.run_until(spec, lambda: len(read_values()) > 1)
    [letter] = gale.read_dead_letters()
    assert "set `file.types.price`" in letter["reason"]
    spec["bolts"]["write"]["file"]["types"] = {"price": "double"}
    gale.run_until(spec | {"deadLetters": {"replay": 1}}, lambda: len(read_values()) > 2)
    assert read_values() == [None, "free", 2.5]
