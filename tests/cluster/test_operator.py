"""High availability of the operator, and the Helm chart."""

import re
import shutil
import subprocess
import time

import pytest
import yaml

from harness import REPOSITORY, build_low_rate_spec, wait_until
from harness.cluster import HUB_IP, Namespace, run_command, signal_container, upgrade_chart
from harness.servers import Minio

OPERATOR_NAMESPACE = Namespace("gale-system")
CHART = REPOSITORY / "charts/gale"


def count_api_writes():
    """Returns the number of write requests for the resource kinds that only the operator writes here."""
    kinds = "topologies|configmaps|secrets|services|serviceaccounts|roles|rolebindings"
    kinds += "|statefulsets|persistentvolumeclaims"
    pattern = (
        rf'^apiserver_request_total.*resource="(?:{kinds})".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\S+)$'
    )
    return sum(map(float, re.findall(pattern, run_command("kubectl", "get", "--raw=/metrics"), re.MULTILINE)))


def get_leader():
    return OPERATOR_NAMESPACE.get_json("lease", "gale-operator")["spec"].get("holderIdentity")


def test_standby_operator_takes_over_and_makes_no_writes_without_changes(set_slots, namespace):
    upgrade_chart("--set=replicas=2")
    job = namespace.apply_topology(build_low_rate_spec(2, spouts={"numbers": {"generate": {"count": 1}}}))
    job.wait_for_phase("Completed")
    list_terminating_command = [
        "kubectl",
        "get",
        "namespaces",
        "--field-selector=status.phase=Terminating",
        "-o=name",
    ]
    wait_until(
        "the namespaces of earlier tests to be deleted", lambda: not run_command(*list_terminating_command)
    )
    first_leader = OPERATOR_NAMESPACE.get_json("pod", get_leader())
    signal_container(first_leader, "SIGSTOP")
    initial_write_count = count_api_writes()
    wait_until("another leader", lambda: get_leader() != first_leader["metadata"]["name"])
    signal_container(first_leader, "SIGCONT")
    time.sleep(3)
    assert 0 < initial_write_count == count_api_writes()
    job.patch_spec({"workers": {"replicas": 1}})
    job.wait_until_ready(1)
    upgrade_chart("--set=replicas=1")


@pytest.mark.concurrent
def test_deletion_completes_for_a_crash_loop_and_does_not_affect_a_recreated_topology(namespace):
    crashing_job = namespace.apply_topology(build_low_rate_spec(state={"url": "s3://$(UNSET)"}))
    crashing_job.wait_for_condition("Ready", "False", "UNSET is not set")
    for _ in range(2):
        namespace.run_kubectl("delete", "topology", "job", "--timeout=90s")
        job = namespace.apply_topology(build_low_rate_spec(2, state={"retention": "Delete"}))
        job.wait_until_ready(2)
    uid = namespace.get_json("topology", "job")["metadata"]["uid"]
    get_arguments = [
        "pods,leases,configmaps,secrets,roles",
        "-l",
        "gale.dev/topology,app.kubernetes.io/component=worker",
    ]

    def list_owner_uids():
        return [
            item["metadata"]["ownerReferences"][0]["uid"]
            for item in namespace.get_json(*get_arguments)["items"]
        ]

    wait_until("only the objects of the new topology to remain", lambda: list_owner_uids() == [uid] * 7)
    assert "deletionTimestamp" not in namespace.get_json("pvc", "job-state")["metadata"]


def test_chart_validates_its_values_and_renders_a_pod_monitor(cluster):
    with pytest.raises(RuntimeError, match="stateUrl"):
        run_command("helm", "template", CHART, "--set=stateUrl=/tmp")
    rendered = yaml.safe_load_all(
        run_command("helm", "template", CHART, "--set=podMonitor.enabled=true,podMonitor.labels.a=b")
    )
    [monitor] = [item for item in rendered if item["kind"] == "PodMonitor"]
    assert (
        monitor["metadata"]["labels"]["a"] == "b"
        and monitor["spec"]["podMetricsEndpoints"][0]["port"] == "metrics"
    )
    run_command("kubectl", "apply", "--dry-run=server", "-f", REPOSITORY / "crds")


def test_install_with_selected_namespaces_a_default_state_url_and_network_policies(namespace, tmp_path):
    existing_job, unwatched_namespace = (
        namespace.apply_topology(build_low_rate_spec(), "earlier"),
        Namespace("elsewhere").create(),
    )
    existing_job.wait_until_ready(1)
    upgrade_chart(f"--set=namespaces={{{namespace.name}}},stateUrl=s3://state/all,networkPolicy.enabled=true")
    try:
        wait_until("one operator", lambda: len(OPERATOR_NAMESPACE.get_json("pods")["items"]) == 1)
        ignored_job = unwatched_namespace.apply_topology(build_low_rate_spec())
        with Minio(tmp_path / "minio", host=HUB_IP) as minio:
            spec = build_low_rate_spec()
            spec["workers"]["env"] = [
                {"name": name, "value": value} for name, value in minio.environment.items()
            ]
            job = namespace.apply_topology(spec)
            assert "object store" in job.wait_until_ready(1)["store"]
            assert minio.list_objects()[0].startswith(f"all/{namespace.name}/job/")
            namespace.run_kubectl("delete", "topology", "job", "--timeout=90s")
        assert "a volume" in existing_job.wait_until_ready(1)["store"] and not ignored_job.get_status()
        assert (
            namespace.get_json("networkpolicy", "earlier-gale")["spec"]["ingress"][0]["ports"][0]["port"]
            == 6700
        )
        can_i_command = [
            "kubectl",
            "auth",
            "can-i",
            "get",
            "secrets",
            "--as=system:serviceaccount:gale-system:gale-operator",
        ]
        assert subprocess.run(
            [*can_i_command, "-n", "elsewhere"], capture_output=True, check=False
        ).returncode
        assert "Succeeded" in run_command("helm", "test", "gale", "--namespace=gale-system")
    finally:
        upgrade_chart("--set-json=namespaces=[]", "--set=stateUrl=,networkPolicy.enabled=false")


def test_chart_upgrade_updates_the_crd_and_uninstall_deletes_no_topology(job, workload, tmp_path):
    old_chart = shutil.copytree(REPOSITORY / "charts/gale", tmp_path / "chart")
    crd = old_chart / "files/topologies.yaml"
    crd.write_text(crd.read_text().replace("Dead letters", "Letters"))
    run_command("helm", "upgrade", "gale", old_chart, "--namespace=gale-system", "--reuse-values")
    assert "Dead letters" not in run_command("kubectl", "get", "crd/topologies.gale.dev", "-o=json")
    upgrade_chart()
    assert "Dead letters" in run_command("kubectl", "get", "crd/topologies.gale.dev", "-o=json")
    values = run_command("helm", "get", "values", "gale", "--namespace=gale-system", "-o=yaml")
    run_command("helm", "uninstall", "gale", "--namespace=gale-system", "--wait")
    try:
        workload.wait_for_catch_up()
        assert len(job.list_pods()) == 3 and job.get_status()
    finally:
        run_command(
            "helm", "install", "gale", CHART, "--namespace=gale-system", "--wait", "--values=-", stdin=values
        )
    job.patch_spec({"workers": {"replicas": 2}})
    job.wait_until_ready(2)
    workload.assert_exactly_once(expect_clean_handover=True)
