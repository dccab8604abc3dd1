"""Compares each connector with its server's load tool or a plain client, neither of which is crash-safe."""

import contextlib
import http.client
import http.server
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from thbase.hbase import ttypes

from harness import GALE, Json, build_topology, wait_until
from harness.hbase import run_hbase
from harness.kafka import Kafka
from harness.servers import Postgres, Redis, find_free_port

SIZES = [1000, 100_000, 1_000_000]
DECODE = {"format": "json", "fields": ["n"]}
# The connector's name, the baseline's name, and the seconds that each took.
Result = tuple[str, str, float, float]


def measure_seconds(operation: Callable[[], object]) -> float:
    start_time = time.monotonic()
    operation()
    return time.monotonic() - start_time


@contextlib.contextmanager
def run_topology(spout: Json, *bolts: Json) -> Iterator["subprocess.Popen[bytes]"]:
    named_bolts = {f"b{n + 1}": {"inputs": [{"from": f"b{n}"}]} | bolt for n, bolt in enumerate(bolts)}
    Path("job.yaml").write_text(
        json.dumps(build_topology("job", {"spouts": {"b0": spout}, "bolts": named_bolts}))
    )
    with subprocess.Popen([GALE, "run", "job.yaml", "--fresh"], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def measure_read(spout: Json, record_count: int, *bolts: Json) -> float:
    """Returns the seconds until the topology has counted `record_count` records."""
    count_bolt = {"aggregate": {"compute": {"count": "count()"}}}
    with run_topology(spout, *bolts, count_bolt, {"print": {}}) as process:
        return measure_seconds(
            lambda: next(line for line in process.stdout or [] if json.loads(line)["count"] == record_count)
        )


def measure_write(sink: Json, record_count: int) -> float:
    with run_topology({"generate": {"count": record_count}}, sink) as process:
        seconds = measure_seconds(process.wait)
        assert process.returncode == 0
        return seconds


def build_records(record_count: int) -> list[str]:
    return [f'{{"n":{n}}}' for n in range(record_count)]


def benchmark_files(record_count: int) -> Iterator[Result]:
    Path("lines").write_text("\n".join(build_records(record_count)) + "\n")
    baseline_seconds = measure_seconds(
        lambda: [json.loads(line) for line in Path("lines").read_bytes().splitlines()]
    )
    yield (
        "file spout",
        "Python's json",
        measure_read({"file": {"path": "lines"}, "decode": DECODE}, record_count),
        baseline_seconds,
    )
    baseline_seconds = measure_seconds(
        lambda: subprocess.check_call(["dd", "if=lines", "of=copy", "bs=1M", "conv=fsync", "status=none"])
    )
    yield (
        "file sink",
        "dd",
        measure_write({"file": {"path": f"out-{record_count}"}}, record_count),
        baseline_seconds,
    )


def benchmark_redis(record_count: int) -> Iterator[Result]:
    with Redis(Path("redis")) as server:

        def measure_redis_benchmark(request_count: int, command: str) -> float:
            depth = min(request_count, 1000)
            options = f"-p {server.port} -q -c 1 -P {depth} -r {record_count} -n {request_count} {command}"
            return measure_seconds(lambda: subprocess.check_output(["redis-benchmark", *options.split()]))

        with server.client.pipeline(transaction=False) as pipeline:
            for key in "own", "other":
                pipeline.lpush(key, *build_records(record_count))
            pipeline.eval(
                "for n = 1, ARGV[1] do redis.call('XADD', 'stream', '*', 'n', n) end", 0, record_count
            ).execute()
        url = {"url": server.url}
        yield (
            "redis list",
            "redis-benchmark",
            measure_read({"redis": url | {"list": "own"}, "decode": DECODE}, record_count),
            measure_redis_benchmark(record_count, "RPOP other"),
        )
        baseline_seconds = measure_redis_benchmark(record_count // 1000, "XRANGE stream - + COUNT 1000")
        yield (
            "redis stream",
            "redis-benchmark",
            measure_read({"redis": url | {"stream": "stream"}, "decode": DECODE}, record_count),
            baseline_seconds,
        )
        gale_seconds = measure_write(
            {"redis": url | {"command": "set", "key": "string(seq)", "value": "seq"}}, record_count
        )
        yield (
            "redis sink",
            "redis-benchmark",
            gale_seconds,
            measure_redis_benchmark(record_count, "SET key:__rand_int__ 1"),
        )
        gale_seconds = measure_read(
            {"generate": {"count": record_count}},
            record_count,
            {"lookup": {"redis": url | {"key": "string(seq)"}, "into": "found"}},
        )
        yield (
            "redis lookup",
            "redis-benchmark",
            gale_seconds,
            measure_redis_benchmark(record_count, "GET key:__rand_int__"),
        )


def benchmark_kafka(record_count: int) -> Iterator[Result]:
    with Kafka(Path(tempfile.mkdtemp(dir=".")).absolute()) as server:
        topic, sink_topic = server.create_topic("in", 16), server.create_topic("out", 16)
        messages = [
            {"value": record, "partition": n % 16} for n, record in enumerate(build_records(record_count))
        ]
        baseline_seconds = sum(
            measure_seconds(partial(server.produce_messages, topic, messages[n : n + 100_000]))
            for n in range(0, record_count, 100_000)
        )
        yield (
            "kafka sink",
            "librdkafka from Python",
            measure_write({"kafka": {"brokers": server.brokers, "topic": sink_topic}}, record_count),
            baseline_seconds,
        )
        spout = {
            "kafka": {"brokers": server.brokers, "topics": [topic], "start": "earliest"},
            "decode": DECODE,
        }
        yield (
            "kafka spout",
            "librdkafka from Python",
            measure_read(spout, record_count),
            measure_seconds(lambda: server.read_messages(topic)),
        )


def benchmark_postgres(record_count: int) -> Iterator[Result]:
    with (
        Postgres() as server,
        psycopg.connect(
            host=server.host,
            port=server.port,
            user="gale",
            password=server.PASSWORD,
            dbname="postgres",
            autocommit=True,
        ) as connection,
    ):
        os.environ |= server.environment
        connection.execute(
            "CREATE TABLE own (seq bigint PRIMARY KEY); CREATE TABLE other (LIKE own INCLUDING ALL)"
        )

        def copy_rows() -> None:
            with connection.cursor().copy("COPY other FROM STDIN") as rows:
                rows.write("".join(f"{n}\n" for n in range(record_count)))

        def select_rows() -> None:
            for first in range(0, record_count, 1000):
                connection.execute(
                    "SELECT * FROM own WHERE seq = ANY(%s)", [list(range(first, first + 1000))]
                ).fetchall()

        table = {"url": server.url, "table": "own"}
        yield (
            "postgres sink",
            "COPY",
            measure_write({"postgres": table}, record_count),
            measure_seconds(copy_rows),
        )
        lookup = {"lookup": {"postgres": table | {"key": {"seq": "seq"}}, "into": "found"}}
        yield (
            "postgres lookup",
            "psycopg, 1,000 keys a query",
            measure_read({"generate": {"count": record_count}}, record_count, lookup),
            measure_seconds(select_rows),
        )


def benchmark_hbase(record_count: int) -> Iterator[Result]:
    with run_hbase(Path(tempfile.mkdtemp(dir=".")).absolute()) as server, server.connect() as client:
        table, baseline_table = server.create_table("f"), server.create_table("f")
        puts = [
            ttypes.TPut(str(n).encode(), [ttypes.TColumnValue(b"f", b"n", b"1")], 1)
            for n in range(record_count)
        ]
        baseline_seconds = measure_seconds(
            lambda: [
                client.putMultiple(baseline_table.encode(), puts[n : n + 1000])
                for n in range(0, record_count, 1000)
            ]
        )
        sink = {
            "hbase": {"url": server.url, "table": table, "rowKey": "string(seq)", "columns": {"f:n": "seq"}}
        }
        yield "hbase sink", "Thrift from Python", measure_write(sink, record_count), baseline_seconds


class DiscardingHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def benchmark_http(record_count: int) -> Iterator[Result]:
    def send_posts(port: int, request_count: int) -> Any:
        for _ in range(request_count):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST", "/", body, {"Authorization": "Bearer a-token-for-this-run"})
                assert connection.getresponse().status == 200
        return True

    def is_up() -> Any:
        with contextlib.suppress(OSError):
            return send_posts(port, 1)

    body, port = "\n".join(build_records(1000)), find_free_port("127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), DiscardingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        baseline_seconds = measure_seconds(lambda: send_posts(server.server_port, record_count // 1000))
        server.shutdown()
    with run_topology(
        {"http": {"port": port, "token": "a-token-for-this-run"}, "decode": DECODE}, {"discard": {}}
    ):
        wait_until("the port to accept connections", is_up)
        yield (
            "http, one caller, 1,000 a request",
            "a server that drops them",
            measure_seconds(lambda: send_posts(port, record_count // 1000)),
            baseline_seconds,
        )


if __name__ == "__main__":
    print(
        "| Connector | Beside | "
        + " | ".join(f"ms for {size:,}: Gale, other" for size in SIZES)
        + " |\n"
        + "|---" * 5
        + "|"
    )
    with tempfile.TemporaryDirectory() as temp_directory, contextlib.chdir(temp_directory):
        for benchmark in (
            benchmark_files,
            benchmark_redis,
            benchmark_kafka,
            benchmark_postgres,
            benchmark_hbase,
            benchmark_http,
        ):
            for results in zip(*(list(benchmark(size)) for size in SIZES), strict=True):
                cells = [
                    f"{1e3 * gale_seconds:,.0f}, {1e3 * baseline_seconds:,.0f}"
                    for *_, gale_seconds, baseline_seconds in results
                ]
                print(f"| {' | '.join([*results[0][:2], *cells])} |", flush=True)
