"""Apache Storm with real daemons: ZooKeeper, Nimbus, and a supervisor that starts worker JVMs."""

import contextlib
import json
import os
import re
import secrets
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import REPOSITORY, Json, wait_until
from harness.java import build_jar, resolve_class_path
from harness.servers import Server, build_java_command, find_free_port

HOST = "127.0.0.1"
# A session outlasts a worker that is suspended, or starved of CPU time.
SESSION_TIMEOUT_MILLIS = 600_000
LOG_CONFIGURATION = """<Configuration>
  <Appenders>
    <File name="file" fileName="{path}"><PatternLayout pattern="%d %p %c{{1}} %m%n"/></File>
  </Appenders>
  <Loggers><Root level="warn"><AppenderRef ref="file"/></Root></Loggers>
</Configuration>"""


class Storm:
    """A cluster with one supervisor of `slot_count` workers. `run_storm` starts it.

    `directory` is Storm's home. The daemons and the workers log warnings to its `storm.log`.
    """

    def __init__(self, directory: Path, slot_count: int) -> None:
        self.directory, self.log = directory, directory / "storm.log"
        self.class_path = resolve_class_path("storm")
        sources = sorted((REPOSITORY / "tests/servers/storm").glob("*.java"))
        self.harness_jar = build_jar("storm-harness", sources, self.class_path)
        self.zookeeper, self.nimbus, self.supervisor = (
            Server(directory / name, HOST) for name in ("zookeeper", "nimbus", "supervisor")
        )
        for path, text in {
            "conf/storm.yaml": json.dumps(self.build_settings(slot_count)),
            "log4j2/worker.xml": LOG_CONFIGURATION.format(path=self.log),
            "zookeeper/zoo.cfg": f"dataDir=./data\nmaxSessionTimeout={SESSION_TIMEOUT_MILLIS}\n"
            f"clientPortAddress={HOST}\nclientPort={self.zookeeper.port}",
        }.items():
            (directory / path).parent.mkdir(exist_ok=True)
            (directory / path).write_text(text)
        self.zookeeper.command = self.build_command(
            "-Dzookeeper.admin.enableServer=false",
            "-Dzookeeper.forceSync=no",
            "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain",
            "./zoo.cfg",
        )
        self.nimbus.command = self.build_command("org.apache.storm.daemon.nimbus.Nimbus")
        self.supervisor.command = self.build_command("org.apache.storm.daemon.supervisor.Supervisor")
        self.supervisor.server_environment = {"STORM_EXT_CLASSPATH": f"{self.harness_jar}:{self.class_path}"}

    def build_settings(self, slot_count: int) -> Json:
        return {
            "storm.local.dir": str(self.directory / "data"),
            "storm.local.hostname": HOST,
            "storm.zookeeper.servers": [HOST],
            "storm.zookeeper.port": self.zookeeper.port,
            "storm.zookeeper.session.timeout": SESSION_TIMEOUT_MILLIS,
            "storm.thrift.transport": "LoopbackTransport",
            # A worker always listens on every interface, so its peers must know the topology's secret.
            "storm.messaging.netty.authentication": True,
            # Nimbus removes the secret that a submitter generates, unless ZooKeeper has authentication.
            "storm.zookeeper.topology.auth.payload": f"storm:{secrets.token_hex()}",
            "nimbus.seeds": [HOST],
            "nimbus.thrift.port": self.nimbus.port,
            "supervisor.thrift.port": self.supervisor.port,
            "supervisor.slots.ports": [find_free_port(HOST) for _ in range(slot_count)],
            # These shorten the wait for a worker to start and to stop.
            "nimbus.monitor.freq.secs": 1,
            "supervisor.monitor.frequency.secs": 1,
            "supervisor.worker.shutdown.sleep.secs": 1,
            "task.refresh.poll.secs": 1,
            "topology.worker.logwriter.childopts": "-Xmx64m -XX:TieredStopAtLevel=1",
            "worker.childopts": "-Xmx%HEAP-MEM%m -XX:+ExitOnOutOfMemoryError -Djava.net.preferIPv4Stack=true",
        }

    def build_command(self, *arguments: str, jar: Path | None = None) -> list[str]:
        """Returns the `java` command of a daemon or a client, with `jar` on its class path."""
        class_path = [self.directory / "conf", self.harness_jar, *([jar] if jar else [])]
        return build_java_command(
            "storm",
            f"-Dstorm.home={self.directory}",
            f"-Dstorm.log.dir={self.directory}/logs",
            f"-Dlog4j.configurationFile={self.directory}/log4j2/worker.xml",
            *arguments,
            directory=Path(":".join(map(str, class_path))),
        )

    def run_client(self, *arguments: str, jar: Path | None = None) -> None:
        result = subprocess.run(self.build_command(*arguments, jar=jar), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr + self.read_log()

    def submit_topology(self, jar: Path, main_class: str, *arguments: str) -> None:
        """Runs `main_class` as `storm jar` does. It returns before the workers have started."""
        self.run_client(f"-Dstorm.jar={jar}", main_class, *arguments, jar=jar)

    def kill_topology(self, name: str) -> None:
        """Kills the topology `name`, and waits until the supervisor has removed its workers."""
        self.run_client("KillTopology", name)
        wait_until(f"the workers of {name} to exit", lambda: not self.list_worker_pids(name))

    def list_worker_pids(self, name: str = "*") -> list[int]:
        """Returns the running workers of the topology `name`, or by default of all topologies."""
        pids = []
        for path in self.directory.glob(f"logs/workers-artifacts/{name}-[0-9]*/*/worker.pid"):
            # The file outlives its worker, whose process id may be reused.
            with contextlib.suppress(OSError, ValueError):
                pid = int(path.read_text())
                if f"-Dstorm.home={self.directory}\0" in Path(f"/proc/{pid}/cmdline").read_text():
                    pids.append(pid)
        return pids

    def kill_workers(self) -> None:
        for pid in self.list_worker_pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def read_log(self) -> str:
        """Returns the last messages, without the stack frames and the thread dump of a failed worker."""
        return "\n".join(re.findall(r"^\w.*", self.log.read_text(), re.MULTILINE)[-20:])


@contextlib.contextmanager
def run_storm(directory: Path, slot_count: int = 2) -> Iterator[Storm]:
    storm = Storm(directory, slot_count)
    try:
        with storm.zookeeper, storm.nimbus, storm.supervisor:
            yield storm
    finally:
        # Workers outlive their supervisor.
        storm.kill_workers()
