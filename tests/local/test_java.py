"""Java components in the real worker, from hand-written manifests. Their classes are in `java/`."""

import json
import os
import signal
import subprocess
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from harness import REPOSITORY, Json, build_bolt, build_file_sink, build_log_spec, wait_until
from harness.browser import open_page, wait_for_ui_url
from harness.java import build_jar, install_storm_home

EXIT_WITH_DEAD_LETTERS = 3
FIELDS = ["key", "number"]
MULTILANG = """
import json, os, sys, time
def read():
    return json.loads("".join(iter(lambda: sys.stdin.readline() or sys.exit(), "end\\n")))
def send(**message):
    print(json.dumps(message), "end", sep="\\n", flush=True)
read()
send(pid=os.getpid())
"""
COUNTER = """
for number in range(10**9):
    message = read()
    if message["command"] == "next":
        time.sleep(0.01)
        send(command="emit", id=str(number), tuple=[0, number], need_task_ids=False)
    elif message["command"] == "ack":
        print(message["id"], file=open(os.environ["ACK_FILE"], "a"), flush=True)
    send(command="sync")
"""
DOUBLER = """
while message := read():
    if message["stream"] == "__heartbeat":
        send(command="sync")
    else:
        send(command="emit", anchors=[message["id"]], tuple=[2 * message["tuple"][1]], need_task_ids=False)
        send(command="ack", id=message["id"])
"""


@pytest.fixture(scope="module")
def jvm(tmp_path_factory: pytest.TempPathFactory) -> Json:
    """Returns `spec.java`. The topology's jar has only multilang resources."""
    libraries = install_storm_home() / "lib-worker"
    directories = [REPOSITORY / "sdk/java/src/dev/gale/host", Path(__file__).with_name("java")]
    sources = [source for directory in directories for source in directory.glob("*.java")]
    classes = build_jar("host-fixtures", sources, f"{libraries}/*")
    jar = tmp_path_factory.mktemp("java") / "topology.jar"
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("resources/doubler.py", MULTILANG + DOUBLER)
        archive.writestr("resources/counter.py", MULTILANG + COUNTER)
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    return {"jar": str(jar), "libraries": [f"{libraries}/*", str(classes)], "options": options}


def run_main(jvm: Json, class_name: str) -> list[str]:
    command = ["java", *jvm["options"], "-cp", ":".join(jvm["libraries"]), class_name]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def build_java(class_name: str, fields: list[str] = FIELDS, **settings: object) -> Json:
    return {"class": class_name.replace(".", "$"), "outputs": {"default": fields}} | settings


def build_java_bolt(source: str, java: Json, replicas: int = 1, **subscription: object) -> Json:
    subscription = subscription or {"grouping": "shuffle"}
    return {"replicas": replicas, "inputs": [{"from": source} | subscription], "java": java}


def build_spec(jvm: Json, count: int, bolts: Json, worker_count: int = 1, **config: object) -> Json:
    return {
        "java": jvm,
        "workers": {"replicas": worker_count},
        "state": {"interval": "100ms"},
        "config": {"count": count} | config,
        "spouts": {"numbers": {"java": build_java("Fixtures.Numbers")}},
        "bolts": bolts,
    }


def start(gale: Any, spec: Json, *arguments: str) -> subprocess.Popen[bytes]:
    worker_count = spec.get("workers", {}).get("replicas", 1)
    process: subprocess.Popen[bytes] = gale.start(spec, "--workers", str(worker_count), *arguments)
    return process


def read_events(gale: Any, name: str) -> list[str]:
    path = gale.directory / name
    return path.read_text().splitlines() if path.exists() else []


def wait_for_acks(gale: Any, count: int) -> None:
    wait_until(f"{count} acks", lambda: len(set(read_events(gale, "acked"))) >= count)


def run_until_acked(gale: Any, spec: Json, count: int) -> None:
    process = start(gale, spec)
    wait_for_acks(gale, count)
    gale.stop(process)


def list_jvm_pids(gale: Any) -> list[int]:
    """Returns the JVMs of this test, which have its working directory."""
    pids = subprocess.run(["pgrep", "-f", r"dev\.gale\.host\.Main"], capture_output=True).stdout.split()
    return [int(pid) for pid in pids if os.path.realpath(b"/proc/%b/cwd" % pid) == bytes(gale.directory)]


