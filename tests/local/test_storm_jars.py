"""`gale jar` and `gale local`: the conversion of Storm topologies, and the same jar on Storm and on Gale."""

import contextlib
import subprocess

import pytest
import yaml

from harness import GALE, REPOSITORY, RUNS_ALL_TESTS, TARGET, wait_until
from harness.access_log import AccessLog
from harness.java import (
    build_example_jar,
    build_jar,
    download_flux_jar,
    install_storm_home,
    resolve_class_path,
)
from harness.servers import Redis
from harness.storm import run_storm
from harness.storm_jobs import HotWordsWorkload, build_page_views_arguments

FLUX_FILE = """
name: flux-job
spouts: [{id: words, className: org.apache.storm.testing.TestWordSpout}]
bolts:
  - id: write
    className: Samples$ForwardBolt
    constructorArgs: ["${path}"]
    parallelism: 2
streams: [{from: words, to: write, grouping: {type: FIELDS, args: [word]}}]
"""

# These tests build their jars in one directory, so they share a process with the test that uses HBase.
pytestmark = pytest.mark.xdist_group("hbase")


@pytest.fixture
def gale(gale):
    artifacts = TARGET / "java/artifacts"
    gale.environment |= {"STORM_HOME": str(install_storm_home()), "GALE_ARTIFACTS": str(artifacts)}
    return gale


@pytest.fixture(scope="module")
def samples():
    sources = [REPOSITORY / "tests/servers/topologies/Samples.java"]
    return build_jar("storm-samples", sources, resolve_class_path("storm"))


@contextlib.contextmanager
def run_locally(gale, *arguments):
    command = [GALE, "local", "--workers=2", "--local-ttl=600", *arguments]
    with subprocess.Popen(command, cwd=gale.directory, env=gale.environment) as process:
        try:
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


def test_dry_run_prints_each_topology_with_its_groupings_parallelism_resources_and_config(gale, samples):
    arguments = ["features", "-n", "--dry-run", "-c", "mode=a,b+c", "-c", 'ports=[1, "x"]']
    result = gale.run_command("jar", "--dry-run", samples, "Samples", *arguments)
    first, second = yaml.safe_load_all(result.stdout)
    spec, bolts = first["spec"], first["spec"]["bolts"]
    [split] = bolts.keys() - {"a", "b", "c"}
    [errors] = bolts["a"]["java"]["streamIds"]

    assert first["metadata"]["name"].startswith("all-features-") and spec["suspended"]
    assert spec["config"].items() >= {"topology.name": "All Features", "mode": "a,b+c"}.items()
    assert (spec["config"]["arguments"], spec["config"]["ports"]) == (arguments[:3], [1, "x"])
    assert spec["spouts"]["words"]["java"]["config"]["topology.max.spout.pending"] == 7
    assert (bolts[split]["java"]["id"], bolts[split]["replicas"], bolts[split]["tasks"]) == (
        "拆分 words",
        3,
        3,
    )
    assert bolts["a"]["java"]["class"] == "Samples$ForwardBolt"
    assert (bolts["a"]["cpu"], bolts["b"]["tick"]) == ("750m", "5s")
    assert [bolts[name]["inputs"] for name in (split, "a", "b")] == [
        [{"from": "words", "grouping": "shuffle"}],
        [{"from": "words", "grouping": "fields", "fields": ["word"]}],
        [{"from": "words", "grouping": "none"}],
    ]
    assert bolts["c"]["inputs"] == [
        {"from": "a", "grouping": "all"},
        {"from": "a", "stream": "direct", "grouping": "direct"},
        {"from": "a", "stream": errors, "grouping": "global"},
        {"from": "b", "grouping": "localOrShuffle"},
        {"from": split, "grouping": "custom", "name": "grouping-0"},
    ]
    assert spec["java"]["options"] == ["-Dkey=value"] and "gc-%ID%.log" in result.stderr
    assert spec["workers"]["replicas"] == 2
    assert spec["workers"]["resources"]["requests"] == {"cpu": "750m", "memory": "2100Mi"}
    assert second["spec"]["workers"]["resources"]["limits"] == {"memory": "4096Mi"}


