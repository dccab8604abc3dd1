"""Stored samples of a topology with every stateful component, and of its servers' contents.

    python -m harness.samples DIRECTORY BINARY

records a sample of the job in DIRECTORY. BINARY is the release's `cli/examples/sample-components.rs`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import Json, wait_until
from harness.hbase import Gateway, run_hbase
from harness.kafka import Kafka
from harness.servers import Postgres, Redis

# A sample has consumed the ids below RECORDED_COUNT. A test produces the rest, up to TOTAL_COUNT.
RECORDED_COUNT, TOTAL_COUNT = 33, 60


class SampleServers:
    def __init__(self, redis: Redis, postgres: Postgres, kafka: Kafka, hbase: Gateway) -> None:
        self.redis, self.postgres, self.kafka, self.hbase = redis, postgres, kafka, hbase
        postgres.execute_sql("CREATE TABLE IF NOT EXISTS journal (id int)")
        redis.client.flushall()
        # Positions are stored under the topic's name.
        if kafka.get_leaders("sample"):
            kafka.delete_topic("sample")
        kafka.create_topic_with_replicas("sample", [[1], [1]])
        self.table = hbase.create_table("f")
        self.environment = postgres.environment | {
            "REDIS_URL": redis.url,
            "POSTGRES_ADDRESS": f"{postgres.host}:{postgres.port}",
            "KAFKA_BROKERS": kafka.brokers,
            "HBASE_URL": hbase.url,
            "HBASE_TABLE": self.table,
        }

    def produce_to_kafka(self, ids: range) -> None:
        self.kafka.produce_messages("sample", [{"partition": n % 2, "value": str(n)} for n in ids])

    def produce_to_all_sources(self, directory: Path, ids: range) -> None:
        """Writes `ids` to every source. The event time of the last id closes every window."""
        times = {n: 1000 if n == TOTAL_COUNT - 1 else n for n in ids}
        with (directory / "events.log").open("a") as log:
            log.writelines(json.dumps({"id": n, "k": n % 3, "t": times[n]}) + "\n" for n in ids)
        for n in ids:
            self.redis.client.lpush("list", n)
            self.redis.client.xadd("stream", {"record": n}, f"{n + 1}-0")
        self.produce_to_kafka(ids)

    def dump_contents(self) -> Json:
        client = self.redis.client
        readers = {
            "hash": client.hgetall,
            "list": lambda key: client.lrange(key, 0, -1),
            "stream": client.xrange,
        }
        return {
            "redis": {
                key: [client.type(key), readers[client.type(key)](key)] for key in sorted(client.keys())
            },
            "journal": self.postgres.execute_sql("SELECT id FROM journal"),
            "gale_marks": self.postgres.execute_sql("SELECT sink, origin, run, sequence FROM gale_marks"),
        }

    def load_contents(self, contents: Json) -> None:
        client = self.redis.client
        for key, (kind, value) in contents["redis"].items():
            if kind == "hash":
                client.hset(key, mapping=value)
            elif kind == "list":
                client.rpush(key, *value)
            else:
                for entry_id, fields in value:
                    client.xadd(key, fields, entry_id)
        self.postgres.execute_sql("""CREATE TABLE gale_marks (
            sink text, origin bigint, run bigint, sequence bigint,
            rejected text, time timestamptz DEFAULT now(), PRIMARY KEY (sink, origin, run, sequence))""")
        for table in "journal", "gale_marks":
            self.postgres.execute_sql(
                f"INSERT INTO {table} VALUES {', '.join(f'({str(row)[1:-1]})' for row in contents[table])}"
            )
        self.produce_to_kafka(range(RECORDED_COUNT))


def read_rows(directory: Path) -> list[Any]:
    return [
        json.loads(line)
        for file in sorted(directory.glob("*.jsonl"))
        for line in file.read_text().splitlines()
    ]


def record_sample(directory: Path, binary: str, servers: SampleServers) -> None:
    """Kills the run between two checkpoints, so only the commit markers record what was published."""
    servers.produce_to_all_sources(directory, range(RECORDED_COUNT))
    command = [binary, "run", "job.yaml", "--state=state", "--set=state.interval=8s"]
    with subprocess.Popen(command, cwd=directory, env=os.environ | servers.environment) as process:
        wait_until("the file sink", lambda: len(read_rows(directory / "out/journal")) == RECORDED_COUNT)
        wait_until("Redis", lambda: servers.redis.client.llen("journal") == RECORDED_COUNT)
        wait_until("PostgreSQL", lambda: len(servers.postgres.execute_sql("TABLE journal")) == RECORDED_COUNT)
        wait_until("HBase", lambda: servers.hbase.read_cells(servers.table))
        process.kill()
    (directory / "state/.gale-lock").unlink()
    (directory / "servers.json").write_text(json.dumps(servers.dump_contents()) + "\n")


if __name__ == "__main__":
    temp_directory = Path(tempfile.mkdtemp())
    with (
        Redis(temp_directory / "redis") as redis,
        Postgres() as postgres,
        Kafka(temp_directory / "kafka") as kafka,
        run_hbase(temp_directory / "hbase") as hbase,
    ):
        record_sample(
            Path(sys.argv[1]), os.path.abspath(sys.argv[2]), SampleServers(redis, postgres, kafka, hbase)
        )
    shutil.rmtree(temp_directory)
