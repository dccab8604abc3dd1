"""Behaviour that is specific to the `http` sink."""

import json
import random
import time

from harness import build_bolt, wait_until
from harness.endpoint import ACCEPTED, Endpoint
from harness.servers import create_certificate


def build_spec(count, **settings):
    return {
        "state": {"interval": "50ms"},
        "spouts": {"numbers": {"replicas": 1, "generate": {"count": count}}},
        "bolts": {
            "rows": build_bolt("numbers", replicas=1, map={"set": {"user": "seq % 10"}}),
            "post": build_bolt("rows", replicas=1, http=settings),
        },
    }


def test_concurrent_requests_keep_the_order_of_each_key_through_failures(gale, endpoint):
    rng, in_flight, concurrencies = random.Random(1), [], []

    def respond(request):
        in_flight.append(request)
        concurrencies.append(len(in_flight))
        time.sleep(rng.uniform(0, 0.005))
        in_flight.remove(request)
        return (503, {}, "") if rng.random() < 0.05 else ACCEPTED

    endpoint.respond = respond
    assert gale.run_to_completion(build_spec(200, url=endpoint.url, key=["user"], concurrency=4)) == 0
    rows = [json.loads(body) for body in endpoint.list_bodies()]
    for user in range(10):
        assert [row["seq"] for row in rows if row["user"] == user] == list(range(user, 200, 10))
    assert 1 < max(concurrencies) <= 4


def test_errors_of_the_endpoint_are_retried_with_one_key_and_not_before_retry_after(gale, endpoint):
    # The 409 follows attempts whose outcome is unknown, so it means that one is still in progress.
    responses = [(404, {}, ""), (429, {"Retry-After": "1"}, ""), (409, {}, ""), ACCEPTED]
    endpoint.respond = lambda _: responses.pop(0)
    assert gale.run_to_completion(build_spec(1, url=endpoint.url, body="'text ' + string(seq)")) == 0
    assert [request.body for request in endpoint.requests] == [b"text 0"] * 4
    assert len({request.headers["idempotency-key"] for request in endpoint.requests}) == 1
    assert endpoint.requests[2].time - endpoint.requests[1].time >= 1


def test_a_later_run_repeats_a_request_with_its_key_whatever_its_settings(gale, endpoint):
    endpoint.respond = lambda _: (401, {}, "")
    process = gale.start(build_spec(20, url=endpoint.url, batchSize=7))
    first = wait_until("a request", lambda: endpoint.requests)[0]
    gale.kill(process)
    endpoint.respond = lambda _: ACCEPTED
    assert gale.run_to_completion(build_spec(20, url=endpoint.url, batchSize=3, concurrency=1)) == 0
    assert endpoint.applied[first.headers["idempotency-key"]] == first.body
    assert sorted(row["seq"] for body in endpoint.list_bodies() for row in json.loads(body)) == [*range(20)]


def test_secrets_reach_only_the_endpoint(gale, endpoint):
    gale.environment |= {"TOKEN": "hunter2\n", "HOOK": "hunter3"}
    certificate, key = create_certificate(gale.directory)
    with Endpoint((certificate, key)) as secure:
        responses = [(307, {"Location": endpoint.url}, ""), (400, {}, "hunter2 may not post this to hunter3")]
        secure.respond = lambda _: responses.pop(0)
        headers = {"X-Api-Key": "$(TOKEN)", "Content-Type": "text/plain"}
        spec = build_spec(1, url=f"{secure.url}/$(HOOK)", headers=headers, caFile=str(certificate))
        assert gale.run_to_completion(spec) == 3
    request = secure.requests[0]
    assert (request.path, request.headers["x-api-key"]) == ("/hunter3", "hunter2")
    assert request.headers["content-type"] == "text/plain" and not endpoint.requests
    [dead_letter] = gale.read_dead_letters()
    assert dead_letter["reason"].endswith("400 Bad Request: [redacted] may not post this to [redacted]")
    assert "redirects are not followed" in gale.read_log() and "hunter" not in gale.read_log()
