"""User images, through a rebalance and a killed worker."""

from collections import Counter
from pathlib import Path

import numpy
import pytest
import yaml

from harness import GALE, REPOSITORY, wait_until
from harness.anomalies import EXAMPLE_DIRECTORY, AnomalyWorkload
from harness.cluster import load_image, signal_container

pytestmark = pytest.mark.concurrent

WORD_COUNT = 50


class WordCountWorkload:
    """Connects a word-count example to Redis, for its input and its output."""

    def __init__(self, example, redis, image):
        self.client, self.expected_counts = redis.client, Counter[str]()
        self.spec = yaml.safe_load((REPOSITORY / "examples" / example / "word-count.yaml").read_text())[
            "spec"
        ]
        self.spec["workers"] |= {"image": image, "replicas": 2}
        self.spec["spouts"]["text"] = {"redis": {"url": redis.url, "list": "lines"}}
        settings = {"url": redis.url, "command": "set", "key": "'n:' + word", "value": "count"}
        self.spec["bolts"]["show"] = {"inputs": [{"from": "count"}], "redis": settings}

    def produce_lines(self):
        lines = [f"w{number % WORD_COUNT} w{number % 7}" for number in range(5000)]
        self.client.lpush("lines", *lines)
        self.expected_counts.update(" ".join(lines).split())

    def read_counts(self):
        return Counter({word: int(self.client.get(f"n:{word}") or 0) for word in self.expected_counts})

    def run_through_rebalance_and_kill(self, job):
        job.wait_until_ready(2)
        self.produce_lines()
        wait_until("the first counts", lambda: self.read_counts() == self.expected_counts)
        self.produce_lines()
        job.patch_spec(
            {"workers": {"replicas": 3}, "bolts": {"split": {"replicas": 3}, "count": {"replicas": 5}}}
        )
        job.wait_until_ready(3)
        self.produce_lines()
        signal_container(job.list_pods()[0], "SIGKILL")
        self.produce_lines()
        wait_until("all words to be counted", lambda: not self.expected_counts - self.read_counts())


def test_rust_binary_with_a_stateful_bolt_is_exactly_once(namespace, workload, tmp_path):
    (tmp_path / "gale").symlink_to(Path(GALE).with_name("word-count"))
    load_image("localhost/word-count:1", tmp_path / "gale")
    word_count = WordCountWorkload("rust-word-count", workload.redis, "localhost/word-count:1")
    word_count.spec["bolts"]["count"]["tick"] = "1s"
    job = namespace.apply_topology(word_count.spec)
    word_count.run_through_rebalance_and_kill(job)
    assert word_count.read_counts() == word_count.expected_counts
    assert job.wait_until_ready(3)["guarantee"] == "ExactlyOnce"


def test_pystorm_bolt_from_a_config_map_is_at_least_once_in_an_image_without_gale(
    namespace, workload, pystorm_workers
):
    script = REPOSITORY / "examples/python-word-count/split.py"
    namespace.run_kubectl("create", "configmap", "word-count", f"--from-file={script}")
    word_count = WordCountWorkload("python-word-count", workload.redis, pystorm_workers["image"])
    word_count.spec["workers"] |= pystorm_workers
    job = namespace.apply_topology(word_count.spec)
    word_count.run_through_rebalance_and_kill(job)
    assert job.wait_until_ready(3)["guarantee"] == "AtLeastOnce"


def load_numpy_image():
    """Returns `spec.workers` for an image that has Python and NumPy, and neither Gale nor its package."""
    [library] = [path.parent for path in Path("/usr/lib").glob("python3.*/os.py")]
    packages = Path(numpy.__file__).parents[1]
    # The image gets the system libraries that these extension modules link to.
    extensions = [
        *library.glob("lib-dynload/_ctypes.*.so"),
        *packages.glob("numpy/_core/_multiarray_umath*.so"),
    ]
    directories = [f"--with={path}" for path in [library, packages / "numpy", packages / "numpy.libs"]]
    load_image("localhost/numpy:1", "/usr/bin/python3", *extensions, *directories)
    variables = {"PYTHONPATH": f"/code:{packages}", "PYTHONHOME": "/usr"}
    return {
        "image": "localhost/numpy:1",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }


def test_python_example_from_a_config_map_is_exact_through_a_rescale_and_a_kill(namespace, workload):
    namespace.run_kubectl("create", "configmap", "anomalies", f"--from-file={EXAMPLE_DIRECTORY}/bolts.py")
    anomalies = AnomalyWorkload(workload.redis)
    anomalies.spec["workers"] |= load_numpy_image() | {"replicas": 2}
    job = namespace.apply_topology(anomalies.spec)
    job.wait_until_ready(2)
    anomalies.produce_readings(2000)
    anomalies.assert_scores_are_exact()
    job.patch_spec({"workers": {"replicas": 3}, "bolts": {"score": {"replicas": 5}}})
    anomalies.produce_readings()
    job.wait_until_ready(3)
    anomalies.produce_readings()
    signal_container(job.list_pods()[0], "SIGKILL")
    anomalies.produce_readings()
    anomalies.assert_scores_are_exact()
    assert job.wait_until_ready(3)["guarantee"] == "ExactlyOnce"
