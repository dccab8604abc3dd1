import json
import random
import signal
import time

from harness import REPOSITORY, build_file_sink, servers, wait_until
from harness.exactly_once import ExactlyOnceWorkload
from harness.servers import Redis, find_free_port


def build_redis_sink_spec(url, count=3, rate=None, **sinks):
    bolts = {
        name: {"inputs": [{"from": "numbers"}], "redis": {"url": url, **sink}} for name, sink in sinks.items()
    }
    spout = {"replicas": 1, "generate": {"count": count, "rate": rate}}
    return {"state": {"interval": "50ms"}, "spouts": {"numbers": spout}, "bolts": bolts}


def test_list_input_is_exactly_once_through_50_random_kills(gale, redis):
    rng = random.Random(1)
    with ExactlyOnceWorkload(redis) as workload:
        for kill_count in range(51):
            spec = workload.build_spec()
            spec["state"]["interval"] = "30ms"
            for component in [*spec["spouts"].values(), *spec["bolts"].values()]:
                component["replicas"] = rng.randint(1, 4)
            process = gale.start(spec, "--workers", str(rng.randint(1, 3)))
            if kill_count % 10 == 0:
                workload.wait_for_catch_up()
            if kill_count < 50:
                time.sleep(rng.uniform(0, 0.4))
                gale.kill(process)
        workload.assert_exactly_once()


def test_each_command_writes_the_documented_value(gale, redis):
    client, channel = redis.client, redis.client.pubsub(ignore_subscribe_messages=True)
    channel.subscribe("news")
    spec = build_redis_sink_spec(
        redis.url,
        a={"command": "set", "key": "'set:' + string(seq)", "ttl": "1h"},
        b={
            "command": "hset",
            "key": "'hash'",
            "fields": {"a b": "'\") --\\r\\n' + string(seq)", "half": "seq / 2.0"},
        },
        c={"command": "incrby", "key": "'sum'", "value": "seq + 10"},
        d={"command": "zadd", "key": "'ranked'", "score": "-seq", "value": "seq"},
        e={"command": "lpush", "key": "'left'", "value": "seq"},
        f={"command": "rpush", "key": "'right'", "value": "timestamp(seq)"},
        g={"command": "xadd", "key": "'stream'"},
        h={"command": "publish", "key": "'news'", "value": "seq", "delivery": "immediate"},
    )
    for bolt in spec["bolts"].values():
        bolt["replicas"] = 1
    assert gale.run_to_completion(spec) == 0
    assert client.get("set:2") == '{"seq":2}' and 3000 < client.ttl("set:2") <= 3600
    assert client.hgetall("hash") == {"a b": '") --\r\n2', "half": "1.0"}
    assert client.get("sum") == "33"
    assert client.zrange("ranked", 0, -1) == client.lrange("left", 0, -1) == ["2", "1", "0"]
    assert client.lindex("right", -1) == "1970-01-01T00:00:02Z"
    assert [fields for _, fields in client.xrange("stream")] == [{"seq": "0"}, {"seq": "1"}, {"seq": "2"}]
    assert [wait_until("a message", channel.get_message)["data"] for _ in range(3)] == ["0", "1", "2"]


def test_permanent_error_creates_a_dead_letter_but_an_outage_does_not(gale, redis):
    redis.client.set("list:7", "not a list")
    spec = build_redis_sink_spec(
        redis.url, 300, 100, push={"command": "rpush", "key": "'list:' + string(seq)", "value": "seq"}
    )
    process = gale.start(spec)
    wait_until("output", lambda: redis.client.exists("list:20"))
    redis.kill()
    gale.wait_for_log("Connection refused")
    redis.start()
    assert process.wait(timeout=60) == 3
    assert [
        seq for seq in range(300) if seq == 7 or redis.client.lrange(f"list:{seq}", 0, -1) != [str(seq)]
    ] == [7]
    [dead_letter] = gale.read_dead_letters()
    assert dead_letter["tuple"] == "RPUSH list:7 7" and "WRONGTYPE" in dead_letter["reason"]


def test_redis_out_of_memory_delays_output_and_loses_no_records(gale, redis):
    with ExactlyOnceWorkload(redis) as workload:
        wait_until("a backlog", lambda: workload.produced_count > 1000)
    redis.client.config_set("maxmemory", 1)
    gale.start(workload.build_spec())
    gale.wait_for_log("OOM")
    assert redis.client.llen("journal") == 0
    redis.client.config_set("maxmemory", 0)
    workload.assert_exactly_once()


