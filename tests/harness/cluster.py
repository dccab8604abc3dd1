"""The test cluster, with Gale installed."""

import contextlib
import ctypes
import functools
import http.client
import json
import os
import shutil
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness import GALE, REPOSITORY, TARGET, Json, build_topology, wait_until

CLUSTER_NAME = os.environ.get("TESTCLUSTER_NAME", "gale-test")
STATE_DIRECTORY = Path("/var/tmp") / CLUSTER_NAME
LOG_DIRECTORY = TARGET / "cluster-logs" / CLUSTER_NAME
# Pods can reach servers that listen on this address.
HUB_IP = "10.77.0.1"
# Hosts the volumes, the operator and the route to Services, so tests inject faults only on other nodes.
FAULT_FREE_NODE = "node1"
NODES = [f"node{number}" for number in range(1, 6)]
IMAGE = "localhost/gale"
CLONE_NEWNET = 0x40000000
# Is set for processes that share a running cluster.
INSTALL_OUTPUT_VARIABLE = "GALE_TEST_INSTALL_OUTPUT"


def run_command(*command: str | Path, stdin: str | None = None) -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=400, check=False)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}: {result.stdout[-2000:]}{result.stderr}")
    return result.stdout


def run_testcluster(*arguments: str | Path) -> str:
    return run_command(
        "env", f"TESTCLUSTER_NAME={CLUSTER_NAME}", REPOSITORY / "tests/testcluster", *arguments
    )


@functools.cache
def create_admin_tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=STATE_DIRECTORY / "pki/ca.crt")
    context.load_cert_chain(STATE_DIRECTORY / "pki/admin.crt", STATE_DIRECTORY / "pki/admin.key")
    return context


def get_resource(path: str) -> Json:
    """Reads `path` from the API server. Polling with kubectl would take much of a core for each test."""
    connection = http.client.HTTPSConnection(HUB_IP, 6443, timeout=90, context=create_admin_tls_context())
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != http.client.OK:
            raise RuntimeError(f"GET {path} returned {response.status}: {response.read().decode()}")
        resource: Json = json.load(response)
        return resource


def load_image(reference: str, *binaries: str | Path) -> None:
    with tempfile.NamedTemporaryFile() as archive:
        run_testcluster("image", reference, archive.name, *binaries)
        run_testcluster("load", archive.name)


def tag_image(tag: str) -> None:
    """Adds `tag` to Gale's image on every node. The operator treats a new tag as a new version."""
    tag_command = ["ctr", "-n", "k8s.io", "images", "tag", f"{IMAGE}:first", f"{IMAGE}:{tag}"]
    for node in NODES:
        run_testcluster("node-exec", node.removeprefix("node"), *tag_command)


def enter_network_namespace(namespace_fd: int) -> None:
    if ctypes.CDLL(None).setns(namespace_fd, CLONE_NEWNET):
        raise OSError("cannot enter the network namespace")


@contextlib.contextmanager
def start_cluster() -> Iterator[str]:
    """Starts the cluster and moves this thread into its network namespace.

    Yields the output of `scripts/try-on-cluster`.
    """
    original_namespace_fd = os.open("/proc/self/ns/net", os.O_RDONLY)
    run_testcluster("down")
    try:
        run_testcluster("up", str(len(NODES)))
        for line in run_testcluster("exec", "printenv").splitlines():
            name, _, value = line.partition("=")
            if name in ("PATH", "KUBECONFIG", "KUBECACHEDIR"):
                os.environ[name] = value
        with open(f"/run/netns/{CLUSTER_NAME}-hub") as hub:
            enter_network_namespace(hub.fileno())
        load_image(f"{IMAGE}:first", GALE)
        create_volumes(90)
        run_command("helm", "package", REPOSITORY / "charts/gale", "--destination", STATE_DIRECTORY)
        [chart] = STATE_DIRECTORY.glob("gale-*.tgz")
        install_output = run_command(
            "env", f"CHART={chart}", REPOSITORY / "scripts/try-on-cluster", IMAGE, "first"
        )
        upgrade_chart("--set-json", f'nodeSelector={{"kubernetes.io/hostname": "{FAULT_FREE_NODE}"}}')
        yield install_output
    finally:
        enter_network_namespace(original_namespace_fd)
        shutil.rmtree(LOG_DIRECTORY, ignore_errors=True)
        LOG_DIRECTORY.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["cp", "-RL", STATE_DIRECTORY / "log", LOG_DIRECTORY],
            stderr=subprocess.DEVNULL,
            check=False,
        )
        run_testcluster("down")


def upgrade_chart(*options: str) -> None:
    chart = REPOSITORY / "charts/gale"
    run_command(
        "helm", "upgrade", "gale", chart, "--namespace", "gale-system", "--reuse-values", "--wait", *options
    )


