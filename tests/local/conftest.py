import contextlib
import json
import os
import signal
import subprocess

import pytest

from harness import GALE, build_topology, wait_until
from harness.endpoint import Endpoint
from harness.hbase import run_hbase
from harness.kafka import Kafka
from harness.redis_groups import RedisCluster, RedisSentinel
from harness.servers import Minio, Postgres, Redis


class GaleRunner:
    """Starts `gale run` in a temporary directory."""

    def __init__(self, directory):
        self.directory, self.environment, self.processes = directory, dict(os.environ), []

    def start(self, spec, *arguments):
        (self.directory / "job.yaml").write_text(json.dumps(build_topology("job", spec)))
        return self.start_manifest("job.yaml", *arguments)

    def start_manifest(self, manifest, *arguments):
        with (self.directory / "stderr").open("w") as log:
            command = [GALE, "run", manifest, *arguments]
            process = subprocess.Popen(
                command, cwd=self.directory, env=self.environment, stderr=log, process_group=0
            )
        self.processes.append(process)
        return process

    def run_to_completion(self, spec, *arguments):
        return self.start(spec, *arguments).wait(timeout=120)

    def kill(self, process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def kill_one_worker(self, process):
        def list_child_pids():
            return subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True).stdout.split()

        os.kill(int(wait_until("a worker", list_child_pids)[0]), signal.SIGKILL)

    @contextlib.contextmanager
    def freeze_process(self, process):
        os.killpg(process.pid, signal.SIGSTOP)
        yield
        os.killpg(process.pid, signal.SIGCONT)

    def read_log(self):
        return (self.directory / "stderr").read_text()

    def wait_for_log(self, text):
        wait_until(text, lambda: text in self.read_log())

    def stop(self, process):
        process.terminate()
        assert process.wait(timeout=60) == 0

    def read_published_rows(self, directory="out"):
        """Returns the rows that a `file` sink has written to `directory`."""
        files = sorted(self.directory.glob(f"{directory}/*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]

    def run_command(self, *arguments, exit_code=0):
        command = [GALE, *map(str, arguments)]
        result = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True
        )
        assert result.returncode == exit_code, result.stderr
        return result

    def append_records(self, records, path="in/log"):
        (self.directory / path).parent.mkdir(exist_ok=True)
        with (self.directory / path).open("a") as log:
            log.writelines(json.dumps(record) + "\n" for record in records)

    def run_until(self, spec, condition, *arguments):
        """Runs until `condition` holds, and then stops cleanly."""
        process = self.start(spec, *arguments)
        wait_until("the condition, or the process to exit", lambda: process.poll() is not None or condition())
        assert process.poll() is None
        self.stop(process)

    def read_dead_letters(self):
        [state] = self.directory.glob(".gale/*/")
        command = [GALE, "dead-letters", "--state", state, "--export"]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


@pytest.fixture
def gale(tmp_path):
    runner = GaleRunner(tmp_path)
    yield runner
    for process in runner.processes:
        if process.poll() is None:
            runner.kill(process)
    print(runner.read_log() if runner.processes else "")


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


@pytest.fixture
def minio(gale, tmp_path):
    with Minio(tmp_path / "minio") as server:
        gale.environment |= server.environment
        yield server


@pytest.fixture
def redis_sentinel(tmp_path):
    with RedisSentinel(tmp_path / "redis") as group:
        yield group


@pytest.fixture
def redis_cluster(tmp_path):
    with RedisCluster(tmp_path / "redis") as group:
        yield group


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assigns the tests of each Java server to one pytest process, so that the server starts once."""
    for item in items:
        item_names = f"{item.name} {item.fixturenames}".lower()
        if server := next((server for server in ("hbase", "kafka") if server in item_names), None):
            item.add_marker(pytest.mark.xdist_group(server))


def ensure_running(server):
    if not server.is_running():
        server.start()
    return server


@pytest.fixture(scope="session")
def shared_kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def kafka(shared_kafka):
    return ensure_running(shared_kafka)


@pytest.fixture(scope="session")
def shared_hbase(tmp_path_factory):
    with run_hbase(tmp_path_factory.mktemp("hbase")) as gateway:
        yield gateway


@pytest.fixture
def hbase(shared_hbase):
    return ensure_running(shared_hbase)


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(shared_postgres, gale):
    if not shared_postgres.is_up():
        shared_postgres.start()
    shared_postgres.drop_slots()
    shared_postgres.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    gale.environment |= shared_postgres.environment
    return shared_postgres
