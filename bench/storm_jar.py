"""Runs one word-count jar, with acks, on Storm and on Gale. Each has two workers.

A record is a sentence of ten words. The CPU time is that of a warm phase at full speed: for Storm that of
its workers without its daemons, and for Gale that of all its processes. The latency is from the spout to the
last bolt, in a phase at a fixed rate. Storm runs with its defaults, and tuned as in the other benchmarks.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import GALE, Json, wait_until
from harness.java import build_jar, install_storm_home, resolve_class_path
from harness.storm import run_storm
from peers import STORM_SETTINGS
from systems import BENCH_DIRECTORY

WORKER_COUNT = 2
# Each component of bench/storm_jar/WordCount.java has this many tasks.
TASK_COUNT = 2
TIMEOUT_SECONDS = 600
SHARED_SETTINGS: Json = {
    "topology.workers": WORKER_COUNT,
    "topology.acker.executors": WORKER_COUNT,
    "topology.max.spout.pending": 10_000,
    "topology.message.timeout.secs": 120,
}

# Starts the topology with these settings, and yields a function that lists the processes to measure.
Launcher = Callable[[Path, Json], contextlib.AbstractContextManager[Callable[[], list[int]]]]


@dataclass
class Result:
    records_per_cpu_second: float
    p50_millis: float
    p99_millis: float


def build_word_count_jar() -> Path:
    sources = sorted((BENCH_DIRECTORY / "storm_jar").glob("*.java"))
    return build_jar("storm-word-count", sources, resolve_class_path("storm-client"))


def list_process_tree(pid: int) -> list[int]:
    children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(descendant for child in children.split() for descendant in list_process_tree(int(child)))]


def sum_cpu_seconds(pids: list[int]) -> float:
    """Returns the CPU time of the processes, which includes their threads that have exited."""
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def launch_on_storm(directory: Path, settings: Json) -> Iterator[Callable[[], list[int]]]:
    (directory / "storm").mkdir()
    with run_storm(directory / "storm", WORKER_COUNT) as storm:
        storm.submit_topology(build_word_count_jar(), "WordCount", "words", json.dumps(settings))
        yield storm.list_worker_pids


@contextlib.contextmanager
def launch_on_gale(directory: Path, settings: Json) -> Iterator[Callable[[], list[int]]]:
    command = [GALE, "local", "--log-level=warn", f"--workers={WORKER_COUNT}", "--local-ttl=3600"]
    command += [str(build_word_count_jar()), "WordCount", "words", json.dumps(settings)]
    environment = os.environ | {"STORM_HOME": str(install_storm_home())}
    with subprocess.Popen(command, cwd=directory, env=environment) as process:
        try:
            yield lambda: list_process_tree(process.pid)
        finally:
            process.terminate()


class Driver:
    """Starts the phases of the topology through files in `directory`, and computes its expected counts."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.phase_numbers = directory, itertools.count()
        self.expected_counts = Counter[str]()
        rng, words = random.Random(1), [f"word{number}" for number in range(10_000)]
        self.sentences = [" ".join(rng.choices(words, k=10)) for _ in range(5000)]
        self.write_file("sentences", self.sentences)

    def write_file(self, name: str, content: object) -> None:
        (self.directory / "partial").write_text(json.dumps(content))
        (self.directory / "partial").rename(self.directory / name)

    def wait_for_task_files(self, prefix: str) -> list[Any]:
        paths = [self.directory / f"{prefix}-{task}" for task in range(TASK_COUNT)]
        wait_until(prefix, lambda: all(path.exists() for path in paths), TIMEOUT_SECONDS)
        return [json.loads(path.read_text()) for path in paths]

    def run_phase(self, record_count: int, rate: int = 0, is_latency_recorded: bool = False) -> None:
        """Returns when all records are acked. A `rate` of 0 means no limit."""
        phase, task_share = next(self.phase_numbers), record_count // TASK_COUNT
        cycle_count, remainder = divmod(task_share, len(self.sentences))
        for index, sentence in enumerate(self.sentences):
            for word in sentence.split():
                self.expected_counts[word] += TASK_COUNT * (cycle_count + (index < remainder))
        settings = {"count": task_share, "rate": rate // TASK_COUNT}
        self.write_file(f"start-{phase}", settings | {"is_latency_recorded": is_latency_recorded})
        assert not any(self.wait_for_task_files(f"done-{phase}")), "tuples have failed"

    def collect_latencies(self) -> Counter[int]:
        """Checks the word counts, and returns the number of words for each latency in nanoseconds."""
        self.write_file("finish", True)
        counts, latencies = dict[str, int](), Counter[int]()
        for report in self.wait_for_task_files("report"):
            counts |= report["counts"]
            latencies.update({int(nanos): count for nanos, count in report["latency_nanos"].items()})
        assert counts == +self.expected_counts, "the word counts are incorrect"
        return latencies


def compute_percentile_millis(latencies: Counter[int], fraction: float) -> float:
    return sorted(latencies.elements())[int(fraction * latencies.total())] / 1e6


def measure_system(launch: Launcher, settings: Json, options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as directory:
        driver = Driver(Path(directory))
        with launch(driver.directory, settings | {"bench.directory": directory}) as list_pids:
            driver.run_phase(options.records)
            pids = list_pids()
            initial_cpu_seconds = sum_cpu_seconds(pids)
            driver.run_phase(options.records)
            cpu_seconds = sum_cpu_seconds(pids) - initial_cpu_seconds
            # At a low rate other code paths run, which the JIT compiler must first compile.
            driver.run_phase(options.rate * options.seconds // 2, options.rate)
            driver.run_phase(options.rate * options.seconds, options.rate, is_latency_recorded=True)
            latencies = driver.collect_latencies()
    percentiles = (compute_percentile_millis(latencies, fraction) for fraction in (0.5, 0.99))
    return Result(options.records / cpu_seconds, *percentiles)


def main() -> None:
    systems: dict[str, tuple[Launcher, Json]] = {
        "gale": (launch_on_gale, SHARED_SETTINGS),
        "storm": (launch_on_storm, SHARED_SETTINGS),
        "storm-tuned": (launch_on_storm, STORM_SETTINGS | SHARED_SETTINGS),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=500_000, help="the size of a phase at full speed")
    parser.add_argument("--rate", type=int, default=4000, help="records per second while latency is measured")
    parser.add_argument("--seconds", type=int, default=12, help="how long latency is measured")
    parser.add_argument("--systems", nargs="+", choices=systems, default=list(systems))
    options = parser.parse_args()
    print("| System | Records per CPU-second | p50, ms | p99, ms |\n|---|--:|--:|--:|")
    for name in options.systems:
        result = measure_system(*systems[name], options)
        cells = f"{result.records_per_cpu_second:,.0f} | {result.p50_millis:.2f} | {result.p99_millis:.2f}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
