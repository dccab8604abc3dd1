"""The `file` spout with `follow`, under each method of log rotation."""

import gzip
import shutil
import subprocess

import pytest

from harness import build_file_sink, wait_until, wait_until_stable
from harness.logs import append_text, wait_for_lines


def rotate_by_rename(log):
    log.rename(log.with_suffix(".1"))


def rotate_by_copy_truncate(log):
    shutil.copy(log, log.with_suffix(".1"))
    log.write_text("")


def rotate_by_compression(log):
    log.with_suffix(".1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


def build_follow_spec(path, **decode):
    spout = {"file": {"path": path, "follow": True}, "decode": decode}
    return {
        "state": {"interval": "50ms"},
        "spouts": {"read": spout},
        "bolts": {"out": build_file_sink("read")},
    }


@pytest.mark.parametrize("rotate", [rotate_by_rename, rotate_by_copy_truncate, rotate_by_compression])
@pytest.mark.parametrize("path", ["logs/app.log", "logs"])
@pytest.mark.parametrize("process_state", ["running", "stopped"])
def test_each_line_is_read_once_through_a_rotation(gale, rotate, path, process_state):
    log = gale.directory / "logs/app.log"
    append_text(log, "one\ntw")
    process = gale.start(build_follow_spec(path))
    wait_for_lines(gale, ["one"])
    if process_state == "stopped":
        gale.kill(process)
    append_text(log, "o\nthree\n")
    rotate(log)
    append_text(log, "four, which is longer than all before it\n")
    if process_state == "stopped":
        process = gale.start(build_follow_spec(path))
    lines = ["one", "two", "three", "four, which is longer than all before it"]
    wait_for_lines(gale, lines)
    gale.stop(process)
    gale.start(build_follow_spec(path))
    append_text(log, "five\n")
    wait_for_lines(gale, [*lines, "five"])


def test_spout_waits_for_a_missing_file_its_header_and_an_incomplete_row(gale):
    log = gale.directory / "logs/app.csv"
    gale.start(build_follow_spec("logs/app.csv", format="csv", fields=["line"]))
    gale.wait_for_log("cannot read logs/app.csv")
    append_text(log, 'Title\nid;Line\n1;a\n2;"b\n')
    wait_for_lines(gale, ["a"])
    append_text(log, 'c"\n')
    wait_for_lines(gale, ["a", "b\nc"])
    rotate_by_rename(log)
    append_text(log, "line,id\nd,3\n")
    wait_for_lines(gale, ["a", "b\nc", "d"])


def test_log_moved_out_of_the_directory_is_read_to_its_end_and_an_unreadable_file_is_reported(gale):
    log = gale.directory / "logs/app.log"
    append_text(log, "one\n")
    process = gale.start(build_follow_spec("logs"))
    wait_for_lines(gale, ["one"])
    with gale.freeze_process(process):
        append_text(log, "two\n")
        log.rename(gale.directory / "archived")
        log.write_text("three\n", "utf-16")
    wait_for_lines(gale, ["one", "two"])
    gale.wait_for_log("logs/app.log: the file is UTF-16")


@pytest.mark.parametrize(
    "directives",
    ["create", "create\ncompress\nolddir ../old", "copytruncate", "copytruncate\ncompress\ndelaycompress"],
)
def test_logrotate_behind_a_symlink_is_exactly_once_while_running_or_stopped(gale, directives):
    log, config, lines = gale.directory / "pods/0.log", gale.directory / "rotate.conf", ["first"]
    append_text(log, "first\n")
    for name in "old", "containers":
        (gale.directory / name).mkdir()
    (gale.directory / "containers/app.log").symlink_to(log)
    config.write_text(f"{log} {{\nrotate 20\n{directives}\n}}\n")
    process = gale.start(build_follow_spec("containers/*.log"))
    for generation in range(8):
        if generation in (0, 3):
            wait_for_lines(gale, lines)
        if generation == 3:
            gale.kill(process)
        elif generation == 6:
            process = gale.start(build_follow_spec("containers/*.log"))
        lines += ["banner", *(f"{generation}.{n}" for n in range(100))]
        append_text(log, "\n".join(lines[-101:]) + "\n")
        subprocess.run(["logrotate", "--force", "--state", gale.directory / "status", config], check=True)
    wait_for_lines(gale, lines)


def test_changed_path_stops_following_unmatched_files_and_keeps_their_positions(gale):
    first, second = gale.directory / "logs/a.log", gale.directory / "logs/b.log"
    for step, (path, lines) in enumerate(
        [
            ("logs", "a0 b0"),
            (str(gale.directory / "logs/../logs/b*"), "a0 b0 b1"),
            ("./logs/", "a0 a1 a2 b0 b1 b2"),
        ]
    ):
        append_text(first, f"a{step}\n")
        append_text(second, f"b{step}\n")
        process = gale.start(build_follow_spec(path))
        wait_for_lines(gale, lines.split())
        gale.stop(process)


@pytest.mark.parametrize("follow", [False, True])
def test_more_gzip_files_than_file_descriptors_are_all_read(gale, follow):
    (gale.directory / "logs").mkdir()
    for number in range(300):
        text = "".join(f'{{"file":{number},"t":{time},"padding":"{"x" * 200}"}}\n' for time in range(200))
        (gale.directory / f"logs/{number}.gz").write_bytes(gzip.compress(text.encode()))
    spec = build_follow_spec("logs", format="json", fields=["t"])
    spec["spouts"]["read"] |= {"replicas": 1, "eventTime": {"field": "t", "format": "unix", "lag": "1s"}}
    spec["spouts"]["read"]["file"]["follow"] = follow
    process = gale.start(spec)
    subprocess.run(["prlimit", f"--pid={process.pid}", "--nofile=128:128"], check=True)
    wait_until("all records", lambda: len(gale.read_published_rows()) == 60_000 or process.poll())
    assert not process.poll()


def test_finite_file_keeps_its_position_after_a_path_change_and_a_move(gale):
    append_text(gale.directory / "logs/input", "".join(f"{n}\n" for n in range(300_000)))
    spec = build_follow_spec("logs")
    spec["spouts"]["read"]["file"]["follow"] = False
    # An unbounded spout keeps the run from finishing, so the next run resumes from its state.
    spec["spouts"]["endless"] = {"generate": {"rate": 1}}
    gale.run_until(spec, gale.read_published_rows)
    (gale.directory / "logs").rename(gale.directory / "moved")
    spec["spouts"]["read"]["file"]["path"] = str(gale.directory / "moved")
    append_text(gale.directory / "moved/last", "last\n")
    gale.run_until(
        spec, lambda: {"line": "last"} in (rows := gale.read_published_rows()) and len(rows) > 300_000
    )
    assert len(gale.read_published_rows()) == 300_001


def test_spout_without_files_blocks_the_watermark(gale):
    names = "orders", "payments"
    spouts = {
        name: build_follow_spec(name, format="json", fields=["id"])["spouts"]["read"]
        | {"eventTime": {"field": "id", "format": "unix"}}
        for name in names
    }
    join = {
        "inputs": [{"from": name, "as": name, "key": ["id"]} for name in names],
        "join": {"within": "10s", "type": "left"},
    }
    gale.append_records(({"id": n} for n in range(100)), "orders/a")
    (gale.directory / "payments").mkdir()
    bolts = {"join": join, "out": build_file_sink("join"), "seen": build_file_sink("orders", "seen")}
    gale.start({"state": {"interval": "50ms"}, "spouts": spouts, "bolts": bolts})
    wait_until_stable("the orders", lambda: len(gale.read_published_rows("seen")))
    gale.append_records(({"id": n} for n in range(100)), "payments/a")
    wait_until("all pairs", lambda: len(gale.read_published_rows()) >= 100)
    assert all(row["payments"] for row in gale.read_published_rows())
