"""The `kafka` sink's exactly-once delivery. `GALE_KAFKA_KILLS=50` runs the acceptance test at full length."""

import contextlib
import itertools
import os
import random
import signal
import threading
import time
from collections import defaultdict

from confluent_kafka import Message
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import build_bolt, wait_until
from harness.kafka import Kafka

KILL_COUNT = int(os.environ.get("GALE_KAFKA_KILLS", 3))


@contextlib.contextmanager
def produce_continuously(kafka, topic, values):
    """Produces consecutive numbers with 16 keys, and appends each to `values`."""
    producer, is_stopped = kafka.create_producer({}), threading.Event()

    def produce_numbers():
        for number in itertools.count():
            producer.produce(topic, key=str(number % 16), value=str(number))
            values.append(number)
            if number % 10 == 0 and is_stopped.wait(0.02):
                return

    thread = threading.Thread(target=produce_numbers)
    thread.start()
    try:
        yield
    finally:
        is_stopped.set()
        thread.join()
    assert producer.flush(60) == 0


def freeze_in_transaction(kafka, topic, process):
    def try_freeze():
        os.killpg(process.pid, signal.SIGSTOP)
        if kafka.has_open_transaction(topic):
            # The broker still ends a transaction whose commit it has received.
            time.sleep(0.2)
            if kafka.has_open_transaction(topic):
                return True
        os.killpg(process.pid, signal.SIGCONT)
        return False

    wait_until("an open transaction", try_freeze)


def test_kafka_to_kafka_is_exactly_once_through_kills_a_frozen_run_and_rescales(gale, kafka, tmp_path):
    rng, produced, consumed = random.Random(4), list[int](), list[Message]()
    with (
        Kafka(tmp_path / "second", controller_node=kafka),
        Kafka(tmp_path / "third", controller_node=kafka, node_id=3) as third_broker,
        kafka.open_consumer("reader") as consumer,
    ):
        replicas = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
        topic, output_topic = (
            kafka.create_topic_with_replicas(name, replicas, min_insync_replicas="2")
            for name in ("replicated-in", "replicated-out")
        )

        def start_topology():
            spout = {"brokers": kafka.brokers, "topics": [topic], "metadata": {"key": "key"}}
            sink = {"brokers": kafka.brokers, "topic": output_topic, "key": "key", "value": "line"}
            spec = {
                "state": {"interval": "50ms"},
                "spouts": {"read": {"kafka": spout, "replicas": rng.randint(1, 3)}},
                "bolts": {"write": build_bolt("read", kafka=sink, replicas=rng.randint(1, 4))},
            }
            # A file URL takes no lock, so a second run can open the state, as a new pod would.
            return gale.start(
                spec, f"--state=file://{gale.directory}/shared", f"--workers={rng.randint(2, 3)}"
            )

        def wait_for_output():
            count = len(produced)

            def has_caught_up():
                consumed.extend(message for message in consumer.consume(100_000, 0) if not message.error())
                return len(consumed) >= count

            wait_until("the output to catch up", has_caught_up)

        consumer.assign(kafka.list_partitions(output_topic))
        with produce_continuously(kafka, topic, produced):
            process = start_topology()
            for index in range(KILL_COUNT):
                wait_for_output()
                if index == 10:
                    third_broker.kill()
                elif index == 15:
                    third_broker.start()
                if index % 3 == 2:
                    gale.kill_one_worker(process)
                    continue
                if index % 3 == 0:
                    freeze_in_transaction(kafka, output_topic, process)
                gale.kill(process)
                process = start_topology()
            wait_for_output()
            zombie = process
            freeze_in_transaction(kafka, output_topic, zombie)
            # Topologies are ordered by the second in which they were created.
            time.sleep(1)
            process = start_topology()
            wait_for_output()
            os.killpg(zombie.pid, signal.SIGCONT)
            assert zombie.wait(timeout=60) == 1
        wait_for_output()
        gale.stop(process)
        assert not kafka.has_open_transaction(output_topic)
        values = defaultdict(list)
        for message in kafka.read_messages(output_topic):
            values[int(message.key())].append(int(message.value()))
        assert values == {key: produced[key::16] for key in range(16)}
        assert len(consumed) == len(produced)
        for name in topic, output_topic:
            kafka.delete_topic(name)


def test_written_batch_is_not_repeated_after_a_crash_and_keeps_its_dead_letters(gale, kafka):
    topic = kafka.create_topic("out", 1, cleanup_policy="compact")
    sink = {"brokers": kafka.brokers, "topic": topic, "key": "seq % 1000 == 3 ? null : seq", "value": "seq"}
    spout = {"generate": {"count": 3000, "rate": 30}}
    spec = {
        "state": {"interval": "2s"},
        "spouts": {"in": spout},
        "bolts": {"out": build_bolt("in", replicas=1, kafka=sink)},
    }
    process = gale.start(spec)
    # The checkpoint that would record the first batch as published is still to come.
    wait_until("the first batch", lambda: len(kafka.read_messages(topic)) > 3)
    gale.kill(process)
    spout["generate"].pop("rate")
    assert gale.run_to_completion(spec) == 3
    assert sorted(int(message.value()) for message in kafka.read_messages(topic)) == [
        n for n in range(3000) if n % 1000 != 3
    ]
    assert len(gale.read_dead_letters()) == 3


def test_missing_rights_for_transactions_are_named_and_lose_nothing(gale, kafka):
    topic, admin = kafka.create_topic("out", 1), kafka.create_admin()

    def create_acl(resource_type, user, operation):
        binding = AclBinding(
            resource_type,
            "team-",
            ResourcePatternType.PREFIXED,
            f"User:{user}",
            "*",
            operation,
            AclPermissionType.ALLOW,
        )
        admin.create_acls([binding])[binding].result()

    rights = [(ResourceType.TRANSACTIONAL_ID, AclOperation.WRITE), (ResourceType.GROUP, AclOperation.READ)]
    for resource_type, operation in rights:
        create_acl(resource_type, "other", operation)
    properties = {
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": str(kafka.certificate),
        "sasl.mechanism": "PLAIN",
        "sasl.username": "gale",
        "sasl.password": kafka.PASSWORD,
    }
    sink = {
        "brokers": kafka.secure_brokers,
        "topic": topic,
        "value": "seq",
        "properties": properties,
        "transactionalIdPrefix": "team-",
    }
    process = gale.start(
        {
            "spouts": {"in": {"generate": {"count": 8}}},
            "bolts": {"out": build_bolt("in", replicas=1, kafka=sink)},
        }
    )
    gale.wait_for_log("Read on the groups that start with `team-`; grant them, or set `delivery: immediate`")
    for resource_type, operation in rights:
        create_acl(resource_type, "gale", operation)
    assert process.wait(timeout=90) == 0
    assert sorted(int(message.value()) for message in kafka.read_messages(topic)) == list(range(8))
