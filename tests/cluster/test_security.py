import base64
import contextlib
import http.client
import json
import socket
import ssl
import subprocess

import pytest
import yaml

from harness import REPOSITORY, build_low_rate_spec, wait_until
from harness.cluster import IMAGE, Namespace, run_command, upgrade_chart

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
ASSIGNED_USER_ID = 1_000_680_000


def read_tls_identity(job):
    return base64.b64decode(job.namespace.get_json("secret", f"{job.name}-gale-tls")["data"]["identity.pem"])


def is_connection_accepted(pod, certificate=None):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate:
        tls.load_cert_chain(certificate)
    with (
        socket.create_connection((pod["status"]["podIP"], 6700), timeout=30) as tcp_socket,
        contextlib.suppress(ssl.SSLError, ConnectionError),
        tls.wrap_socket(tcp_socket) as connection,
    ):
        connection.sendall(HTTP2_PREFACE)
        return bool(connection.recv(9))
    return False


def is_authorized(account, verb, resource, namespace):
    command = ["kubectl", "auth", "can-i", verb, *resource.split(), f"--as=system:serviceaccount:{account}"]
    return subprocess.run([*command, "-n", namespace], capture_output=True, check=False).returncode == 0


@pytest.mark.concurrent
def test_workers_and_store_accept_only_the_certificate_of_their_topology(namespace, tmp_path):
    job, other = (
        namespace.apply_topology(build_low_rate_spec()),
        namespace.apply_topology(build_low_rate_spec(0), "other"),
    )
    job.wait_until_ready(1)
    other.wait_for_phase("Stopped")
    for owner in job, other:
        (tmp_path / owner.name).write_bytes(read_tls_identity(owner))
    for pod in job.list_pods() + job.list_pods("store"):
        certificates = [tmp_path / "job", tmp_path / "other", None]
        assert [is_connection_accepted(pod, certificate) for certificate in certificates] == [
            True,
            False,
            False,
        ]

    account, lease = f"{namespace.name}:job-worker", job.list_pods()[0]["metadata"]["name"]
    permissions = [
        "watch configmaps/job-assignment",
        f"patch leases/{lease}",
        "watch configmaps/other-assignment",
    ]
    permissions += ["patch leases/other", "get secrets/job-gale-tls", "create pods", "get topologies"]
    granted = [
        permission
        for permission in permissions
        if is_authorized(account, *permission.split(), namespace.name)  # type: ignore[call-arg]
    ]
    assert granted == permissions[:2]


@pytest.mark.concurrent
def test_certificate_renewal_restarts_no_pod_and_new_pods_connect_to_old_ones(job, workload, namespace):
    original, pods = read_tls_identity(job), {pod["metadata"]["uid"] for pod in job.list_pods()}
    namespace.run_kubectl("annotate", "--overwrite", "secret", "job-gale-tls", "gale.dev/renewed=0")
    # The operator reads its objects again when the spec changes.
    job.patch_spec({"workers": {"replicas": 5}})
    job.wait_until_ready(5)
    assert read_tls_identity(job) != original and pods < {pod["metadata"]["uid"] for pod in job.list_pods()}
    workload.assert_exactly_once(expect_clean_handover=True)


@pytest.mark.concurrent
def test_object_not_owned_by_the_topology_is_not_modified(namespace):
    namespace.run_kubectl("create", "secret", "generic", "job-gale-tls", "--from-literal=mine=yes")
    namespace.run_kubectl("create", "service", "clusterip", "job-http", "--tcp=80")
    original = namespace.get_json("secret/job-gale-tls", "service/job-http")
    job = namespace.apply_topology(build_low_rate_spec())
    job.wait_for_condition("Ready", "False", "the Secret job-gale-tls exists and is not Gale's")
    assert namespace.get_json("secret/job-gale-tls", "service/job-http") == original and not job.list_pods()


@pytest.mark.concurrent
def test_the_view_and_edit_roles_cover_topologies(namespace):
    for role in "view", "edit":
        namespace.run_kubectl(
            "create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount=default:{role}"
        )
    permissions = [
        ("list", "topologies"),
        ("create", "topologies"),
        ("patch", "topologies --subresource=scale"),
    ]
    permissions.append(("patch", "topologies --subresource=status"))
    authorized_by_role = {
        role: [is_authorized(f"default:{role}", *permission, namespace.name) for permission in permissions]
        for role in ("view", "edit")
    }
    assert authorized_by_role == {"view": [True, False, False, False], "edit": [True, True, True, False]}