def create_volumes(count: int) -> None:
    """Creates a default StorageClass and `count` local volumes, since the cluster has no provisioner."""
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"}
    objects: list[Json] = [
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "local", "annotations": annotations},
            "provisioner": "kubernetes.io/no-provisioner",
        }
    ]
    node_requirement = {"key": "kubernetes.io/hostname", "operator": "In", "values": [FAULT_FREE_NODE]}
    for index in range(count):
        (STATE_DIRECTORY / FAULT_FREE_NODE / f"var/volumes/{index}").mkdir(parents=True)
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "local": {"path": f"/var/volumes/{index}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node_requirement]}]}},
        }
        objects.append(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"v{index}"}, "spec": spec}
        )
    run_command(
        "kubectl",
        "apply",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
    )


def set_slots(*slot_counts: int | None) -> None:
    """Sets the slot count of each node, in the order of `NODES`. `None` removes the label."""
    for node, count in zip(NODES, slot_counts, strict=True):
        run_command(
            "kubectl",
            "label",
            "--overwrite",
            "node",
            node,
            "gale.dev/slots" + ("-" if count is None else f"={count}"),
        )


def count_workers_by_node() -> list[int]:
    selector = "--selector=app.kubernetes.io/component=worker"
    pod_nodes = run_command(
        "kubectl", "get", "pods", "-A", selector, "-o=jsonpath={.items[*].spec.nodeName}"
    ).split()
    return [pod_nodes.count(node) for node in NODES]


def delete_all_topologies() -> None:
    run_command("kubectl", "delete", "topologies", "--all", "-A", "--timeout=90s")
    wait_until(
        "the pods of all topologies to be deleted",
        lambda: not get_resource("/api/v1/pods?labelSelector=gale.dev/topology")["items"],
    )


class Namespace:
    def __init__(self, name: str) -> None:
        self.name = name

    def create(self) -> "Namespace":
        run_command("kubectl", "create", "namespace", self.name)
        run_command(
            "kubectl", "label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted"
        )
        return self

    def run_kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        return run_command("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def get_json(self, *arguments: str) -> Any:
        return json.loads(self.run_kubectl("get", *arguments, "--output=json"))

    def apply_topology(self, spec: Json, name: str = "job") -> "Topology":
        self.run_kubectl("apply", "-f", "-", stdin=json.dumps(build_topology(name, spec)))
        return Topology(self, name)


class Topology:
    def __init__(self, namespace: Namespace, name: str) -> None:
        self.namespace, self.name = namespace, name

    def get_status(self) -> Json:
        """Returns the status, or an empty dict while `observedGeneration` is not the current generation."""
        resource = get_resource(
            f"/apis/gale.dev/v1alpha1/namespaces/{self.namespace.name}/topologies/{self.name}"
        )
        status: Json = resource.get("status", {})
        return status if status.get("observedGeneration") == resource["metadata"]["generation"] else {}

    def wait_for_condition(
        self, condition_type: str, expected_status: str, expected_message: str = ""
    ) -> Json:
        def probe() -> Json | None:
            status = self.get_status()
            conditions = [
                c
                for c in status.get("conditions", [])
                if (c["type"], c["status"]) == (condition_type, expected_status)
            ]
            return status if conditions and expected_message in conditions[0]["message"] else None

        return wait_until(f"{condition_type}={expected_status} {expected_message}", probe)

    def wait_until_ready(self, worker_count: int) -> Json:
        return self.wait_for_condition("Ready", "True", f"{worker_count} of ")

    def wait_for_phase(self, phase: str, timeout_seconds: float = 90) -> None:
        wait_until(phase, lambda: self.get_status().get("phase") == phase, timeout_seconds)

    def patch_spec(self, spec: Json) -> None:
        self.namespace.run_kubectl(
            "patch", "topology", self.name, "--type=merge", "-p", json.dumps({"spec": spec})
        )

    def list_pods(self, component: str = "worker") -> list[Json]:
        selector = f"gale.dev/topology={self.name},app.kubernetes.io/component={component}"
        query = urlencode({"labelSelector": selector})
        pods = get_resource(f"/api/v1/namespaces/{self.namespace.name}/pods?{query}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def list_nodes(self) -> list[str]:
        return sorted(worker["node"] for worker in self.get_status().get("workers", []))

    def wait_for_event(self, expected_message: str) -> None:
        wait_until(
            expected_message,
            lambda: (
                expected_message in self.namespace.run_kubectl("events", "--for", f"topology/{self.name}")
            ),
        )

    def find_disruptable_pod(self) -> Json:
        return next(pod for pod in self.list_pods() if pod["spec"]["nodeName"] != FAULT_FREE_NODE)

    def read_logs(self) -> str:
        return self.namespace.run_kubectl("logs", "--selector", f"gale.dev/topology={self.name}", "--tail=-1")

    def read_printed_rows(self) -> list[Json]:
        return [json.loads(line) for line in self.read_logs().splitlines() if line.startswith("{")]


def get_node_number(pod: Json) -> str:
    """Returns the number by which `tests/testcluster` identifies the node of `pod`."""
    return str(pod["spec"]["nodeName"].removeprefix("node"))


def signal_container(pod: Json, signal: str) -> None:
    container = pod["status"]["containerStatuses"][0]["containerID"].split("//")[1]
    run_testcluster(
        "node-exec", get_node_number(pod), "ctr", "-n", "k8s.io", "tasks", "kill", "-s", signal, container
    )
