"""Converts JSON to Parquet on Gale and on Flink, and compares their records per CPU-second."""

import argparse
import random
import shutil
import sys
from collections.abc import Callable, Iterable

import pyarrow.dataset

from features import generate_events
from harness.java import build_jar, resolve_class_path
from peers import build_flink_class_path, start_flink
from platform_kafka import compare_systems
from systems import BENCH_DIRECTORY, Measurement, run_gale
from workloads import CHUNK_SIZE, LineWriter, Results, Workload

# The version of flink-parquet in tests/servers/pom.xml.
FLINK_VERSION = "2.2.0"


def generate_input(rng: random.Random, record_count: int, write_lines: LineWriter) -> Results:
    def write_json(lines: Iterable[str], subdirectory: str) -> None:
        if subdirectory == "json":
            write_lines(lines, "input")

    return generate_events(rng, record_count, write_json)


def measure_run(workload: Workload, expected: pyarrow.Table, run: Callable[[], Measurement]) -> Measurement:
    """Calls `run`, checks that its files have exactly the `expected` rows, and deletes them."""
    output = workload.directory / "parquet"
    shutil.rmtree(output, ignore_errors=True)
    measurement = run()
    actual = pyarrow.dataset.dataset(output, format="parquet").to_table().sort_by("id")
    assert actual.equals(expected), "the Parquet files differ from the input"
    shutil.rmtree(output)
    return measurement


def build_class_path() -> str:
    libraries = f"{build_flink_class_path(FLINK_VERSION)}:{resolve_class_path('flink-parquet')}"
    sources = [BENCH_DIRECTORY / "flink_parquet/ParquetMain.java"]
    return f"{build_jar('flink-parquet-job', sources, libraries)}:{libraries}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=24 * CHUNK_SIZE, help=f"a multiple of {CHUNK_SIZE}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    workload = Workload("json-to-parquet", arguments.records, generate_input, lambda _: {})
    workload.prepare_input()
    expected = pyarrow.dataset.dataset(workload.directory / "input", format="json").to_table().sort_by("id")
    output = str(workload.directory / "parquet")
    with start_flink(workload, main_class="ParquetMain", class_path=build_class_path()) as flink:
        is_on_target = compare_systems(
            workload,
            arguments.rounds,
            lambda: measure_run(workload, expected, lambda: run_gale(workload)),
            lambda: measure_run(workload, expected, lambda: flink.run_job(workload, output=output)),
        )
    sys.exit(not is_on_target)


if __name__ == "__main__":
    main()
