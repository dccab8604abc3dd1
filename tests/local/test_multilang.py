"""`shell` components, written with the real pystorm."""

import json
import signal
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from harness import REPOSITORY, wait_until

PRELUDE = "import os, signal, subprocess, sys, time\nfrom pystorm import *\n"
FIRST_ATTEMPT_SOURCE = """
def is_first_attempt():
    is_first = not os.path.exists("tried")
    open("tried", "w").close()
    return is_first
"""


def write_shell_component(gale, name, source, outputs=None, **settings):
    """Writes `source`, which defines `UserComponent`, to a script. Returns its `shell` settings."""
    (gale.directory / f"{name}.py").write_text(
        PRELUDE + FIRST_ATTEMPT_SOURCE + textwrap.dedent(source) + "\nUserComponent().run()\n"
    )
    return {"command": [sys.executable, f"{name}.py"], "outputs": outputs or {"default": ["n"]}, **settings}


def build_file_sink(source, path="out", **overrides):
    return {"inputs": [{"from": source, **overrides}], "file": {"path": path}}


def build_spec(gale, source, count=100, bolt=(), **settings):
    work = {
        "inputs": [{"from": "numbers"}],
        "shell": write_shell_component(gale, "work", source, **settings),
        **dict(bolt),
    }
    generate = {} if count is None else {"count": count}
    return {
        "spouts": {"numbers": {"generate": generate}},
        "bolts": {"work": work, "out": build_file_sink("work")},
    }


def read_numbers(gale, directory="out"):
    return sorted(row["n"] for row in gale.read_published_rows(directory))


def wait_for_pid(path):
    return int(wait_until("a pid", lambda: path.exists() and path.read_text()))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_example_counts_words(gale):
    example = REPOSITORY / "examples/python-word-count"
    gale.environment |= {"PYTHONPATH": str(example), "PYTHONDONTWRITEBYTECODE": "1"}
    to_file = "--set=bolts.show={inputs: [{from: count}], file: {path: out}}"
    assert gale.start_manifest(example / "word-count.yaml", to_file, "--workers=2").wait(timeout=60) == 0
    counts = {row["word"]: row["count"] for row in gale.read_published_rows()}
    assert (counts["the"], sum(counts.values())) == (1500, 6000)


def test_named_streams_direct_emits_and_task_ids(gale):
    router_source = """
        class UserComponent(Bolt):
            def initialize(self, conf, context):
                self.tasks = sorted(int(t) for t, c in context["task->component"].items() if c == "receiver")
                self.base = conf["base"]
            def process(self, tup):
                n = tup.values.seq
                self.emit([n, self.tasks[n % 3]], stream="direct", direct_task=self.tasks[n % 3])
                [task] = self.emit([n, None], stream="keyed", need_task_ids=True)
                self.emit([n + self.base, task])
    """
    receiver_source = """
        class UserComponent(Bolt):
            def process(self, tup):
                self.emit([tup.values.n, tup.stream, tup.values.task, self.task_id])
    """
    spec = build_spec(
        gale, router_source, outputs={name: ["n", "task"] for name in ("default", "direct", "keyed")}
    )
    inputs = [
        {"from": "work", "stream": "direct", "grouping": "direct"},
        {"from": "work", "stream": "keyed", "grouping": "fields", "fields": ["n"]},
    ]
    shell = write_shell_component(
        gale, "receiver", receiver_source, {"default": ["n", "stream", "target", "task"]}
    )
    spec["bolts"] |= {
        "receiver": {"replicas": 3, "inputs": inputs, "shell": shell},
        "received": build_file_sink("receiver", "received"),
    }
    assert gale.run_to_completion(spec | {"config": {"base": 1000}}) == 0
    reported_tasks, received_rows = (
        {row["n"] - 1000: row["task"] for row in gale.read_published_rows()},
        gale.read_published_rows("received"),
    )
    assert Counter(row["stream"] for row in received_rows) == {"direct": 100, "keyed": 100}
    assert all(row["task"] == (row["target"] or reported_tasks[row["n"]]) for row in received_rows)


def test_batching_bolt_buffers_any_number_of_tuples_until_a_tick(gale):
    source = """
        class UserComponent(BatchingBolt):
            def process_batch(self, key, tups):
                self.emit([len(tups)])
    """
    assert gale.run_to_completion(build_spec(gale, source, count=20_000, bolt={"tick": "1s"})) == 0
    assert sum(read_numbers(gale)) == 20_000


