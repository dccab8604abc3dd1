"""Before a keyed sink, a `shell` bolt's output follows the order of its input through retries."""

import sys
import textwrap

import pytest

from harness import build_file_sink, wait_until

TUPLE_COUNT = 300
PRELUDE = """
import os
from pystorm import BatchingBolt, Bolt

def should_fail(seq):
    # Tuple 7 of each 50 fails once, and so do two adjacent tuples at the end.
    if (seq % 50 != 7 and seq not in (297, 298)) or os.path.exists(f"failed-{seq}"):
        return False
    open(f"failed-{seq}", "w").close()
    return True
"""
PER_TUPLE = """
    class Work(Bolt):
        auto_ack, auto_anchor = False, {is_anchored}
        def process(self, tup):
            seq = tup.values.seq
            if should_fail(seq):
                {failure}
            else:
                {success}
"""
PER_BATCH = """
    class Work(BatchingBolt):
        def process_batch(self, key, tups):
            assert not any(should_fail(tup.values.seq) for tup in tups)
            for tup in tups:
                self.emit([tup.values.seq])
"""


def build_source(failure="self.fail(tup)", success="self.emit([seq]); self.ack(tup)", is_anchored=True):
    return PER_TUPLE.format(failure=failure, success=success, is_anchored=is_anchored)


def build_spec(gale, redis, source, **settings):
    (gale.directory / "work.py").write_text(PRELUDE + textwrap.dedent(source) + "Work().run()\n")
    shell = {"command": [sys.executable, "work.py"], "outputs": {"default": ["seq"]}, **settings}
    sink = {"url": redis.url, "command": "set", "key": "'latest'", "value": "seq"}
    bolts = {
        "work": {"replicas": 1, "inputs": [{"from": "numbers"}], "shell": shell},
        "latest": {"inputs": [{"from": "work"}], "redis": sink},
        "out": build_file_sink("work") | {"replicas": 1},
    }
    return {"spouts": {"numbers": {"replicas": 1, "generate": {"count": TUPLE_COUNT}}}, "bolts": bolts}


def assert_output(gale, redis, expected):
    assert [row["seq"] for row in gale.read_published_rows()] == expected
    assert int(redis.client.get("latest")) == expected[-1]


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        pytest.param(build_source(), {}, id="anchored"),
        pytest.param(build_source(is_anchored=False), {}, id="unanchored"),
        pytest.param(build_source(success="self.ack(tup); self.emit([seq])"), {}, id="ack before emit"),
        pytest.param(
            build_source(success="self.emit([seq])", is_anchored=False), {"acks": False}, id="no acks"
        ),
        pytest.param(build_source(failure="raise ValueError()"), {}, id="exception"),
        pytest.param(build_source(failure="os._exit(9)"), {}, id="exit"),
        pytest.param(
            build_source(failure="pass"), {"config": {"topology.message.timeout.secs": 1}}, id="timeout"
        ),
    ],
)
def test_output_of_a_retried_tuple_precedes_that_of_later_tuples(gale, redis, source, settings):
    assert gale.run_to_completion(build_spec(gale, redis, source, **settings)) == 0
    assert_output(gale, redis, list(range(TUPLE_COUNT)))


@pytest.mark.parametrize("exits_on_exception", [True, False])
def test_retried_batch_precedes_later_batches(gale, redis, exits_on_exception):
    spec = build_spec(gale, redis, f"{PER_BATCH}    Work.exit_on_exception = {exits_on_exception}\n")
    spec["bolts"]["work"]["tick"] = "50ms"
    assert gale.run_to_completion(spec) == 0
    assert_output(gale, redis, list(range(TUPLE_COUNT)))


def test_tuple_that_exhausts_its_retries_is_not_accepted_after_later_tuples(gale, redis):
    source = """
        class Work(Bolt):
            auto_ack, attempt_count = False, 0
            def process(self, tup):
                self.attempt_count += tup.values.seq == 298
                if tup.values.seq == 298 and self.attempt_count <= 2:
                    return self.fail(tup)
                self.emit([tup.values.seq])
                self.ack(tup)
    """
    assert gale.run_to_completion(build_spec(gale, redis, source, retries=1)) == 3
    assert_output(gale, redis, [*range(298), 299])
    assert [letter["tuple"]["seq"] for letter in gale.read_dead_letters()] == [298]


def test_buffered_output_is_produced_again_after_a_kill(gale, redis):
    source = """
        class Work(Bolt):
            auto_ack = False
            def process(self, tup):
                if tup.values.seq != 7 or os.path.exists("restarted"):
                    self.emit([tup.values.seq])
                    self.ack(tup)
    """
    spec = build_spec(gale, redis, source) | {"state": {"interval": "100ms"}}
    spec["spouts"]["endless"] = {"generate": {"rate": 1}}
    spec["bolts"]["saved"] = build_file_sink("numbers", "saved")
    process = gale.start(spec)
    wait_until("a checkpoint of all input", lambda: len(gale.read_published_rows("saved")) == TUPLE_COUNT)
    wait_until("the output before tuple 7", lambda: len(gale.read_published_rows()) >= 7)
    gale.kill(process)
    assert [row["seq"] for row in gale.read_published_rows()] == list(range(7))
    (gale.directory / "restarted").touch()
    process = gale.start(spec)
    wait_until("all output", lambda: len(gale.read_published_rows()) >= TUPLE_COUNT)
    gale.stop(process)
    assert_output(gale, redis, list(range(TUPLE_COUNT)))


def test_outage_keeps_the_order_and_rejects_no_tuple(gale, redis):
    source = """
        class Work(Bolt):
            auto_ack = False
            def process(self, tup):
                if tup.values.seq >= 5 and not os.path.exists("recovered"):
                    return self.fail(tup)
                self.emit([tup.values.seq])
                self.ack(tup)
    """
    process = gale.start(build_spec(gale, redis, source))
    gale.wait_for_log("it fails on every tuple")
    (gale.directory / "recovered").touch()
    assert process.wait(timeout=90) == 0
    assert_output(gale, redis, list(range(TUPLE_COUNT)))
