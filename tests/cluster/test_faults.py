"""Each test injects a fault under load, and checks that the totals are exact."""

import contextlib
import json
import random
import time

import pytest

from harness import wait_until
from harness.cluster import (
    FAULT_FREE_NODE,
    IMAGE,
    Namespace,
    get_node_number,
    run_command,
    run_testcluster,
    signal_container,
    tag_image,
)

OPERATOR_NAMESPACE = Namespace("gale-system")


def kill_operator():
    for pod in OPERATOR_NAMESPACE.get_json("pods")["items"]:
        signal_container(pod, "SIGKILL")


def wait_until_unassigned(job, pod):
    def is_unassigned():
        names = [worker["name"] for worker in job.get_status().get("workers", [])]
        return names and pod["metadata"]["name"] not in names

    wait_until("the pod's tasks to be reassigned", is_unassigned)


def test_pod_deletion_and_node_drain_hand_over_cleanly(job, workload, namespace):
    namespace.run_kubectl("delete", "pod", job.get_status()["workers"][0]["name"])
    job.wait_until_ready(3)
    node = job.find_disruptable_pod()["spec"]["nodeName"]
    try:
        run_command("kubectl", "drain", node, "--pod-selector", "gale.dev/topology=job")
        wait_until(
            "the workers to leave the drained node",
            lambda: node not in {w["node"] for w in job.wait_until_ready(3)["workers"]},
        )
    finally:
        run_command("kubectl", "uncordon", node)
    workload.assert_exactly_once(expect_clean_handover=True)


@pytest.mark.concurrent
def test_list_input_is_exactly_once_through_50_random_kills(job, workload, namespace):
    rng, kill_count = random.Random(1), 0
    while kill_count < 50:
        pods = job.list_pods() + (job.list_pods("store") if rng.random() < 0.2 else [])
        running_pods = [
            pod
            for pod in pods
            if "running" in pod["status"].get("containerStatuses", [{}])[0].get("state", {})
        ]
        # The container may have ended since its status was written.
        with contextlib.suppress(RuntimeError, IndexError):
            target = rng.choice(running_pods)
            signal_container(target, "SIGKILL")
            kill_count += 1
            # Replace the pod to avoid the kubelet's exponential restart backoff.
            if target["status"]["containerStatuses"][0]["restartCount"]:
                namespace.run_kubectl("delete", "pod", target["metadata"]["name"], "--wait=false")
        time.sleep(rng.uniform(0.1, 1.5))
        if kill_count % 10 == 0:
            workload.wait_for_catch_up()
    workload.assert_exactly_once()


def test_crashed_container_rejoins_and_checkpoints_continue_without_the_operator(job, workload):
    OPERATOR_NAMESPACE.run_kubectl("scale", "deploy/gale-operator", "--replicas=0")
    try:
        wait_until("the operator pod to be deleted", lambda: not OPERATOR_NAMESPACE.get_json("pods")["items"])
        for target in job.list_pods()[0], job.list_pods("store")[0]:
            signal_container(target, "SIGKILL")
            workload.wait_for_catch_up()
        workload.assert_exactly_once()
    finally:
        OPERATOR_NAMESPACE.run_kubectl("scale", "deploy/gale-operator", "--replicas=1")


def test_operator_killed_during_an_upgrade_restores_the_latest_state(job, workload):
    tag_image("third")
    job.patch_spec(
        {"workers": {"image": f"{IMAGE}:third", "replicas": 2}, "bolts": {"total": {"replicas": 5}}}
    )
    wait_until("new pods", lambda: len(job.list_pods()) != 3)
    kill_operator()
    workload.wait_for_catch_up()
    job.wait_until_ready(2)
    workload.assert_exactly_once(expect_clean_handover=True)


def test_workers_keep_running_through_an_api_server_outage_and_are_not_replaced(job, workload):
    original_uids = {pod["metadata"]["uid"] for pod in job.list_pods()}
    run_testcluster("pause-api")
    try:
        # The outage is longer than the heartbeat timeout.
        deadline = time.monotonic() + 12
        while time.monotonic() < deadline:
            workload.wait_for_catch_up()
    finally:
        run_testcluster("resume-api")
    job.patch_spec({"bolts": {"total": {"replicas": 5}}})
    job.wait_until_ready(3)
    assert {pod["metadata"]["uid"] for pod in job.list_pods()} == original_uids
    workload.assert_exactly_once(expect_clean_handover=True)


