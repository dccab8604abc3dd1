"""The input of large_state.py, and Gale's jobs. flink/LargeState.java has the same jobs.

The input has each key once, and then *updates*, whose keys are drawn from a distribution. A record's text `k`
is incompressible and ends with its `id`. Results are checked for the ids that end with 000, which include
the most frequent one.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness import Json, build_bolt
from workloads import Results

DISTRIBUTIONS = ["zipf", "uniform"]
FIRST_ID, ID_LENGTH = 1_000_000_000, 10
START_MILLIS = 1_600_000_000_000
SAMPLE_STEP = 1000
CHUNK_BYTES = 32 << 20
TEXT_POOL_BYTES = 16 << 20


def format_digits(numbers: NDArray[np.int64], width: int) -> NDArray[np.uint8]:
    digits = numbers[:, None] // 10 ** np.arange(width - 1, -1, -1) % 10 + ord("0")
    return digits.astype(np.uint8)


def draw_updates(distribution: str, key_count: int, update_count: int) -> NDArray[np.int64]:
    fractions = np.random.default_rng(1).random(update_count)
    if distribution == "uniform":
        return (fractions * key_count).astype(np.int64)
    cumulative_weights = np.cumsum(1 / np.arange(1, key_count + 1))
    return np.asarray(np.searchsorted(cumulative_weights, fractions * cumulative_weights[-1]), np.int64)


@contextlib.contextmanager
def write_input(
    directory: Path, key_count: int, updates: NDArray[np.int64], key_bytes: int
) -> Iterator[None]:
    """Writes the records alternately to two files in `directory`/input, and deletes `directory` on exit."""
    rng = np.random.default_rng(2)
    # These are the printable characters between the quotation mark and the backslash.
    pool = rng.integers(ord("#"), ord("\\"), TEXT_POOL_BYTES + key_bytes, dtype=np.uint8)
    texts = np.lib.stride_tricks.sliding_window_view(pool, key_bytes - ID_LENGTH)
    # Keys arrive in random order, so that the hot ones are not adjacent in any file of the state.
    keys = np.concatenate([rng.permutation(key_count), updates])
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "input").mkdir(parents=True)
    try:
        for file_index in 0, 1:
            indexes = np.arange(file_index, len(keys), 2)
            with (directory / "input" / str(file_index)).open("wb") as file:
                for chunk in np.array_split(indexes, 1 + len(indexes) * key_bytes // CHUNK_BYTES):
                    ids = format_digits(FIRST_ID + keys[chunk], ID_LENGTH)
                    parts: list[bytes | NDArray[np.uint8]] = [
                        *(b'{"id":', ids, b',"t":', format_digits(START_MILLIS + chunk, 13)),
                        *(b',"update":', format_digits((chunk >= key_count).astype(np.int64), 1)),
                        *(b',"k":"', texts[keys[chunk] * 2_654_435_761 % TEXT_POOL_BYTES], ids, b'"}\n'),
                    ]
                    columns = [
                        np.tile(np.frombuffer(part, np.uint8), (len(chunk), 1))
                        if isinstance(part, bytes)
                        else part
                        for part in parts
                    ]
                    file.write(np.hstack(columns).data)
                # Otherwise the kernel writes it back during the measurement.
                file.flush()
                os.fsync(file)
        yield
    finally:
        shutil.rmtree(directory)


def compute_expected(job: str, key_count: int, updates: NDArray[np.int64]) -> Results:
    """Returns the number of pairs of each sampled id for the join, and otherwise its number of records."""
    counts = np.bincount(updates, minlength=key_count) + (job != "join")
    return {str(FIRST_ID + key): str(counts[key]) for key in range(0, key_count, SAMPLE_STEP) if counts[key]}


def extract_results(rows: list[Json]) -> Results:
    return {row["k"][-ID_LENGTH:]: str(row["count"]) for row in rows}


def build_count_bolt(source: str, **settings: object) -> Json:
    return build_bolt(source, aggregate={"by": ["k"], "compute": {"count": "count()"}, **settings})


SAMPLE_BOLTS = {
    "sample": build_bolt("keyed", filter={"where": "k.endsWith('000')"}),
    "show": build_bolt("sample", print={}),
}
JOB_BOLTS = {
    "count": {"keyed": build_count_bolt("read"), **SAMPLE_BOLTS},
    # The gap exceeds the input's time span, so every session stays open until the input ends.
    "sessions": {"keyed": build_count_bolt("read", window={"gap": "1d"}), **SAMPLE_BOLTS},
    "join": {
        "inserts": build_bolt("read", filter={"where": "update == 0"}),
        "updates": build_bolt("read", filter={"where": "update == 1"}),
        "item": build_bolt("inserts", map={"keep": ["id", "k"]}),
        "event": build_bolt("updates", map={"keep": ["id", "t"]}),
        "keyed": {
            "inputs": [{"from": name, "as": name, "key": ["id"]} for name in ("item", "event")],
            "join": {},
        },
        "sample": build_bolt("keyed", filter={"where": f"event.id % {SAMPLE_STEP} == 0"}),
        "text": build_bolt("sample", map={"keep": [], "set": {"k": "item.k"}}),
        "pairs": build_count_bolt("text"),
        "show": build_bolt("pairs", print={}),
    },
}


def build_spec(job: str) -> Json:
    fields = {"count": ["k"], "sessions": ["k", "t"], "join": ["k", "id", "t", "update"]}[job]
    spout: Json = {"file": {"path": "input"}, "decode": {"format": "json", "fields": fields}}
    if job == "sessions":
        spout["eventTime"] = {"field": "t", "format": "unixMillis", "lag": "1s"}
    return {"spouts": {"read": spout}, "bolts": dict(JOB_BOLTS[job])}