def test_unacked_tuples_survive_a_crash(gale):
    source = """
        class UserComponent(Bolt):
            auto_ack = False
            def initialize(self, *_):
                self.withholds_acks = is_first_attempt()
            def process(self, tup):
                if not self.withholds_acks:
                    self.emit([tup.values.seq])
                    self.ack(tup)
    """
    spec = build_spec(gale, source) | {"state": {"interval": "100ms"}}
    spec["spouts"]["endless"] = {"generate": {"rate": 1}}
    spec["bolts"]["probe"] = {"inputs": [{"from": "numbers"}], "file": {"path": "saved"}}
    process = gale.start(spec)
    wait_until("a checkpoint of the pending tuples", lambda: len(gale.read_published_rows("saved")) == 100)
    gale.kill(process)
    gale.start(spec)
    wait_until("the pending tuples to be replayed", lambda: read_numbers(gale) == list(range(100)))


def test_reliable_spout_is_acked_for_checkpointed_tuples_and_replays_the_rest(gale):
    source = """
        class UserComponent(ReliableSpout):
            n = 0
            def next_tuple(self):
                if self.n < 600:
                    time.sleep(0.003)
                    self.emit([self.n], tup_id=self.n)
                    self.n += 1
            def ack(self, tup_id):
                super().ack(tup_id)
                with open("acked", "a") as acked:
                    print(repr(tup_id), file=acked)
    """
    spec = {"spouts": {"source": {"shell": write_shell_component(gale, "source", source, maxPending=50)}}}
    process = gale.start(spec | {"bolts": {"out": build_file_sink("source")}})
    acked = gale.directory / "acked"
    wait_until("all acks", lambda: acked.exists() and len(acked.read_text().split()) == 600)
    gale.stop(process)
    assert read_numbers(gale) == [json.loads(line) for line in acked.read_text().split()] == list(range(600))


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        ("raise ValueError('no sevens')", "no sevens"),
        ("os._exit(9)", "exit status: 9"),
        ("self.fail(tup)", "failed the tuple"),
        ("self.auto_fail = False; raise ValueError('no sevens')", "no sevens"),
    ],
)
def test_tuple_that_fails_in_the_child_is_a_dead_letter_and_others_are_processed(
    gale, failure, expected_message
):
    source = f"""
        class UserComponent(Bolt):
            def process(self, tup):
                if tup.values.seq == 7:
                    {failure}
                else:
                    self.emit([tup.values.seq])
    """
    assert gale.run_to_completion(build_spec(gale, source)) == 3
    assert set(read_numbers(gale)) == set(range(100)) - {7}
    [dead_letter] = gale.read_dead_letters()
    assert dead_letter["tuple"]["seq"] == 7 and expected_message in dead_letter["reason"]


@pytest.mark.parametrize("failure", ["raise ValueError('no sevens')", "os._exit(9)"])
def test_bad_tuple_does_not_fail_the_rest_of_its_batch(gale, failure):
    source = f"""
        class UserComponent(BatchingBolt):
            def process_batch(self, key, tups):
                if any(tup.values.seq == 7 for tup in tups):
                    {failure}
                for tup in tups:
                    self.emit([tup.values.seq])
    """
    assert gale.run_to_completion(build_spec(gale, source, bolt={"tick": "50ms"})) == 3
    assert read_numbers(gale) == sorted(set(range(100)) - {7})
    assert [dead_letter["tuple"]["seq"] for dead_letter in gale.read_dead_letters()] == [7]


def test_tickless_batching_bolt_with_a_long_interval_isolates_a_bad_tuple(gale):
    source = """
        class UserComponent(TicklessBatchingBolt):
            secs_between_batches = 4
            def process_batch(self, key, tups):
                assert all(tup.values.seq != 1 for tup in tups)
                for tup in tups:
                    self.emit([tup.values.seq])
    """
    assert gale.run_to_completion(build_spec(gale, source, count=2, retries=0)) == 3
    assert read_numbers(gale) == [0]


@pytest.mark.parametrize("report", ["self.raise_exception(ValueError())", "self.send_message(ERROR)"])
def test_reported_errors_do_not_fail_tuples_or_restart_the_child(gale, report):
    # `raise_exception` sends its own `sync`; after `send_message`, the next `sync` is a heartbeat reply.
    source = f"""
        ERROR = dict(command="error", msg="never mind")
        class UserComponent(Bolt):
            auto_ack = False
            def process(self, tup):
                self.emit([tup.values.seq])
                {report}
    """
    assert gale.run_to_completion(build_spec(gale, source, count=10, acks=False, timeout="5s")) == 0
    assert read_numbers(gale) == list(range(10)) and "silent" not in gale.read_log()


