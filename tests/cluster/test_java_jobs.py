"""The jar of examples/storm-jobs, submitted with `gale jar` to pods whose image has only a JRE."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import GALE, RUNS_ALL_TESTS, TARGET, wait_until
from harness.access_log import AccessLog
from harness.cluster import HUB_IP, Topology, load_image, run_command, signal_container
from harness.hbase import run_hbase
from harness.java import build_example_jar, download_flux_jar, install_storm_home
from harness.kafka import Kafka
from harness.servers import Redis
from harness.storm_jobs import HotWordsWorkload, build_page_views_arguments

IMAGE = "localhost/jre:1"
JRE_MODULES = "java.se,jdk.management,jdk.unsupported,jdk.net,jdk.crypto.ec,jdk.zipfs"


def load_jre_image(home):
    """Packs a JRE, which has no compiler, into an image at the path `home`."""
    run_command(
        "jlink", "--add-modules", JRE_MODULES, "--no-header-files", "--no-man-pages", "--output", home
    )
    # The image gets the system libraries that these files link to.
    binaries = [home / "bin/java", home / "lib/server/libjvm.so", *home.glob("lib/lib[nz]i[op].so")]
    load_image(IMAGE, *binaries, f"--with={home}")


@pytest.mark.skipif(not RUNS_ALL_TESTS, reason="it takes minutes; tests/run --all includes it")
def test_reference_jobs_lose_nothing_through_a_killed_worker_and_a_rebalance(namespace, tmp_path):
    environment = os.environ | {
        "STORM_HOME": str(install_storm_home()),
        "GALE_ARTIFACTS": str(TARGET / "java/artifacts"),
    }
    jar, java_home = build_example_jar(), tmp_path / "jre"
    load_jre_image(java_home)

    def run_gale(command, *arguments, **options):
        command = [GALE, command, "--namespace", namespace.name, *arguments]
        return subprocess.run(command, env=environment, check=True, timeout=400, **options)

    with (
        Redis(tmp_path / "redis", host=HUB_IP) as redis,
        Kafka(tmp_path / "kafka", HUB_IP) as kafka,
        run_hbase(tmp_path / "hbase", HUB_IP) as hbase,
        ThreadPoolExecutor() as executor,
    ):
        posts, access_log, table = HotWordsWorkload(redis), AccessLog(kafka), hbase.create_table("stats")
        options = [f"--set=workers.image={IMAGE}", f"--set=java.command={java_home}/bin/java", jar]
        submission = executor.submit(run_gale, "jar", *options, *posts.arguments)
        page_views_arguments = build_page_views_arguments(access_log, hbase, table)
        manifest = run_gale(
            "jar", "--dry-run", *options, *page_views_arguments, stdout=subprocess.PIPE
        ).stdout
        namespace.run_kubectl("apply", "-f", "-", stdin=manifest.decode())
        run_gale("upload", "page_views")
        submission.result()
        names = sorted(item["metadata"]["name"] for item in namespace.get_json("topologies")["items"])
        hot_words, page_views = (Topology(namespace, name) for name in names)

        def produce_records():
            posts.produce_posts(10)
            access_log.produce_minutes(5)

        produce_records()
        assert posts.read_final_ranking() == posts.compute_ranking()
        wait_until("the first counts", lambda: hbase.read_cells(table) == access_log.count_all_windows())

        produce_records()
        for job in hot_words, page_views:
            signal_container(job.list_pods()[0], "SIGKILL")
        produce_records()
        # The third workers are new pods, which get the jars from the store.
        hot_words.patch_spec({"workers": {"replicas": 3}, "bolts": {"count": {"replicas": 4}}})
        run_gale("rebalance", "page_views", "--num-workers=3", "-e", "compute=4")
        produce_records()
        hot_words.wait_until_ready(3)
        # Other libraries replace the pods. The update keeps the image, the Java command and the state.
        run_gale("jar", f"--jars={download_flux_jar()}", jar, *posts.arguments)
        produce_records()

        # A replayed post counts again, as on Storm. A replayed visit has the same id, and counts once.
        counts = {row["keyword"]: row["count"] for row in posts.read_final_ranking()}
        assert all(counts[keyword] >= count for keyword, count in posts.counts.items()), counts
        wait_until("the exact table", lambda: hbase.read_cells(table) == access_log.count_all_windows())
