"""Measures line latency and CPU time when following many files with a limit of 1,024 descriptors."""

import json
import os
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import GALE, build_topology

LINE_COUNT = 100


def read_cpu_seconds(process: "subprocess.Popen[bytes]") -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_following(file_count: int) -> str:
    """Returns a table row. Every second line goes to a new file; halfway, 400 files are created at once."""
    rng, directory = random.Random(1), Path("in")
    directory.mkdir()
    for number in range(file_count):
        (directory / f"{number}.log").write_text(f"first line of {number}\n")
    bolts = {"show": {"inputs": [{"from": "logs"}], "print": {}}}
    spec = {"spouts": {"logs": {"file": {"path": "in", "follow": True}}}, "bolts": bolts}
    Path("job.yaml").write_text(json.dumps(build_topology("job", spec)))
    start_time, latencies = time.monotonic(), []
    with subprocess.Popen([GALE, "run", "job.yaml"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        for _ in range(file_count):
            process.stdout.readline()
        start_seconds, start_cpu = time.monotonic() - start_time, read_cpu_seconds(process)
        for number in range(LINE_COUNT):
            time.sleep(0.3)
            for burst in range(400 if number == LINE_COUNT // 2 else 0):
                (directory / f"burst-{burst}.log").write_text(f"burst {burst}\n")
            name = f"new-{number}" if number % 2 else rng.randrange(file_count)
            with (directory / f"{name}.log").open("a") as log:
                log.write(f"probe {number}\n")
            write_time = time.monotonic()
            next(line for line in process.stdout if b"probe" in line)
            latencies.append(1000 * (time.monotonic() - write_time))
        total_cpu = read_cpu_seconds(process)
        process.kill()
    cells = f"{start_seconds:.1f} | {statistics.median(latencies):.0f} | {max(latencies):.0f}"
    return f"| {file_count:,} | {cells} | {start_cpu:.2f} | {total_cpu:.2f} |"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    print("| Files | s to read all | ms to a new line: median | max | CPU s to read all | in all |")
    print("|---|---|---|---|---|---|")
    for count in 1000, 10_000, 100_000:
        with tempfile.TemporaryDirectory() as temp_directory:
            os.chdir(temp_directory)
            print(measure_following(count), flush=True)
