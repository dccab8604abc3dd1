"""The input of the PV/UV jobs."""

import json
import random
from collections import defaultdict
from datetime import datetime, timedelta

from harness.kafka import Kafka


class AccessLog:
    """Produces visits to Kafka, and computes the expected counts offline."""

    def __init__(self, kafka: Kafka, topic: str = "access-logs") -> None:
        self.kafka, self.rng, self.minute = kafka, random.Random(1), 0
        self.visitors = defaultdict[str, list[str]](list)
        self.topic = kafka.create_topic_with_replicas(topic, [[1]] * 4)

    def produce_minutes(self, count: int) -> None:
        messages = []
        for self.minute in range(self.minute + 1, self.minute + 1 + count):  # noqa: B020
            time = datetime(2017, 8, 22, 13) + timedelta(minutes=self.minute)
            for number in range(200):
                ip, url = f"10.10.10.{self.rng.randrange(200)}", f"/{self.rng.randrange(20)}"
                self.visitors[f"{url}_{time:%Y%m%d%H}{time.minute // 10}0"].append(ip)
                record = {"ip": ip, "timestamp": f"{time:%Y%m%d%H%M}00", "url": url}
                messages.append({"partition": number % 4, "value": json.dumps(record)})
        self.kafka.produce_messages(self.topic, messages)

    def count_all_windows(self) -> dict[tuple[bytes, str], bytes]:
        """Returns the expected cells of all windows."""
        return {
            (row.encode(), column): count.to_bytes(8)
            for row, ips in self.visitors.items()
            for column, count in [("stats:pv", len(ips)), ("stats:uv", len(set(ips)))]
        }

    def count_closed_windows(self) -> dict[tuple[bytes, str], bytes]:
        """Returns the expected cells of all closed windows.

        The last minute must not be the first of a window, or `lag` would keep the previous window open.
        """
        open_window = max(row.split("_")[1] for row in self.visitors).encode()
        return {
            key: cell for key, cell in self.count_all_windows().items() if not key[0].endswith(open_window)
        }
