"""The inputs and the expected results of the two topologies in examples/storm-jobs."""

import json
import random
from collections import Counter

from harness import Json, wait_until
from harness.access_log import AccessLog
from harness.hbase import Gateway
from harness.servers import Redis


class HotWordsWorkload:
    """Produces posts for `example.HotWords`, and computes the expected ranking offline."""

    def __init__(self, redis: Redis) -> None:
        self.client, self.rng, self.counts = redis.client, random.Random(1), Counter[str]()
        self.arguments = ["example.HotWords", redis.host, str(redis.port)]

    def produce_posts(self, keyword_count: int) -> None:
        keywords = [f"词{self.rng.randrange(keyword_count)}" for _ in range(2000)]
        self.counts.update(keywords)
        self.client.lpush("record", *(json.dumps({"keyword": keyword}) for keyword in keywords))

    def compute_ranking(self) -> list[Json]:
        rows = sorted(self.counts.items(), key=lambda row: (-row[1], row[0]))[:10]
        return [{"keyword": keyword, "count": count} for keyword, count in rows]

    def read_final_ranking(self) -> list[Json]:
        """Waits until every post is acked, and returns the published ranking."""
        wait_until("all posts to be acked", lambda: not self.client.exists("record", "record:pending"), 180)
        ranking: list[Json] = json.loads(self.client.get("hot-words"))
        return ranking


def build_page_views_arguments(access_log: AccessLog, hbase: Gateway, table: str) -> list[str]:
    """Returns the main class of the PV/UV job, and its arguments."""
    source = [access_log.kafka.brokers, access_log.topic]
    return ["example.PageViews", *source, hbase.host, str(hbase.port), table]
