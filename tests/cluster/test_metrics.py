"""The chart's alerts and dashboard, in a Prometheus that scrapes workers and the operator."""

import json
import re
from functools import partial

import yaml

from harness import REPOSITORY, wait_until
from harness.cluster import HUB_IP, Namespace, run_command
from harness.servers import Prometheus

CHART = REPOSITORY / "charts/gale"


def build_static_config(pods, labels):
    targets = [f"{pod['status']['podIP']}:9090" for pod in pods]
    return {"targets": targets, "labels": labels}


def test_every_metric_referenced_by_the_chart_or_the_docs_is_exported(namespace, workload, tmp_path):
    enable_option = "--set=prometheusRule.enabled=true,grafanaDashboard.enabled=true"
    rendered = {
        item["kind"]: item
        for item in yaml.safe_load_all(run_command("helm", "template", CHART, enable_option))
    }
    groups, dashboard = (
        rendered["PrometheusRule"]["spec"]["groups"],
        rendered["ConfigMap"]["data"]["gale.json"],
    )
    queries = [target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": groups}))
    referencing_text = json.dumps(groups) + dashboard + (REPOSITORY / "docs/monitoring.md").read_text()
    metric_names = set(re.findall(r"\b(?:gale|process)_\w+", referencing_text)) - {
        "gale_user_total",
        "gale_user_value",
        # test_page_views.py checks this one, since it needs Kafka.
        "gale_source_partitions",
    }
    assert len(metric_names) > 25

    spec = workload.build_spec()
    namespace.run_kubectl("create", "configmap", "input", "--from-literal=lines=one\n")
    spec["workers"] = {
        "resources": {"limits": {"memory": "200Mi"}},
        "volumes": [{"name": "input", "configMap": {"name": "input"}}],
        "volumeMounts": [{"name": "input", "mountPath": "/input"}],
    }
    spec["spouts"] |= {
        "file": {"file": {"path": "/input/lines", "follow": True}},
        "stream": {"redis": {"url": workload.redis.url, "stream": "events", "field": "data"}},
    }
    spec["bolts"]["total"]["replicas"] = 2
    spec["bolts"]["recent"] = {
        "inputs": [{"from": "stream"}],
        "aggregate": {"compute": {"n": "count()"}, "window": {"length": "1s"}},
    }
    workload.redis.client.xadd("events", {"data": "one"})
    job = namespace.apply_topology(spec)
    job.wait_until_ready(1)
    targets = [
        build_static_config(job.list_pods(), {"namespace": namespace.name, "topology": "job"}),
        build_static_config(Namespace("gale-system").get_json("pods")["items"], {}),
    ]
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(tmp_path / "rules.yaml")],
        "scrape_configs": [{"job_name": "gale", "honor_labels": True, "static_configs": targets}],
    }
    with Prometheus(tmp_path / "prometheus", configuration, HUB_IP) as prometheus:

        def has_data(query):
            for variable, value in [
                ("$__rate_interval", "1m"),
                ("$namespace", namespace.name),
                ("$topology", "job"),
            ]:
                query = query.replace(variable, value)
            return prometheus.query_api("query", query=query)["result"]

        for query in [*queries, *(f"{name} or {name}_count" for name in metric_names)]:
            wait_until(query, partial(has_data, query), timeout_seconds=40)
        [group] = prometheus.query_api("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        assert not [rule["name"] for rule in group["rules"] if rule["state"] == "firing"]