def build_stateful_spec(jvm: Json, count: int, worker_count: int, task_count: int = 3) -> Json:
    collector = build_java("StatefulFixtures.Collector", stateful=True)
    bolts = {
        "forward": build_java_bolt("numbers", build_java("Fixtures.Forward"), worker_count),
        "collect": build_java_bolt("forward", collector, worker_count, fields=["key"])
        | {"tasks": task_count},
        "out": build_file_sink("collect"),
    }
    return build_spec(jvm, count, bolts, worker_count)


def throttle_spout(spec: Json) -> Json:
    return spec | {"config": spec["config"] | {"pauseMillis": 5}}


def read_restored_state(gale: Any, spec: Json) -> dict[str, str]:
    """Starts `spec` again, and returns the state that its bolt gets."""
    for name in ["restored", "closed"]:
        (gale.directory / name).unlink(missing_ok=True)
    process = start(gale, spec)
    wait_until("the state", lambda: len(read_events(gale, "restored")) >= 40)
    gale.stop(process)
    return dict(line.split("=") for line in read_events(gale, "restored"))


def test_acked_tuples_are_in_the_state_and_the_sink_after_kills_and_rescales(gale: Any, jvm: Json) -> None:
    count = 2000
    process = start(gale, throttle_spout(build_stateful_spec(jvm, count, 2)))
    wait_for_acks(gale, 200)
    os.kill(list_jvm_pids(gale)[-1], signal.SIGKILL)
    gale.wait_for_log("the JVM was killed")
    wait_for_acks(gale, len(read_events(gale, "acked")) + 200)
    gale.kill(process)
    assert len(read_events(gale, "acked")) < count
    wait_until("the JVMs' exit", lambda: not list_jvm_pids(gale))

    spec = build_stateful_spec(jvm, count, 1)
    run_until_acked(gale, spec, count)
    state = read_restored_state(gale, spec)
    assert [state[f"set {key}"] for key in range(10)] == [str(count // 10)] * 10
    assert {key for key in state if "marker" in key} == {
        f"marker {state[f'latest {key}']}" for key in range(10)
    }
    assert {row["number"] for row in gale.read_published_rows()} == set(range(count))

    assert start(gale, build_stateful_spec(jvm, count, 1, task_count=4)).wait(timeout=60) != 0
    assert "`tasks: 3`" in gale.read_log()


def test_a_clean_stop_repeats_no_tuple_and_closes_the_components(gale: Any, jvm: Json) -> None:
    spec = build_stateful_spec(jvm, 1500, 1)
    run_until_acked(gale, throttle_spout(spec), 100)
    assert sorted(read_events(gale, "closed")) == ["bolt", "spout"]
    assert sorted(read_events(gale, "acked")) == sorted(read_events(gale, "emitted"))
    run_until_acked(gale, spec, 1500)
    assert sorted(row["number"] for row in gale.read_published_rows()) == list(range(1500))


def test_acks_wait_for_a_checkpoint_and_only_unfinished_trees_count_as_pending(gale: Any, jvm: Json) -> None:
    bolts = {
        "collect": build_java_bolt("numbers", build_java("StatefulFixtures.Collector", stateful=True)),
        "record": build_java_bolt("collect", build_java("Fixtures.Recorder")),
        "never": build_java_bolt("limited", build_java("Fixtures.NeverAcks")),
        "count": build_java_bolt("limited", build_java("Fixtures.Recorder")),
    }
    spec = build_spec(jvm, 500, bolts, **{"topology.max.spout.pending": 5}) | {"state": {"interval": "1h"}}
    spec["spouts"]["limited"] = spec["spouts"]["numbers"]
    process = start(gale, spec)
    wait_until("all tuples", lambda: len(read_events(gale, "record")) == 500)
    wait_until("the pending tuples", lambda: len(read_events(gale, "count")) >= 5)
    assert read_events(gale, "acked") == []
    gale.stop(process)
    assert len(read_events(gale, "acked")) == 500
    assert len(read_events(gale, "count")) == 5


def wait_for_commits(gale: Any, commit_count: int) -> None:
    """Waits for acks of tuples that were emitted after the previous acks, `commit_count` times."""
    for _ in range(commit_count):
        wait_for_acks(gale, len(read_events(gale, "emitted")) + 1)


def test_checkpoints_continue_while_a_slow_built_in_sink_applies_backpressure(gale: Any, jvm: Json) -> None:
    repeater = build_java("Fixtures.Repeater", config={"copies": 30})
    # The expression makes the sink's task slower than the JVM in any build.
    condition = " && ".join(f"string(number + {offset}) != ''" for offset in range(10))
    bolts = {
        "repeat": build_java_bolt("numbers", repeater),
        "slow": {
            "replicas": 1,
            "inputs": [{"from": "repeat", "grouping": "global"}],
            "filter": {"where": condition},
        },
        "out": build_file_sink("slow"),
    }
    count = 500_000
    process = start(gale, build_spec(jvm, count, bolts))
    wait_for_commits(gale, 2)
    gale.kill(process)
    assert len(read_events(gale, "emitted")) < count


def test_tasks_that_share_an_executor_pass_barriers_to_a_built_in_bolt(gale: Any, jvm: Json) -> None:
    # The output for one tuple exceeds a task's row credit.
    repeater = build_java("Fixtures.Repeater", config={"copies": 5000})
    bolts = {
        "repeat": build_java_bolt("numbers", repeater) | {"tasks": 4},
        "count": {
            "replicas": 1,
            "inputs": [{"from": "repeat", "grouping": "global"}],
            "aggregate": {"compute": {"total": "count()"}},
        },
        "out": build_file_sink("count"),
    }
    run_until_acked(gale, throttle_spout(build_spec(jvm, 200, bolts)), 200)
    assert max(row["total"] for row in gale.read_published_rows()) == 200 * 5000


def test_output_from_pre_prepare_survives_a_rebalance(gale: Any, jvm: Json) -> None:
    batcher = build_java("StatefulFixtures.Batcher", stateful=True)
    for count, replicas in [(20, 1), (40, 2)]:
        bolts = {
            "batch": build_java_bolt("numbers", batcher, replicas) | {"tasks": 2},
            "out": build_file_sink("batch"),
        }
        # With this interval, the final checkpoint is the one that emits.
        process = start(gale, build_spec(jvm, count, bolts) | {"state": {"interval": "1h"}})
        wait_until("the tuples", lambda: len(read_events(gale, "batched")) >= count)  # noqa: B023
        gale.stop(process)
        assert sorted(row["number"] for row in gale.read_published_rows()) == list(range(count))


def test_a_spout_gets_fail_for_its_unacked_tuples_when_another_worker_is_killed(gale: Any, jvm: Json) -> None:
    bolts = {
        "never": build_java_bolt("numbers", build_java("Fixtures.NeverAcks")),
        "record": build_java_bolt("numbers", build_java("Fixtures.Recorder")),
    }
    spec = build_spec(jvm, 20, bolts, 2, **{"topology.enable.message.timeouts": False})
    spec["spouts"]["numbers"]["replicas"] = 2
    process = start(gale, spec)
    wait_until("the tuples", lambda: len(read_events(gale, "record")) == 20)
    gale.kill_one_worker(process)
    wait_until("the surviving spout's close", lambda: "spout" in read_events(gale, "closed"))
    wait_until("the replay", lambda: len(read_events(gale, "emitted")) == 40)
    gale.kill(process)
    # Each spout task has the numbers of one parity. The killed worker's JVM may also have closed.
    failed = set(map(int, read_events(gale, "failed")))
    assert any(failed >= set(range(parity, 20, 2)) for parity in range(2))


def test_failures_and_timeouts_reach_the_spout_from_another_worker(gale: Any, jvm: Json) -> None:
    unreliable = build_java("Fixtures.Unreliable", config={"holds": True})
    bolts = {
        "forward": build_java_bolt("numbers", build_java("Fixtures.Forward"), 2, fields=["key"]),
        "store": build_java_bolt("forward", unreliable, 2, fields=["key"]) | {"tick": "200ms"},
    }
    run_until_acked(gale, build_spec(jvm, 10, bolts, 2, **{"topology.message.timeout.secs": 4}), 10)
    assert sorted(read_events(gale, "failed")) == ["1", "2"]
    assert "java.io.IOException: cannot store 1" in gale.read_log()
    assert "at Fixtures$Unreliable.execute" in gale.read_log()


def test_the_ui_shows_the_stack_trace_of_a_reported_error(gale: Any, jvm: Json) -> None:
    unreliable = build_java("Fixtures.Unreliable", config={"failures": 10**9})
    start(gale, throttle_spout(build_spec(jvm, 2, {"store": build_java_bolt("numbers", unreliable)})), "--ui")
    with open_page(wait_for_ui_url(gale.read_log)) as page:
        page.get_by_role("table").get_by_role("link", name="job").click()
        page.get_by_role("alert").locator("summary", has_text="cannot store 1").click()
        expect(page.get_by_role("alert").locator(".trace")).to_contain_text("at Fixtures$Unreliable.execute")


def test_groupings_types_and_hooks_across_workers(gale: Any, jvm: Json) -> None:
    grouping, worker_hook = run_main(jvm, "ExtensionFixtures")
    outputs = {name: [*FIELDS, "typed"] for name in ["typed", "chosen"]}
    dispatcher = build_java(
        "Fixtures.Dispatcher", id="a.b c", outputs=outputs, streamIds={"typed": "$typed values"}
    )
    subscriptions: dict[str, Json] = {
        name: {} for name in ["shuffle", "localOrShuffle", "none", "all", "global"]
    }
    subscriptions |= {name: {"fields": ["key"]} for name in ["fields", "partialKey"]}
    subscriptions |= {"custom": {"name": "last"}, "direct": {"stream": "chosen"}}
    recorder = build_java("Fixtures.Recorder", groupings={"last": grouping})
    bolts = {"dispatch": build_java_bolt("numbers", dispatcher)} | {
        name: build_java_bolt("dispatch", recorder, 3, **{"stream": "typed", "grouping": name} | settings)
        for name, settings in subscriptions.items()
    }
    config = {
        "topology.kryo.register": ["Fixtures$Point"],
        "topology.auto.task.hooks": ["ExtensionFixtures$TaskHook"],
        "topology.disable.loadaware.messaging": True,
    }
    run_until_acked(gale, build_spec(jvm | {"workerHooks": [worker_hook]}, 30, bolts, 2, **config), 30)

    tasks: dict[str, dict[int, list[int]]] = {name: {} for name in subscriptions}
    for name in subscriptions:
        for line in read_events(gale, name):
            task, source, stream, _, text, types = line.split("|")
            assert (source, stream) == ("a.b c", "chosen" if name == "direct" else "$typed values")
            assert types == f"[Integer:1, Long:2, Float:3.0, Point:Point{text}]"
            tasks[name].setdefault(int(text), []).append(int(task))
        assert [len(tasks[name][number]) for number in range(30)] == [3 if name == "all" else 1] * 30
    assert Counter(task for [task] in tasks["shuffle"].values()) == {0: 10, 1: 10, 2: 10}
    for number in range(30):
        chosen = [tasks[name][number][0] for name in ["global", "custom", "direct", "fields"]]
        assert chosen == [0, 2, number % 3, (31 + number % 10) % 3]
    emits = {"emit default": 30, "emit $typed values": 30, "emit chosen": 30}
    expected_hooks = emits | {"from the worker hook": 29, "spout ack": 30, "bolt ack": 30 * 12}
    assert Counter(read_events(gale, "hooks")) == expected_hooks
    assert read_events(gale, "closed").count("worker") == 2


def test_windowed_and_multilang_bolts_keep_their_windows_across_runs(gale: Any, jvm: Json) -> None:
    provider = {"topology.state.provider": "StatefulFixtures$FileProvider"}
    components = {
        "a-window": build_java("StatefulFixtures.WindowSum", ["value"]),
        "persistent": build_java("StatefulFixtures.PersistentSum", ["value"], stateful=True),
        "external": build_java("StatefulFixtures.PersistentSum", ["value"], stateful=True, config=provider),
        "shell": build_java("ExtensionFixtures.Doubler", ["value"]),
    }
    bolts = {name: build_java_bolt("numbers", java) for name, java in components.items()}
    bolts |= {f"{name}-out": build_file_sink(name, name) for name in components}
    for count, window_task_count in [(25, 1), (40, 2)]:
        # This changes the task ids of the other bolts.
        bolts["a-window"]["replicas"] = window_task_count
        run_until_acked(gale, build_spec(jvm, count, bolts), count)
    values = {name: sorted(row["value"] for row in gale.read_published_rows(name)) for name in components}
    # Storm's WindowManager skips a tuple whose thread is preempted between its timestamp and a trigger.
    assert values["a-window"] == sorted(map(int, read_events(gale, "sums"))) != []
    assert values["persistent"] == values["external"] == [sum(range(end)) for end in [10, 20, 30, 40]]
    assert (gale.directory / "state-external-index0-window").exists()
    assert values["shell"] == list(range(0, 80, 2))


def test_a_stateful_windowed_bolt_does_not_evaluate_a_replayed_window_again(gale: Any, jvm: Json) -> None:
    java = build_java("StatefulFixtures.RunningSum", ["value"], stateful=True)
    bolts = {"sum": build_java_bolt("numbers", java), "out": build_file_sink("sum")}
    run_until_acked(gale, build_spec(jvm, 25, bolts), 10)
    (gale.directory / "acked").unlink()
    run_until_acked(gale, build_spec(jvm, 50, bolts), 40)
    values = sorted(row["value"] for row in gale.read_published_rows())
    assert values == [sum(range(end)) for end in [10, 20, 30, 40, 50]]


def test_a_multilang_spout_gets_acks_and_java_edges_have_rates(gale: Any, jvm: Json) -> None:
    bolts = {"forward": build_java_bolt("numbers", build_java("Fixtures.Forward"))}
    spec = build_spec(jvm | {"env": {"ACK_FILE": str(gale.directory / "acked")}}, 0, bolts)
    spec["spouts"]["numbers"]["java"] = build_java("ExtensionFixtures.Counter")
    process = start(gale, spec, "--ui")
    address, token = wait_for_ui_url(gale.read_log).split("#token=")
    request = Request(f"{address}api/local/job", headers={"Authorization": f"Bearer {token}"})
    wait_for_acks(gale, 10)

    def has_rates() -> bool:
        with urlopen(request) as response:
            components = (json.load(response)["view"] or {}).get("components", [])
        return len(components) == 2 and all(each["received"] > 0 < each["emitted"] for each in components)

    wait_until("the rates", has_rates)
    gale.stop(process)


def build_generated_spec(jvm: Json, records: list[Json], bolts: Json, **spout: object) -> Json:
    lines = [str(record).replace("'", '"') for record in records]
    generate = {"records": lines, "count": len(lines)}
    source = {"replicas": 1, "generate": generate, "decode": {"format": "json", "fields": FIELDS}}
    return {"java": jvm, "spouts": {"numbers": source | spout}, "bolts": bolts}


def test_plain_values_cross_both_ways_and_keys_reach_one_task_from_any_kind(gale: Any, jvm: Json) -> None:
    keys = [-5, 1 << 40, 1.5, "", "é😀", [1, "a"], {"a": [2.5]}, *range(20)]
    records = [{"key": key, "number": index} for index, key in enumerate(keys)]
    recorder = build_java_bolt("forward", build_java("Fixtures.Recorder"), 7, fields=["key"])
    recorder["inputs"].append({"from": "numbers", "fields": ["key"]})
    bolts = {
        "forward": build_java_bolt("numbers", build_java("Fixtures.Forward")),
        "store": build_java_bolt("forward", build_java("Fixtures.Unreliable", config={"failures": 9})),
        "record": recorder,
        "out": build_file_sink("store"),
    }
    assert start(gale, build_generated_spec(jvm, records, bolts)).wait(timeout=60) == EXIT_WITH_DEAD_LETTERS
    assert sorted(gale.read_published_rows(), key=lambda row: row["number"]) == records[:1] + records[2:]
    [letter] = gale.read_dead_letters()
    assert (letter["component"], letter["tuple"]) == ("forward", records[1])
    deliveries = {
        (fields[4], fields[0]) for fields in (line.split("|") for line in read_events(gale, "record"))
    }
    assert len(deliveries) == len(keys)


def test_a_bolt_receives_deletes_as_a_field(gale: Any, jvm: Json) -> None:
    reader = build_java("Fixtures.DeleteReader", ["key", "deleted"])
    bolts = {
        "count": build_bolt("read", aggregate={"by": ["key"], "compute": {"total": "count()"}}),
        "single": build_bolt("count", filter={"where": "total == 1"}),
        "java": build_java_bolt("single", reader, deletes="field"),
        "out": build_file_sink("java"),
    }
    gale.append_records([{"key": "a"}])
    process = start(gale, build_log_spec(["key"], **bolts) | {"java": jvm})
    wait_until("the upsert", gale.read_published_rows)
    gale.append_records([{"key": "a"}])
    wait_until("the delete", lambda: len(gale.read_published_rows()) == 2)
    gale.stop(process)
    assert {(row["key"], row["deleted"]) for row in gale.read_published_rows()} == {("a", False), ("a", True)}


def test_event_time_and_unfinished_trees_survive_a_kill(gale: Any, jvm: Json) -> None:
    aggregate = {"window": {"length": "10s"}, "compute": {"total": "count()"}}
    bolts = {
        "forward": build_java_bolt("read", build_java("Fixtures.Forward"), 2, fields=["key"]),
        "store": build_java_bolt("forward", build_java("Fixtures.NeverAcks")),
        "record": build_java_bolt("forward", build_java("Fixtures.Recorder")),
        "count": {"inputs": [{"from": "store"}], "aggregate": aggregate},
        "out": build_file_sink("count"),
        "copy": build_file_sink("read", "copy"),
    }
    spec = build_log_spec(FIELDS, **bolts) | {"java": jvm}
    spec["spouts"]["read"]["eventTime"] = {"field": "number", "format": "unix", "lag": "1s"}
    gale.append_records({"key": number % 7, "number": 1_700_000_000 + number} for number in range(102))
    process = start(gale, spec)
    wait_until("the checkpoint", lambda: len(gale.read_published_rows("copy")) == 102)
    gale.kill(process)

    spec["bolts"]["store"]["java"] = build_java("Fixtures.Forward")
    spec["bolts"]["forward"]["replicas"] = 3
    process = start(gale, spec)
    wait_until("the windows", lambda: len(gale.read_published_rows()) == 10)
    gale.stop(process)
    assert [row["total"] for row in gale.read_published_rows()] == [10] * 10


def test_an_exception_or_a_hung_call_fails_the_run_and_a_frozen_jvm_is_replaced(gale: Any, jvm: Json) -> None:
    bolts = {"faulty": build_java_bolt("numbers", build_java("Fixtures.Faulty"))}
    spec = build_spec(jvm | {"timeout": "3s"}, 5, bolts)
    for cause in ["ArithmeticException: first run at Fixtures$Faulty", "a call has not returned within 3s"]:
        assert start(gale, spec).wait(timeout=60) != 0
        [*stack_trace, error] = gale.read_log().splitlines()
        assert "spec.bolts.faulty" in error
        assert cause in error
        assert any("Fixtures$Faulty.execute" in line for line in stack_trace)
    process = start(gale, spec)
    wait_for_acks(gale, 5)
    [pid] = list_jvm_pids(gale)
    os.kill(pid, signal.SIGSTOP)
    wait_until("a new JVM", lambda: set(list_jvm_pids(gale)) - {pid})
    assert pid not in list_jvm_pids(gale)
    assert "the JVM has been unresponsive for 3s" in gale.read_log()
    gale.kill(process)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"java": None}, "`java` components need `spec.java.jar`"),
        ({"java": {"jar": "missing.jar"}}, "missing.jar` does not exist"),
        (
            {"bolts": {"a": build_java_bolt("numbers", build_java("A", id="numbers"))}},
            "another component has the id `numbers`",
        ),
        (
            {"bolts": {"a": build_java_bolt("numbers", build_java("A"), grouping="custom", name="g")}},
            "`java.groupings` has no grouping `g`",
        ),
    ],
)
def test_invalid_settings_are_refused(gale: Any, jvm: Json, change: Json, message: str) -> None:
    spec = {key: value for key, value in (build_spec(jvm, 1, {}) | change).items() if value is not None}
    assert start(gale, spec).wait(timeout=60) != 0
    assert message in gale.read_log()


def test_mutated_rows_are_decoded_or_rejected(jvm: Json) -> None:
    assert all(int(count) > 0 for count in run_main(jvm, "dev.gale.host.RowsFuzzer"))
