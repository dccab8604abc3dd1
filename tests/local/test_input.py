"""Decoding of records, numbers and timestamps."""

import gzip
import io
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import tarfile
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import pytest

from harness import build_bolt, build_file_sink, wait_until

JSON = {"format": "json"}
# A multilang bolt that forwards its tuples as text, since Python's `json` would round decimals.
ECHO_BOLT_SOURCE = """
import json, os, re, sys

def send(text):
    print(text, "end", sep="\\n", flush=True)

for line in sys.stdin:
    if '"pidDir"' in line:
        send(json.dumps({"pid": os.getpid()}))
    elif "__heartbeat" in line:
        send('{"command": "sync"}')
    elif values := re.search(r'"tuple": ?(\\[.*?\\])', line):
        send('{"command": "emit", "need_task_ids": false, "tuple": ' + values[1] + "}")
        send(json.dumps({"command": "ack", "id": json.loads(line)["id"]}))
"""


def build_spec(decode, file=None, spout=None, **bolts):
    """Returns a spec that writes the output of the last of `bolts`, or else of the spout, to `out`."""
    source = {"file": {"path": "input"} | (file or {}), "decode": decode} | (spout or {})
    return {"spouts": {"read": source}, "bolts": bolts | {"out": build_file_sink(["read", *bolts][-1])}}


def write_input(gale, content):
    (gale.directory / "input").write_bytes(content if isinstance(content, bytes) else content.encode())


def write_records(gale, records):
    write_input(gale, "".join(json.dumps(record) + "\n" for record in records))


def read_exact_rows(gale):
    files = sorted(gale.directory.glob("out/*.jsonl"))
    return [
        json.loads(line, parse_float=Decimal) for file in files for line in file.read_bytes().splitlines()
    ]


def test_nested_fields_are_decoded_and_usable_as_event_time(gale):
    write_records(
        gale,
        [{"user": {"id": 1, "name": "a"}, "meta": {"time": 0}}, {"user": {"id": 1}, "meta": {"time": 61}}],
    )
    decode = JSON | {"fields": ["user.id", "meta"], "optional": ["user.name"]}
    aggregate = {"by": ["user.id"], "window": {"length": "1m"}, "compute": {"name": "max(user.name)"}}
    spout = {"eventTime": {"field": "meta.time", "format": "unix"}}
    assert (
        gale.run_to_completion(build_spec(decode, spout=spout, count=build_bolt("read", aggregate=aggregate)))
        == 0
    )
    assert [
        (row["user.id"], row["window_start"][14:16], row["name"]) for row in gale.read_published_rows()
    ] == [
        (1, "00", "a"),
        (1, "01", None),
    ]


