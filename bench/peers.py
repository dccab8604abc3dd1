"""Runs a workload on Flink or on Storm, and measures it. bench/java/Bench.java is the other end."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import TARGET, Json
from harness.java import build_jar, resolve_class_path
from harness.storm import Storm
from systems import BENCH_DIRECTORY, CHECKPOINT_INTERVAL_MILLIS, Measurement, read_peak_megabytes
from topics import KafkaWorkload
from workloads import END_MARKER, Workload

FLINK_VERSION = "2.4.0"
# The latest version that Flink's Kafka connector supports.
FLINK_VERSION_FOR_KAFKA = "2.2.0"
HEAP_MEGABYTES = 1024
RESPONSE_TIMEOUT_SECONDS = 300
STORM_WORKLOADS = ["posts", "events", "hot-words", "word-count", "pv-uv", "pass-through", "pv-uv-kafka"]
# These follow Storm's guide to performance tuning. One worker serializes no tuples.
STORM_SETTINGS: Json = {
    "topology.workers": 1,
    "topology.acker.executors": 1,
    "topology.max.spout.pending": 10_000,
    "topology.message.timeout.secs": 120,
    "topology.executor.receive.buffer.size": 65_536,
    "topology.producer.batch.size": 500,
    "topology.batch.flush.interval.millis": 10,
    "topology.stats.sample.rate": 0.0005,
    "topology.disable.loadaware.messaging": True,
    # Idle executors sleep instead of spinning, since the measure is CPU time.
    "topology.bolt.wait.progressive.level2.count": 0,
    "topology.backpressure.wait.progressive.level2.count": 0,
    "topology.bolt.wait.progressive.level3.sleep.millis": 3,
    "topology.spout.wait.progressive.level3.sleep.millis": 3,
    "topology.worker.timeout.secs": 600,
    "bench.parallelism": 2,
}


class PeerExitedError(Exception):
    """The peer's JVM has closed its connection during a run."""


class Peer:
    """One JVM for one workload, kept between runs so that its JIT stays warm."""

    def __init__(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        with connection:
            connection.settimeout(RESPONSE_TIMEOUT_SECONDS)
            self.stream = connection.makefile("rw", encoding="utf-8")

    def run_job(self, workload: Workload, **parameters: object) -> Measurement:
        """Runs the job once, and measures it from its first record, which excludes starting the job."""
        request = workload.build_peer_request() | {"checkpoint_millis": CHECKPOINT_INTERVAL_MILLIS}
        print(json.dumps(request | parameters), file=self.stream, flush=True)
        if not (line := self.stream.readline()):
            raise PeerExitedError(f"the JVM has exited while it ran {workload.label}")
        response = json.loads(line)
        return Measurement(
            cpu_seconds=response["cpu_seconds"] - response["compile_seconds"],
            seconds=response["seconds"],
            peak_megabytes=read_peak_megabytes(response["pid"]),
            results={name: value for name, value in response["results"].items() if END_MARKER not in name},
            record_count=workload.record_count,
            compile_seconds=response["compile_seconds"],
        )


class StormWorker(Peer):
    """Is suspended between runs, since its idle executors poll, which would disturb the other systems."""

    def __init__(self, listener: socket.socket, storm: Storm, topology_name: str) -> None:
        super().__init__(listener)
        (self.pid,) = storm.list_worker_pids(topology_name)

    def run_job(self, workload: Workload, **parameters: object) -> Measurement:
        os.kill(self.pid, signal.SIGCONT)
        measurement = super().run_job(workload, **parameters)
        os.kill(self.pid, signal.SIGSTOP)
        return measurement


def create_listener() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(RESPONSE_TIMEOUT_SECONDS)
    return listener


def build_jvm_options(heap_megabytes: int) -> list[str]:
    return [
        f"-Xms{heap_megabytes}m",
        f"-Xmx{heap_megabytes}m",
        "-XX:+UseParallelGC",
        "-XX:+ExitOnOutOfMemoryError",
        # Bench.java reads the CPU time of the compiler threads, so none may exit.
        "-XX:-UseDynamicNumberOfCompilerThreads",
    ]


def list_sources(peer_name: str) -> list[Path]:
    shared_sources = [BENCH_DIRECTORY / "java" / name for name in ("Bench.java", "Records.java")]
    return [*shared_sources, *sorted((BENCH_DIRECTORY / peer_name).glob("*.java"))]


def build_flink_class_path(version: str) -> str:
    """Downloads Flink `version` and compiles the jobs for it, unless that has been done."""
    home = TARGET / f"bench/flink-{version}"
    if not home.exists():
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(home)]
        subprocess.run([*install, f"apache-flink-libraries=={version}"], check=True)
    libraries = f"{home}/pyflink/lib/*:{resolve_class_path('flink')}"
    return f"{build_jar(f'flink-{version}-jobs', list_sources('flink'), libraries)}:{libraries}"


@contextlib.contextmanager
def start_flink(
    workload: Workload,
    heap_megabytes: int = HEAP_MEGABYTES,
    main_class: str = "FlinkMain",
    class_path: str = "",
    command_prefix: Sequence[str] = (),
) -> Iterator[Peer]:
    version = FLINK_VERSION_FOR_KAFKA if isinstance(workload, KafkaWorkload) else FLINK_VERSION
    command = ["java", *build_jvm_options(heap_megabytes), "--add-opens=java.base/java.util=ALL-UNNAMED"]
    command += ["-cp", class_path or build_flink_class_path(version), main_class]
    with create_listener() as listener, tempfile.TemporaryDirectory() as directory:
        command[1:1] = [f"-Djava.io.tmpdir={directory}"]
        port = str(listener.getsockname()[1])
        with subprocess.Popen([*command_prefix, *command, port], cwd=directory, stdout=sys.stderr) as process:
            try:
                yield Peer(listener)
            finally:
                process.kill()


def build_storm_jar() -> Path:
    return build_jar("storm-jobs", list_sources("storm"), resolve_class_path("storm"))


@contextlib.contextmanager
def start_storm_topology(storm: Storm, workload: Workload, **overrides: object) -> Iterator[Peer]:
    """Submits the topology of `workload`, with `overrides` of its settings."""
    with create_listener() as listener:
        settings = STORM_SETTINGS | {
            "topology.worker.childopts": " ".join(build_jvm_options(HEAP_MEGABYTES)),
            "bench.port": listener.getsockname()[1],
            "bench.combines": workload.name == "word-count",
        }
        arguments = [workload.label, workload.name, json.dumps(settings | overrides)]
        storm.submit_topology(build_storm_jar(), "StormMain", *arguments)
        try:
            worker = StormWorker(listener, storm, workload.label)
            yield worker
        except (PeerExitedError, TimeoutError) as error:
            error.add_note(storm.read_log())
            raise
    os.kill(worker.pid, signal.SIGCONT)
    storm.kill_topology(workload.label)
