"""PV/UV from Apache Kafka into HBase, through the faults and operations of a running topology."""

import json
import subprocess

import pytest
import yaml

from harness import GALE, REPOSITORY, wait_until
from harness.access_log import AccessLog
from harness.autoscaling import read_status_view
from harness.cluster import HUB_IP, signal_container
from harness.hbase import run_hbase
from harness.kafka import Kafka
from harness.servers import Minio

pytestmark = pytest.mark.concurrent


def run_gale(namespace, *arguments):
    return subprocess.check_output(
        [GALE, *map(str, arguments), "--namespace", namespace.name], text=True, timeout=120
    )


def test_page_views_equal_an_offline_count_after_kills_a_rebalance_a_broker_restart_and_restores(
    namespace, tmp_path
):
    with (
        Kafka(tmp_path / "kafka", HUB_IP) as kafka,
        run_hbase(tmp_path / "hbase", HUB_IP) as hbase,
        Minio(tmp_path / "minio", HUB_IP) as minio,
    ):
        log, table = AccessLog(kafka), hbase.create_table("stats", "page_views")
        spec = yaml.safe_load((REPOSITORY / "manifests/pv-uv-event-time.yaml").read_text())["spec"]
        variables = minio.environment | {
            "KAFKA_BROKERS": kafka.brokers,
            "HBASE_ADDRESS": f"{HUB_IP}:{hbase.port}",
        }
        spec["workers"]["env"] = [{"name": name, "value": value} for name, value in variables.items()]

        def assert_table_is_exact():
            log.produce_minutes(10)
            wait_until("the exact table", lambda: hbase.read_cells(table) == log.count_closed_windows())

        job = namespace.apply_topology(spec)
        job.wait_until_ready(2)
        wait_until("the partition count", lambda: read_status_view(job)["components"][0]["partitions"] == 4)
        log.produce_minutes(15)
        signal_container(job.list_pods()[0], "SIGKILL")
        assert_table_is_exact()
        job.patch_spec({"workers": {"replicas": 3}, "bolts": {"compute": {"replicas": 5}}})
        log.produce_minutes(10)
        job.wait_until_ready(3)
        run_gale(namespace, "savepoint", "job", "--to=s3://state/savepoint")
        kafka.kill()
        job.wait_for_condition("Degraded", "True", "logs: Kafka")
        kafka.start()
        signal_container(job.list_pods()[1], "SIGKILL")
        assert_table_is_exact()

        job.patch_spec({"state": {"restoreFrom": "s3://state/missing"}})
        job.wait_for_condition("Accepted", "False", "there is no savepoint")
        # The later windows are written again only if the topology has restored the savepoint.
        spec["bolts"]["store"]["hbase"]["table"] = table = hbase.create_table("stats")
        last_window = max(row.split(b"_")[1] for row, _ in log.count_closed_windows())
        job.patch_spec(
            {"state": {"restoreFrom": "s3://state/savepoint"}, "bolts": {"store": spec["bolts"]["store"]}}
        )
        wait_until(
            "the later windows", lambda: any(row.endswith(last_window) for row, _ in hbase.read_cells(table))
        )
        assert hbase.read_cells(table).items() <= log.count_closed_windows().items()
        table = "page_views"
        job.patch_spec({"bolts": {"store": {"hbase": {"table": table}}}})
        job.wait_until_ready(3)
        assert_table_is_exact()

        assert "access-logs/3: offset" in run_gale(namespace, "state", "list", "job")

        def sum_open_page_views(*source):
            lines = run_gale(namespace, "state", "dump", "compute", *source).splitlines()
            return sum(json.loads(line)["value"]["pv"] for line in lines)

        # The table is exact before the records of the open window have all been read.
        wait_until("the open window in a checkpoint", lambda: sum_open_page_views("job") == 6 * 200)
        run_gale(namespace, "savepoint", "job", "--to", tmp_path / "copy")
        assert sum_open_page_views("--state", tmp_path / "copy") == 6 * 200

        # A second topology replaces the first, and resumes from the savepoint.
        namespace.run_kubectl("delete", "topology", "job", "--timeout=90s")
        spec["bolts"]["store"]["hbase"]["table"] = table
        successor = namespace.apply_topology(
            spec | {"state": {"restoreFrom": "s3://state/savepoint"}}, "successor"
        )
        successor.wait_until_ready(2)
        assert_table_is_exact()

        other_topic = kafka.create_topic_with_replicas("other", [[1]])
        kafka.delete_topic(log.topic)
        kafka.create_topic_with_replicas(log.topic, [[1]] * 4)
        successor.wait_for_condition("Degraded", "True", "data loss: the topic `access-logs` has another id")
        successor.patch_spec({"spouts": {"logs": {"kafka": {"topics": [log.topic, other_topic]}}}})
        successor.wait_for_condition("Accepted", "False", "it was recreated")
        successor.patch_spec({"spouts": {"logs": {"onDataLoss": "continue"}}})
        successor.wait_until_ready(2)
        successor.wait_for_condition("Degraded", "False")
