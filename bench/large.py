"""Measures a restore and a rebalance with ten million keys, and each interface with 200 components."""

import json
import shutil
import signal
import subprocess
import threading
import time
import urllib.request
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from connectors import measure_seconds
from harness import GALE, TARGET, Json, build_topology, wait_until
from harness.browser import open_page, wait_for_ui_url
from harness.cluster import Namespace, run_command, start_cluster
from systems import read_peak_megabytes

WORK_DIRECTORY = TARGET / "bench/large"


def measure_large_state(key_count: int) -> str:
    """Measures output pauses. A second spout updates one key 100 times per second; updates are printed."""
    spec = {
        "spouts": {"all": {"generate": {"count": key_count}}, "pulse": {"generate": {"rate": 100}}},
        "bolts": {
            "beat": {"inputs": [{"from": "pulse"}], "map": {"set": {"seq": "-1"}}},
            "count": {
                "inputs": [{"from": "all"}, {"from": "beat"}],
                "aggregate": {"by": ["seq"], "compute": {"count": "count()"}},
            },
            "some": {
                "inputs": [{"from": "count"}],
                "filter": {"where": f"seq < 0 || seq == {key_count - 1}"},
            },
            "show": {"inputs": [{"from": "some"}], "print": {}},
        },
    }
    (WORK_DIRECTORY / "job.yaml").write_text(json.dumps(build_topology("job", spec)))
    command = [GALE, "run", "job.yaml", "--ui"]
    with subprocess.Popen(
        [*command, "--fresh"], cwd=WORK_DIRECTORY, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        next(line for line in process.stdout or [] if json.loads(line)["seq"] >= 0)
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        process.communicate()
    output_times = [time.monotonic()]
    with (
        (WORK_DIRECTORY / "log").open("w") as log,
        subprocess.Popen(command, cwd=WORK_DIRECTORY, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        threading.Thread(
            target=lambda: output_times.extend(time.monotonic() for _ in process.stdout or [])
        ).start()
        url = urlsplit(wait_for_ui_url((WORK_DIRECTORY / "log").read_text))
        wait_until("output", lambda: len(output_times) > 100)
        auth_headers = {"Authorization": "Bearer " + url.fragment.removeprefix("token=")}
        urllib.request.urlopen(
            urllib.request.Request(
                f"http://{url.netloc}/api/local/job/do/rebalance",
                b'{"executors": {"count": 5}}',
                auth_headers,
            )
        )
        time.sleep(10)
        peak = read_peak_megabytes(process.pid)
        process.terminate()
        process.wait()
    pause = max(b - a for a, b in pairwise(output_times[1:]))
    return (
        f"{key_count:,} keys: restored in {output_times[1] - output_times[0]:.2f} s; "
        f"a rebalance pauses output for {pause:.2f} s, and peaks at {peak:.0f} MB"
    )


def build_tree_spec(component_count: int) -> Json:
    def build_step(number: int) -> Json:
        source = {"from": f"step-{(number - 1) // 2}" if number else "numbers", "grouping": "shuffle"}
        return {"inputs": [source], "filter": {"where": f"seq % {number + 2} != 0"}}

    bolts = {f"step-{number}": build_step(number) for number in range(component_count - 1)}
    return {"workers": {"replicas": 2}, "spouts": {"numbers": {"generate": {"rate": 10}}}, "bolts": bolts}


def measure_large_graph(component_count: int, log: Path) -> str:
    name, namespace = f"of-{component_count}", Namespace("default")
    manifest = json.dumps(build_topology(name, build_tree_spec(component_count)))
    check_seconds = measure_seconds(lambda: run_command(GALE, "check", "-", stdin=manifest))
    ready_seconds = measure_seconds(
        lambda: namespace.apply_topology(build_tree_spec(component_count), name).wait_until_ready(2)
    )
    rebalance_seconds = measure_seconds(lambda: run_command(GALE, "rebalance", name, "-e", "step-0=3"))
    with (
        log.open("w") as file,
        subprocess.Popen([GALE, "ui"], stderr=file) as server,
        open_page(wait_for_ui_url(log.read_text)) as page,
    ):
        page.get_by_role("table").get_by_role("link", name=name).click()
        render_seconds = measure_seconds(page.locator(".box").nth(component_count - 1).wait_for)
        server.terminate()
    run_command(GALE, "kill", name)
    return (
        f"{component_count} components: check {check_seconds:.2f} s, apply to Ready {ready_seconds:.1f} s, "
        f"rebalance {rebalance_seconds:.1f} s, drawn in the UI in {render_seconds:.2f} s"
    )


if __name__ == "__main__":
    shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
    WORK_DIRECTORY.mkdir(parents=True)
    for key_count in 1_000_000, 10_000_000:
        print(measure_large_state(key_count), flush=True)
    with start_cluster():
        for component_count in 20, 200:
            print(measure_large_graph(component_count, WORK_DIRECTORY / "ui.log"), flush=True)
