"""Tests each limit of docs/limits.md, with a memory limit and a timeout."""

import contextlib
import gzip
import http.client
import json
import os
import resource
import subprocess
import sys

import pytest

from harness import GALE, Json, build_topology, wait_until
from harness.servers import find_free_port

MIB = 1 << 20
MAX_RECORD_SIZE = 16 * MIB
TIMEOUT_SECONDS = 30
SPOUTS = {"numbers": {"generate": {"count": 1}}}


@contextlib.contextmanager
def start_with_limits(directory, command, manifest, memory_limit=400 * MIB):
    text = manifest if isinstance(manifest, str) else json.dumps(build_topology("job", manifest))
    (directory / "job.yaml").write_text(text)

    def apply_limits():
        # Thread stacks count against RLIMIT_DATA, and there is one thread per core.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))

    with subprocess.Popen(
        [GALE, command, "job.yaml"],
        cwd=directory,
        preexec_fn=apply_limits,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_exits(directory, command, manifest, exit_code, expected_message="", **limits):
    """Runs `gale COMMAND`, and checks its exit code and log. For `run`, returns the printed rows."""
    with start_with_limits(directory, command, manifest, **limits) as process:
        output, log = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == exit_code and expected_message in log and len(log) < 10_000, log[:2000]
    return [json.loads(line) for line in output.splitlines()] if command == "run" else None


def build_bolt(source="numbers", **kind):
    return {"inputs": [{"from": source}], **kind}


def build_bolt_spec(**kind):
    return {"spouts": SPOUTS, "bolts": {"it": build_bolt(**kind)}}


def build_expression_spec(expression):
    return build_bolt_spec(map={"set": {"value": expression}})


def build_config_manifest(yaml):
    return json.dumps(build_topology("job", {"spouts": SPOUTS, "config": "?"})).replace('"?"', yaml)


def build_sliding_window_spec(pane_count):
    return build_bolt_spec(
        aggregate={"window": {"length": f"{pane_count}s", "slide": "1s"}, "compute": {"c": "count()"}}
    )


def build_multi_input_spec(count):
    spouts = {f"s{n}": SPOUTS["numbers"] for n in range(count)}
    return {"spouts": spouts, "bolts": {"it": {"inputs": [{"from": name} for name in spouts], "print": {}}}}


# Each entry has a function from a size to a manifest, the maximum size, and the error above it.
MANIFEST_LIMITS = {
    "manifest": (lambda n: build_config_manifest("{}").ljust(n), 3 * MIB // 2, "larger than 1572864 bytes"),
    "manifest's nesting": (
        lambda n: build_config_manifest(f"{{a: {'[' * (n - 3)}{']' * (n - 3)}}}"),
        128,
        "over 128",
    ),
    "name": (lambda n: json.dumps(build_topology("a" * n, {"spouts": SPOUTS})), 46, "46"),
    "spouts": (lambda n: {"spouts": build_multi_input_spec(n)["spouts"]}, 256, "at most 256"),
    "bolts": (
        lambda n: {"spouts": SPOUTS, "bolts": {f"b{index}": build_bolt(print={}) for index in range(n)}},
        256,
        "at most 256",
    ),
    "inputs": (build_multi_input_spec, 64, "at most 64"),
    "workers": (lambda n: {"spouts": SPOUTS, "workers": {"replicas": n}}, 1024, "at most 1024"),
    "replicas": (lambda n: build_bolt_spec(print={}, replicas=n), 1024, "at most 1024"),
    "tasks": (lambda n: build_bolt_spec(print={}, tasks=n), 1024, "at most 1024"),
    "panes": (build_sliding_window_spec, 100_000, "over 100000 panes"),
    "ranking": (lambda n: build_bolt_spec(top={"limit": n, "orderBy": "seq"}), 10_000, "at most 10000"),
    "expression": (
        lambda n: build_expression_spec(f"'{'x' * (n - 2)}'"),
        16 << 10,
        "longer than 16384 bytes",
    ),
    "expression's nesting": (
        lambda n: build_expression_spec("(" * (n - 1) + "seq" + ")" * (n - 1)),
        96,
        "nests over 96",
    ),
}


@pytest.mark.parametrize("name", MANIFEST_LIMITS)
def test_manifest_is_valid_at_a_limit_and_rejected_above_it(tmp_path, name):
    build_manifest, limit, expected_message = MANIFEST_LIMITS[name]
    assert_exits(tmp_path, "check", build_manifest(limit), 0)
    assert_exits(tmp_path, "check", build_manifest(limit + 1), 2, expected_message)


def build_expanding_expression(text, repeat_count):
    """Returns an expression that multiplies the length of `text` by 100, `repeat_count` times."""
    return text + f".replace('x', '{'x' * 100}')" * repeat_count


EXPANDING_MANIFESTS = {
    "aliases": (
        build_config_manifest(f"{{a: &a {'x' * 100_000}, b: [{'*a, ' * 100_000}]}}"),
        "with its aliases expanded",
    ),
    "brackets": ("[" * MIB, "not valid YAML"),
    "constants": (
        build_expression_spec(" + ".join([f"size({build_expanding_expression(repr('x' * 20), 3)})"] * 30)),
        "constants exceed",
    ),
    "pattern": (build_expression_spec("string(seq).matches('((x{999}){999}){999}')"), "size limit"),
}


@pytest.mark.parametrize("name", EXPANDING_MANIFESTS)
def test_manifest_that_expands_beyond_a_limit_is_rejected(tmp_path, name):
    manifest, expected_message = EXPANDING_MANIFESTS[name]
    assert_exits(tmp_path, "check", manifest, 2, expected_message)


def build_file_spec(directory, content, decode, **bolts):
    """Returns a spec that prints the `id` of each tuple that the last of `bolts` emits."""
    (directory / "data").write_bytes(content)
    last = [*bolts][-1] if bolts else "read"
    bolts |= {"ids": build_bolt(last, map={"keep": ["id"]}), "show": build_bolt("ids", print={})}
    return {"spouts": {"read": {"file": {"path": "data"}, "decode": decode}}, "bolts": bolts}


def build_json_file_spec(directory, *values, **bolts):
    lines = [b'{"id":%d,"v":%s}\n' % (index, value) for index, value in enumerate(values)]
    return build_file_spec(directory, b"".join(lines), {"format": "json", "fields": ["id", "v"]}, **bolts)


def build_json_string(length):
    return b'"%s"' % (b"x" * length)


def test_oversized_record_is_a_bad_tuple(tmp_path):
    max_value_length = MAX_RECORD_SIZE - len('{"id":0,"v":""}')
    spec = build_json_file_spec(
        tmp_path, build_json_string(max_value_length), build_json_string(max_value_length + 1), b"0"
    )
    assert assert_exits(tmp_path, "run", spec, 3, "longer than 16 MiB") == [{"id": 0}, {"id": 2}]


def test_too_deeply_nested_record_is_a_bad_tuple(tmp_path):
    spec = build_json_file_spec(
        tmp_path, *(b"[" * (depth - 1) + b"]" * (depth - 1) for depth in (127, 128, MIB))
    )
    assert assert_exits(tmp_path, "run", spec, 3, "recursion limit") == [{"id": 0}]


def test_csv_row_with_too_many_columns_is_rejected(tmp_path):
    decode = {"format": "csv", "fields": ["id"]}
    spec = build_file_spec(tmp_path, b"id\n0" + b"," * 65_535 + b"\n1" + b"," * 65_536, decode)
    assert assert_exits(tmp_path, "run", spec, 3, "over 65536 columns") == [{"id": "0"}]
    assert_exits(
        tmp_path,
        "run",
        build_file_spec(tmp_path, b"id" + b"," * (MAX_RECORD_SIZE - 2), decode),
        1,
        "over 65536 columns",
    )


def test_gzip_that_decompresses_to_an_oversized_line_fails_the_run(tmp_path):
    spec = build_file_spec(
        tmp_path, gzip.compress(b"x" * MAX_RECORD_SIZE) * 1024, {"format": "json", "fields": ["id"]}
    )
    assert_exits(tmp_path, "run", spec, 1, "decompresses to a line of over 256 MiB")


EXPENSIVE_EXPRESSIONS: dict[str, tuple[bytes, Json, str]] = {
    "memory": (
        build_json_string(100_000),
        {"map": {"set": {"v": "v.replace('x', v)"}}},
        "needs over 256 MiB",
    ),
    "loops": (
        json.dumps([None] * 2000).encode(),
        {"filter": {"where": "v.all(a, v.all(b, v.all(c, true)))"}},
        "exceed 20000000 iterations",
    ),
}


@pytest.mark.parametrize("name", EXPENSIVE_EXPRESSIONS)
def test_tuple_that_exceeds_an_expression_limit_is_a_bad_tuple(tmp_path, name):
    value, kind, expected_message = EXPENSIVE_EXPRESSIONS[name]
    assert_exits(
        tmp_path,
        "run",
        build_json_file_spec(tmp_path, value, it=build_bolt("read", **kind)),
        3,
        expected_message,
    )


def test_tuple_with_oversized_split_output_is_a_bad_tuple(tmp_path):
    copy = build_bolt("read", map={"set": {"copy": "v"}})
    spec = build_json_file_spec(
        tmp_path,
        b'"%s"' % (b"x " * MIB),
        copy=copy,
        it=build_bolt("copy", split={"field": "v", "into": "word"}),
    )
    assert_exits(tmp_path, "run", spec, 3, "over 256 MiB", memory_limit=1000 * MIB)


def test_oversized_list_aggregate_is_a_bad_tuple(tmp_path):
    aggregate = {"by": ["id"], "compute": {"all": "list(v)"}}
    line = b'{"id":0,"v":%s}\n' % build_json_string(MIB)
    decode = {"format": "json", "fields": ["id", "v"]}
    spec = build_file_spec(
        tmp_path, line * 17, decode, it=build_bolt("read", aggregate=aggregate | {"every": "1h"})
    )
    assert_exits(tmp_path, "run", spec, 3, "16 MiB")


def test_child_process_that_writes_an_unbounded_message_fails_the_run(tmp_path):
    script = "import os\nwhile True: os.write(1, b'x' * 65536)"
    spec = build_bolt_spec(shell={"command": [sys.executable, "-c", script]})
    assert_exits(tmp_path, "run", spec, 1, "a message of over 16 MiB")


def test_oversized_http_body_is_rejected_with_or_without_content_length(tmp_path):
    port = find_free_port("127.0.0.1")

    def send_post(body, **headers):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
        ) as connection:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", "/", body, headers)
            return connection.getresponse().status

    def is_listening():
        with contextlib.suppress(ConnectionRefusedError):
            return send_post(b"x") == 200

    with start_with_limits(tmp_path, "run", {"spouts": {"in": {"http": {"port": port, "open": True}}}}):
        wait_until("the port to accept connections", is_listening, TIMEOUT_SECONDS)
        assert send_post(b"x" * MAX_RECORD_SIZE) == 200
        assert send_post(None, **{"Content-Length": str(MAX_RECORD_SIZE + 1)}) == 413
        assert send_post(b"x" * MIB for _ in range(1024)) == 413
        assert send_post(b"x") == 200


def test_burst_on_one_join_key_is_bounded_by_backpressure(tmp_path):
    # The pairs have 1.6 GB, and those of one batch exceed the memory limit.
    sides = {"large": (100, "x" * 8000), "small": (2000, "")}
    spouts = {}
    for name, (count, padding) in sides.items():
        record = json.dumps({"k": 1, "t": 0, "padding": padding})
        spouts[name] = {
            "generate": {"count": count, "records": [record]},
            "decode": {"format": "json", "fields": ["k", "t", "padding"]},
            "eventTime": {"field": "t", "format": "unix"},
        }
    bolts = {
        "pairs": {
            "inputs": [{"from": name, "as": name, "key": ["k"]} for name in sides],
            "join": {"within": "1s"},
        },
        "count": build_bolt("pairs", aggregate={"compute": {"pairs": "count()"}}),
        "show": build_bolt("count", print={}),
    }
    rows = assert_exits(tmp_path, "run", {"spouts": spouts, "bolts": bolts}, 0, memory_limit=150 * MIB)
    assert rows[-1] == {"pairs": 200_000}
