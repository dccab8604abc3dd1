"""Keyed state that exceeds `state.memoryBudget`, and the local files that hold it."""

import contextlib
import random
import shutil
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from harness import build_bolt, build_file_sink, build_log_spec, wait_until
from harness.ui_api import apply_change, call_api

# The keys of the first phase alone take 2.5 MB, which exceeds the budgets of two workers.
KEY_COUNT, KEY_LENGTH = 4000, 800
PHASE_SIZES = [6000, 1000, 1000, 1000]
START_TIME = 1_600_000_000
# It is odd and all times are even, so no record is exactly at the end of a session.
GAP_SECONDS = 13_001
TIMER_DELAY_SECONDS = 2 * 86_400
# The key of the records that advance the watermark past every session and timer.
END_KEY = "end"


def generate_phases():
    rng = random.Random(1)
    keys = [rng.randbytes(KEY_LENGTH // 2).hex() for _ in range(KEY_COUNT)]
    ids = iter(range(sum(PHASE_SIZES)))
    phases = [[next(ids) for _ in range(size)] for size in PHASE_SIZES]
    return [[{"id": n, "k": rng.choice(keys), "t": START_TIME + 2 * n} for n in phase] for phase in phases]


PHASES = generate_phases()
END_RECORDS = [{"id": -1, "k": END_KEY, "t": START_TIME + 2 * TIMER_DELAY_SECONDS}] * 5


def group_by_key():
    groups = defaultdict(list)
    for phase in PHASES:
        for record in phase:
            groups[record["k"]].append(record)
    return groups.items()


class Count:
    bolts = {"keyed": build_bolt("read", aggregate={"by": ["k"], "compute": {"count": "count()"}})}

    def compute_expected(self):
        return {key: len(records) for key, records in group_by_key()}

    def extract_results(self, rows):
        return {row["k"]: row["count"] for row in sorted(rows, key=lambda row: row["count"])}


class Sessions:
    compute = {"count": "count()", "first": "min(id)"}
    aggregate = {"by": ["k"], "window": {"gap": f"{GAP_SECONDS}s"}, "compute": compute}
    bolts = {"keyed": build_bolt("read", aggregate=aggregate)}

    def compute_expected(self):
        sessions = []
        for key, records in group_by_key():
            end_time = 0
            for record in records:
                if record["t"] > end_time:
                    sessions.append([key, record["id"], 0])
                sessions[-1][2] += 1
                end_time = record["t"] + GAP_SECONDS
        return Counter(map(tuple, sessions))

    def extract_results(self, rows):
        return Counter((row["k"], row["first"], row["count"]) for row in rows)


class Join:
    bolts = {
        "even": build_bolt("read", filter={"where": "id % 2 == 0"}),
        "odd": build_bolt("read", filter={"where": "id % 2 == 1"}),
        "keyed": {
            "inputs": [{"from": name, "as": name, "key": ["k"]} for name in ("even", "odd")],
            "join": {},
        },
    }

    def compute_expected(self):
        pairs = ((even, odd) for _, records in group_by_key() for even in records for odd in records)
        return Counter(
            (even["k"], even["id"], odd["id"])
            for even, odd in pairs
            if (even["id"] % 2, odd["id"] % 2) == (0, 1)
        )

    def extract_results(self, rows):
        return Counter((row["odd"]["k"], row["even"]["id"], row["odd"]["id"]) for row in rows)


class PythonTimers:
    python = {
        "class": "python_components:CountUntilIdle",
        "interpreter": sys.executable,
        "workingDir": str(Path(__file__).parent),
        "config": {"delay_seconds": TIMER_DELAY_SECONDS},
        "key": ["k"],
        "timers": "1h",
        "outputs": {"default": ["k", "count", "time"]},
    }
    bolts = {"keyed": build_bolt("read", python=python)}

    def compute_expected(self):
        return Counter(
            (key, len(records), records[-1]["t"] + TIMER_DELAY_SECONDS) for key, records in group_by_key()
        )

    def extract_results(self, rows):
        return Counter((row["k"], row["count"], row["time"]) for row in rows)


class SpillingJob:
    """Runs the bolt `keyed` of `workload` with the minimum budget, and feeds it one phase at a time."""

    def __init__(self, gale, workload):
        self.gale, self.workload = gale, workload
        self.disk_root = gale.directory / ".gale/job/.gale-disk"
        last_ids = [phase[-1]["id"] for phase in PHASES]
        self.spec = build_log_spec(
            ["id", "k", "t"],
            **workload.bolts,
            out=build_file_sink("keyed"),
            last=build_bolt("read", filter={"where": f"id in {last_ids}"}),
            progress=build_file_sink("last", "progress"),
        )
        self.spec["state"] = {"interval": "200ms", "memoryBudget": "1Mi"}
        event_time = {"field": "t", "format": "unix", "lag": "1s"}
        self.spec["spouts"]["read"] |= {"replicas": 1, "eventTime": event_time}
        gale.append_records([])

    def start(self, *arguments):
        self.process = self.gale.start(self.spec, "--ui", *arguments)

    def wait_while_running(self, description, probe):
        wait_until(description, lambda: self.process.poll() is not None or probe())
        assert self.process.poll() is None, self.gale.read_log()

    def is_committed(self, phase_index):
        return PHASES[phase_index][-1] in self.gale.read_published_rows("progress")

    def process_phase(self, phase_index):
        self.gale.append_records(PHASES[phase_index])
        self.wait_while_running(f"phase {phase_index}", lambda: self.is_committed(phase_index))

    def get_component_view(self):
        components = call_api(self.gale.read_log)["view"]["components"]
        return next((component for component in components if component["name"] == "keyed"), {})

    def list_local_files(self):
        return [path for path in self.disk_root.rglob("*") if path.is_file()]

    def wait_until_spilled(self):
        self.wait_while_running("state on disk", lambda: self.get_component_view().get("stateDisk"))
        assert self.list_local_files()

    def finish(self, *phase_indexes):
        """Processes the remaining phases, stops the job, and compares its output with the model."""
        for phase_index in phase_indexes:
            self.process_phase(phase_index)
        self.gale.append_records(END_RECORDS)
        expected = self.workload.compute_expected()

        def read_results():
            rows = self.gale.read_published_rows()
            return self.workload.extract_results([row for row in rows if row.get("k") != END_KEY])

        self.wait_while_running("all results", lambda: len(read_results()) >= len(expected))
        self.gale.stop(self.process)
        assert read_results() == expected


@pytest.mark.parametrize("workload", [Count, Sessions, Join, PythonTimers])
def test_results_are_exact_through_a_worker_kill_and_rescales(gale, workload):
    job = SpillingJob(gale, workload())
    job.start("--workers=2")
    job.process_phase(0)
    job.wait_until_spilled()
    gale.append_records(PHASES[1])
    gale.kill_one_worker(job.process)
    job.wait_while_running("phase 1", lambda: job.is_committed(1))
    apply_change(gale.read_log, "rebalance", {"executors": {"keyed": 3}})
    job.process_phase(2)
    gale.stop(job.process)
    job.start("--workers=1")
    job.finish(3)
    assert [path.name for path in job.disk_root.iterdir()] == ["worker-1"]


def test_a_savepoint_has_the_spilled_state_and_restores_with_another_budget(gale):
    job = SpillingJob(gale, Count())
    job.start()
    job.process_phase(0)
    job.wait_until_spilled()
    gale.run_command("savepoint", "--to=savepoint")
    gale.stop(job.process)
    assert not list(gale.directory.glob("savepoint/.gale-disk"))
    dump = gale.run_command("state", "dump", "keyed", "--state=savepoint").stdout
    assert len(dump.splitlines()) == len({record["k"] for record in PHASES[0]})

    shutil.rmtree(gale.directory / ".gale")
    job.start("--restore-from=savepoint")
    job.process_phase(1)
    job.wait_until_spilled()
    gale.stop(job.process)
    job.start("--set=state.memoryBudget=1Gi")
    job.finish(2, 3)


def delete_files(job):
    shutil.rmtree(job.disk_root)


def corrupt_files(job):
    for path in job.list_local_files():
        # A merge may have deleted the file.
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            content = bytearray(file.read())
            content[::97] = bytes(byte ^ 1 for byte in content[::97])
            file.seek(0)
            file.write(content)


@pytest.mark.parametrize("damage_disk", [delete_files, corrupt_files])
def test_damaged_local_files_are_rebuilt_from_the_store(gale, damage_disk):
    job = SpillingJob(gale, Count())
    job.start()
    job.process_phase(0)
    job.wait_until_spilled()
    with gale.freeze_process(job.process):
        damage_disk(job)
    job.finish(1, 2, 3)


def test_an_unwritable_directory_is_reported_and_loses_nothing(gale):
    job = SpillingJob(gale, Count())
    # File modes do not restrict root, but no user can create a directory in a regular file.
    job.disk_root.parent.mkdir(parents=True)
    job.disk_root.touch()
    job.start()
    gale.append_records(PHASES[0])
    gale.wait_for_log("stays in memory, because")
    assert ".gale-disk/worker-" in gale.read_log()
    job.disk_root.unlink()
    gale.append_records(PHASES[1])
    job.wait_until_spilled()
    job.finish(2, 3)


@pytest.mark.parametrize("is_url", [False, True])
def test_a_completed_run_leaves_no_local_files(gale, is_url):
    gale.environment["XDG_CACHE_HOME"] = str(gale.directory / "cache")
    spec = build_log_spec(["id", "k"], **Count.bolts, out=build_file_sink("keyed"))
    spec["state"]["memoryBudget"] = "1Mi"
    spec["spouts"]["read"]["file"]["follow"] = False
    gale.append_records(record for phase in PHASES for record in phase)
    state = gale.directory / "state"
    assert gale.run_to_completion(spec, f"--state={state.as_uri() if is_url else state}") == 0
    assert Count().extract_results(gale.read_published_rows()) == Count().compute_expected()
    assert (gale.directory / "cache/gale/disk").exists() == is_url
    assert not [*gale.directory.glob("cache/gale/disk/*"), *state.glob(".gale-disk")]


def test_a_budget_below_the_minimum_is_refused(gale):
    spec = build_log_spec(["k"], **Count.bolts) | {"state": {"memoryBudget": "512Ki"}}
    assert gale.run_to_completion(spec) == 2
    assert "`memoryBudget` is 512Ki, but must be at least 1Mi" in gale.read_log()
