"""Apache Kafka in KRaft mode."""

import base64
import contextlib
import functools
import itertools
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, IsolationLevel, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from harness import wait_until
from harness.servers import Server, build_java_command, create_certificate, find_free_port

CLIENT_SETTINGS = {"log_level": 0, "reconnect.backoff.max.ms": 200}
TOPIC_NUMBERS = itertools.count()


class Kafka(Server):
    """A broker that is also the controller, or that joins the cluster of `controller_node` if given.

    `secure_brokers` accepts the user `gale` with `PASSWORD` by SCRAM or PLAIN, over TLS with `certificate`.
    It also accepts an unsigned JWT by OAUTHBEARER. Everyone may use a resource that has no ACL.
    """

    PASSWORD = "p@ss"

    def __init__(
        self,
        directory: Path,
        host: str = "127.0.0.1",
        controller_node: "Kafka | None" = None,
        node_id: int = 2,
    ) -> None:
        super().__init__(directory, host)
        self.controller_node = controller_node
        self.node_id = node_id if controller_node else 1
        self.brokers, self.secure_brokers = f"{host}:{self.port}", f"{host}:{find_free_port(host)}"
        self.controller: str = (
            controller_node.controller if controller_node else f"{host}:{find_free_port(host)}"
        )
        self.cluster_id: str = (
            controller_node.cluster_id
            if controller_node
            else base64.b64encode(uuid.uuid4().bytes, b"ab").decode()[:22]
        )
        self.certificate, key = create_certificate(directory)
        (directory / "keystore.pem").write_text(key.read_text() + self.certificate.read_text())
        (directory / "server.properties").write_text(
            "".join(f"{k}={v}\n" for k, v in self.build_properties().items())
        )
        options = f"format --config server.properties --cluster-id {self.cluster_id}".split()
        options += (
            [] if controller_node else ["--add-scram", f"SCRAM-SHA-512=[name=gale,password={self.PASSWORD}]"]
        )
        formatter = build_java_command("kafka", "kafka.tools.StorageTool", *options)
        subprocess.run(formatter, cwd=directory, check=True, capture_output=True)
        self.command = build_java_command("kafka", "kafka.Kafka", "server.properties")

    def build_properties(self) -> dict[str, object]:
        listeners = f"PLAINTEXT://{self.brokers},SASL_SSL://{self.secure_brokers}"
        listener_prefix, security_package = "listener.name.sasl_ssl", "org.apache.kafka.common.security"
        return {
            "node.id": self.node_id,
            "process.roles": "broker,controller" if self.node_id == 1 else "broker",
            "listeners": listeners + (f",CONTROLLER://{self.controller}" if self.node_id == 1 else ""),
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.controller}",
            "log.dirs": "data",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN,OAUTHBEARER",
            f"{listener_prefix}.oauthbearer.sasl.jaas.config": (
                f"{security_package}.oauthbearer.OAuthBearerLoginModule required"
                ' unsecuredLoginStringClaim_sub="broker";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            f"{listener_prefix}.scram-sha-512.sasl.jaas.config": (
                f"{security_package}.scram.ScramLoginModule required;"
            ),
            f"{listener_prefix}.plain.sasl.jaas.config": (
                f'{security_package}.plain.PlainLoginModule required user_gale="{self.PASSWORD}";'
            ),
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 64 << 10,
            # Tests give records old timestamps.
            "log.retention.ms": -1,
        }

    def create_admin(self) -> AdminClient:
        """Returns an admin client. Keep a reference to it: garbage collection cancels pending requests."""
        return AdminClient({"bootstrap.servers": self.brokers, **CLIENT_SETTINGS})

    @functools.cached_property
    def shared_admin(self) -> AdminClient:
        """An admin client for frequent requests, which would otherwise spend their time connecting."""
        return self.create_admin()

    def is_up(self) -> bool:
        with contextlib.suppress(KafkaException):
            return super().is_up() and self.node_id in self.create_admin().list_topics(timeout=2).brokers
        return False

    def start(self) -> None:
        super().start()
        if self.node_id == 1:
            # The first requests create the topics of offsets and transactions, which must be on this broker.
            wait_until("the group coordinator", self.is_coordinator_ready)
            self.create_producer({"transactional.id": "warm-up"}).init_transactions(60)

    def __exit__(self, *_: object) -> None:
        self.kill()
        # Until the controller fences this broker, an admin client may choose it and then time out.
        if (node := self.controller_node) and node.is_running():
            wait_until("the broker to be fenced", lambda: self.node_id not in node.list_broker_ids())

    def list_broker_ids(self) -> list[int]:
        return list(self.create_admin().list_topics(timeout=30).brokers)

    def is_coordinator_ready(self) -> bool:
        """Checks the group coordinator, which returns NOT_COORDINATOR until it loads the offsets topic."""
        with contextlib.suppress(KafkaException), self.open_consumer("warm-up") as consumer:
            return bool(consumer.committed([TopicPartition("none", 0)], 60))
        return False

    def create_topic(self, name: str, partition_count: int, **config: str) -> str:
        """Creates a topic with a unique name that ends with `name`. In `config` keys, `_` replaces `.`."""
        return self.create_topic_with_replicas(
            f"{next(TOPIC_NUMBERS)}-{name}", [[1]] * partition_count, **config
        )

    def create_topic_with_replicas(self, topic: str, replicas: list[list[int]], **config: str) -> str:
        """Creates `topic`. `replicas` lists the broker ids of each partition, with the leader first."""
        config, admin = {key.replace("_", "."): value for key, value in config.items()}, self.create_admin()
        admin.create_topics([NewTopic(topic, len(replicas), replica_assignment=replicas, config=config)])[
            topic
        ].result()
        wait_until(
            "the partition leaders", lambda: self.get_leaders(topic) == [brokers[0] for brokers in replicas]
        )
        return topic

    def get_leaders(self, topic: str) -> list[int]:
        partitions = self.create_admin().list_topics(topic, 30).topics[topic].partitions
        return [partitions[index].leader for index in sorted(partitions)]

    def delete_topic(self, topic: str) -> None:
        admin = self.create_admin()
        admin.delete_topics([topic])[topic].result()
        wait_until("the topic to be deleted", lambda: not self.get_leaders(topic))

    def delete_records(self, topic: str, partition: int, before_offset: int) -> None:
        admin = self.create_admin()
        for future in admin.delete_records([TopicPartition(topic, partition, before_offset)]).values():
            future.result()

    def create_producer(self, settings: dict[str, Any]) -> Producer:
        return Producer(
            {"bootstrap.servers": self.brokers, "enable.idempotence": True, **settings, **CLIENT_SETTINGS}
        )

    def produce_messages(self, topic: str, messages: Iterable[dict[str, Any]], codec: str = "none") -> None:
        producer, errors = self.create_producer({"compression.type": codec}), []
        for message in messages:
            producer.produce(topic, **message, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(60) == 0 and not any(errors)

    def open_consumer(self, group: str) -> contextlib.closing[Consumer]:
        settings = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        return contextlib.closing(
            Consumer({"bootstrap.servers": self.brokers, **settings, **CLIENT_SETTINGS})
        )

    def list_partitions(self, topic: str) -> list[TopicPartition]:
        start = confluent_kafka.OFFSET_BEGINNING
        # The broker that answers may not know a new topic yet.
        leaders = wait_until("the topic's partitions", lambda: self.get_leaders(topic))
        return [TopicPartition(topic, index, start) for index in range(len(leaders))]

    def iter_messages(self, topic: str) -> Iterator[Message]:
        """Yields the committed messages of `topic`."""
        finished_partitions, partitions = set[int | None](), self.list_partitions(topic)
        with self.open_consumer("reader") as consumer:
            consumer.assign(partitions)
            while len(finished_partitions) < len(partitions):
                message = consumer.poll(30)
                assert message is not None
                if message.error():
                    finished_partitions.add(message.partition())
                else:
                    yield message

    def read_messages(self, topic: str) -> list[Message]:
        return list(self.iter_messages(topic))

    def sum_end_offsets(self, topic: str, level: IsolationLevel) -> int:
        admin = self.shared_admin
        indexes = admin.list_topics(topic, 30).topics[topic].partitions
        request = {TopicPartition(topic, index): OffsetSpec.latest() for index in indexes}  # type: ignore[no-untyped-call]
        return sum(
            future.result().offset for future in admin.list_offsets(request, isolation_level=level).values()
        )

    def has_open_transaction(self, topic: str) -> bool:
        """Returns whether `topic` has records after its last stable offset."""
        end_sum = self.sum_end_offsets(topic, IsolationLevel.READ_UNCOMMITTED)
        return end_sum > self.sum_end_offsets(topic, IsolationLevel.READ_COMMITTED)

    def get_committed_offsets(self, group: str, topic: str) -> list[int]:
        with self.open_consumer(group) as consumer:
            return [partition.offset for partition in consumer.committed(self.list_partitions(topic), 30)]