@pytest.mark.concurrent
def test_calls_reach_the_workers_through_the_service_with_a_token_from_a_secret(namespace):
    namespace.run_kubectl("create", "secret", "generic", "token", "--from-literal=TOKEN=s3cret")
    spout = {"http": {"port": 8080, "token": "$(TOKEN)", "calls": True}, "eventTime": {"field": "line"}}
    window = {"window": {"length": "1m"}, "compute": {"count": "count()"}}
    bolts = {
        "answer": {"inputs": [{"from": "ask", "grouping": "shuffle"}], "reply": {"value": "size(line)"}},
        "count": {"inputs": [{"from": "ask"}], "aggregate": window},
    }
    workers = {"replicas": 2, "envFrom": [{"secretRef": {"name": "token"}}]}
    job = namespace.apply_topology({"workers": workers, "spouts": {"ask": spout}, "bolts": bolts})
    job.wait_until_ready(2)
    address = namespace.get_json("service", "job-http")["spec"]["clusterIP"]

    def send_request(token):
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection(address, 8080, 5)) as connection,
        ):
            connection.request("POST", "/", "2017-08-22T13:27:30Z", {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            return response.status, json.load(response)

    assert wait_until("the Service", lambda: send_request("wrong"))[0] == 401
    expected = {"watermark": "2017-08-22T13:27:00Z", "heldBy": "ask"}
    wait_until(
        "the watermark in status",
        lambda: send_request("s3cret") == (200, 20) and job.get_status().get("eventTime") == expected,
    )
    job.patch_spec(
        {
            "spouts": {"ask": None, "numbers": {"generate": {"rate": 1}}},
            "bolts": None,
            "state": {"discard": ["ask", "count"]},
        }
    )
    wait_until(
        "the Service to be deleted", lambda: "job-http" not in namespace.run_kubectl("get", "services")
    )


@pytest.fixture
def user_id_assignment(cluster):
    """Gives a user and a volume group to each new pod that states no user, as OpenShift's admission does."""
    security_context = (
        f"Object.spec.securityContext{{runAsUser: {ASSIGNED_USER_ID}, fsGroup: {ASSIGNED_USER_ID}}}"
    )
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    mutation = {"expression": f"Object{{spec: Object.spec{{securityContext: {security_context}}}}}"}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [
            {"name": "no-user", "expression": "!object.spec.?securityContext.?runAsUser.hasValue()"}
        ],
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": mutation}],
        "reinvocationPolicy": "Never",
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": "assign-user"}}
    manifest = yaml.safe_dump_all(
        [
            header | {"kind": "MutatingAdmissionPolicy", "spec": policy},
            header | {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": "assign-user"}},
        ]
    )
    run_command("kubectl", "create", "-f", "-", stdin=manifest)
    try:
        dry_run = ["kubectl", "run", "probe", f"--image={IMAGE}:first", "--dry-run=server", "-o=json"]
        wait_until("the policy to take effect", lambda: str(ASSIGNED_USER_ID) in run_command(*dry_run))
        yield
    finally:
        run_command("kubectl", "delete", "-f", "-", stdin=manifest)


def test_all_pods_run_as_an_assigned_user_on_the_state_of_the_default_user(
    user_id_assignment, workload, namespace
):
    def list_user_ids():
        pods = job.list_pods() + job.list_pods("store") + Namespace("gale-system").get_json("pods")["items"]
        return {pod["spec"]["securityContext"]["runAsUser"] for pod in pods}

    # A stated image makes the pods install the binary in their scratch volume.
    workers = {"replicas": 2, "image": f"{IMAGE}:first"}
    job = namespace.apply_topology(workload.build_spec() | {"workers": workers})
    job.wait_until_ready(2)
    workload.wait_for_catch_up()
    assert list_user_ids() == {65532}
    upgrade_chart("--set=userId=assigned")
    try:
        wait_until("pods of the assigned user", lambda: list_user_ids() == {ASSIGNED_USER_ID})
        assert job.wait_until_ready(2)["restoredFrom"]
        workload.assert_exactly_once(expect_clean_handover=True)
        assert "Succeeded" in run_command("helm", "test", "gale", "--namespace=gale-system")
    finally:
        upgrade_chart("--set=userId=auto")
        wait_until("one operator", lambda: len(Namespace("gale-system").get_json("pods")["items"]) == 1)


def test_chart_states_no_user_on_openshift_and_else_the_configured_one(cluster):
    def render_chart(*options):
        return run_command("helm", "template", REPOSITORY / "charts/gale", *options)

    on_openshift = render_chart("--api-versions=security.openshift.io/v1")
    assert "runAsUser" not in on_openshift and 'value: "assigned"' in on_openshift
    assert render_chart(f"--set-json=userId={ASSIGNED_USER_ID}").count(f"runAsUser: {ASSIGNED_USER_ID}") == 2
