"""The Nexmark manifests of the benchmarks."""

import os
import subprocess
import sys

from harness import REPOSITORY


def test_every_query_agrees_with_duckdb_on_one_worker_and_on_two():
    command = [sys.executable, f"{REPOSITORY}/bench/nexmark_sql.py", "--check-only"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    assert subprocess.check_output(command, env=environment, text=True) == "22 queries agree with DuckDB\n"