def test_unsupported_features_are_refused_by_name_even_if_main_catches_the_exception(gale, samples):
    errors = gale.run_command("jar", "--dry-run", samples, "Samples", "unsupported", exit_code=2).stderr
    for cause in ["DRPC, which `calls`", "FeederSpout (`feeder`)", "cycles", "such as `alone`", "Trident"]:
        assert cause in errors
    assert "the blob store" in gale.run_command("local", samples, "Samples", "blobs", exit_code=2).stderr


def test_a_missing_jar_class_or_storm_is_named(gale, samples):
    assert "none.jar: No such file" in gale.run_command("local", "none.jar", "Main", exit_code=2).stderr
    assert "class Main is not in the jar" in gale.run_command("local", samples, "Main", exit_code=2).stderr
    assert "no sample x" in gale.run_command("local", samples, "Samples", "x", exit_code=1).stderr
    del gale.environment["STORM_HOME"]
    assert "STORM_HOME" in gale.run_command("local", samples, "Samples", "words", exit_code=2).stderr


def test_main_feeds_rebalances_queries_and_kills_a_topology_of_a_local_cluster(gale, samples):
    result = gale.run_command("local", samples, "Samples", "lifecycle")
    assert result.stdout.splitlines() == ["My Job: INACTIVE 4", "remaining: 0"]
    assert (gale.directory / "fed.txt").read_text() == "fed\n"


def test_an_imported_flux_file_runs_its_java_classes_beside_a_built_in_bolt(gale, samples):
    (gale.directory / "flux.yaml").write_text(FLUX_FILE)
    (gale.directory / "dev.properties").write_text(f"path={gale.directory}/words.txt")
    options = ["--filter=dev.properties", f"--jar={samples}", f"--jars={download_flux_jar()}"]
    spec = yaml.safe_load(gale.run_command("import", "flux", "flux.yaml", *options).stdout)["spec"]
    spec["bolts"]["save"] = {"inputs": [{"from": "write"}], "file": {"path": "out"}}
    gale.run_until(spec, gale.read_published_rows)
    written_words = (gale.directory / "words.txt").read_text().split()
    assert sorted(row["word"] for row in gale.read_published_rows()) == sorted(written_words)


@pytest.mark.skipif(not RUNS_ALL_TESTS, reason="real Storm takes minutes; tests/run --all includes it")
def test_reference_jobs_give_equal_results_on_storm_and_on_gale_with_hbase(gale, hbase, kafka, tmp_path):
    jar, access_log = build_example_jar(), AccessLog(kafka, "storm-access-logs")
    access_log.produce_minutes(15)

    def run_jobs(system, run_topology):
        table = hbase.create_table("stats")
        with run_topology("page_views", build_page_views_arguments(access_log, hbase, table)):
            wait_until("the table", lambda: hbase.read_cells(table) == access_log.count_all_windows(), 180)
        with Redis(tmp_path / f"{system}-redis") as redis:
            posts = HotWordsWorkload(redis)
            posts.produce_posts(40)
            with run_topology("HotWords", posts.arguments):
                ranking = posts.read_final_ranking()
        assert ranking == posts.compute_ranking()
        return ranking, hbase.read_cells(table)

    @contextlib.contextmanager
    def run_on_storm(name, arguments):
        storm.submit_topology(jar, *arguments)
        yield
        storm.kill_topology(name)

    gale_results = run_jobs("gale", lambda _, arguments: run_locally(gale, jar, *arguments))
    (tmp_path / "storm").mkdir()
    with run_storm(tmp_path / "storm") as storm:
        assert run_jobs("storm", run_on_storm) == gale_results
