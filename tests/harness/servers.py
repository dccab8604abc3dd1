"""Real servers, each a child process that ends with its `with` block."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import psycopg
import redis

from harness import TARGET, wait_until

# Each pytest process has its own port range, below the ephemeral range. So no other socket can
# bind a server's port before the server starts, or while a test has stopped it.
PORTS_PER_PROCESS = 500
FIRST_PORT = 20_000 + PORTS_PER_PROCESS * int(os.environ.get("PYTEST_XDIST_WORKER", "0").removeprefix("gw"))
PORTS = itertools.cycle(range(FIRST_PORT, FIRST_PORT + PORTS_PER_PROCESS))


def find_free_port(host: str) -> int:
    for port in itertools.islice(PORTS, PORTS_PER_PROCESS):
        with contextlib.suppress(OSError), socket.create_server((host, port)):
            return port
    raise OSError(f"cannot listen on {host}, on any of the {PORTS_PER_PROCESS} ports from {FIRST_PORT}")


def create_certificate(directory: Path) -> tuple[Path, Path]:
    """Creates a self-signed certificate for 127.0.0.1. Returns the paths of it and its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    options = ["-addext", "basicConstraints=CA:FALSE", "-keyout", str(key), "-out", str(certificate)]
    subprocess.run(["openssl", *request.split(), *options], check=True, capture_output=True)
    return certificate, key


def build_java_command(server: str, *arguments: str, directory: Path | None = None) -> list[str]:
    """Returns a `java` command for `server`, a profile of tests/servers/pom.xml.

    Files in `directory` come first on the class path.
    """
    class_path = f"{directory or '.'}:{(TARGET / f'{server}.classpath').read_text()}"
    # These options halve the startup time on a machine with few cores.
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m", "-Djava.net.preferIPv4Stack=true"]
    return ["java", *options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path, *arguments]


class Server:
    command: list[str]
    user: str | None = None

    def __init__(self, directory: Path, host: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.host, self.port = directory, host, find_free_port(host)
        self.server_environment: dict[str, str] = {}

    def is_up(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def start(self) -> None:
        with (self.directory / "log").open("a") as log:
            environment = os.environ | self.server_environment
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, env=environment, stdout=log, stderr=log, user=self.user
            )
        wait_until(f"{type(self).__name__} to start", self.check_started, 180)

    def check_started(self) -> bool:
        assert self.process.poll() is None, (self.directory / "log").read_text()[-3000:]
        return self.is_up()

    def is_running(self) -> bool:
        return self.process.poll() is None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            # `__exit__` does not run when `__enter__` fails.
            if hasattr(self, "process"):
                self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Redis(Server):
    def __init__(self, directory: Path, *options: str, host: str = "127.0.0.1") -> None:
        super().__init__(directory, host)
        self.url = f"redis://{host}:{self.port}"
        self.command = ["redis-server", "--bind", host, "--port", str(self.port), "--save", ""]
        self.command += ["--protected-mode", "no", *options]
        self.client: Any = redis.Redis(host, self.port, decode_responses=True)


class Minio(Server):
    """An S3 server with one bucket, `state`."""

    def __init__(self, directory: Path, host: str = "127.0.0.1") -> None:
        super().__init__(directory, host)
        self.bucket = directory / "buckets/state"
        self.bucket.mkdir(parents=True)
        self.command = ["minio", "server", "--quiet", "--address", f"{host}:{self.port}", "buckets"]
        self.server_environment = {
            "MINIO_ROOT_USER": "gale",
            "MINIO_ROOT_PASSWORD": "not-a-secret",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        self.environment = {
            "AWS_ENDPOINT": f"http://{host}:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "gale",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        }

    def is_up(self) -> bool:
        if not super().is_up():
            return False
        with contextlib.closing(http.client.HTTPConnection(self.host, self.port)) as probe:
            probe.request("GET", "/minio/health/cluster")
            return probe.getresponse().status == 200

    def list_objects(self) -> list[str]:
        return [str(path.parent.relative_to(self.bucket)) for path in self.bucket.rglob("xl.meta")]


class Postgres(Server):
    """A PostgreSQL server that also accepts TLS connections, with `certificate`."""

    PASSWORD = "p@ss/w:rd#%"

    def __init__(self) -> None:
        # PostgreSQL cannot run as root, and other users cannot access root's pytest directories.
        super().__init__(Path(tempfile.mkdtemp()), "127.0.0.1")
        self.user = "nobody" if os.geteuid() == 0 else None
        (self.directory / "password").write_text(self.PASSWORD)
        self.certificate, key = create_certificate(self.directory)
        for path in self.directory, key:
            shutil.chown(path, self.user or os.geteuid())
        initdb = "initdb --no-sync -E UTF8 -U gale -A scram-sha-256 --pwfile password data"
        subprocess.run(initdb.split(), cwd=self.directory, user=self.user, check=True, capture_output=True)
        self.command = f"postgres -D data -h {self.host} -p {self.port} -k {self.directory} -F -l".split()
        self.command += [
            f"--ssl-cert-file={self.certificate}",
            f"--ssl-key-file={key}",
            "--wal-level=logical",
        ]
        self.url = f"postgres://gale:$(PASSWORD)@{self.host}:{self.port}/postgres"
        self.environment = {"PASSWORD": self.PASSWORD, "SSL_CERT_FILE": str(self.certificate)}

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        address = f"host={self.host} port={self.port} user=gale dbname=postgres"
        return psycopg.connect(address, password=self.PASSWORD)

    def drop_slots(self) -> None:
        """Drops all replication slots and publications, once their consumers have disconnected."""
        drop_inactive = """SELECT CASE WHEN NOT active THEN pg_drop_replication_slot(slot_name) END
            FROM pg_replication_slots"""
        wait_until("the slots to be released", lambda: not self.execute_sql(drop_inactive))
        for (name,) in self.execute_sql("SELECT quote_ident(pubname) FROM pg_publication"):
            self.execute_sql(f"DROP PUBLICATION {name}")

    def execute_sql(self, statements: str) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            result = connection.execute(statements)
            return result.fetchall() if result.description else []

    def is_up(self) -> bool:
        with contextlib.suppress(psycopg.OperationalError):
            return bool(self.execute_sql("SELECT 1"))
        return False

    def kill(self) -> None:
        """Simulates a crash. Unlike SIGKILL, SIGQUIT also terminates the backend processes."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory)


class Prometheus(Server):
    def __init__(self, directory: Path, configuration: dict[str, Any], host: str) -> None:
        super().__init__(directory, host)
        (directory / "prometheus.yml").write_text(json.dumps(configuration))
        self.command = ["prometheus", f"--web.listen-address={host}:{self.port}"]

    def query_api(self, endpoint: str, **parameters: str) -> Any:
        with urllib.request.urlopen(
            f"http://{self.host}:{self.port}/api/v1/{endpoint}?{urlencode(parameters)}"
        ) as response:
            return json.load(response)["data"]

    def is_up(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(self.query_api("rules"))
        return False
