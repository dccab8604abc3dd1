"""The clickstream and login examples against independent answers, and the checks of their bolts."""

import json
import math
import random
import shutil
import statistics
import sys
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import pytest
import yaml

from harness import REPOSITORY, Json, build_topology

START_SECOND = 1_700_000_000


def format_time(second: int) -> str:
    return f"{datetime.fromtimestamp(START_SECOND + second, UTC):%Y-%m-%dT%H:%M:%SZ}"


def write_out_of_order(gale: Any, rng: random.Random, events: list[Json], lag: int) -> list[Json]:
    """Writes `events`, each delayed by less than `lag` seconds. Returns them in the order of the file."""
    delayed = sorted(events, key=lambda event: event["second"] + rng.uniform(0, lag - 1))
    gale.append_records(event | {"time": format_time(event["second"])} for event in delayed)
    return delayed


def group_by_user(events: list[Json]) -> dict[str, list[Json]]:
    users = defaultdict(list)
    for event in sorted(events, key=lambda event: event["second"]):
        users[event["user"]].append(event)
    return users


def run_example(gale: Any, name: str, workers: int) -> dict[str, list[Json]]:
    """Runs the example on the input file. Returns the rows of each bolt that it prints."""
    spec = yaml.safe_load((REPOSITORY / f"manifests/{name}.yaml").read_text())["spec"]
    [spout] = spec["spouts"].values()
    del spout["generate"]
    spout["file"] = {"path": "in"}
    sources = [edge["from"] for edge in spec["bolts"].pop("show")["inputs"]]
    for source in sources:
        spec["bolts"][f"{source}-out"] = {"inputs": [{"from": source}], "file": {"path": source}}
    assert gale.run_to_completion(spec, f"--workers={workers}") == 0
    assert gale.read_dead_letters() == []
    return {source: gale.read_published_rows(source) for source in sources}


def print_example(gale: Any, name: str) -> list[Json]:
    output = gale.run_command("run", REPOSITORY / f"manifests/{name}.yaml").stdout
    return [json.loads(line) for line in output.splitlines()]


def test_examples_run_as_they_are(gale: Any) -> None:
    assert print_example(gale, "login-alerts") == [
        {
            "user": "u1",
            "failedFrom": ["10.0.0.7", "10.0.0.8"],
            "ip": "10.0.0.9",
            "time": "2024-05-01T09:00:09Z",
        }
    ]
    rows = print_example(gale, "clickstream")
    assert sorted(row["clicks"] for row in rows if "clicks" in row) == [1, 2, 4]
    assert [row for row in rows if "viewed" in row][-1] == {"viewed": 2, "carted": 2, "ordered": 1}


