import itertools
import json
import shutil
from collections import Counter

import pytest
import yaml

from harness import GALE, REPOSITORY, wait_until
from harness.cluster import Namespace, Topology, load_image, run_command

pytestmark = pytest.mark.concurrent

MANIFESTS = REPOSITORY / "manifests"


def test_hot_words_outputs_the_exact_top_10_from_workers_on_different_nodes(cluster):
    posts = yaml.safe_load((MANIFESTS / "hot-words.yaml").read_text())["spec"]["spouts"]["posts"]["generate"]
    words = [json.loads(record)["keyword"] for record in posts["records"]]
    counts = Counter(itertools.islice(itertools.cycle(words), posts["count"]))
    top_counts = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:10]
    assert json.loads(cluster.splitlines()[-1]) == {
        "ranking": [{"keyword": w, "count": n} for w, n in top_counts]
    }

    job = Topology(Namespace("default"), "hot-words")
    status = job.wait_until_ready(2)
    assert len({worker["node"] for worker in status["workers"]}) == 2
    assert sorted(task for worker in status["workers"] for task in worker["tasks"]["count"]) == [0, 1, 2, 3]
    assert (status["phase"], status["guarantee"], status["guaranteeLimitedBy"]) == (
        "Completed",
        "AtLeastOnce",
        "show",
    )
    assert "Completed" in job.namespace.run_kubectl("events", "--for", "topology/hot-words")

    job.namespace.run_kubectl("delete", "topo", "hot-words", "--timeout=90s")
    get_arguments = [
        "pods,leases,configmaps,services,statefulsets,roles,rolebindings,serviceaccounts",
        "-l",
        "gale.dev/topology",
    ]
    wait_until("the owned objects to be deleted", lambda: not job.namespace.get_json(*get_arguments)["items"])
    assert job.namespace.get_json("pvc", "hot-words-state")["status"]["phase"] == "Bound"


def test_word_count_runs_unchanged(namespace):
    namespace.run_kubectl("apply", "-f", MANIFESTS / "word-count.yaml")
    job = Topology(namespace, "word-count")
    # A debug build needs about a minute of CPU time for this input.
    job.wait_for_phase("Completed", timeout_seconds=300)
    counts = {row["word"]: row["count"] for row in job.read_printed_rows()}
    assert (counts["a"], counts["tuples"], counts["实时"]) == (500_000, 200_000, 100_000)


def test_redis_example_reads_its_password_from_a_secret_and_stores_dead_letters(namespace):
    load_image(
        "docker.io/library/redis:7", *(str(shutil.which(name)) for name in ("redis-server", "redis-cli"))
    )
    namespace.run_kubectl("apply", "-f", MANIFESTS / "redis.yaml", "-f", MANIFESTS / "hot-words-redis.yaml")
    namespace.run_kubectl("rollout", "status", "deploy/redis")
    job = Topology(namespace, "hot-words-redis")
    assert job.wait_until_ready(2)["guarantee"] == "ExactlyOnce"

    def run_redis_cli(*command):
        return namespace.run_kubectl("exec", "deploy/redis", "--", "redis-cli", *command).strip()

    run_redis_cli("LPUSH", "record", '{"keyword": "rust"}', "oops", '{"keyword": "rust"}')
    wait_until("the ranking", lambda: run_redis_cli("GET", "hot-words") == '[{"keyword":"rust","count":2}]')
    assert (
        "try/gale"
        not in namespace.run_kubectl("get", "topo,configmaps,leases,events", "-o", "yaml") + job.read_logs()
    )

    wait_until("a dead letter", lambda: job.get_status().get("deadLetters", {}).get("count") == 1)
    dead_letters_command = [GALE, "dead-letters", job.name, "--namespace", namespace.name]
    assert "not JSON" in run_command(*dead_letters_command)
    assert json.loads(run_command(*dead_letters_command, "--export", "--purge"))["tuple"] == "oops"
    wait_until("the purge", lambda: job.get_status().get("deadLetters", {}).get("count") == 0)


@pytest.mark.parametrize(
    ("bolt", "expected_message"),
    [
        ({"print": {}, "discard": {}}, "give exactly one of"),
        ({"print": {}, "replicas": 3, "tasks": 2}, "tasks cannot be fewer"),
        ({"print": {}, "replicas": 0}, "greater than or equal to 1"),
        ({"print": {}, "replcas": 1}, "unknown field"),
        ({"top": {"limit": 1, "orderBy": "seq", "every": "soon"}}, "every in body should match"),
        ({"print": {}, "inputs": [{"from": "numbers", "grouping": "fields"}]}, "needs fields"),
    ],
)
def test_api_server_rejects_an_invalid_spec(cluster, bolt, expected_message):
    spec = {
        "spouts": {"numbers": {"generate": {}}},
        "bolts": {"bolt": {"inputs": [{"from": "numbers"}]} | bolt},
    }
    with pytest.raises(RuntimeError, match=expected_message):
        Namespace("default").apply_topology(spec)


def test_invalid_spec_reports_the_validation_error_and_creates_no_pods_until_fixed(namespace):
    job = namespace.apply_topology(
        {
            "spouts": {"numbers": {"generate": {"count": 1}}},
            "bolts": {"show": {"inputs": [{"from": "numbrs"}], "print": {}}},
        }
    )
    job.wait_for_condition(
        "Accepted", "False", "spec.bolts.show.inputs[0].from: unknown component `numbrs`; did you mean"
    )
    assert not namespace.get_json("pods,pvc")["items"]
    job.patch_spec({"bolts": {"show": {"inputs": [{"from": "numbers"}]}}})
    job.wait_for_phase("Completed")
    assert job.read_printed_rows() == [{"seq": 0}]


def test_worker_settings_are_applied_to_pods(namespace):
    namespace.run_kubectl("create", "configmap", "input", "--from-literal=DIRECTORY=/input")
    namespace.run_kubectl("create", "serviceaccount", "mine")
    run_command("kubectl", "create", "priorityclass", namespace.name, "--value=5")
    container = {
        "imagePullPolicy": "Never",
        "resources": {
            "limits": {"cpu": "1", "memory": "100Mi"},
            "requests": {"cpu": "10m", "memory": "10Mi", "ephemeral-storage": "10Mi"},
        },
        "envFrom": [{"configMapRef": {"name": "input"}}],
    }
    pod = {
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"kubernetes.io/hostname": "node3"},
        "priorityClassName": namespace.name,
        "serviceAccountName": "mine",
    }
    other_settings = {
        "volumes": [{"name": "input", "configMap": {"name": "input"}}],
        "volumeMounts": [{"name": "input", "mountPath": "/input"}],
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "labels": {"team": "a"},
        "annotations": {"note": "b"},
    }
    job = namespace.apply_topology(
        {
            "workers": container | pod | other_settings,
            "state": {"volumeSize": "1Gi", "storageClassName": "local"},
            "spouts": {"read": {"file": {"path": "$(DIRECTORY)"}}},
            "bolts": {"show": {"inputs": [{"from": "read"}], "print": {}}},
        }
    )
    job.wait_for_phase("Completed")
    assert job.read_printed_rows() == [{"line": "/input"}]
    [worker] = job.list_pods()
    assert {key: worker["spec"][key] for key in pod} == pod
    assert {key: worker["spec"]["containers"][0][key] for key in container} == container
    assert worker["spec"]["tolerations"][0]["key"] == "spot"
    assert (worker["metadata"]["labels"]["team"], worker["metadata"]["annotations"]["note"]) == ("a", "b")
    assert namespace.get_json("pvc", "job-state")["spec"]["resources"]["requests"]["storage"] == "1Gi"
