"""Measures output pauses during rebalances and failures on the test cluster, with a million keys."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Json
from harness.cluster import (
    HUB_IP,
    Namespace,
    Topology,
    get_node_number,
    run_testcluster,
    signal_container,
    start_cluster,
)
from harness.servers import Redis

KEY_COUNT = 1_000_000
RATE = 50_000


def build_spec(redis: Redis) -> Json:
    """Returns hot words with a probe: 1% of the counts go to a Redis stream, whose ids are timestamps."""
    probe = {"url": redis.url, "command": "xadd", "key": "'probe'", "delivery": "immediate"}
    return {
        "workers": {"replicas": 2},
        "spouts": {"numbers": {"generate": {"rate": 5 * RATE}}},
        "bolts": {
            "words": {
                "inputs": [{"from": "numbers"}],
                "map": {"set": {"word": f"'w' + string(seq * 7919 % {KEY_COUNT})"}},
            },
            "count": {
                "inputs": [{"from": "words"}],
                "aggregate": {"by": ["word"], "compute": {"count": "count()"}},
            },
            "rank": {"inputs": [{"from": "count"}], "top": {"limit": 10, "orderBy": "count", "every": "2s"}},
            "merge": {"inputs": [{"from": "rank"}], "mergeTop": {}},
            "some": {"inputs": [{"from": "count"}], "filter": {"where": "word.endsWith('00')"}},
            "probe": {"inputs": [{"from": "some"}], "redis": probe},
        },
    }


@contextlib.contextmanager
def measure_longest_pause(description: str, redis: Redis, job: Topology, worker_count: int) -> Iterator[None]:
    redis.client.delete("probe")
    time.sleep(1)
    yield
    # Polling starts a kubectl process each time, which would compete with the workers for CPU.
    time.sleep(20 if "node" in description else 8)
    job.wait_until_ready(worker_count)
    time.sleep(1)
    times = [int(entry.split("-")[0]) for entry, _ in redis.client.xrange("probe")]
    print(f"{description}: {max(b - a for a, b in itertools.pairwise(times))} ms", flush=True)


def measure_recovery(redis: Redis) -> None:
    Namespace("default").run_kubectl("delete", "topology", "hot-words")
    job = Namespace("default").apply_topology(build_spec(redis))
    job.wait_until_ready(2)
    while redis.client.xlen("probe") < 2 * KEY_COUNT // 100:
        time.sleep(0.5)
    job.patch_spec({"spouts": {"numbers": {"generate": {"rate": RATE}}}})
    job.wait_until_ready(2)
    with measure_longest_pause("nothing", redis, job, 2):
        pass
    for worker_count, replicas in (4, None), (4, 6), (1, None), (3, None), (1, 2), (2, None):
        with measure_longest_pause(
            f"rebalance to {worker_count} workers, replicas {replicas or 'by default'}",
            redis,
            job,
            worker_count,
        ):
            job.patch_spec(
                {"workers": {"replicas": worker_count}, "bolts": {"count": {"replicas": replicas}}}
            )
    for kill_number, pod_index in enumerate([0, 1, 0], 1):
        pod = job.list_pods()[pod_index]
        with measure_longest_pause(f"killed worker {kill_number}", redis, job, 2):
            signal_container(pod, "SIGKILL")
    node = get_node_number(job.find_disruptable_pod())
    with measure_longest_pause("lost node", redis, job, 2):
        run_testcluster("stop-node", node)


if __name__ == "__main__":
    with (
        start_cluster(),
        tempfile.TemporaryDirectory() as temp_directory,
        Redis(Path(temp_directory), host=HUB_IP) as server,
    ):
        measure_recovery(server)
