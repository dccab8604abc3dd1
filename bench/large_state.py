"""Compares Gale with Flink's disk backends under a memory cap, with state ten times as large."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from cgroups import MemoryCgroup, create_memory_cgroup
from harness import GALE, Json, build_topology, wait_until
from harness.ui_api import apply_change
from large_state_jobs import (
    DISTRIBUTIONS,
    JOB_BOLTS,
    build_spec,
    compute_expected,
    draw_updates,
    extract_results,
    write_input,
)
from peers import PeerExitedError, start_flink
from systems import Measurement, measure_command
from workloads import Results, Workload

SYSTEMS = ["gale", "rocksdb", "forst"]
MEBIBYTE = 1 << 20
# The key that a second spout updates 100 times a second while pauses are measured.
PULSE_KEY = "pulse-000"
PAUSE_TIMEOUT_SECONDS = 300


def write_manifest(workload: Workload, spec: Json, budget_mib: int, options: argparse.Namespace) -> list[str]:
    """Writes the manifest of `spec`, and returns the command that runs it from empty state."""
    state = {"interval": f"{options.interval}ms", "memoryBudget": f"{budget_mib}Mi"}
    (workload.directory / "job.yaml").write_text(json.dumps(build_topology("job", spec | {"state": state})))
    return [GALE, "run", "job.yaml", "--fresh"]


def run_gale(workload: Workload, cgroup: MemoryCgroup, options: argparse.Namespace) -> Measurement:
    command = write_manifest(workload, build_spec(workload.name), options.budget, options)
    return measure_command(workload, *cgroup.build_command_prefix(), *command)


def run_flink(
    backend: str, workload: Workload, cgroup: MemoryCgroup, options: argparse.Namespace
) -> Measurement:
    settings = {
        "state.backend.type": backend,
        "execution.checkpointing.incremental": "true",
        "taskmanager.memory.managed.size": f"{options.flink_managed}m",
        "taskmanager.memory.network.min": "8m",
        "taskmanager.memory.network.max": "8m",
    }
    # Each further arena of glibc's allocator retains memory that RocksDB has freed.
    prefix = [*cgroup.build_command_prefix(), "env", "MALLOC_ARENA_MAX=1"]
    with start_flink(workload, options.flink_heap, "LargeState", command_prefix=prefix) as flink:
        return flink.run_job(workload, settings=settings, checkpoint_millis=options.interval)


def measure_system(system: str, workload: Workload, expected: Results, options: argparse.Namespace) -> str:
    """Runs `workload` once under the cap, and returns the cells of its row."""
    with create_memory_cgroup(options.cap * MEBIBYTE) as cgroup:
        try:
            if system == "gale":
                run = run_gale(workload, cgroup, options)
            else:
                run = run_flink(system, workload, cgroup, options)
        except (AssertionError, PeerExitedError, TimeoutError, ConnectionError) as error:
            cause = "killed at the cap" if cgroup.count_oom_kills() else repr(error)
            return f"failed: {cause} | | |"
        finally:
            shutil.rmtree(workload.directory / ".gale", ignore_errors=True)
    assert run.results == expected, f"the results of {system} for {workload.name} are incorrect"
    peak_mib = cgroup.peak_anonymous_bytes / MEBIBYTE
    budget_ratio = f"{peak_mib / options.budget:.2f}" if system == "gale" else ""
    return f"{run.records_per_cpu_second:,.0f} | {run.seconds:.0f} | {peak_mib:.0f} | {budget_ratio}"


def measure_pauses(workload: Workload, expected: Results, options: argparse.Namespace) -> str:
    """Runs the count on two workers until it has read its input, then rebalances it and kills a worker."""
    spec = build_spec("count")
    pulse = {"rate": 100, "records": [json.dumps({"k": PULSE_KEY})]}
    spec["spouts"]["pulse"] = {"generate": pulse, "decode": spec["spouts"]["read"]["decode"]}
    spec["bolts"]["keyed"] = spec["bolts"]["keyed"] | {"inputs": [{"from": "read"}, {"from": "pulse"}]}
    command = [*write_manifest(workload, spec, max(1, options.budget // 2), options), "--ui", "--workers=2"]
    log = workload.directory / "errors"
    pulse_times: list[float] = []
    results: Results = {}

    def read_output() -> None:
        for row in map(json.loads, process.stdout or []):
            if row["k"] == PULSE_KEY:
                pulse_times.append(time.monotonic())
            else:
                results.update(extract_results([row]))

    def wait_while_running(description: str, probe: Callable[[], bool]) -> None:
        wait_until(description, lambda: process.poll() is not None or probe(), PAUSE_TIMEOUT_SECONDS)
        assert process.poll() is None, log.read_text()

    def measure_pause(cause_pause: Callable[[], None]) -> float:
        first_index = len(pulse_times) - 1
        cause_pause()
        end_time = time.monotonic() + 3
        wait_while_running("output", lambda: pulse_times[-1] > end_time)
        return max(later - earlier for earlier, later in pairwise(pulse_times[first_index:]))

    def kill_worker() -> None:
        child_lists = (file.read_text() for file in Path(f"/proc/{process.pid}/task").glob("*/children"))
        os.kill(int(" ".join(child_lists).split()[-1]), signal.SIGKILL)

    with create_memory_cgroup(options.cap * MEBIBYTE) as cgroup, log.open("w") as log_file:
        command[:0] = cgroup.build_command_prefix()
        with subprocess.Popen(
            command, cwd=workload.directory, stdout=subprocess.PIPE, stderr=log_file
        ) as process:
            reader = threading.Thread(target=read_output)
            reader.start()
            try:
                wait_while_running("the results", lambda: results == expected and bool(pulse_times))
                # The end of the input must be in a checkpoint, or the kill would also replay it.
                time.sleep(3 * options.interval / 1000)
                change = {"executors": {"keyed": 3}}
                rebalance_seconds = measure_pause(lambda: apply_change(log.read_text, "rebalance", change))
                kill_seconds = measure_pause(kill_worker)
            finally:
                process.kill()
                reader.join()
        oom_kill_count = cgroup.count_oom_kills()
    shutil.rmtree(workload.directory / ".gale")
    assert results == expected, "the results have changed after the rebalance or the kill"
    return (
        f"output pauses for {rebalance_seconds:.2f} s at a rebalance, and {kill_seconds:.2f} s at a kill; "
        f"the peak is {cgroup.peak_anonymous_bytes / MEBIBYTE:.0f} MiB, with {oom_kill_count} OOM kills"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run large_state",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add_option = parser.add_argument
    add_option("--jobs", nargs="*", choices=JOB_BOLTS, default=list(JOB_BOLTS), help="the jobs to measure")
    add_option(
        "--keys", nargs="+", choices=DISTRIBUTIONS, default=DISTRIBUTIONS, help="the key distributions"
    )
    add_option("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS, help="Gale, and Flink's backends")
    add_option("--pauses", action=argparse.BooleanOptionalAction, default=True, help="measure Gale's pauses")
    add_option("--cap", type=int, default=448, help="the memory cap, in MiB")
    add_option("--state-ratio", type=float, default=10, help="the size of all keys, as a multiple of the cap")
    add_option("--record-size", type=int, default=1000, help="the bytes of each record's key or payload")
    add_option("--updates", type=float, default=0.5, help="the updates after the first pass, for each key")
    add_option("--interval", type=int, default=1000, help="the checkpoint interval, in ms")
    add_option("--budget", type=int, help="Gale's memory budget in MiB, if not half of the cap")
    add_option("--flink-heap", type=int, default=96, help="Flink's heap, in MiB")
    add_option("--flink-managed", type=int, help="Flink's managed memory in MiB, if not a quarter of the cap")
    options = parser.parse_args()
    options.budget = options.budget or options.cap // 2
    options.flink_managed = options.flink_managed or options.cap // 4
    return options


def main() -> None:
    options = parse_options()
    # An exit by exception removes the cgroup and the input.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    key_count = int(options.state_ratio * options.cap * MEBIBYTE / options.record_size)
    update_count = int(options.updates * key_count)
    print(f"{key_count:,} keys of {options.record_size} bytes, {update_count:,} updates, {options.cap} MiB\n")
    print("| Job | Keys | System | Records per CPU-second | Seconds | Peak anonymous MiB | of the budget |")
    print("|---" * 7 + "|", flush=True)
    workloads = {
        job: Workload(
            job, key_count + update_count, lambda *_: {}, extract_results, shared_input="large-state"
        )
        for job in JOB_BOLTS
    }
    directory = workloads["count"].directory
    pause_reports: list[str] = []
    # Flink's files must be on the same disk as Gale's, and the default directory may be a tmpfs.
    tempfile.tempdir = str(directory)
    for distribution in options.keys:
        updates = draw_updates(distribution, key_count, update_count)
        with write_input(directory, key_count, updates, options.record_size):
            for job in options.jobs:
                expected = compute_expected(job, key_count, updates)
                for system in options.systems:
                    cells = measure_system(system, workloads[job], expected, options)
                    print(f"| {job} | {distribution} | {system} | {cells} |", flush=True)
            if options.pauses and "gale" in options.systems and not pause_reports:
                expected = compute_expected("count", key_count, updates)
                pause_reports.append(measure_pauses(workloads["count"], expected, options))
    print("", *pause_reports, sep="\n")


if __name__ == "__main__":
    main()
