"""Runs for 30 minutes on the test cluster, with random kills, partitions and rebalances.

The totals must be exact, and resource usage must not grow. To expose leaks, the operator, the store and
one worker are never killed.
"""

import contextlib
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from harness import GALE
from harness.cluster import (
    FAULT_FREE_NODE,
    HUB_IP,
    STATE_DIRECTORY,
    Namespace,
    Topology,
    delete_all_topologies,
    get_node_number,
    run_command,
    run_testcluster,
    signal_container,
    start_cluster,
)
from harness.exactly_once import ExactlyOnceWorkload
from harness.servers import Redis

MINUTES = float(sys.argv[1]) if sys.argv[1:] else 30
REQUEST_METRIC_PATTERN = (
    r'^apiserver_request_total.*resource="(?:topologies|configmaps|leases|pods|events)".* (\S+)$'
)


def inject_fault(job: Topology, rng: random.Random) -> str:
    target_pods = [
        pod for pod in job.list_pods() if pod["spec"].get("nodeName", FAULT_FREE_NODE) != FAULT_FREE_NODE
    ]
    fault = (
        rng.choice(["kill", "kill", "delete", "partition", "rebalance", "rebalance"])
        if target_pods
        else "rebalance"
    )
    if fault == "rebalance":
        options = f"-n {rng.randint(2, 4)} -e total={rng.randint(1, 6)} -e label={rng.randint(1, 4)}"
        run_command(GALE, "rebalance", job.name, *options.split())
    elif fault == "partition":
        node = get_node_number(rng.choice(target_pods))
        run_testcluster("partition", node, *rng.choice([[], [FAULT_FREE_NODE.removeprefix("node")]]))
        time.sleep(rng.uniform(2, 15))
        run_testcluster("heal", node)
    elif fault == "delete":
        job.namespace.run_kubectl(
            "delete", "pod", rng.choice(target_pods)["metadata"]["name"], "--wait=false", "--ignore-not-found"
        )
    else:
        # Its container may be waiting to start.
        with contextlib.suppress(RuntimeError, KeyError):
            signal_container(rng.choice(target_pods), "SIGKILL")
    return fault


def sample_resource_usage(processes: dict[str, Path]) -> dict[str, float]:
    usage = {}
    for name, process in processes.items():
        usage[f"{name}, MB"] = int(re.findall(r"VmRSS:\s*(\d+)", (process / "status").read_text())[0]) / 1e3
        usage[f"{name}, open files"] = len(list((process / "fd").iterdir()))
    # `du` fails if a file is deleted while it runs, but still prints the total.
    sizes = subprocess.run(
        ["du", "-sk", STATE_DIRECTORY / FAULT_FREE_NODE / "var/volumes"], capture_output=True, check=False
    )
    return usage | {"all volumes, kB": float(sizes.stdout.split()[0])}


def count_api_requests() -> float:
    return sum(
        map(
            float,
            re.findall(REQUEST_METRIC_PATTERN, run_command("kubectl", "get", "--raw=/metrics"), re.MULTILINE),
        )
    )


def run_soak_test(workload: ExactlyOnceWorkload) -> bool:
    spec = workload.build_spec()
    spec["spouts"]["read"]["node"] = FAULT_FREE_NODE
    job, rng, fault_counts = Namespace("default").apply_topology(spec), random.Random(1), Counter[str]()
    job.wait_until_ready(1)
    processes = {
        role: Path("/proc", run_command("pgrep", "-f", f"^/bin/gale {role}").strip())
        for role in ("operator", "store", "worker")
    }
    phases: list[dict[str, float]] = []
    for _ in range(3):
        samples, start_time, initial_request_count = [], time.monotonic(), count_api_requests()
        while time.monotonic() < start_time + 20 * MINUTES:
            fault_counts[inject_fault(job, rng)] += 1
            time.sleep(rng.uniform(1, 10))
            workload.wait_for_catch_up()
            samples.append(sample_resource_usage(processes))
        traffic = {
            "API requests a second": (count_api_requests() - initial_request_count)
            / (time.monotonic() - start_time)
        }
        phases.append({name: median(sample[name] for sample in samples) for name in samples[0]} | traffic)
        print(dict(fault_counts), phases[-1], file=sys.stderr, flush=True)
    workload.assert_exactly_once()
    print(f"{workload.produced_count:,} records, exact through {dict(fault_counts)}")
    print("| Median of | First third | Second | Last |\n|---|---|---|---|")
    for name in phases[0]:
        print(f"| {name} | {' | '.join(f'{phase[name]:.1f}' for phase in phases)} |")
    # The first third warms up.
    return all(phases[2][name] <= 1.2 * phases[1][name] + 2 for name in phases[0])


if __name__ == "__main__":
    with (
        start_cluster(),
        tempfile.TemporaryDirectory() as temp_directory,
        Redis(Path(temp_directory), host=HUB_IP) as redis,
    ):
        delete_all_topologies()
        with ExactlyOnceWorkload(redis, max_seconds=60 * MINUTES + 600) as workload:
            sys.exit(
                0
                if run_soak_test(workload)
                else "resource usage grew by over 20% between the second and the last third"
            )
