"""A topology whose output reveals any lost or duplicated record, and a producer of its input."""

import threading
import time
from collections import Counter
from typing import Self

from harness import Json, wait_until
from harness.servers import Redis

ACCOUNT_COUNT = 500
# The producer pauses at this many unread records. Otherwise a topology that is short of CPU time for a
# while would need longer than any timeout to catch up.
MAX_BACKLOG = 20_000


class ExactlyOnceWorkload:
    """Pushes records to the Redis list `in` for the duration of its `with` block."""

    def __init__(self, redis: Redis, max_seconds: float = 900) -> None:
        self.redis, self.produced_count, self.max_seconds = redis, 0, max_seconds
        self.stop_event = threading.Event()
        self.producer = threading.Thread(target=self.produce_records)

    def build_spec(self) -> Json:
        def build_sink(source: str, **settings: object) -> Json:
            return {"inputs": [{"from": source}], "redis": {"url": self.redis.url, **settings}}

        spout = {
            "redis": {"url": self.redis.url, "list": "in"},
            "decode": {"format": "json", "fields": ["id"]},
        }
        label = {"set": {"account": f"id % {ACCOUNT_COUNT}"}}
        total = {"by": ["account"], "compute": {"count": "count()", "sum": "sum(id)"}}
        return {
            "state": {"interval": "200ms"},
            "spouts": {"read": spout},
            "bolts": {
                "label": {"inputs": [{"from": "read", "grouping": "shuffle"}], "map": label},
                "total": {"inputs": [{"from": "label"}], "aggregate": total},
                "journal": build_sink("label", command="rpush", key="'journal'", value="id"),
                "totals": build_sink(
                    "total", command="set", key="'total:' + string(account)", value="[count, sum]"
                ),
                # An immediate sink duplicates the records replayed after a crash, but not after a handover.
                "unbuffered": build_sink(
                    "label", command="rpush", key="'unbuffered'", value="id", delivery="immediate"
                ),
            },
        }

    def produce_records(self) -> None:
        deadline = time.monotonic() + self.max_seconds
        while not self.stop_event.wait(0.05) and time.monotonic() < deadline:
            if self.redis.client.llen("in") >= MAX_BACKLOG:
                continue
            self.redis.client.lpush("in", *(f'{{"id": {self.produced_count + n}}}' for n in range(100)))
            self.produced_count += 100

    def __enter__(self) -> Self:
        self.producer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_event.set()
        self.producer.join()

    def wait_for_catch_up(self) -> None:
        """Waits until the output has more records than had been produced at the time of the call."""
        expected_count = self.produced_count + 1
        wait_until("the output to catch up", lambda: self.redis.client.llen("journal") >= expected_count)

    def read_id_counts(self, key: str) -> Counter[int]:
        return Counter(map(int, self.redis.client.lrange(key, 0, -1)))

    def assert_exactly_once(self, *, expect_clean_handover: bool = False) -> None:
        self.__exit__()
        client, expected_ids = self.redis.client, Counter(range(self.produced_count))
        ids_by_account = [
            range(account, self.produced_count, ACCOUNT_COUNT)
            for account in range(min(ACCOUNT_COUNT, self.produced_count))
        ]
        keys = [f"total:{account}" for account in range(len(ids_by_account))]
        expected_totals = [f"[{len(ids)},{sum(ids)}]" for ids in ids_by_account]
        wait_until("exact totals", lambda: client.mget(keys) == expected_totals)
        wait_until("empty journals", lambda: not client.keys("gale:{in}:*/read:*"))
        wait_until("all output", lambda: client.llen("journal") >= self.produced_count)
        journal = self.read_id_counts("journal")
        assert not expected_ids - journal, f"{(expected_ids - journal).total()} records are lost"
        assert not journal - expected_ids, f"{(journal - expected_ids).total()} records are duplicated"
        if expect_clean_handover:
            assert not self.read_id_counts("unbuffered") - expected_ids, "a handover has duplicated records"
