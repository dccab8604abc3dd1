"""The components of `test_python.py` and `test_large_state.py`."""

import asyncio
import logging
import os
import signal
import statistics
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import gale

VALUES = [datetime(2024, 1, 2, 3, 4, 5, 6, UTC), Decimal("12.50"), 2**64 - 1, {"a": [1, None, {"b": 1.5}]}]
VALUES += [b"\xff\0", "热\0" * 50, timedelta(days=-1), -0.0, True, None, Decimal("-0.00")]


class EmitValues(gale.Bolt):
    def process(self, tup, out):
        out.emit_columns(range(len(VALUES)), VALUES)


class CheckValues(gale.Bolt):
    def process(self, tup, out):
        out.emit(repr(tup.value) == repr(VALUES[tup.index]))


class Sum(gale.KeyedBolt):
    """Changes its state and emits before it fails on 100."""

    def open(self, context):
        self.fault = context.config["fault"]

    def process(self, tup, state, out):
        state.value = state.value or {"sum": 0}
        state.value["sum"] += tup.seq
        out.emit(state.value["sum"])
        if tup.seq == 100:
            {
                "raise": lambda: 1 / 0,
                "overflow": lambda: out.emit(2**64),
                "exit": lambda: os._exit(3),
                "segfault": lambda: signal.raise_signal(signal.SIGSEGV),
                "hang": lambda: time.sleep(60),
            }[self.fault]()


class Invert(gale.Bolt):
    def process_batch(self, batch, out):
        out.emit_columns(batch["seq"])
        out.emit_columns([seq for seq in batch["seq"] if 1 / (seq % 1000 - 500) == 0])


class NeedsServer(gale.Bolt):
    def process(self, tup, out):
        assert not os.path.exists("down")
        out.emit(tup.seq)


class Route(gale.Bolt):
    def open(self, context):
        self.tasks = context.get_subscribers("even")
        logging.warning("logged %s", context.config["greeting"])
        os.write(1, b"written\n")

    def process(self, tup, out):
        print("printed", tup.seq)
        if tup.seq % 2:
            out.emit(tup.seq, stream="odd")
        else:
            out.emit(tup.seq, stream="even", task=self.tasks[tup.seq // 2 % 2])

    def finish(self, out):
        out.emit(-1, stream="odd")

    def close(self):
        logging.info("closed")


class Duplicate(gale.Bolt):
    def process(self, tup, out):
        out.emit_columns([tup.seq] * 2)


class DuplicateBatch(gale.Bolt):
    def process_batch(self, batch, out):
        out.emit_columns(batch["seq"] * 2)


class DuplicateRows(gale.Bolt):
    def process_batch(self, batch, out):
        out.emit_columns(batch["seq"] * 2, source_rows=[*range(len(batch))] * 2)


class DuplicateAsync(gale.AsyncBolt):
    async def process(self, tup, out):
        out.emit(tup.seq)
        await asyncio.sleep(0)
        out.emit(tup.seq)


class Median(gale.WindowBolt):
    def process(self, window, out):
        out.emit(statistics.median(window["seq"]))


class CountUntilTimer(gale.KeyedBolt):
    def process(self, tup, state, out):
        state.timer = out.time + timedelta(seconds=5)

    def on_timer(self, time, state, out):
        assert time.timestamp() == state.key.seq + 5
        out.emit(time.timestamp())


class CountUntilIdle(gale.KeyedBolt):
    def open(self, context):
        self.delay = timedelta(seconds=context.config["delay_seconds"])

    def process(self, tup, state, out):
        state.value = (state.value or 0) + 1
        state.timer = out.time + self.delay

    def on_timer(self, time, state, out):
        out.emit(state.key.k, state.value, int(time.timestamp()))


class CountUntilFinish(gale.KeyedBolt):
    def process(self, tup, state, out):
        state.value = (state.value or 0) + 1

    def finish(self, state, out):
        out.emit(state.value)


class Buffer(gale.KeyedBolt):
    def open(self, context):
        self.buffer = []

    def process(self, tup, state, out):
        state.value = tup.seq
        self.buffer.append(tup.seq)

    def tick(self, state, out):
        out.emit(state.value)

    def prepare_checkpoint(self):
        Path("flushed").write_text(str(self.buffer))


class SlowBatch(gale.Bolt):
    def process_batch(self, batch, out):
        time.sleep(0.1)
        out.emit(len(batch))


class SlowAsync(gale.AsyncBolt):
    active_count = 0

    async def process(self, tup, out):
        self.active_count += 1
        out.emit(self.active_count)
        await asyncio.sleep(0.1)
        self.active_count -= 1


class Numbers(gale.Spout):
    """Counts up to the number in the file `limit`. The first read at 10 fails, and the first at 20 exits."""

    def list_splits(self):
        return ["a", "b", 0, 1]

    def read(self, split, out):
        position = split.position or 0
        if position < int(Path("limit").read_text()):
            out.emit(f"{split.name}-{position}")
            split.position = position + 1
        if position in (10, 20) and not (marker := Path(f"failed-{position}")).exists():
            marker.touch()
            assert position == 20
            os._exit(1)
        if split.position == 300:
            split.finish()

    def commit(self, split):
        Path(f"committed-{split.name}-{split.position}").touch()
