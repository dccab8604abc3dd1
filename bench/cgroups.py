"""Caps the memory of child processes, including their page cache. It needs cgroup v1 and root."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from harness import wait_until

SAMPLE_INTERVAL_SECONDS = 0.02


class MemoryCgroup:
    def __init__(self, directory: Path) -> None:
        self.directory, self.peak_anonymous_bytes = directory, 0

    def build_command_prefix(self) -> list[str]:
        """Returns the words that run the command after them in this cgroup, with the same process id."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.directory / "cgroup.procs")]

    def read_counter(self, file_name: str, name: str) -> int:
        return int(dict(line.split() for line in (self.directory / file_name).read_text().splitlines())[name])

    def count_oom_kills(self) -> int:
        return self.read_counter("memory.oom_control", "oom_kill")

    def sample_peak(self, stop: threading.Event) -> None:
        while not stop.wait(SAMPLE_INTERVAL_SECONDS):
            anonymous_bytes = self.read_counter("memory.stat", "total_rss")
            self.peak_anonymous_bytes = max(self.peak_anonymous_bytes, anonymous_bytes)


@contextlib.contextmanager
def create_memory_cgroup(limit_bytes: int) -> Iterator[MemoryCgroup]:
    """Creates a temporary child of this process's cgroup, so that the limits of that one still apply."""
    membership = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    assert membership, "/proc/self/cgroup has no memory controller of cgroup v1"
    cgroup = MemoryCgroup(Path("/sys/fs/cgroup/memory", membership[1], f"gale-bench-{os.getpid()}"))
    cgroup.directory.mkdir()
    stop = threading.Event()
    sampler = threading.Thread(target=cgroup.sample_peak, args=[stop])
    sampler.start()
    try:
        (cgroup.directory / "memory.limit_in_bytes").write_text(str(limit_bytes))
        (cgroup.directory / "memory.swappiness").write_text("0")
        yield cgroup
    finally:
        stop.set()
        sampler.join()
        wait_until("an empty cgroup", lambda: not (cgroup.directory / "cgroup.procs").read_text())
        cgroup.directory.rmdir()
