"""Measures each decoder, bolt, window and grouping at three input sizes.

A per-record cost that grows with the size, or is far above that of similar cases, indicates a defect.
"""

import json
import random
import sys
from collections.abc import Iterator

from harness import GALE, Json, build_topology
from systems import measure_command
from workloads import CHUNK_SIZE, LineWriter, Results, Workload, generate_vocabulary, sample_zipf

SMALL_COUNT, MEDIUM_COUNT = 1000, 500_000
FIELDS = ["id", "user", "word", "price", "time", "text"]
TYPES = {"id": "int", "user": "int", "price": "double", "time": "int"}
JSON = {"format": "json", "fields": FIELDS}


def generate_events(rng: random.Random, record_count: int, write_lines: LineWriter) -> Results:
    """Writes 10,000 events per second of event time, with 100,000 users and 10,000 Zipf-distributed words."""
    words = generate_vocabulary(rng, 10_000, 0.2)
    texts = [" ".join(rng.choices(words, k=5)) for _ in range(1000)]
    for chunk, sampled_words in enumerate(sample_zipf(rng, words, max(record_count, CHUNK_SIZE))):
        rows = [
            (n, int(1e5 * rng.random()), word, n % 997 / 4, 1_500_000_000_000 + n // 10, texts[n % 1000])
            for n, word in enumerate(sampled_words[:record_count], chunk * CHUNK_SIZE)
        ]
        write_lines(
            (
                f'{{"id":{a},"user":{b},"word":"{c}","price":{d},"time":{e},"text":"{f}"}}'
                for a, b, c, d, e, f in rows
            ),
            "json",
        )
        write_lines((f"{a},{b},{c},{d},{e},{f}" for a, b, c, d, e, f in rows), "csv")
        write_lines((f'{{"n":{row[0] % 1000:04}}}'.replace(":0", ":1") for row in rows), "tiny")
        write_lines((f'{{"n":{row[0]},"text":"{row[5] * 3000:.100000}"}}' for row in rows[::1000]), "huge")
    return {}


def build_file_spout(directory: str, decode: Json, **overrides: object) -> Json:
    return {"file": {"path": directory}, "decode": decode, **overrides}


def generate_cases() -> Iterator[tuple[str, Json, list[Json]]]:
    """Yields the name, the spout and the chain of bolts of each case."""
    json_spout = build_file_spout("json", JSON)
    event_time_spout = json_spout | {"eventTime": {"field": "time", "format": "unixMillis", "lag": "1s"}}
    pattern = "^" + ",".join(f"(?<{name}>[^,]*)" for name in FIELDS) + "$"
    yield "decode lines", build_file_spout("json", {"format": "lines"}), []
    yield "decode bytes", build_file_spout("json", {"format": "bytes"}), []
    yield "decode json", json_spout, []
    yield "decode json, 10-byte records", build_file_spout("tiny", {"format": "json", "fields": ["n"]}), []
    yield (
        "decode json, 100 kB records, a thousandth as many",
        build_file_spout("huge", {"format": "json", "fields": ["n", "text"]}),
        [],
    )
    yield (
        "decode csv",
        build_file_spout("csv", {"format": "csv", "header": False, "fields": FIELDS, "types": TYPES}),
        [],
    )
    yield "decode regex", build_file_spout("csv", {"format": "regex", "pattern": pattern, "types": TYPES}), []
    yield "eventTime", event_time_spout, []
    yield "parse", build_file_spout("json", {"format": "lines"}), [{"parse": {"field": "line", **JSON}}]
    yield "filter", json_spout, [{"filter": {"where": "price > 10.0 && user % 3 != 0 && word != 'a'"}}]
    for name, source in [
        ("arithmetic", "id * 3 + user % 7"),
        ("text", "word.upperAscii() + '-' + string(user)"),
        ("matches", "text.matches('[a-f]{3} ')"),
        ("time", "formatTime(timestamp(int(time) / 1000), '%Y%m%d%H', 'Asia/Shanghai')"),
        ("regex.extract", "regex.extract(text, ' ([a-f]+) ')"),
        ("split part", "text.split(' ')[3]"),
        ("macro", "text.split(' ').filter(w, size(w) > 4)"),
    ]:
        yield f"map, {name}", json_spout, [{"map": {"set": {"result": source}}}]
    for mode in "whitespace", "words":
        yield f"split, {mode}", json_spout, [{"split": {"field": "text", "into": "piece", "mode": mode}}]

    def build_aggregate(function: str, by: str = "word", **overrides: object) -> Json:
        return {"aggregate": {"by": [by], "compute": {"result": function}, **overrides}}

    for function in (
        "count()",
        "sum(price)",
        "avg(id)",
        "max(price)",
        "countDistinct(user)",
        "approxDistinct(user)",
        "stddev(price)",
        "approxPercentile(price, 0.95)",
        "maxBy(id, price)",
    ):
        yield f"aggregate {function}", json_spout, [build_aggregate(function)]
    yield (
        "aggregate list(id), tumbling",
        event_time_spout,
        [build_aggregate("list(id)", window={"length": "10s"})],
    )
    yield "aggregate, uniform keys", json_spout, [build_aggregate("count()", "user")]
    yield "aggregate, all keys different", json_spout, [build_aggregate("count()", "id")]
    skew_bolt = {"map": {"set": {"key": "id % 2 == 0 ? -1 : user"}}}
    yield "aggregate, one key with half", json_spout, [skew_bolt, build_aggregate("count()", "key")]
    yield "aggregate with ttl", event_time_spout, [build_aggregate("count()", "user", ttl="10s")]
    for name, window in [
        ("tumbling", {"length": "10s"}),
        ("sliding", {"length": "1m", "slide": "10s"}),
        ("session", {"gap": "1s"}),
        ("tuples", {"length": "100 tuples"}),
    ]:
        yield f"window, {name}", event_time_spout, [build_aggregate("count()", window=window)]
    yield "dedupe", json_spout, [{"dedupe": {"by": ["id"]}}]
    yield "dedupe, within", event_time_spout, [{"dedupe": {"by": ["id"], "within": "10s"}}]
    steps = [{"name": "low", "where": "price < 125", "times": 3}, {"name": "high", "where": "price >= 125"}]
    yield "match", event_time_spout, [{"match": {"by": ["word"], "within": "10s", "steps": steps}}]
    yield "top", json_spout, [{"top": {"limit": 10, "orderBy": "price"}}]
    yield "top by key", json_spout, [{"top": {"limit": 10, "orderBy": "price", "key": ["user"]}}]
    sides = [{"from": "b0", "as": side, "key": ["id"]} for side in ("left", "right")]
    yield "join, within", event_time_spout, [{"inputs": sides, "join": {"within": "1s"}}]
    yield "join, window", event_time_spout, [{"inputs": sides, "join": {"window": {"length": "10s"}}}]
    for grouping in "shuffle", "localOrShuffle", "fields", "partialKey", "all", "global":
        key = {"fields": ["word"]} if grouping in ("fields", "partialKey") else {}
        yield (
            f"grouping {grouping}",
            json_spout,
            [{"replicas": 4, "inputs": [{"from": "b0", "grouping": grouping, **key}], "map": {}}],
        )


def build_manifest(spout: Json, bolts: list[Json]) -> Json:
    """Returns a topology that reduces its output to one row, so that printing is not measured.

    An updating stream cannot be counted, so it is ranked instead.
    """
    last_aggregate = bolts[-1].get("aggregate", {"window": True}) if bolts else {"window": True}
    count_bolt = {"aggregate": {"compute": {"count": "count()"}, "every": "1h"}}
    top_bolt = {"top": {"limit": 1, "orderBy": "result", "every": "1h"}}
    final_bolts = (
        [] if bolts and "top" in bolts[-1] else [count_bolt if "window" in last_aggregate else top_bolt]
    )
    return build_chain_manifest(spout, [*bolts, *final_bolts])


def build_chain_manifest(spout: Json, bolts: list[Json]) -> Json:
    """Returns a topology in which each of `bolts` reads the one before, and the last is printed."""
    steps: list[Json] = [*bolts, {"print": {}}]
    return build_topology(
        "job",
        {
            "spouts": {"b0": spout},
            "bolts": {f"b{n + 1}": {"inputs": [{"from": f"b{n}"}]} | bolt for n, bolt in enumerate(steps)},
        },
    )


def assert_has_results(rows: list[Json]) -> Results:
    assert rows and (rows[-1].get("count") or rows[-1]["ranking"])
    return {}


if __name__ == "__main__":
    workloads = [
        Workload("events", record_count, generate_events, assert_has_results)
        for record_count in (SMALL_COUNT, MEDIUM_COUNT, 10 * MEDIUM_COUNT)
    ]
    print(
        f"| Case | ms for {SMALL_COUNT:,} | CPU ns a record, of {MEDIUM_COUNT:,} "
        f"| of {10 * MEDIUM_COUNT:,} | MB |\n" + "|---" * 5 + "|"
    )
    for name, spout, bolts in generate_cases():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        runs = []
        for workload in workloads:
            workload.prepare_input()
            (workload.directory / "job.yaml").write_text(json.dumps(build_manifest(spout, bolts)))
            # The first repetition may have to read its input from disk.
            repetitions = [measure_command(workload, GALE, "run", "job.yaml", "--fresh") for _ in range(3)]
            runs.append(sorted(repetitions, key=lambda measurement: measurement.cpu_seconds)[1])
        costs = " | ".join(f"{1e9 * runs[n].cpu_seconds / workloads[n].record_count:.0f}" for n in (1, 2))
        print(
            f"| {name} | {1e3 * runs[0].seconds:.0f} | {costs} | {runs[2].peak_megabytes:.0f} |", flush=True
        )