@pytest.mark.concurrent
def test_frozen_worker_is_fenced_after_it_is_replaced(job, workload):
    coordinator = job.get_status()["workers"][0]["name"]
    target = next(pod for pod in job.list_pods() if pod["metadata"]["name"] == coordinator)
    signal_container(target, "SIGSTOP")
    wait_until_unassigned(job, target)
    workload.wait_for_catch_up()
    signal_container(target, "SIGCONT")
    wait_until(
        "the frozen pod to be deleted",
        lambda: target["metadata"]["uid"] not in job.namespace.run_kubectl("get", "pods", "-o", "json"),
    )
    workload.assert_exactly_once()


def test_node_partition_and_node_failure_lose_no_records(job, workload):
    for fault, recovery in ("partition", "heal"), ("stop-node", "start-node"):
        target = job.find_disruptable_pod()
        run_testcluster(fault, get_node_number(target))
        try:
            wait_until_unassigned(job, target)
            workload.wait_for_catch_up()
            job.wait_until_ready(3)
        finally:
            run_testcluster(recovery, get_node_number(target))
    workload.assert_exactly_once()
    run_command("kubectl", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=90s")
    wait_until(
        "the node taints to be removed",
        lambda: "node.kubernetes.io/" not in run_command("kubectl", "get", "nodes", "-o=jsonpath={..taints}"),
    )


def test_topology_recovers_from_a_partition_between_nodes_that_reach_the_api_server(job, workload):
    # With a small state, only the coordinator uses the store. So the target loses one of those two.
    [coordinator] = [
        pod for pod in job.list_pods() if pod["metadata"]["name"] == job.get_status()["workers"][0]["name"]
    ]
    is_beside_store = coordinator["spec"]["nodeName"] == FAULT_FREE_NODE
    target = job.find_disruptable_pod() if is_beside_store else coordinator
    run_testcluster("partition", get_node_number(target), FAULT_FREE_NODE.removeprefix("node"))
    try:
        wait_until_unassigned(job, target)
        workload.wait_for_catch_up()
    finally:
        run_testcluster("heal", get_node_number(target))
    job.wait_until_ready(3)
    workload.assert_exactly_once()


def test_full_store_is_reported_in_status_and_loses_no_records(workload, namespace):
    directory = f"/var/volumes/{namespace.name}"
    run_testcluster(
        "node-exec", "1", "sh", "-c", 'mkdir "$0" && mount -t tmpfs -o size=8m tmpfs "$0"', directory
    )
    volume = namespace.get_json("pv", "v0")["spec"] | {
        "claimRef": None,
        "storageClassName": "small",
        "local": {"path": directory},
    }
    small_volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": namespace.name},
        "spec": volume,
    }
    namespace.run_kubectl("create", "-f", "-", stdin=json.dumps(small_volume))
    job = namespace.apply_topology(
        workload.build_spec() | {"state": {"interval": "200ms", "storageClassName": "small"}}
    )
    job.wait_until_ready(1)
    workload.wait_for_catch_up()
    run_testcluster(
        "node-exec",
        "1",
        "sh",
        "-c",
        'for _ in 1 2 3; do cat /dev/zero >>"$0/filler"; sleep 0.5; done',
        directory,
    )
    job.wait_for_condition("Degraded", "True", "No space left on device")
    run_testcluster("node-exec", "1", "rm", f"{directory}/filler")
    workload.assert_exactly_once(expect_clean_handover=True)
    job.wait_for_condition("Degraded", "False")


@pytest.mark.concurrent
def test_state_near_the_memory_limit_is_reported_before_an_oom_kill(namespace):
    aggregate = {"by": ["seq"], "compute": {"text": f"max('{'x' * 1000}')"}}
    job = namespace.apply_topology(
        {
            "workers": {"resources": {"limits": {"memory": "80Mi"}}},
            # With the default budget, the state would spill to disk.
            "state": {"memoryBudget": "1Gi"},
            "spouts": {"numbers": {"generate": {"rate": 2500}}},
            "bolts": {"keep": {"inputs": [{"from": "numbers"}], "aggregate": aggregate}},
        }
    )
    job.wait_for_condition("Degraded", "True", "over 70% of its limit of 80 MiB")
    assert job.list_pods()[0]["status"]["containerStatuses"][0]["restartCount"] == 0
