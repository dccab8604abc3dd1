"""Writes log files for a `file` spout to follow, and waits for their lines."""

from pathlib import Path
from typing import Any

from harness import wait_until


def append_text(log: Path, text: str) -> None:
    log.parent.mkdir(exist_ok=True)
    with log.open("a") as file:
        file.write(text)


def wait_for_lines(gale: Any, expected: list[str]) -> None:
    wait_until(str(expected), lambda: len(gale.read_published_rows()) >= len(expected))
    assert sorted(row["line"] for row in gale.read_published_rows()) == sorted(expected)