def test_command_denied_by_acl_is_an_outage_and_not_a_bad_tuple(gale, redis):
    redis.client.execute_command("ACL", "SETUSER", "default", "resetkeys", "~gale:*", "~n:0", "~n:2")
    process = gale.start(
        build_redis_sink_spec(redis.url, add={"command": "incrby", "key": "'n:' + string(seq)", "value": "1"})
    )
    gale.wait_for_log("retrying")
    redis.client.execute_command("ACL", "SETUSER", "default", "allkeys")
    assert process.wait(timeout=60) == 0
    assert redis.client.mget("n:0", "n:1", "n:2") == ["1", "1", "1"]


def test_spout_without_permission_to_write_its_journal_consumes_nothing(gale, redis):
    redis.client.lpush("in", "a", "b", "c")
    redis.client.execute_command("ACL", "SETUSER", "default", "-rpush")
    spouts = {"read": {"redis": {"url": redis.url, "list": "in"}}}
    gale.start({"spouts": spouts, "bolts": {"out": build_file_sink("read")}})
    gale.wait_for_log("may not run RPUSH")
    assert redis.client.llen("in") == 3


def test_frozen_run_is_fenced_after_it_is_replaced(gale, redis):
    # A file URL takes no lock, so a second run can open the state, as a new pod would.
    state = ["--state", f"file://{gale.directory}/shared"]
    with ExactlyOnceWorkload(redis) as workload:
        zombie = gale.start(workload.build_spec(), *state)
        workload.wait_for_catch_up()
        zombie.send_signal(signal.SIGSTOP)
        # Topologies are ordered by the second in which they were created.
        time.sleep(1)
        gale.start(workload.build_spec(), *state)
        workload.wait_for_catch_up()
        zombie.send_signal(signal.SIGCONT)
        assert zombie.wait(timeout=60) == 1
        workload.assert_exactly_once()


def test_a_running_topology_can_continue_after_redis_has_lost_its_data(gale, redis):
    with ExactlyOnceWorkload(redis) as workload:
        names = "spouts.read", "bolts.journal", "bolts.totals", "bolts.unbuffered"
        gale.start(workload.build_spec(), *(f"--set={name}.onDataLoss=continue" for name in names))
        workload.wait_for_catch_up()
    workload.assert_exactly_once()
    redis.client.flushall()
    redis.client.lpush("in", '{"id": 7, "padding": "%s"}' % ("x" * 2**20), '{"id": 8}')
    wait_until("output", lambda: workload.read_id_counts("journal") == {7: 1, 8: 1})


def test_fresh_start_recovers_uncommitted_records(gale, redis):
    with ExactlyOnceWorkload(redis) as workload:
        process = gale.start(workload.build_spec() | {"state": {"interval": "1h"}})
        wait_until("records to be consumed", lambda: redis.client.llen("unbuffered"))
        gale.kill(process)
        gale.start(workload.build_spec(), "--fresh")
        workload.assert_exactly_once()


def test_example_runs_over_tls_and_never_logs_the_password(gale, tmp_path):
    (certificate, key), port = servers.create_certificate(tmp_path), find_free_port("127.0.0.1")
    tls = f"--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no"
    manifest = tmp_path / "job.yaml"
    manifest.write_text(
        (REPOSITORY / "manifests/hot-words-redis.yaml").read_text().replace("redis://", "rediss://")
    )

    with Redis(tmp_path / "redis", *tls.split()) as redis:
        redis.client.lpush("record", *(json.dumps({"keyword": word}) for word in ["热词", "rust", "热词"]))
        redis.client.config_set("requirepass", "p@ss/w:rd#%")
        gale.environment["REDIS_HOST"] = f"127.0.0.1:{port}"
        for password, ca_file, expected_message in [
            ("p@ss/w:rd#%", "/dev/null", "retrying"),
            ("hunter2", certificate, "WRONGPASS"),
        ]:
            gale.environment |= {"REDIS_PASSWORD": password, "SSL_CERT_FILE": str(ca_file)}
            process = gale.start_manifest(manifest)
            gale.wait_for_log(expected_message)
            assert password not in gale.read_log() and redis.client.llen("record") == 3
            gale.kill(process)
        gale.environment["REDIS_PASSWORD"] = "p@ss/w:rd#%"
        gale.start_manifest(manifest)
        expected = [{"keyword": "热词", "count": 2}, {"keyword": "rust", "count": 1}]
        wait_until("the ranking", lambda: json.loads(redis.client.get("hot-words") or "[]") == expected)
