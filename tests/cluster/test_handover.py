"""A handover that cannot complete."""

import subprocess

import pytest

from harness import GALE, wait_until

pytestmark = pytest.mark.concurrent

HANGING_BOLT = """
import time
from pystorm import Bolt

class Hang(Bolt):
    def process(self, tup):
        self.log("hanging")
        time.sleep(3600)

Hang().run()
"""


def test_a_fallback_is_an_event_and_makes_kill_fail(namespace, pystorm_workers):
    shell = {"command": ["python3", "-c", HANGING_BOLT], "timeout": "10m"}
    job = namespace.apply_topology(
        {
            "workers": pystorm_workers,
            "spouts": {"numbers": {"generate": {"rate": 10}}},
            "bolts": {"work": {"inputs": [{"from": "numbers"}], "shell": shell}},
        }
    )
    job.wait_until_ready(1)
    wait_until("the bolt to hang", lambda: "hanging" in job.read_logs())
    job.patch_spec({"config": {"revision": 2}})
    job.wait_for_event("timed out after 10s, waiting for `work`")
    wait_until("the bolt to hang again", lambda: job.read_logs().count("work: hanging") >= 2)
    command = [GALE, "kill", "job", "--namespace", namespace.name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 1 and "without a final checkpoint" in result.stderr, result.stderr
