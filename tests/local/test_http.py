import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

from harness import build_file_sink, wait_until
from harness.servers import find_free_port


def send_request(port, body, method="POST", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, "/", body, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def wait_until_listening(port):
    def probe():
        with contextlib.suppress(OSError):
            return send_request(port, None, "GET")

    wait_until("the port to accept connections", probe)


def test_records_require_the_token_and_are_acknowledged_once_checkpointed(gale):
    port, auth_headers = find_free_port("127.0.0.1"), {"Authorization": "Bearer s3cret"}
    gale.environment["TOKEN"] = "s3cret\n"
    spout = {"http": {"port": port, "token": "$(TOKEN)"}, "decode": {"format": "json", "fields": ["id"]}}
    # With this interval, only a pending request triggers a checkpoint.
    spec = {"state": {"interval": "1h"}, "spouts": {"in": spout}, "bolts": {"out": build_file_sink("in")}}
    process = gale.start(spec)
    wait_until_listening(port)
    assert (
        send_request(port, '{"id": 0}')[0]
        == send_request(port, '{"id": 0}', Authorization="Bearer s3cre")[0]
        == 401
    )
    assert send_request(port, None, "GET", **auth_headers)[0] == 405
    assert send_request(port, None, **auth_headers, **{"Content-Length": str(17 << 20)})[0] == 413
    assert send_request(port, None, **auth_headers, **{"Content-Encoding": "gzip"})[0] == 415
    status, response = send_request(port, '{"id": 0}\n{"di": 0}', **auth_headers)
    assert status == 400 and response["error"].startswith("line 2: no field `id`")
    assert send_request(port, '{\n  "id": 1\n}\n', **auth_headers) == (200, {"accepted": 1})
    assert send_request(port, '\ufeff{"id": 2}\r\n\r\n{"id": 3}'.encode(), **auth_headers) == (
        200,
        {"accepted": 2},
    )
    gale.kill(process)
    gale.start(spec)
    wait_until(
        "the acknowledged records",
        lambda: sorted(row["id"] for row in gale.read_published_rows()) == [1, 2, 3],
    )


def test_each_call_receives_its_own_reply_from_any_worker(gale, redis):
    port = find_free_port("127.0.0.1")
    redis.client.mset({str(n): str(n * n) for n in range(200)})
    lookup = {"redis": {"url": redis.url, "key": "line"}, "into": "square", "missing": "drop"}
    spec = {
        "spouts": {"ask": {"http": {"port": port, "open": True, "calls": True, "timeout": "3s"}}},
        "bolts": {
            "find": {"inputs": [{"from": "ask", "grouping": "fields", "fields": ["line"]}], "lookup": lookup},
            "answer": {"inputs": [{"from": "find", "grouping": "shuffle"}], "reply": {}},
        },
    }
    gale.start(spec, "--workers=3")
    wait_until_listening(port)
    with ThreadPoolExecutor(8) as pool:
        timed_out_call = pool.submit(send_request, port, "none")
        responses = list(pool.map(lambda n: send_request(port, str(n)), range(200)))
    assert responses == [(200, {"line": str(n), "square": str(n * n)}) for n in range(200)]
    assert timed_out_call.result()[0] == 504