@pytest.mark.parametrize("workers", [1, 3])
def test_login_alerts_are_exact_on_input_that_is_out_of_order(gale: Any, workers: int) -> None:
    rng = random.Random(workers)
    # Busy users have several logins in one second, and the failures of quiet ones often expire.
    users = rng.choices(range(300), weights=[1 / (rank + 1) for rank in range(300)], k=10_000)
    events = [
        {"second": n // 3, "user": f"u{user}", "ip": f"10.0.0.{rng.randrange(4)}", "ok": rng.random() < 0.5}
        for n, user in enumerate(users)
    ]
    expected = []
    for user, logins in group_by_user(write_out_of_order(gale, rng, events, 30)).items():
        for *failures, success in zip(logins, logins[1:], logins[2:], logins[3:], strict=False):
            is_recent = success["second"] - failures[0]["second"] <= 600
            if is_recent and success["ok"] and not any(login["ok"] for login in failures):
                addresses = sorted({login["ip"] for login in failures})
                expected.append((user, format_time(success["second"]), success["ip"], addresses))
    rows = run_example(gale, "login-alerts", workers)["alerts"]
    assert sorted((row["user"], row["time"], row["ip"], row["failedFrom"]) for row in rows) == sorted(
        expected
    )
    assert len(expected) > 250


def test_python_window_of_tuples_takes_them_in_time_order(gale: Any) -> None:
    shutil.copy(REPOSITORY / "tests/local/python_components.py", gale.directory / "components.py")
    write_out_of_order(gale, random.Random(1), [{"second": n, "seq": n} for n in range(300)], 30)
    decode = {"format": "json", "fields": ["time", "seq"]}
    spout = {"file": {"path": "in"}, "decode": decode, "eventTime": {"field": "time", "lag": "30s"}}
    python = {
        "class": "components:Median",
        "interpreter": sys.executable,
        "window": {"length": "3 tuples"},
        "outputs": {"default": ["median"]},
    }
    bolts = {
        "medians": {"inputs": [{"from": "read"}], "python": python},
        "out": {"inputs": [{"from": "medians"}], "file": {"path": "out"}},
    }
    assert gale.run_to_completion({"spouts": {"read": spout}, "bolts": bolts}) == 0
    assert sorted(row["median"] for row in gale.read_published_rows()) == list(range(1, 300, 3))


def count_funnel_steps(clicks: list[Json], start: int) -> int:
    """Returns how many of the funnel's steps follow in order from the click at the index `start`."""
    pages = (click["page"] for click in clicks[start:] if click["second"] <= clicks[start]["second"] + 1800)
    return 0 if not next(pages).startswith("/product/") else 1 + ("/cart" in pages) + ("/checkout" in pages)


@pytest.mark.parametrize("workers", [1, 2])
def test_clickstream_gives_the_sessions_and_the_funnel(gale: Any, workers: int) -> None:
    rng = random.Random(workers)
    pages = ["/", "/search", "/product/1", "/product/2", "/cart", "/checkout"]
    clicks: list[Json] = [
        {"id": n, "second": 3 * n, "user": f"u{rng.randrange(300)}", "page": rng.choice(pages), "ms": ms}
        for n, ms in enumerate(rng.sample(range(1, 50_000), 2500))
    ]
    write_out_of_order(gale, rng, clicks + rng.sample(clicks, 250), 60)
    results = run_example(gale, "clickstream", workers)

    rows = {(row.pop("user"), row.pop("window_start")): row for row in results["sessions"]}
    assert len(rows) == len(results["sessions"])
    depths = []
    for user, history in group_by_user(clicks).items():
        gaps = [i + 1 for i, (a, b) in enumerate(pairwise(history)) if b["second"] - a["second"] >= 1800]
        for start, end in pairwise([0, *gaps, len(history)]):
            session = history[start:end]
            by_latency = sorted(session, key=lambda click: click["ms"])
            assert rows.pop((user, format_time(session[0]["second"]))) == {
                "window_end": format_time(session[-1]["second"] + 1800),
                "clicks": len(session),
                "entry": session[0]["page"],
                "exit": session[-1]["page"],
                "slowest": by_latency[-1]["page"],
                "p95": pytest.approx(by_latency[math.ceil(len(session) * 95 / 100) - 1]["ms"], rel=0.008),
            }
        depths.append(max(count_funnel_steps(history, start) for start in range(len(history))))
    assert rows == {}
    viewed, carted, ordered = (sum(depth >= step for depth in depths) for step in (1, 2, 3))
    assert results["funnel"][-1] == {"viewed": viewed, "carted": carted, "ordered": ordered}
    assert viewed > carted > ordered > 0


@pytest.mark.parametrize("replicas", [1, 4])
def test_statistics_of_doubles_are_exact_at_any_replica_count(gale: Any, replicas: int) -> None:
    rng = random.Random(1)
    values = [rng.choice([1e15, -1e15, 0]) + rng.randrange(10**6) / 100 for _ in range(40_000)]
    for index in range(4):
        gale.append_records(({"v": value} for value in values[index::4]), f"in/{index}")
    compute = {"sum": "sum(v)", "avg": "avg(v)", "stddev": "stddev(v)", "p10": "approxPercentile(v, 0.1)"}
    spout = {"replicas": replicas, "file": {"path": "in"}, "decode": {"format": "json", "fields": ["v"]}}
    bolts = {
        "stats": {"inputs": [{"from": "read"}], "aggregate": {"compute": compute}},
        "out": {"inputs": [{"from": "stats"}], "file": {"path": "out"}},
    }
    assert gale.run_to_completion({"spouts": {"read": spout}, "bolts": bolts}) == 0
    expected = {
        "sum": math.fsum(values),
        "avg": math.fsum(values) / len(values),
        "stddev": pytest.approx(statistics.stdev(values), rel=1e-15),
        "p10": pytest.approx(sorted(values)[3999], rel=0.008),
    }
    assert gale.read_published_rows()[-1] == expected
    dump = gale.run_command("state", "dump", "stats", "--state", ".gale/job").stdout
    assert json.loads(dump)["value"] == expected


def build_match(*overrides: Json) -> Json:
    steps = [{"name": f"s{index}", "where": "seq > 0"} | step for index, step in enumerate(overrides)]
    return {"match": {"within": "1m", "steps": steps}}


@pytest.mark.parametrize(
    ("bolt", "expected"),
    [
        ({"dedupe": {"by": ["sq"]}}, "dedupe.by: unknown field `sq`; did you mean `seq`?"),
        ({"dedupe": {"by": ["rows"]}, "inputs": [{"from": "total"}]}, "`total` emits an updating stream"),
        (build_match({"where": "rows > 0"}) | {"inputs": [{"from": "total"}]}, "emits an updating stream"),
        (build_match({}, {"where": "sq > 0"}), "match.steps[1].where: unknown field `sq`"),
        (build_match({"optional": True}, {}), "steps[0]: the first step cannot be `optional`"),
        (build_match({}, {"maxTimes": 3}), "steps[1]: the last step cannot have"),
        (build_match({"times": 3, "maxTimes": 2}, {}), "`maxTimes` is less than `times`"),
        (build_match({}, {"absent": True, "times": 2}), "`absent` cannot be combined"),
        (build_match({}, {"name": "s0"}), "two fields named `s0`"),
        ({"aggregate": {"compute": {"p": "approxPercentile(seq, 95)"}}}, "a literal fraction from 0 to 1"),
        ({"aggregate": {"compute": {"m": "maxBy(seq)"}}}, "`maxBy` takes two arguments"),
    ],
)
def test_invalid_settings_are_refused(gale: Any, bolt: Json, expected: str) -> None:
    inputs = {"inputs": [{"from": "numbers"}]}
    bolts = {"total": inputs | {"aggregate": {"compute": {"rows": "count()"}}}, "tested": inputs | bolt}
    spec = {"spouts": {"numbers": {"generate": {}}}, "bolts": bolts}
    (gale.directory / "job.yaml").write_text(json.dumps(build_topology("job", spec)))
    assert expected in gale.run_command("check", "job.yaml", exit_code=2).stderr
