"""The `file` spout on Avro and Parquet files that fastavro and pyarrow write, and on an object store."""

import gzip
import json
import random
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import build_file_sink, wait_until
from harness.files import connect_to_minio

TIME = datetime(2026, 3, 1, 9, 30, 0, 123000, UTC)
TIME_TEXT = "2026-03-01T09:30:00.123Z"
UUID = uuid.UUID(int=0x123456789ABCDEF)
ROW_COUNT = 40_000


def build_spec(file_format, fields, path="in", **decode):
    spout = {"file": {"path": path}, "decode": {"format": file_format, "fields": fields, **decode}}
    return {
        "state": {"interval": "50ms"},
        "spouts": {"read": spout | {"replicas": 1}},
        "bolts": {"write": build_file_sink("read") | {"replicas": 1}},
    }


def write_avro(path, fields, records, **options):
    schema = {"type": "record", "name": "Row", "fields": [{"name": k, "type": v} for k, v in fields.items()]}
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, **options)


def write_numbered_rows(path, file_format):
    """Writes 18 MB, which is enough for tasks to share it."""
    rng = random.Random(1)
    rows = [{"id": index, "pad": rng.randbytes(225).hex()} for index in range(ROW_COUNT)]
    if file_format == "avro":
        write_avro(path, {"id": "long", "pad": "string"}, rows)
    elif file_format == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7000, compression="none")
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "snappy"},
        {"compression": "zstd", "data_page_version": "2.0", "store_decimal_as_integer": True},
        {"compression": "gzip", "use_deprecated_int96_timestamps": True, "use_dictionary": False},
        {"compression": "lz4", "use_compliant_nested_type": False, "row_group_size": 1},
    ],
)
def test_each_parquet_type_of_pyarrow_is_decoded(gale, options):
    item = pa.struct([("a", pa.int32()), ("b", pa.list_(pa.string()))])
    items: list[object] = [{"a": 1, "b": ["x", None]}, None, {"a": None, "b": []}, {"a": 2, "b": None}]
    columns = {
        "int8": (pa.int8(), -3, -3),
        "uint32": (pa.uint32(), 2**32 - 1, 2**32 - 1),
        "uint64": (pa.uint64(), 2**64 - 1, 2**64 - 1),
        "half": (pa.float16(), -1.5, -1.5),
        "float": (pa.float32(), 0.25, 0.25),
        "flag": (pa.bool_(), True, True),
        "text": (pa.string(), "é", "é"),
        "raw": (pa.binary(), b"\xff", "/w=="),
        "small": (pa.decimal128(5, 2), Decimal("-12.50"), -12.5),
        "large": (pa.decimal128(30, 0), Decimal(10**29 + 1), 10**29 + 1),
        "day": (pa.date32(), date(1969, 12, 31), "1969-12-31T00:00:00Z"),
        "clock": (pa.time64("ns"), time(0, 1, 1, 500000), "61.5s"),
        "millis": (pa.timestamp("ms", "UTC"), TIME, TIME_TEXT),
        "nanos": (pa.timestamp("ns"), TIME, TIME_TEXT),
        "uuid": (pa.uuid(), UUID.bytes, str(UUID)),
        "json": (pa.json_(), '{"a": [1]}', {"a": [1]}),
        "nothing": (pa.null(), None, None),
        "matrix": (pa.list_(pa.list_(pa.int64())), [[1, 2], [], None, [3]], [[1, 2], [], None, [3]]),
        "items": (pa.list_(item), items, items),
        "tags": (
            pa.map_(pa.string(), pa.list_(pa.int64())),
            [("a", [1]), ("b", None)],
            {"a": [1], "b": None},
        ),
    }
    table = pa.table(
        {name: pa.array([value, None, value], kind) for name, (kind, value, _) in columns.items()}
    )
    pq.write_table(table, gale.directory / "in", **options)
    assert gale.run_to_completion(build_spec("parquet", list(columns))) == 0
    expected = {name: decoded for name, (_, _, decoded) in columns.items()}
    assert gale.read_published_rows() == [expected, dict.fromkeys(columns), expected]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_avro_file_of_fastavro_is_decoded(gale, codec):
    user = {"type": "record", "name": "User", "fields": [{"name": "id", "type": "long"}]}
    fields = {
        "skipped": {"type": "map", "values": "string"},
        "user": user,
        "time": {"type": "long", "logicalType": "timestamp-millis"},
        "total": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "tags": ["null", {"type": "array", "items": "string"}],
    }
    constants = {"skipped": {"a": "b"}, "time": TIME, "total": Decimal("-1.25")}
    records = [constants | {"user": {"id": n}, "tags": ["é"] * n or None} for n in range(50)]
    (gale.directory / "in").mkdir()
    (gale.directory / "in/_SUCCESS").write_text("{}")
    write_avro(gale.directory / "in/rows.avro", fields, records, codec=codec, sync_interval=200)
    assert gale.run_to_completion(build_spec("avro", ["user.id", "time", "total", "tags"])) == 0
    assert gale.read_published_rows() == [
        {"user.id": n, "time": TIME_TEXT, "total": -1.25, "tags": ["é"] * n or None} for n in range(50)
    ]


