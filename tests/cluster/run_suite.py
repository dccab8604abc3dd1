"""Runs the cluster tests on one cluster: first the concurrent ones, and then the others one at a time."""

import os
import subprocess
import sys
from pathlib import Path

from harness.cluster import INSTALL_OUTPUT_VARIABLE, start_cluster

PHASES = [["-m", "concurrent", "--numprocesses=3", "--dist=loadfile"], ["-m", "not concurrent"]]


def main() -> None:
    with start_cluster() as install_output:
        os.environ[INSTALL_OUTPUT_VARIABLE] = install_output
        statuses = [subprocess.call(["pytest", Path(__file__).parent, *options]) for options in PHASES]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
