"""Rebalances, upgrades and deletion, under load."""

import os
import subprocess

import pytest

from harness import GALE, wait_until
from harness.cluster import HUB_IP, IMAGE, load_image, tag_image, upgrade_chart
from harness.servers import Minio

PREVIOUS_BINARY = os.environ.get("GALE_PREVIOUS_BINARY", "")
OWNED_KINDS = "pods,leases,configmaps,secrets,serviceaccounts,roles,rolebindings,services,statefulsets"


def list_objects(namespace):
    """Returns the metadata of the objects that have a topology's label."""
    return [
        item["metadata"] for item in namespace.get_json(OWNED_KINDS, "--selector=gale.dev/topology")["items"]
    ]


def wait_for_anchor(namespace):
    """Waits until an anchor owns every object that the Topology owns, and returns the anchor's uid."""

    def probe():
        objects = list_objects(namespace)
        anchors = [
            item["uid"] for item in objects if item["labels"]["app.kubernetes.io/component"] == "anchor"
        ]
        owners = [
            {owner["kind"]: owner["uid"] for owner in item.get("ownerReferences", [])} for item in objects
        ]
        is_complete = all([uids.get("ConfigMap")] == anchors for uids in owners if "Topology" in uids)
        return anchors[0] if anchors and is_complete else None

    return wait_until("an anchor that owns every object", probe)


@pytest.mark.concurrent
def test_rebalances_and_upgrades_migrate_state_without_duplicates(workload, namespace):
    job = namespace.apply_topology(workload.build_spec() | {"workers": {"replicas": 2}})
    job.wait_until_ready(2)
    tag_image("second")
    audit = {"inputs": [{"from": "total"}], "top": {"limit": 1, "orderBy": "sum"}}
    for worker_count, change in [
        (
            4,
            {
                "workers": {"replicas": 4},
                "spouts": {"read": {"replicas": 2}},
                "bolts": {"total": {"replicas": 8}},
            },
        ),
        (
            1,
            {
                "workers": {"replicas": 1},
                "spouts": {"read": {"replicas": 1}},
                "bolts": {"total": {"replicas": 3}},
            },
        ),
        (1, {"bolts": {"total": {"aggregate": {"compute": {"sum": "sum(id + 0)"}}}, "audit": audit}}),
        (2, {"workers": {"replicas": 2, "image": f"{IMAGE}:second"}}),
    ]:
        workload.wait_for_catch_up()
        job.patch_spec(change)
        status = job.wait_until_ready(worker_count)
        assert status["runningGeneration"] == status["observedGeneration"] and status["restoredFrom"]
    assert {pod["spec"]["containers"][0]["image"] for pod in job.list_pods()} == {f"{IMAGE}:second"}

    job.patch_spec({"suspended": True})
    job.wait_for_phase("Suspended")
    wait_until("a backlog", lambda: workload.redis.client.llen("in") > 5000)
    job.patch_spec({"suspended": False})

    namespace.run_kubectl("scale", "topology/job", "--replicas=0")
    job.wait_for_phase("Stopped")
    assert not job.list_pods() and workload.read_id_counts("journal") == workload.read_id_counts("unbuffered")
    namespace.run_kubectl("scale", "topology/job", "--replicas=2")
    job.wait_until_ready(2)
    workload.assert_exactly_once(expect_clean_handover=True)


@pytest.mark.skipif(not PREVIOUS_BINARY, reason="GALE_PREVIOUS_BINARY is not set")
def test_workers_of_the_previous_release_hand_over_to_an_upgrade(workload, namespace):
    def list_images():
        return {pod["spec"]["containers"][0]["image"] for pod in job.list_pods()}

    load_image(f"{IMAGE}:previous", PREVIOUS_BINARY)
    upgrade_chart("--set-string=image.tag=previous")
    try:
        job = namespace.apply_topology(workload.build_spec() | {"workers": {"replicas": 3}})
        job.wait_until_ready(3)
        workload.wait_for_catch_up()
        assert list_images() == {f"{IMAGE}:previous"}
    finally:
        upgrade_chart("--set-string=image.tag=first")
    wait_until("the upgraded workers", lambda: list_images() == {f"{IMAGE}:first"})
    assert job.wait_until_ready(3)["restoredFrom"]
    wait_for_anchor(namespace)
    workload.wait_for_catch_up()
    workload.assert_exactly_once(expect_clean_handover=True)


@pytest.mark.concurrent
def test_state_incompatible_change_is_rejected_while_the_old_generation_keeps_running(job, workload):
    job.patch_spec({"bolts": {"total": {"aggregate": {"compute": {"sum": "max(id)"}}}}})
    assert job.wait_for_condition("Accepted", "False", "set a new `stateVersion`")["runningGeneration"] == 1
    job.patch_spec({"bolts": {"total": None, "totals": None}})
    assert job.wait_for_condition("Accepted", "False", "`total` is gone")["runningGeneration"] == 1
    with pytest.raises(RuntimeError, match="state.url cannot change"):
        job.patch_spec({"state": {"url": "s3://elsewhere"}})
    workload.assert_exactly_once(expect_clean_handover=True)

    bolts = workload.build_spec()["bolts"]
    bolts["total"]["aggregate"]["compute"]["sum"] = "max(id)"
    bolts["total"]["stateVersion"] = 1
    job.patch_spec({"bolts": bolts})
    job.wait_until_ready(3)
    workload.redis.client.lpush("in", '{"id": 7}')
    wait_until("a count from empty state", lambda: workload.redis.client.get("total:7") == "[1,7]")


