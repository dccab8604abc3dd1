"""Code that is shared by the system tests and the benchmarks."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

REPOSITORY = Path(__file__).resolve().parents[2]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
GALE = os.environ.get("GALE_BINARY", str(TARGET / "static/gale"))
# `tests/run --all` sets this, to include the tests that take minutes.
RUNS_ALL_TESTS = bool(os.environ.get("GALE_ALL_TESTS"))

Json = dict[str, Any]
T = TypeVar("T")


def wait_until(description: str, probe: Callable[[], T | None], timeout_seconds: float = 90) -> T:
    """Polls `probe` until it returns a truthy value, and returns that. The timeout only catches hangs."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s waiting for {description}"
        time.sleep(0.1)
    return result


def build_topology(name: str, spec: Json) -> Json:
    return {"apiVersion": "gale.dev/v1alpha1", "kind": "Topology", "metadata": {"name": name}, "spec": spec}


def build_file_sink(source: str, path: str = "out", **settings: object) -> Json:
    """Returns a `file` sink that writes the tuples of `source` to `path`."""
    return {"inputs": [{"from": source}], "file": {"path": path, **settings}}


def build_log_spec(fields: list[str], **bolts: Json) -> Json:
    """Returns a spec whose spout `read` follows the JSON records in the directory `in`."""
    spout = {"file": {"path": "in", "follow": True}, "decode": {"format": "json", "fields": fields}}
    return {"state": {"interval": "50ms"}, "spouts": {"read": spout}, "bolts": bolts}


def build_bolt(source: str, **settings: object) -> Json:
    return {"inputs": [{"from": source}], **settings}


def wait_until_stable(description: str, get_count: Callable[[], int]) -> int:
    """Waits until `get_count()` is above 0 and unchanged for a second, and returns it."""
    current_count = wait_until(description, get_count)
    while True:
        time.sleep(1)
        previous_count, current_count = current_count, get_count()
        if current_count == previous_count:
            return current_count


def build_low_rate_spec(worker_count: int = 1, **overrides: object) -> Json:
    """Returns a spec with an unbounded spout that emits one tuple per second."""
    return {
        "workers": {"replicas": worker_count},
        "spouts": {"numbers": {"generate": {"rate": 1}}},
        **overrides,
    }