@pytest.mark.parametrize(
    ("encoding", "decode", "text"),
    [
        ("gbk", {"format": "csv", "fields": ["词"]}, "序|词\r\n1|億\r\n"),
        ("shift_jis", JSON | {"fields": ["語"]}, '{"語": "表"}\n'),
        ("utf-16le", {"fields": ["line"]}, "億\n"),
    ],
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_configured_encoding_is_decoded_even_if_it_reuses_ascii_bytes(gale, encoding, decode, text, compress):
    write_input(gale, compress(text.encode(encoding)))
    assert gale.run_to_completion(build_spec(decode | {"encoding": encoding})) == 0
    assert [list(row.values()) for row in gale.read_published_rows()] == [
        ["表" if encoding == "shift_jis" else "億"]
    ]


@pytest.mark.parametrize(
    ("decode", "content"),
    [
        (JSON, b'{"a":"1","b":"\xff\\ud83d"}\n{"a":"\xff"}\n'),
        (JSON | {"encoding": "gbk"}, b'{"a":"1","b":"\xff"}\n{"a":"\xff"}\n'),
        ({"format": "csv"}, b"a,b\n1,\xff\n\xff,2\n"),
        ({"format": "regex", "pattern": "^.* (?<a>.*)$"}, b"\xff 1\nb \xff\n"),
    ],
)
def test_invalid_byte_rejects_a_record_only_in_a_selected_field(gale, decode, content):
    write_input(gale, content)
    assert gale.run_to_completion(build_spec(decode | {"fields": ["a"]})) == 3
    assert gale.read_published_rows() == [{"a": "1"}] and "`a` " in gale.read_dead_letters()[0]["reason"]


def test_quoted_csv_cell_is_preserved_byte_for_byte(gale):
    write_input(gale, 'a, b\r\n1, " x\r\n\ufeffy\n\r\n "\r\n')
    assert gale.run_to_completion(build_spec({"format": "csv", "fields": ["a", "b"]})) == 0
    assert gale.read_published_rows() == [{"a": "1", "b": " x\r\n\ufeffy\n\r\n "}]


def test_binary_file_or_url_path_fails_with_a_specific_error(gale):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.json"))
    for content, expected_message in (
        (archive.getvalue(), "a tar archive"),
        (b"PAR1\x15\x04\n", "a Parquet file"),
    ):
        write_input(gale, content)
        assert (
            gale.run_to_completion(build_spec(JSON | {"fields": ["a"]})) == 1
            and expected_message in gale.read_log()
        )
    gale.environment["TARGET"] = "hdfs://host/out"
    for path in "hdfs://host/out", "$(TARGET)":
        spec = {
            "spouts": {"read": {"generate": {"count": 1}}},
            "bolts": {"out": build_file_sink("read", path)},
        }
        assert gale.run_to_completion(spec) == 2 and "`hdfs://` is not supported" in gale.read_log()


@pytest.mark.parametrize("follow", [False, True])
def test_stack_traces_in_container_logs_stay_single_records_through_kills(gale, follow):
    traces = [
        f"ERROR {n}\n" + "\n".join(f"  at frame {depth}" for depth in range(n % 4 + 1)) for n in range(20_000)
    ]
    lines = (line for trace in traces for line in trace.split("\n"))
    write_input(gale, "".join(f"T stdout P {line[:3]}\nT stdout F {line[3:]}\n" for line in lines))
    file = {"follow": follow, "containerLog": True, "multiline": {"start": "^ERROR"}}
    spec = build_spec({}, file) | {"state": {"interval": "10ms"}}
    process = gale.start(spec)
    wait_until("some output", gale.read_published_rows)
    gale.kill(process)
    if follow:
        gale.run_until(spec, lambda: len(gale.read_published_rows()) >= len(traces))
    elif len(gale.read_published_rows()) < len(traces):
        assert gale.run_to_completion(spec) == 0
    assert Counter(row["line"] for row in gale.read_published_rows()) == Counter(traces)


def test_json_fields_are_converted_to_their_declared_types(gale):
    write_input(gale, '{"i":7.0,"d":7,"m":"0.10","s":12,"b":"true"}\n{"i":7.5,"d":1,"m":1,"s":"","b":true}\n')
    types = {"i": "int", "d": "double", "m": "decimal", "s": "string", "b": "bool"}
    halve = build_bolt("read", map={"set": {"i": "i / 2", "d": "d / 2", "m": "m * 3"}})
    assert (
        gale.run_to_completion(build_spec(JSON | {"fields": list(types), "types": types}, halve=halve)) == 3
    )
    assert list(map(str, read_exact_rows(gale)[0].values())) == ["3", "3.5", "0.30", "12", "True"]
    assert "`i` is double 7.5, which is not a valid int" in gale.read_dead_letters()[0]["reason"]


def test_decimals_are_exact_as_keys_and_in_aggregates_through_a_restart(gale):
    rng = random.Random(1)
    records = [
        (10**20 + rng.randrange(3), Decimal(rng.randrange(10**22)).scaleb(-rng.randrange(9)))
        for _ in range(400)
    ]
    compute = {"sum": "sum(amount)", "max": "max(amount)", "count": "count()", "ids": "sum(id)"}
    decode = JSON | {"fields": ["id", "amount"], "types": {"amount": "decimal"}}
    spec = build_spec(
        decode, {"follow": True}, total=build_bolt("read", aggregate={"by": ["id"], "compute": compute})
    )

    def read_latest():
        return {row["id"]: row for row in read_exact_rows(gale)}

    for count in 200, 400:
        write_input(gale, "".join(f'{{"id":{key},"amount":{amount}}}\n' for key, amount in records[:count]))
        gale.run_until(spec, lambda count=count: sum(row["count"] for row in read_latest().values()) == count)
    for key, row in read_latest().items():
        amounts = [amount for other, amount in records if other == key]
        assert Fraction(row["sum"]) == sum(map(Fraction, amounts))
        assert (row["max"], row["ids"]) == (max(amounts), key * len(amounts))


def test_decimals_keep_their_digits_through_multilang_a_lookup_and_every_sink(
    gale, redis, postgres, kafka, hbase
):
    amount = "1234567890123456789.012345678901234567890"
    postgres.execute_sql(
        f"CREATE TABLE rates (amount numeric, rate numeric); INSERT INTO rates VALUES ({amount}, {amount})"
    )
    postgres.execute_sql("CREATE TABLE results (amount numeric)")
    (gale.directory / "echo.py").write_text(ECHO_BOLT_SOURCE)
    write_input(gale, f'{{"amount":{amount}}}\n')
    table, topic = hbase.create_table("f"), kafka.create_topic("amounts", 1)
    bolts = {
        "echo": build_bolt(
            "read", shell={"command": ["python3", "echo.py"], "outputs": {"default": ["amount"]}}
        ),
        "find": build_bolt(
            "echo",
            lookup={
                "postgres": {"url": postgres.url, "table": "rates", "key": {"amount": "amount"}},
                "into": "row",
            },
        ),
        "table": build_bolt("pick", postgres={"url": postgres.url, "table": "results"}),
        "set": build_bolt(
            "pick", redis={"url": redis.url, "command": "set", "key": "'amount'", "value": "amount"}
        ),
        "send": build_bolt("pick", kafka={"brokers": kafka.brokers, "topic": topic, "value": "amount"}),
        "put": build_bolt(
            "pick", hbase={"url": hbase.url, "table": table, "rowKey": "'a'", "columns": {"f:a": "amount"}}
        ),
        "pick": build_bolt("find", map={"set": {"amount": "row.rate"}, "keep": []}),
    }
    assert gale.run_to_completion(build_spec(JSON | {"fields": ["amount"]}, **bolts)) == 0
    texts = [
        read_exact_rows(gale)[0]["amount"],
        postgres.execute_sql("TABLE results")[0][0],
        redis.client.get("amount"),
        kafka.read_messages(topic)[0].value().decode(),
    ]
    assert list(map(str, texts)) == [amount] * 4
    [cell] = hbase.read_cells(table).values()
    assert (int.from_bytes(cell[:4]), int.from_bytes(cell[4:])) == (21, int(amount.replace(".", "")))


def test_nan_makes_both_min_and_max_nan(gale):
    write_input(gale, "1\nNaN\n2\n")
    aggregate = {"compute": {"max": "max(x)", "min": "min(x)"}}
    assert (
        gale.run_to_completion(
            build_spec(
                {"fields": ["x"], "types": {"x": "double"}}, both=build_bolt("read", aggregate=aggregate)
            )
        )
        == 0
    )
    assert gale.read_published_rows()[-1] == {"max": "NaN", "min": "NaN"}


def count_windows(gale, event_time, length, *arguments):
    count = build_bolt("read", aggregate={"window": {"length": length}, "compute": {"count": "count()"}})
    spec = build_spec(JSON | {"fields": ["t"]}, spout={"eventTime": {"field": "t"} | event_time}, count=count)
    for file in gale.directory.glob("out/*.jsonl"):
        file.unlink()
    assert gale.run_to_completion(spec, *arguments) in (0, 3)
    return {row["window_start"]: row["count"] for row in gale.read_published_rows()}


def test_syslog_times_cross_the_new_year(gale):
    write_records(gale, [{"t": "Dec 31 23:59:59"}, {"t": "Jan  1 00:00:01"}])
    expected = {"2019-12-31T00:00:00Z": 1, "2020-01-01T00:00:00Z": 1}
    assert count_windows(gale, {"format": "%b %e %T", "year": 2019}, "1d") == expected
    os.utime(gale.directory / "input", (1_580_000_000, 1_580_000_000))
    assert count_windows(gale, {"format": "%b %e %T"}, "1d") == expected


@pytest.mark.parametrize("lag", [None, "1m"])
def test_record_order_disambiguates_the_repeated_dst_hour_at_any_replica_count(gale, lag):
    local_times = [
        f"0{hour}:{second // 60:02}:{second % 60:02}" for hour in (1, 2, 2, 3) for second in range(3600)
    ]
    write_records(
        gale, [{"t": f"2025-10-26 {local_time}", "padding": "x" * 300} for local_time in local_times]
    )
    windows = count_windows(
        gale, {"timeZone": "Europe/Berlin", "lag": lag}, "1h", "--set=spouts.read.replicas=3"
    )
    assert list(windows.values()) == [3600] * 4


def test_single_future_timestamp_makes_no_other_record_late(gale):
    write_records(gale, [{"t": 1_600_000_000 + n + 365 * 86400 * (n % 10_000 == 0)} for n in range(30_000)])
    assert sum(count_windows(gale, {"format": "unix", "lag": "1m"}, "10s").values()) == 30_000


@pytest.mark.parametrize("lag", [None, "1s"])
def test_ttl_follows_event_time_regardless_of_file_read_order(gale, lag):
    rng, times = random.Random(1), {key: [0] for key in range(50)}
    for key_times in times.values():
        for _ in range(400):
            key_times.append(key_times[-1] + rng.choice([1, 20, 45, 59, 59, 59, 60, 500]))
    for time, key in sorted(
        (timestamp, record_key) for record_key, timestamps in times.items() for timestamp in timestamps
    ):
        gale.append_records([{"k": key, "t": time, "padding": "x" * 50}], f"input/{rng.randrange(3)}")
    aggregate = {
        "by": ["k"],
        "ttl": "1m",
        "compute": {"count": "count()", "times": "countDistinct(t)", "first": "min(t)"},
    }
    spout = {"replicas": 3, "eventTime": {"field": "t", "format": "unix", "lag": lag}}
    assert (
        gale.run_to_completion(
            build_spec(
                JSON | {"fields": ["k", "t"]}, spout=spout, count=build_bolt("read", aggregate=aggregate)
            )
        )
        == 0
    )
    expected: Counter[tuple[int, int]] = Counter()
    for key, key_times in times.items():
        first = 0
        for previous, time in zip([0, *key_times], key_times, strict=False):
            first = time if time - previous >= 60 else first
            expected[key, first] += 1
    latest = {(row["k"], row["first"]): (row["count"], row["times"]) for row in gale.read_published_rows()}
    # An early update may not include the first tuple since the key's last expiry yet.
    assert {run: latest[run] for run in expected} == {run: (count, count) for run, count in expected.items()}
    assert {row["k"]: row["first"] for row in gale.read_published_rows()} == dict(expected.keys())


def test_finite_file_that_is_renamed_or_deleted_between_runs_is_not_read_again(gale):
    def list_numbers():
        return sorted(row["n"] for row in gale.read_published_rows())

    spec = build_resumable_spec(JSON | {"fields": ["n"]})
    gale.append_records([{"n": 1}], "input/renamed")
    gale.append_records([{"n": 2}], "input/deleted")
    gale.run_until(spec, lambda: list_numbers() == [1, 2])
    (gale.directory / "input/renamed").rename(gale.directory / "input/new-name")
    (gale.directory / "input/deleted").unlink()
    gale.append_records([{"n": 3}], "input/second-run")
    gale.run_until(spec, lambda: 3 in list_numbers())
    assert list_numbers() == [1, 2, 3]


@pytest.mark.parametrize(
    ("times", "modified", "expected", "ambiguous_count"),
    [
        (["01:30", "02:30"], 1_761_440_000, {"2025-10-25T23": 1, "2025-10-26T00": 1}, 0),
        (["02:30", "02:40"], 1_761_440_000, {"2025-10-26T00": 2}, 0),
        (["02:30", "02:40", "02:10", "03:10"], None, {"2025-10-26T01": 1, "2025-10-26T02": 1}, 2),
    ],
)
def test_split_that_starts_in_the_repeated_dst_hour_is_dated_or_rejected(
    gale, times, modified, expected, ambiguous_count
):
    write_records(gale, [{"t": f"2025-10-26 {time}:00"} for time in times])
    os.utime(gale.directory / "input", modified and (modified, modified))
    windows = count_windows(gale, {"timeZone": "Europe/Berlin"}, "1h")
    assert {start[:13]: count for start, count in windows.items()} == expected
    reasons = [letter["reason"] for letter in gale.read_dead_letters()]
    assert ["is ambiguous" in reason for reason in reasons] == [True] * ambiguous_count


def test_file_that_ends_in_the_repeated_dst_hour_is_reported(gale):
    write_records(gale, [{"t": f"2025-10-26 {time}:00"} for time in ("01:30", "02:30")])
    assert sum(count_windows(gale, {"timeZone": "Europe/Berlin"}, "1h").values()) == 2
    [letter] = gale.read_dead_letters()
    assert "the split has it only once" in letter["reason"]


def build_resumable_spec(decode):
    """Returns a spec whose unbounded spout keeps the run from finishing, so that the next one resumes."""
    spec = build_spec(decode)
    spec["spouts"]["unbounded"] = {"generate": {"rate": 1}}
    return spec | {"state": {"interval": "50ms"}}


def write_export(path, middle="middle", last="last"):
    """Writes a file whose line `middle` is in neither its first nor its last 4 KiB."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["x" * 5000, middle, "y" * 5000, last, ""]))


def test_finite_file_with_the_size_and_start_of_a_deleted_one_is_not_taken_for_it(gale):
    spec, directory = build_resumable_spec({}), gale.directory / "input"

    def run_until_row_count(count):
        gale.run_until(spec, lambda: len(gale.read_published_rows()) >= count)
        assert len(gale.read_published_rows()) == count

    write_export(directory / "a")
    run_until_row_count(4)
    (directory / "a").unlink()
    write_export(directory / "b", last="LAST")
    run_until_row_count(8)
    (directory / "b").rename(directory / "renamed")
    (directory / "z").write_text("one\n")
    run_until_row_count(9)

    write_export(directory / "c", middle="MIDDLE", last="LAST")
    (directory / "renamed").unlink()
    assert gale.run_to_completion(spec) == 1
    [command] = re.findall(r"c may be a copy of .*? `(touch -d [^`]+)`", gale.read_log())[-1:]
    subprocess.run([*shlex.split(command), directory / "c"], check=True)
    (directory / "zz").write_text("two\n")
    run_until_row_count(10)


def test_file_in_a_config_map_volume_keeps_its_position_in_another_pod(gale):
    spec, volume = build_resumable_spec({}), gale.directory / "input"
    for index, version in enumerate(["..2027_01_01_00_00_00.1", "..2027_01_02_00_00_00.2"]):
        shutil.rmtree(volume, ignore_errors=True)
        write_export(volume / version / "export")
        (volume / "..data").symlink_to(version)
        (volume / "export").symlink_to("..data/export")
        (volume / f"marker{index}").write_text(f"{index}\n")
        gale.run_until(spec, lambda count=5 + index: len(gale.read_published_rows()) >= count)
    assert len(gale.read_published_rows()) == 6


def test_decimal_before_a_python_shell_bolt_is_refused_or_logged(gale):
    (gale.directory / "echo.py").write_text(ECHO_BOLT_SOURCE)
    write_input(gale, '{"amount":0.12345678901234567890}\n')
    shell = {"command": ["python3", "echo.py"], "outputs": {"default": ["amount"]}}
    untyped, echo = JSON | {"fields": ["amount"]}, build_bolt("read", shell=shell)
    typed = untyped | {"types": {"amount": "decimal"}}
    assert gale.run_to_completion(build_spec(typed, echo=echo)) == 2
    assert "`string(amount)`" in gale.read_log()
    convert = build_bolt("read", map={"set": {"amount": "string(amount)"}})
    assert gale.run_to_completion(build_spec(typed, text=convert, echo=build_bolt("text", shell=shell))) == 0
    assert gale.read_published_rows() == [{"amount": "0.12345678901234567890"}]
    assert "rounds to a float" not in gale.read_log()
    assert gale.run_to_completion(build_spec(untyped, echo=echo), "--fresh") == 0
    assert "rounds to a float" in gale.read_log()


def test_partial_container_line_at_the_end_of_the_input_is_a_dead_letter(gale):
    write_input(gale, "T stdout P unfinished\nT stderr F whole\n")
    assert gale.run_to_completion(build_spec({}, {"containerLog": True})) == 3
    assert gale.read_published_rows() == [{"line": "whole"}]
    [letter] = gale.read_dead_letters()
    assert letter["tuple"] == "unfinished" and "has no continuation" in letter["reason"]
