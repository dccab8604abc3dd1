"""Topologies resume with exact results from the state and commit markers of earlier releases."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import GALE, REPOSITORY, wait_until
from harness.samples import RECORDED_COUNT, TOTAL_COUNT, SampleServers, read_rows

BINARY = Path(GALE).with_name("sample-components")
SAMPLES = sorted(path.parent for path in REPOSITORY.glob("tests/samples/*/servers.json"))
RANKINGS = ("best", "latest", "ranking")


def read_results(directory):
    """Returns the sorted rows of each sink. For an updating stream, keeps the last row of each key."""
    results = {sink.name: read_rows(sink) for sink in (directory / "out").iterdir()}
    results |= {name: results[name][-1:] for name in RANKINGS}
    results["totals"] = list({row["k"]: row for row in results["totals"]}.values())
    return {name: sorted(rows, key=json.dumps) for name, rows in results.items()}


def run_to_end(directory, environment):
    with subprocess.Popen(
        [BINARY, "run", "job.yaml", "--state=state"], cwd=directory, env=environment
    ) as process:
        try:
            for sink in {"journal", "list", "stream", "topic", "numberer"} & set(read_sink_names(directory)):
                wait_until(sink, lambda sink=sink: len(read_rows(directory / "out" / sink)) >= TOTAL_COUNT)  # type: ignore[misc]
            wait_until(
                "the last batch", lambda: len(read_rows(directory / "out/batcher")) >= TOTAL_COUNT // 10
            )
            wait_until("the timers", lambda: len(read_rows(directory / "out/visits")) >= 2)
        finally:
            process.terminate()
    assert process.returncode == 0


def read_sink_names(directory):
    return [
        line.split("out/")[1].rstrip("}")
        for line in (directory / "job.yaml").read_text().splitlines()
        if "out/" in line
    ]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_resumed_sample_has_the_same_results_as_an_uninterrupted_run(
    gale, redis, postgres, kafka, hbase, sample
):
    resumed, uninterrupted = gale.directory / "resumed", gale.directory / "uninterrupted"
    shutil.copytree(sample, resumed)
    servers = SampleServers(redis, postgres, kafka, hbase)
    servers.load_contents(json.loads((sample / "servers.json").read_text()))
    servers.produce_to_all_sources(resumed, range(RECORDED_COUNT, TOTAL_COUNT))
    run_to_end(resumed, gale.environment | servers.environment)
    ids = list(range(TOTAL_COUNT))
    assert sorted(map(int, redis.client.lrange("journal", 0, -1))) == ids
    assert postgres.execute_sql("SELECT id FROM journal ORDER BY id") == [(n,) for n in ids]
    assert hbase.read_cells(servers.table) == {
        (b"%d" % k, "f:sum"): sum(ids[k::3]).to_bytes(8) for k in range(3)
    }

    shutil.copytree(sample, uninterrupted, ignore=shutil.ignore_patterns("state", "out", "events.log"))
    servers = SampleServers(redis, postgres, kafka, hbase)
    servers.produce_to_all_sources(uninterrupted, range(TOTAL_COUNT))
    run_to_end(uninterrupted, gale.environment | servers.environment)
    results = read_results(resumed)
    assert results == read_results(uninterrupted) and all(results.values())
    assert sorted(row["id"] for row in results["journal"]) == ids