@pytest.mark.concurrent
def test_foreground_deletion_drains_and_a_recreated_topology_resumes_from_retained_state(
    job, workload, namespace
):
    # The objects get the replacement anchor as those of an earlier release get their first.
    old_anchor = wait_for_anchor(namespace)
    namespace.run_kubectl("delete", "configmap", "--selector=app.kubernetes.io/component=anchor")
    assert wait_for_anchor(namespace) != old_anchor

    namespace.run_kubectl("delete", "topology", "job", "--cascade=foreground", "--timeout=90s")
    assert workload.read_id_counts("journal") == workload.read_id_counts("unbuffered")
    namespace.apply_topology(workload.build_spec() | {"state": {"retention": "Delete"}}).wait_until_ready(1)
    workload.assert_exactly_once(expect_clean_handover=True)
    namespace.run_kubectl("delete", "topology", "job", "--cascade=orphan", "--timeout=90s")
    wait_until("the PersistentVolumeClaim to be deleted", lambda: not namespace.get_json("pvc")["items"])
    wait_until("the other objects to be deleted", lambda: not list_objects(namespace))


@pytest.mark.parametrize(("cascade", "worker_count"), [("background", 0), ("foreground", 0), ("orphan", 2)])
@pytest.mark.concurrent
def test_state_on_s3_is_purged_under_any_cascade_even_at_zero_workers(
    workload, namespace, tmp_path, cascade, worker_count
):
    with Minio(tmp_path / "minio", host=HUB_IP) as minio:
        environment = [{"name": name, "value": value} for name, value in minio.environment.items()]
        state = {"url": "s3://state/prefix", "retention": "Delete"}
        job = namespace.apply_topology(
            workload.build_spec() | {"workers": {"replicas": 2, "env": environment}, "state": state}
        )
        assert "object store" in job.wait_until_ready(2)["store"] and not job.list_pods("store")
        if worker_count == 0:
            workload.assert_exactly_once()
            job.patch_spec({"workers": {"replicas": 0}})
            job.wait_for_phase("Stopped")
        else:
            workload.wait_for_catch_up()
        assert minio.list_objects()[0].startswith(f"prefix/{namespace.name}/job/")
        namespace.run_kubectl("delete", "topology", "job", f"--cascade={cascade}", "--timeout=90s")
        assert minio.list_objects() == []
        assert workload.read_id_counts("journal") == workload.read_id_counts("unbuffered")


@pytest.mark.concurrent
def test_spec_change_is_applied_while_a_sink_is_blocked(workload, namespace):
    spec = workload.build_spec()
    spec["bolts"]["journal"]["redis"]["url"] = f"redis://{HUB_IP}:1"
    job = namespace.apply_topology(spec)
    job.wait_for_condition("Degraded", "True", f"journal: Redis at {HUB_IP}:1: Connection refused")
    wait_until("output of the `totals` sink", lambda: workload.redis.client.get("total:0"))
    job.patch_spec({"bolts": workload.build_spec()["bolts"]})
    workload.assert_exactly_once()
    job.wait_for_condition("Degraded", "False")


@pytest.mark.concurrent
def test_deletion_completes_for_a_topology_that_never_started_and_in_a_terminating_namespace(namespace):
    spec = {"spouts": {"numbers": {"generate": {"rate": 1}}}}
    stuck = namespace.apply_topology(
        spec | {"workers": {"image": "localhost/none:1", "imagePullPolicy": "Never"}}, "stuck"
    )
    running = namespace.apply_topology(spec)
    stuck.wait_for_condition("Ready", "False", "ErrImageNeverPull")
    namespace.run_kubectl("delete", "topology", "stuck", "--timeout=90s")
    running.wait_until_ready(1)
    namespace.run_kubectl("delete", "namespace", namespace.name, "--wait=false")
    wait_until("the topology to be deleted", lambda: not namespace.get_json("topologies")["items"])


@pytest.mark.concurrent
def test_stop_with_unpublished_output_is_reported_and_deletion_retains_the_state(workload, namespace):
    spec = workload.build_spec()
    spec["state"]["retention"] = "Delete"
    spec["bolts"]["journal"]["redis"]["url"] = f"redis://{HUB_IP}:1"
    job = namespace.apply_topology(spec)
    wait_until("output of the `totals` sink", lambda: workload.redis.client.get("total:0"))
    job.patch_spec({"workers": {"replicas": 0}})
    assert job.wait_for_condition("Degraded", "True", "unpublished output of `journal`")["unpublished"] == [
        "journal"
    ]
    wait_until("the worker pods to be deleted", lambda: not job.list_pods())
    kill_result = subprocess.run(
        [GALE, "kill", "job", "--namespace", namespace.name], capture_output=True, text=True
    )
    assert kill_result.returncode == 1 and "unpublished output of `journal`" in kill_result.stderr
    namespace.apply_topology(workload.build_spec())
    workload.assert_exactly_once()
