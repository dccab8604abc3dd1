"""Keys that return after an aggregate's `ttl` has removed them."""

from functools import partial
from typing import Any

from harness import build_bolt, build_log_spec, wait_until


def test_a_key_that_returns_and_fails_a_filter_is_deleted_from_a_keyed_sink(gale: Any, redis: Any) -> None:
    spec = build_log_spec(
        ["user", "cents", "time"],
        totals=build_bolt(
            "read", aggregate={"by": ["user"], "compute": {"total": "sum(cents)"}, "ttl": "100s"}
        ),
        large=build_bolt("totals", filter={"where": "total >= 1000"}),
        out=build_bolt("large", redis={"url": redis.url, "command": "set", "key": "user", "value": "total"}),
    )
    spec["spouts"]["read"]["eventTime"] = {"field": "time", "format": "unix", "lag": "1s"}
    process = gale.start(spec)
    for user, time in [("a", 1000), ("b", 2000), ("c", 3000)]:
        gale.append_records([{"user": user, "cents": 1500, "time": time}])
        wait_until(f"the row of {user}", partial(redis.client.exists, user))
    assert redis.client.exists("a")
    gale.append_records([{"user": "a", "cents": 5, "time": 3001}])
    wait_until("the delete of a", lambda: not redis.client.exists("a"))
    assert redis.client.exists("b", "c") == 2
    gale.stop(process)
