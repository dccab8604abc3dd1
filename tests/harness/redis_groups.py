"""Redis as several processes on loopback: a master behind Sentinel, and a cluster."""

import contextlib
from pathlib import Path
from typing import Any, Self

import redis

from harness import wait_until
from harness.servers import Redis, find_free_port

NODE_OPTIONS = ["--appendonly", "yes", "--appendfsync", "always", "--repl-diskless-sync-delay", "0"]
SLOT_COUNT = 16384


def is_replicating(node: Redis) -> bool:
    return bool(node.client.info("replication").get("master_link_status") == "up")


class RedisGroup:
    """The processes in `nodes` run until the `with` block ends. `kill` and `start` apply to all of them."""

    nodes: list[Redis]
    url: str
    client: Any

    def connect_nodes(self) -> None:
        raise NotImplementedError

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def start(self) -> None:
        for node in self.nodes:
            node.start()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            for node in self.nodes:
                stack.enter_context(node)
            self.connect_nodes()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class RedisSentinel(RedisGroup):
    """A master named `main`, its replica, and one sentinel."""

    def __init__(self, directory: Path) -> None:
        self.master = Redis(directory / "master", *NODE_OPTIONS)
        address = f"{self.master.host} {self.master.port}"
        self.replica = Redis(directory / "replica", *NODE_OPTIONS, "--replicaof", *address.split())
        self.sentinel = Redis(directory / "sentinel")
        (self.sentinel.directory / "sentinel.conf").write_text(
            f"bind {self.sentinel.host}\nport {self.sentinel.port}\nsentinel monitor main {address} 1\n"
            f"sentinel known-replica main {self.replica.host} {self.replica.port}\n"
            "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"
        )
        self.sentinel.command = ["redis-server", "sentinel.conf", "--sentinel"]
        self.nodes = [self.master, self.replica, self.sentinel]
        self.url = f"redis+sentinel://{self.sentinel.host}:{self.sentinel.port}/main"
        self.client = self.master.client

    def connect_nodes(self) -> None:
        wait_until("the replica", lambda: is_replicating(self.replica))

    def kill_master(self) -> None:
        self.master.kill()
        self.wait_for_promotion()

    def request_failover(self) -> None:
        """Promotes the replica, while the old master still accepts writes."""

        def try_failover() -> bool:
            with contextlib.suppress(redis.ResponseError):
                return bool(self.sentinel.client.execute_command("SENTINEL", "FAILOVER", "main"))
            return False

        wait_until("the sentinel to know the replica", try_failover)
        self.wait_for_promotion()

    def wait_for_promotion(self) -> None:
        wait_until("the promotion", lambda: self.replica.client.role()[0] == "master")
        self.client = self.replica.client


class RedisCluster(RedisGroup):
    """Three masters. With `has_replica`, the first has a replica."""

    def __init__(self, directory: Path, has_replica: bool = False) -> None:
        self.bus_ports = [find_free_port("127.0.0.1") for _ in range(3 + has_replica)]
        options = [*NODE_OPTIONS, "--cluster-enabled", "yes", "--cluster-node-timeout", "2000"]
        self.nodes = [
            Redis(directory / str(port), *options, "--cluster-port", str(port)) for port in self.bus_ports
        ]
        self.masters, self.replicas = self.nodes[:3], self.nodes[3:]
        self.url = "redis+cluster://" + ",".join(f"{node.host}:{node.port}" for node in self.masters)

    def run_cluster_command(self, node: Redis, *arguments: object) -> Any:
        return node.client.execute_command("CLUSTER", *arguments)

    def is_ready(self) -> bool:
        expected = {"cluster_state:ok", f"cluster_known_nodes:{len(self.nodes)}"}
        nodes = [node for node in self.nodes if node.is_running()]
        return all(expected <= set(self.run_cluster_command(node, "INFO").split()) for node in nodes)

    def connect_nodes(self) -> None:
        for index, node in enumerate(self.masters):
            slots = range(index * SLOT_COUNT // 3, (index + 1) * SLOT_COUNT // 3)
            self.run_cluster_command(node, "ADDSLOTS", *slots)
            self.run_cluster_command(node, "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes):
            for other, bus_port in zip(self.nodes[:index], self.bus_ports, strict=False):
                self.run_cluster_command(node, "MEET", other.host, other.port, bus_port)
        wait_until("the cluster", self.is_ready)
        for replica in self.replicas:
            self.run_cluster_command(replica, "REPLICATE", self.run_cluster_command(self.nodes[0], "MYID"))
        wait_until("the replicas", lambda: all(map(is_replicating, self.replicas)))
        self.connect_client()

    def connect_client(self) -> None:
        self.client = redis.RedisCluster(self.nodes[1].host, self.nodes[1].port, decode_responses=True)

    def start(self) -> None:
        super().start()
        wait_until("the cluster", self.is_ready)

    def kill_master(self) -> None:
        self.masters[0].kill()
        wait_until("the promotion", lambda: self.replicas[0].client.role()[0] == "master" and self.is_ready())
        self.connect_client()

    def migrate_slot(self, slot: int, source: Redis, target: Redis) -> None:
        source_id, target_id = (self.run_cluster_command(node, "MYID") for node in (source, target))
        self.run_cluster_command(target, "SETSLOT", slot, "IMPORTING", source_id)
        self.run_cluster_command(source, "SETSLOT", slot, "MIGRATING", target_id)
        while keys := self.run_cluster_command(source, "GETKEYSINSLOT", slot, 1):
            source.client.migrate(target.host, target.port, keys, 0, 5000)
        for node in target, source:
            self.run_cluster_command(node, "SETSLOT", slot, "NODE", target_id)