def test_a_tuple_that_is_never_acked_times_out(gale):
    source = """
        class UserComponent(Bolt):
            auto_ack = False
            def process(self, tup):
                if tup.values.seq != 7:
                    self.ack(tup)
    """
    assert (
        gale.run_to_completion(
            build_spec(gale, source, retries=0, config={"topology.message.timeout.secs": 2})
        )
        == 3
    )
    [dead_letter] = gale.read_dead_letters()
    assert dead_letter["tuple"]["seq"] == 7 and "did not ack the tuple within 2s" in dead_letter["reason"]


def test_failed_initialization_creates_no_dead_letters(gale):
    source = """
        class UserComponent(Bolt):
            def initialize(self, *_):
                raise OSError("the database is down")
    """
    assert gale.run_to_completion(build_spec(gale, source)) == 1
    assert "the database is down" in gale.read_log() and not gale.read_dead_letters()


def test_busy_or_slow_starting_child_is_not_restarted(gale):
    source = """
        class UserComponent(Bolt):
            def initialize(self, *_):
                time.sleep(4)
            def process(self, tup):
                time.sleep(0.05)
                self.emit([os.getpid()])
    """
    assert gale.run_to_completion(build_spec(gale, source, timeout="2s")) == 0
    assert list(Counter(read_numbers(gale)).values()) == [100]


def test_only_the_frozen_child_is_restarted(gale):
    source = """
        class UserComponent(Bolt):
            def process(self, tup):
                if tup.values.seq == 50 and is_first_attempt():
                    os.kill(os.getpid(), signal.SIGSTOP)
                self.emit([tup.values.seq, os.getpid()])
    """
    spec = build_spec(gale, source, bolt={"replicas": 2}, outputs={"default": ["n", "pid"]}, timeout="2s")
    spec["bolts"]["work"]["inputs"] = [{"from": "numbers", "grouping": "fields", "fields": ["seq"]}]
    assert gale.run_to_completion(spec) == 0
    assert set(read_numbers(gale)) == set(range(100))
    assert len({row["pid"] for row in gale.read_published_rows()}) == 3 and "silent for 2s" in gale.read_log()


def test_10_mb_on_stderr_does_not_block_the_child(gale):
    source = """
        class UserComponent(Bolt):
            def process(self, tup):
                print("x" * 100_000, file=sys.stderr)
                self.emit([tup.values.seq])
    """
    assert gale.run_to_completion(build_spec(gale, source)) == 0
    assert read_numbers(gale) == list(range(100))


def test_unexpected_stdout_and_a_missing_program_are_reported(gale):
    spec = build_spec(gale, "print('loading the model', flush=True)\nUserComponent = Bolt")
    assert gale.run_to_completion(spec) == 1
    assert "loading the model" in gale.read_log() and "standard output" in gale.read_log()
    spec["bolts"]["work"]["shell"]["command"] = ["no-such-program"]
    assert gale.run_to_completion(spec) == 1
    assert "cannot start `no-such-program`" in gale.read_log()


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM])
def test_no_child_or_grandchild_outlives_its_worker(gale, stop_signal):
    source = """
        class UserComponent(Bolt):
            def initialize(self, *_):
                print(subprocess.Popen(["sleep", "200"]).pid, file=open("grandchild", "w"), flush=True)
                print(os.getpid(), file=open("child", "w"), flush=True)
            def process(self, tup):
                pass
    """
    process = gale.start(build_spec(gale, source, count=None))
    pids = [wait_for_pid(gale.directory / name) for name in ("child", "grandchild")]
    assert all(map(is_alive, pids))
    process.send_signal(stop_signal)
    wait_until("the processes to exit", lambda: not any(map(is_alive, pids)))


def test_child_memory_is_bounded_with_a_fast_spout(gale):
    # While pystorm waits for task ids, it reads ahead and queues every tuple that it receives.
    source = """
        class UserComponent(Bolt):
            def process(self, tup):
                self.emit([len(self._pending_commands)], need_task_ids=tup.values.seq % 100 == 0)
    """
    assert gale.run_to_completion(build_spec(gale, source, count=20_000)) == 0
    assert len(read_numbers(gale)) == 20_000 and 0 < read_numbers(gale)[-1] <= 2 * 4097


@pytest.mark.parametrize("failure", ["self.fail(tup)", "raise OSError('the database is down')"])
def test_failure_on_every_tuple_is_an_outage_and_creates_no_dead_letters(gale, failure):
    source = f"""
        class UserComponent(Bolt):
            auto_ack = False
            def process(self, tup):
                if tup.values.seq >= 5 and not os.path.exists("recovered"):
                    {failure}
                else:
                    self.emit([tup.values.seq])
                    self.ack(tup)
    """
    process = gale.start(build_spec(gale, source, 40))
    gale.wait_for_log("it fails on every tuple")
    (gale.directory / "recovered").touch()
    assert process.wait(timeout=90) == 0 and read_numbers(gale) == list(range(40))
