"""Measures word count with the example bolts: Gale's CPU share with pystorm, and Rust against Flink."""

import json
import os
from dataclasses import replace
from statistics import median

import yaml

from harness import REPOSITORY
from systems import ROUND_COUNT, get_binary_path, run_gale
from throughput import Runs, Systems, compare_with_flink
from workloads import WORKLOADS


def build_bolts_option(example: str) -> str:
    manifest = yaml.safe_load((REPOSITORY / "examples" / example / "word-count.yaml").read_text())
    return f"--set=bolts={json.dumps(manifest['spec']['bolts'])}"


def compare_rust_sdk() -> Runs:
    """A keyed bolt has no combiner, so Flink's job has none either."""
    bolts, binary = build_bolts_option("rust-word-count"), get_binary_path("word-count")
    systems: Systems = {"SDK": lambda workload: run_gale(workload, bolts, binary=binary)}
    return compare_with_flink(WORKLOADS["word-count"], systems, combines="false")


def benchmark_pystorm() -> str:
    os.environ |= {
        "PYTHONPATH": str(REPOSITORY / "examples/python-word-count"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    workload = replace(WORKLOADS["word-count"], record_count=50_000)
    expected = workload.prepare_input()
    runs = [run_gale(workload, build_bolts_option("python-word-count")) for _ in range(ROUND_COUNT)]
    assert all(run.results == expected for run in runs)
    rate = workload.record_count / median(run.seconds for run in runs)
    gale_cpu_fraction = median(run.own_cpu_seconds / run.cpu_seconds for run in runs)
    return f"pystorm: {rate:,.0f} sentences a second, with {gale_cpu_fraction:.1%} of the CPU time in Gale"


if __name__ == "__main__":
    print(benchmark_pystorm(), flush=True)
    compare_rust_sdk()
