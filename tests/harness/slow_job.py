"""The slow job: `generate` into a pystorm bolt that sleeps 20 ms, into `print` and a `file` sink."""

import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from harness import GALE, Json, build_topology, ui_api, wait_until

BOLT_SOURCE = """
import os, time
from pystorm import Bolt

class Work(Bolt):
    def initialize(self, conf, context):
        self.slow_from = conf["slowFrom"]
        assert not os.path.exists("crash"), "the database is down"

    def process(self, tup):
        if tup.values.seq >= self.slow_from:
            if os.path.exists("crash"):
                os._exit(1)
            time.sleep(3600 if os.path.exists("hang") else 0.02)
        self.emit([tup.values.seq])

Work().run()
"""


class SlowJob:
    """Runs the job in `directory` with `gale run --ui`. The bolt is fast before the number `slow_from`.

    It crashes while the file `crash` exists there, and hangs once the file `hang` does.
    """

    def __init__(self, directory: Path, generate: Json, slow_from: int = 0, replicas: int = 1) -> None:
        self.directory = directory
        (directory / "work.py").write_text(BOLT_SOURCE)
        shell = {"command": [sys.executable, "work.py"], "outputs": {"default": ["n"]}}
        inputs = [{"from": "numbers", "grouping": "shuffle"}]
        spec = {
            "config": {"slowFrom": slow_from},
            "spouts": {"numbers": {"replicas": 1, "generate": generate}},
            "bolts": {
                "work": {"replicas": replicas, "inputs": inputs, "shell": shell},
                "show": {"inputs": [{"from": "work"}], "print": {}},
                "out": {"inputs": [{"from": "work"}], "file": {"path": "out"}},
            },
        }
        (directory / "job.yaml").write_text(json.dumps(build_topology("job", spec)))
        self.start("--ui")

    def start(self, *arguments: str) -> None:
        with (self.directory / "stdout").open("a") as output, (self.directory / "stderr").open("w") as log:
            command = [GALE, "run", "job.yaml", *arguments]
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=output, stderr=log)

    def __enter__(self) -> "SlowJob":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def read_log(self) -> str:
        return (self.directory / "stderr").read_text()

    def count_rows(self) -> int:
        return (self.directory / "stdout").read_bytes().count(b"\n")

    def read_numbers(self) -> list[int]:
        return [json.loads(line)["n"] for line in (self.directory / "stdout").read_text().splitlines()]

    def count_repeats(self) -> int:
        return sum(count - 1 for count in Counter(self.read_numbers()).values())

    def wait_for_rows(self, row_count: int) -> None:
        """Waits until `row_count` further rows are printed."""
        expected_count = self.count_rows() + row_count
        wait_until(f"{expected_count} rows", lambda: self.count_rows() >= expected_count)

    def call_api(self, path: str = "", body: Json | None = None) -> Any:
        return ui_api.call_api(self.read_log, path, body)

    def apply_change(self, action: str, body: Json | None = None) -> None:
        ui_api.apply_change(self.read_log, action, body)

    def interrupt(self) -> int:
        """Sends Ctrl-C, and returns the exit code."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(timeout=60)
