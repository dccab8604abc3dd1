"""The commands that work on a cluster."""

import json
import os
import subprocess

import pytest

from harness import GALE, build_low_rate_spec, wait_until
from harness.cluster import Namespace, Topology

pytestmark = pytest.mark.concurrent

COMMAND_LINES = [
    "status job",
    "rebalance job -n 2",
    "activate job",
    "deactivate job",
    "kill job",
    "logs job",
    "log-level job debug",
    "tap job numbers",
    "dead-letters job",
    "dead-letters job --replay",
]


def build_command(namespace, command_line):
    return [GALE, *command_line.split(), "--namespace", namespace.name]


def run_gale(namespace, command_line, exit_code=0):
    result = subprocess.run(
        build_command(namespace, command_line), capture_output=True, text=True, timeout=200, check=False
    )
    assert result.returncode == exit_code, result.stderr
    return result


@pytest.fixture(scope="module")
def shared_namespace(cluster):
    """Yields a namespace with a running topology, for the tests that do not modify it."""
    namespace = Namespace("commands").create()
    bolts = {
        "double": {"inputs": [{"from": "numbers"}], "map": {"set": {"twice": "2 * seq"}}},
        "show": {"inputs": [{"from": "double"}], "print": {}},
        "save": {
            "inputs": [{"from": "double"}],
            "redis": {"url": "redis://127.0.0.1:1", "command": "set", "key": "'a'", "value": "seq"},
        },
    }
    namespace.apply_topology(
        build_low_rate_spec(2, spouts={"numbers": {"generate": {"rate": 20}}}, bolts=bolts)
    ).wait_until_ready(2)
    namespace.run_kubectl("create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
    yield namespace
    namespace.run_kubectl("delete", "topology", "job", "--wait=false")


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_missing_topology_and_missing_permission_are_reported(shared_namespace, line):
    assert (
        "no topology `jobs` in the namespace commands; did you mean `job`?"
        in run_gale(shared_namespace, line.replace("job", "jobs"), 2).stderr
    )
    assert 'User "stranger" cannot get' in run_gale(shared_namespace, f"{line} --as=stranger", 1).stderr


def test_viewer_can_read_status_and_logs_but_not_make_changes_or_read_tuples(shared_namespace):
    assert "pods/portforward" in run_gale(shared_namespace, "status job --as=viewer").stdout
    assert run_gale(shared_namespace, "logs job --as=viewer").stdout
    for line in set(COMMAND_LINES) - {"status job", "logs job"}:
        stderr = run_gale(shared_namespace, f"{line} --as=viewer", 1).stderr
        assert "forbidden" in stderr or "pods/exec" in stderr
    assert shared_namespace.get_json("topology", "job")["metadata"]["generation"] == 1


def test_list_works_standalone_and_as_a_kubectl_plugin(shared_namespace, tmp_path):
    assert run_gale(shared_namespace, "list").stdout.splitlines()[1].split()[:4] == [
        "commands",
        "job",
        "Running",
        "2/2",
    ]
    assert "commands" in [
        entry["namespace"] for entry in json.loads(run_gale(Namespace("none"), "list -A -o json").stdout)
    ]
    assert "no topologies" in run_gale(Namespace("none"), "list").stderr
    assert "cannot list" in run_gale(shared_namespace, "list --as=stranger", 1).stderr
    (tmp_path / "kubectl-gale").symlink_to(GALE)
    plugin = ["env", f"PATH={tmp_path}:{os.environ['PATH']}", "kubectl", "gale"]
    assert "job" in subprocess.check_output([*plugin, "list", "-n", "commands"], text=True)
    assert "Usage: kubectl gale" in subprocess.check_output([*plugin, "--help"], text=True)


def test_status_reports_rates_and_failing_components(shared_namespace):
    output = run_gale(shared_namespace, "status job").stdout
    assert "! save: " in output and "BACKPRESSURE" in output
    with subprocess.Popen(
        build_command(shared_namespace, "status job --watch -o json"), stdout=subprocess.PIPE
    ) as watch:
        assert watch.stdout
        first, second = (json.loads(watch.stdout.readline()) for _ in range(2))
        watch.terminate()
    assert second["time"] > first["time"] and second["measured"] and second["throughput"] > 0
    assert [component["name"] for component in second["components"]] == ["numbers", "double", "save", "show"]


def test_tap_samples_bolt_output_and_sink_input(shared_namespace):
    for component in ["double", "save"]:
        rows = [
            json.loads(line)
            for line in run_gale(shared_namespace, f"tap job {component} -c 3").stdout.splitlines()
        ]
        assert len(rows) == 3 and all(row["twice"] == 2 * row["seq"] for row in rows)
    assert "did you mean `double`" in run_gale(shared_namespace, "tap job duble", 2).stderr
    assert "no stream `odd`" in run_gale(shared_namespace, "tap job double --stream odd", 2).stderr
    assert (
        "no tuple has passed"
        in run_gale(shared_namespace, "tap job double --stream errors --timeout 1s", 1).stderr
    )


def test_logs_are_structured_and_the_log_level_changes_without_a_restart(shared_namespace):
    workers = {pod["metadata"]["name"] for pod in Topology(shared_namespace, "job").list_pods()}
    assert {line.split()[0] for line in run_gale(shared_namespace, "logs job").stdout.splitlines()} == workers
    component_lines = run_gale(shared_namespace, "logs job -c save").stdout.splitlines()
    assert component_lines and all(" level=warn " in line and "retrying" in line for line in component_lines)
    with subprocess.Popen(
        build_command(shared_namespace, "logs job --follow --tail 0"), stdout=subprocess.PIPE, text=True
    ) as follow:
        assert follow.stdout and follow.stdout.readline()
        run_gale(shared_namespace, "log-level job debug")
        assert any("the log level is now debug" in line for line in follow.stdout)
        follow.terminate()
    assert shared_namespace.get_json("topology", "job")["metadata"]["generation"] == 1

    operator = Namespace("gale-system")
    operator.run_kubectl("annotate", "lease", "gale-operator", "gale.dev/log-level=debug")
    wait_until(
        "the operator's log level to change",
        lambda: "is now debug" in operator.run_kubectl("logs", "deploy/gale-operator"),
    )
    operator.run_kubectl("annotate", "lease", "gale-operator", "gale.dev/log-level-")


def test_rebalance_deactivate_activate_and_kill_wait_for_their_results(job, workload, namespace):
    assert "did you mean `total`" in run_gale(namespace, "rebalance job -e totl=2", 2).stderr
    assert "spec.bolts.total.replicas" in run_gale(namespace, "rebalance job -e total=0", 2).stderr
    assert (
        "Running, with 2 workers"
        in run_gale(namespace, "rebalance job -w 5 -n 2 -e total=5 -e label=3").stderr
    )
    assert sum(len(worker["tasks"]["total"]) for worker in job.get_status()["workers"]) == 5
    run_gale(namespace, "deactivate job")
    assert job.get_status()["phase"] == "Suspended"
    wait_until(
        "lag",
        lambda: (
            json.loads(run_gale(namespace, "status job -o json").stdout)["components"][0]["lag"] or {}
        ).get("amount"),
    )
    run_gale(namespace, "activate job")
    assert job.get_status()["phase"] == "Running"
    workload.assert_exactly_once(expect_clean_handover=True)
    assert "deactivated; waiting 1 s" in run_gale(namespace, "kill job -w 1").stderr
    assert not namespace.get_json("topologies")["items"]


def test_dead_letters_are_replayed_after_their_cause_is_fixed(namespace):
    records = ['{"a": 1}', '{"b": 2}', '{"a": 0}', "oops"]
    spout = {"generate": {"count": 4, "records": records}, "decode": {"format": "json", "fields": ["a"]}}
    bolts = {
        "invert": {"inputs": [{"from": "read"}], "map": {"set": {"a": "10 / int(a)"}}},
        "show": {"inputs": [{"from": "invert"}], "print": {}},
    }
    job = namespace.apply_topology({"workers": {"replicas": 2}, "spouts": {"read": spout}, "bolts": bolts})
    job.wait_for_phase("Completed")
    assert "3 dead letters are left" in run_gale(namespace, "dead-letters job --replay").stderr
    fix = {
        "spouts": {"read": {"decode": {"fields": None, "optional": ["a"]}}},
        "bolts": {"invert": {"map": {"set": {"a": "a == null ? -1 : a"}}}},
    }
    job.patch_spec(fix)
    assert "1 dead letters are left" in run_gale(namespace, "dead-letters job --replay").stderr
    assert sorted(row["a"] for row in job.read_printed_rows()) == [-1, 0, 10]
    assert json.loads(run_gale(namespace, "dead-letters job --export").stdout)["tuple"] == "oops"
