"""Measures the throughput cost of checkpoints, and the size of each incremental checkpoint."""

import contextlib
import functools
import json
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

from harness import GALE, TARGET, Json, build_topology
from systems import run_gale
from workloads import WORKLOADS, generate_hot_words

ROUND_COUNT = 5
KEY_COUNT = 10_000_000
DURATION_SECONDS = 60


def measure_throughput_cost(key_count: int) -> str:
    workload = replace(
        WORKLOADS["hot-words"],
        record_count=40_000_000 + key_count,
        generate_input=functools.partial(generate_hot_words, size=key_count),
    )
    workload.prepare_input()
    # Reading the input three times over makes a run span several checkpoints.
    tripled_input = workload.directory / "tripled"
    for link_index in range(0 if tripled_input.exists() else 6):
        tripled_input.mkdir(exist_ok=True)
        (tripled_input / str(link_index)).symlink_to(f"../input/{link_index % 2}")
    ratios = []
    for _ in range(ROUND_COUNT):
        with_checkpoints, without_checkpoints = (
            run_gale(workload, "--set=spouts.posts.file.path=tripled", f"--set=state.interval={interval}")
            for interval in ("1s", "1d")
        )
        assert with_checkpoints.results == without_checkpoints.results
        ratios.append(100 * (1 - without_checkpoints.seconds / with_checkpoints.seconds))
    min_max = f"{min(ratios):.1f} to {max(ratios):.1f}"
    cost_percent = median(ratios)
    return f"hot words, {key_count:,} keys: checkpoints cost {cost_percent:.1f}% of throughput ({min_max})"


@contextlib.contextmanager
def run_count_topology(directory: Path, generate: Json) -> Iterator[None]:
    spec = {
        # The unbounded spout keeps the run from finishing, so the next run resumes from its state.
        "spouts": {"numbers": {"generate": generate}, "endless": {"generate": {"rate": 1}}},
        "bolts": {
            "keyed": {"inputs": [{"from": "numbers"}], "map": {"set": {"key": f"seq * 7919 % {KEY_COUNT}"}}},
            "count": {
                "inputs": [{"from": "keyed"}],
                "aggregate": {"by": ["key"], "compute": {"count": "count()"}},
            },
        },
    }
    (directory / "job.yaml").write_text(json.dumps(build_topology("job", spec)))
    with subprocess.Popen([GALE, "run", "job.yaml"], cwd=directory, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)


def read_file_sizes(directory: Path) -> dict[str, int]:
    sizes = {}
    for file in directory.glob(".gale/job/data/*"):
        with contextlib.suppress(FileNotFoundError):
            sizes[file.name] = file.stat().st_size
    return {name: size for name, size in sizes.items() if "#" not in name}


def measure_incremental_size() -> str:
    directory = TARGET / "bench/increments"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    with run_count_topology(directory, {"count": KEY_COUNT}):
        initial_sizes: dict[str, int] = {}
        while not initial_sizes or initial_sizes != read_file_sizes(directory):
            initial_sizes = read_file_sizes(directory)
            time.sleep(5)
    state_size, all_sizes = sum(initial_sizes.values()), dict(initial_sizes)
    with run_count_topology(directory, {"rate": KEY_COUNT // 100}):
        deadline = time.monotonic() + DURATION_SECONDS
        while time.monotonic() < deadline:
            all_sizes |= read_file_sizes(directory)
            time.sleep(0.1)
    # A file is named RUN.TASK.EPOCH-PART, with an `m` after the epoch if a merge wrote it.
    size_by_epoch: Counter[str] = Counter()
    for name in all_sizes.keys() - initial_sizes.keys():
        size_by_epoch[name.split(".")[2].split("-")[0]] += all_sizes[name]
    percentages = [
        100 * size / state_size for epoch, size in size_by_epoch.items() if not epoch.endswith("m")
    ]
    return (
        f"{KEY_COUNT:,} keys ({state_size / 1e6:.0f} MB), 1% changing each second, "
        f"{len(percentages)} checkpoints: each writes {median(percentages):.2f}% "
        f"(at most {max(percentages):.2f}%); with merges, "
        f"{100 * size_by_epoch.total() / state_size / len(percentages):.2f}% on average"
    )


if __name__ == "__main__":
    for key_count in 100_000, 1_000_000:
        print(measure_throughput_cost(key_count), flush=True)
    print(measure_incremental_size())
