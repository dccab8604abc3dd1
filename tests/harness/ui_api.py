"""A client of the API of `gale run --ui`, for a topology that is named `job`."""

import json
import re
import urllib.request
from collections.abc import Callable
from typing import Any

from harness import Json, wait_until


def call_api(read_log: Callable[[], str], path: str = "", body: Json | None = None) -> Any:
    """Sends a GET request for the topology's `path`, or a POST request with `body`."""
    url = wait_until("the UI", lambda: re.search(r"(http://\S+)/#token=(\w+)", read_log()))
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {url[2]}"}
    with urllib.request.urlopen(
        urllib.request.Request(f"{url[1]}/api/local/job{path}", data, headers)
    ) as response:
        return json.load(response)


def apply_change(read_log: Callable[[], str], action: str, body: Json | None = None) -> None:
    """Performs an action of the UI, and waits until the next run has started."""

    def count_starts() -> int:
        return sum(event["reason"] in ("Running", "Suspended") for event in call_api(read_log, "/events"))

    initial_count = wait_until("the first run", count_starts)
    call_api(read_log, f"/do/{action}", body or {})
    wait_until(f"the run after `{action}`", lambda: count_starts() > initial_count)