def test_only_declared_parquet_columns_are_read_and_a_bad_row_is_a_dead_letter(gale):
    users = [{"id": "7", "name": "a"}, None, {"id": "x1", "name": "b"}, {"id": None, "name": "c"}]
    path = gale.directory / "in"
    pq.write_table(pa.table({"corrupt": [1, 2, 3, 4], "user": users}), path)
    with path.open("r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 20)
    spec = build_spec("parquet", ["user.id"], optional=["added"], types={"user.id": "int"})
    assert gale.run_to_completion(spec) == 3
    assert gale.read_published_rows() == [{"user.id": 7, "added": None}, {"user.id": None, "added": None}]
    missing, invalid = gale.read_dead_letters()
    assert "row 1 of row group 0: `user.id` is missing" in missing["reason"]
    assert invalid["tuple"] == {"user.id": "x1", "added": None}
    for fields, expected_message in (["corrupt"], "in row group 0"), (["usr"], "no column `usr`"):
        assert gale.run_to_completion(build_spec("parquet", fields), "--fresh") == 1
        assert expected_message in gale.read_log()


@pytest.mark.parametrize("file_format", ["avro", "parquet"])
def test_truncated_file_stops_the_run_with_its_name(gale, file_format):
    path = gale.directory / "in"
    if file_format == "avro":
        write_avro(path, {"id": "long"}, [{"id": 1}])
    else:
        pq.write_table(pa.table({"id": [1]}), path)
    path.write_bytes(path.read_bytes()[:-5])
    assert gale.run_to_completion(build_spec(file_format, ["id"])) == 1
    assert "cannot read in" in gale.read_log() and "truncated" in gale.read_log()


@pytest.mark.parametrize(("file_format", "path"), [("avro", "in"), ("parquet", "s3"), ("json", "s3")])
def test_each_row_is_read_once_through_kills_and_rescales(gale, request, file_format, path):
    write_numbered_rows(gale.directory / "in", file_format)
    if path == "s3":
        with connect_to_minio(request.getfixturevalue("minio")).open_output_stream("state/in/rows") as upload:
            upload.write((gale.directory / "in").read_bytes())
        path = "s3://state/in"
    spec = build_spec(file_format, ["id", "pad"], path)
    # An unbounded spout keeps the run from finishing, so the next run resumes from its state.
    spec["spouts"]["endless"] = {"generate": {"rate": 1}}

    def count_rows():
        return sum(path.read_bytes().count(b"\n") for path in gale.directory.glob("out/*.jsonl"))

    for replicas in 2, 3:
        spec["spouts"]["read"]["replicas"] = replicas
        expected_count = min(count_rows() + 1, ROW_COUNT)
        process = gale.start(spec)
        wait_until("progress", lambda count=expected_count: count_rows() >= count)  # type: ignore[misc]
        gale.kill(process)
    spec["spouts"]["read"]["replicas"] = 1
    del spec["spouts"]["endless"]
    spec["state"]["discard"] = ["endless"]
    assert gale.run_to_completion(spec) == 0
    assert sorted(row["id"] for row in gale.read_published_rows()) == list(range(ROW_COUNT))


def test_url_names_an_object_a_directory_or_a_glob(gale, minio):
    objects = {
        "in/a b.csv": b"\xef\xbb\xbfid;x\r\n1;1\r\n",
        "in/sub/b.csv.gz": gzip.compress(b"id\n2\n"),
        "in/.hidden/c.csv": b"id\n3\n",
        "input.csv": b"id\n4\n",
    }
    for key, content in objects.items():
        with connect_to_minio(minio).open_output_stream(f"state/{key}", compression=None) as upload:
            upload.write(content)
    for index, (key, expected) in enumerate([("in", "12"), ("in/a b.csv", "1"), ("*/s?b/*.gz", "2")]):
        spec = build_spec("csv", ["id"], f"s3://state/{key}")
        spec["bolts"]["write"]["file"]["path"] = f"out{index}"
        assert gale.run_to_completion(spec, "--fresh") == 0
        assert "".join(row["id"] for row in gale.read_published_rows(f"out{index}")) == expected
    assert gale.run_to_completion(build_spec("csv", ["id"], "s3://state/none"), "--fresh") == 1
    assert "no object matches" in gale.read_log()
