import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import wait_until
from harness.exactly_once import ExactlyOnceWorkload


def test_state_on_s3_survives_kills_rescales_and_an_outage_and_is_cleaned_up(gale, redis, minio):
    with ExactlyOnceWorkload(redis) as workload:
        for worker_count in 2, 3, 1:
            process = gale.start(
                workload.build_spec(), "--workers", str(worker_count), "--state", "s3://state/job"
            )
            workload.wait_for_catch_up()
            if worker_count > 1:
                gale.kill(process)
        minio.kill()
        gale.wait_for_log("store: ")
        minio.start()
        workload.assert_exactly_once()
    # Three manifests, and at most a few layers for each task of the one component with keyed state.
    wait_until("obsolete files to be deleted", lambda: 3 <= len(minio.list_objects()) <= 25)


def test_wrong_bucket_or_secret_key_fails_with_the_cause(gale, minio):
    spec = {"spouts": {"numbers": {"generate": {"count": 1}}}}
    assert gale.run_to_completion(spec, "--state", "s3://other/job") == 1
    assert "NoSuchBucket" in gale.read_log()
    gale.environment["AWS_SECRET_ACCESS_KEY"] = "hunter2"
    assert gale.run_to_completion(spec, "--state", "s3://state/job") == 1
    assert "SignatureDoesNotMatch" in gale.read_log() and "hunter2" not in gale.read_log()


class UnconditionalWriteHandler(BaseHTTPRequestHandler):
    """Mocks an empty bucket that accepts every write, ignoring `If-None-Match`."""

    def send_success(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("ETag", '"0"')
        self.end_headers()
        self.wfile.write(b"<ListBucketResult/>")

    do_GET = do_PUT = send_success


def test_server_that_ignores_conditional_writes_is_rejected(gale):
    with ThreadingHTTPServer(("127.0.0.1", 0), UnconditionalWriteHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        gale.environment |= {
            "AWS_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "gale",
            "AWS_SECRET_ACCESS_KEY": "secret",
        }
        gale.start({"spouts": {"numbers": {"generate": {"count": 1}}}}, "--state", "s3://state/job")
        gale.wait_for_log("the server ignores `If-None-Match`")
        server.shutdown()
