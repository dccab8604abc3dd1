import itertools
import os
import sysconfig
from pathlib import Path

import pystorm
import pytest
import simplejson
import six

from harness import cluster as testcluster
from harness.cluster import HUB_IP, Namespace
from harness.exactly_once import ExactlyOnceWorkload
from harness.servers import Redis

NAMESPACE_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def cluster():
    """Yields the output of the installation. Starts the cluster, unless run_suite.py has done so."""
    if install_output := os.environ.get(testcluster.INSTALL_OUTPUT_VARIABLE):
        yield install_output
        return
    with testcluster.start_cluster() as install_output:
        yield install_output


@pytest.fixture
def namespace(cluster, worker_id):
    namespace = Namespace(f"test-{worker_id}-{next(NAMESPACE_NUMBERS)}").create()
    yield namespace
    # pytest shows this only for a test that has failed.
    print(namespace.run_kubectl("get", "pods", "--output=wide"))
    for topology in namespace.get_json("topologies")["items"]:
        print(topology.get("status"))
    testcluster.run_command(
        "kubectl", "delete", "namespace", namespace.name, "--wait=false", "--ignore-not-found"
    )


@pytest.fixture
def set_slots(cluster):
    """Deletes all topologies, and yields a function that sets the slot count of each node."""
    testcluster.delete_all_topologies()
    yield testcluster.set_slots
    testcluster.set_slots(*[None] * 5)


@pytest.fixture
def workload(cluster, tmp_path):
    with Redis(tmp_path, host=HUB_IP) as redis, ExactlyOnceWorkload(redis) as workload:
        yield workload


@pytest.fixture
def job(workload, namespace):
    """Returns the topology of `workload`, running on three workers."""
    job = namespace.apply_topology(workload.build_spec() | {"workers": {"replicas": 3}})
    job.wait_until_ready(3)
    workload.wait_for_catch_up()
    return job


@pytest.fixture(scope="session")
def pystorm_workers(cluster):
    """Returns `spec.workers` for an image that has pystorm but not Gale, with /scripts on PYTHONPATH."""
    [library] = [path.parent for path in Path("/usr/lib").glob("python3.*/os.py")]
    packages = [Path(pystorm.__file__).parent, Path(simplejson.__file__).parent, Path(six.__file__)]
    testcluster.load_image(
        "localhost/pystorm:1", "/usr/bin/python3", *(f"--with={path}" for path in [library, *packages])
    )
    variables = {"PYTHONPATH": f"/scripts:{sysconfig.get_path('purelib')}", "PYTHONHOME": "/usr"}
    return {
        "image": "localhost/pystorm:1",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
