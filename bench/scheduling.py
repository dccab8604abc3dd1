"""Compares the scheduling strategies, and measures the operator's resource usage, on the test cluster."""

import json
import random
import re
import time
from pathlib import Path
from statistics import median

from harness import GALE, REPOSITORY, Json, build_low_rate_spec, build_topology, wait_until
from harness.cluster import (
    NODES,
    Namespace,
    count_workers_by_node,
    delete_all_topologies,
    run_command,
    run_testcluster,
    set_slots,
    start_cluster,
)
from systems import read_peak_megabytes

RATE = 20_000
DURATION_SECONDS = 6
STRATEGIES: dict[str, Json] = {
    "balanced": {},
    "even": {"strategy": "even"},
    "pinned": {"strategy": "pinned", "node": "node2"},
}
NAMESPACE = Namespace("default")


def build_plates_spec(parallelism: int, scheduling: Json) -> Json:
    """Returns a spec that timestamps records, shuffles them, groups them by plate and prints the latency."""
    rng = random.Random(1)
    records = [
        f"京{rng.choice('ABC')}{rng.randrange(10**5):05},camera{rng.randrange(50)}" for _ in range(1000)
    ]
    replicas = {"replicas": parallelism}
    return {
        "workers": replicas,
        "scheduling": scheduling,
        "state": {"retention": "Delete"},
        "spouts": {
            "cameras": {
                "replicas": 1,
                "generate": {"rate": RATE, "records": records},
                "decode": {"format": "csv", "fields": ["plate", "camera"]},
            }
        },
        "bolts": {
            "stamp": {"replicas": 1, "inputs": [{"from": "cameras"}], "map": {"set": {"sent": "now()"}}},
            "check": replicas
            | {"inputs": [{"from": "stamp", "grouping": "shuffle"}], "filter": {"where": "size(plate) == 7"}},
            "track": replicas
            | {
                "inputs": [{"from": "check", "fields": ["plate"]}],
                "map": {"set": {"waited": "now() - sent"}, "keep": ["plate"]},
            },
            "some": replicas | {"inputs": [{"from": "track"}], "filter": {"where": "plate.endsWith('00')"}},
            "show": replicas | {"inputs": [{"from": "some"}], "print": {}},
        },
    }


def count_bytes_sent() -> int:
    """Returns the bytes that all nodes have sent, to each other and to the API server."""
    counters = (
        run_testcluster("node-exec", str(index + 1), "cat", "/proc/net/dev") for index in range(len(NODES))
    )
    return sum(int(re.findall(r"eth0:(.*)", text)[0].split()[8]) for text in counters)


def compare_strategies(parallelism: int) -> str:
    cells = [str(parallelism)]
    for scheduling in STRATEGIES.values():
        job = NAMESPACE.apply_topology(
            build_plates_spec(parallelism, scheduling), f"plates-{time.monotonic_ns() % 10**6}"
        )
        job.wait_until_ready(parallelism)
        initial_bytes, start_time = count_bytes_sent(), time.monotonic()
        time.sleep(DURATION_SECONDS)
        rate = (count_bytes_sent() - initial_bytes) / (time.monotonic() - start_time)
        latencies = sorted(1000 * float(row["waited"].removesuffix("s")) for row in job.read_printed_rows())
        cells.append(
            f"{median(latencies):.2f} / {latencies[len(latencies) * 99 // 100]:.1f} | {rate / 1e3:.0f}"
        )
        delete_all_topologies()
    return f"| {' | '.join(cells)} |"


def measure_placement(strategy: str) -> str:
    sizes = [4, 2, 2, 1, 1, 1, 1]
    for index, worker_count in enumerate(sizes):
        NAMESPACE.apply_topology(
            build_low_rate_spec(worker_count, scheduling={"strategy": strategy}), f"{strategy}-{index}"
        ).wait_until_ready(worker_count)
    counts = count_workers_by_node()
    delete_all_topologies()
    return f"topologies of {sizes} workers, {strategy}: {counts} on the nodes"


def measure_apply_to_ready() -> str:
    times = []
    for index in range(5):
        start_time = time.monotonic()
        NAMESPACE.apply_topology(build_low_rate_spec(2), f"quick-{index}")
        NAMESPACE.run_kubectl("wait", "--for=condition=Ready", f"topology/quick-{index}", "--timeout=60s")
        times.append(time.monotonic() - start_time)
        delete_all_topologies()
    value_range = f"{min(times):.1f} to {max(times):.1f}"
    return f"apply to Ready, two workers and a new store: {median(times):.1f} s ({value_range})"


def measure_operator_load() -> str:
    """Measures the operator with 200 topologies: 5 running, 95 pending and 100 stopped."""
    set_slots(1, 1, 1, 1, 1)
    volume_settings = {
        "volumes": [{"name": "state", "emptyDir": {}}],
        "volumeMounts": [{"name": "state", "mountPath": "/state"}],
    }
    specs = [
        build_low_rate_spec(suspended=True, state={"url": "file:///state"})
        | {"workers": volume_settings | {"replicas": index % 2}}
        for index in range(200)
    ]
    items = [build_topology(f"crowd-{index}", spec) for index, spec in enumerate(specs)]
    NAMESPACE.run_kubectl(
        "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    wait_until(
        "95 topologies to be pending",
        lambda: NAMESPACE.run_kubectl("get", "topologies", "-o=wide").count("no node has a free slot") == 95,
        300,
    )
    time.sleep(20)
    [pid] = map(int, run_command("pgrep", "-f", f"^/bin/{Path(GALE).name} operator").split())

    def read_cpu_seconds() -> float:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100

    initial_cpu_seconds = read_cpu_seconds()
    time.sleep(30)
    cpu_fraction, peak = (read_cpu_seconds() - initial_cpu_seconds) / 30, read_peak_megabytes(pid)
    return f"200 topologies: the operator peaks at {peak:.0f} MB, and idles at {cpu_fraction:.2%} of a core"


if __name__ == "__main__":
    plan_command = [
        "cargo",
        "run",
        "--quiet",
        "--release",
        "--manifest-path",
        str(REPOSITORY / "Cargo.toml"),
        "--example",
        "plan",
    ]
    print(run_command(*plan_command), end="", flush=True)
    with start_cluster():
        delete_all_topologies()
        print(measure_apply_to_ready(), flush=True)
        set_slots(8, 8, 8, 8, 8)
        print(
            "| Parallelism | "
            + " | ".join(f"{name}: ms | kB/s" for name in STRATEGIES)
            + " |\n"
            + "|---" * 7
            + "|"
        )
        for worker_count in 2, 4, 6, 8:
            print(compare_strategies(worker_count), flush=True)
        print(measure_placement("balanced"), measure_placement("even"), measure_operator_load(), sep="\n")
