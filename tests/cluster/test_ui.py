"""The web UI in a browser, against the cluster."""

import contextlib
import subprocess

import pytest
from playwright.sync_api import expect

from harness import GALE, TARGET, build_low_rate_spec, wait_until
from harness.browser import open_page, take_savepoint, wait_for_ui_url
from harness.cluster import run_command

SLOW_BOLT_SOURCE = """
import time, pystorm
class Slow(pystorm.Bolt):
    def process(self, tup):
        time.sleep(0.01)
        self.emit([tup.values.seq])
Slow().run()
"""


@contextlib.contextmanager
def open_ui(directory, *arguments):
    with (
        (directory / "ui.log").open("w") as log,
        subprocess.Popen([GALE, "ui", *arguments], stderr=log) as server,
    ):
        try:
            with open_page(wait_for_ui_url((directory / "ui.log").read_text)) as page:
                yield page
        finally:
            server.terminate()


def test_slow_bolt_is_diagnosed_rebalanced_deactivated_and_killed(
    namespace, pystorm_workers, set_slots, tmp_path
):
    set_slots(4, 4, 4, 2, 2)
    with open_ui(tmp_path) as page:
        expect(page.get_by_text("No topologies yet")).to_be_visible()
        enrich = {"command": ["python3", "-c", SLOW_BOLT_SOURCE], "outputs": {"default": ["seq"]}}
        bolts = {
            "enrich": {
                "replicas": 1,
                "inputs": [{"from": "numbers", "grouping": "shuffle"}],
                "shell": enrich,
            },
            "count": {"inputs": [{"from": "enrich"}], "aggregate": {"compute": {"total": "count()"}}},
            "drop": {"inputs": [{"from": "count"}], "discard": {}},
        }
        job = namespace.apply_topology(
            {
                "workers": pystorm_workers | {"replicas": 2},
                "spouts": {"numbers": {"generate": {"rate": 150}}},
                "bolts": bolts,
            }
        )
        expect(page.get_by_text("Held back by enrich")).to_be_visible()
        expect(page.get_by_text("1 of 4 slots")).to_have_count(2)
        page.screenshot(path=TARGET / "screenshots/cluster.png")
        page.get_by_role("table").get_by_role("link", name="job").click()
        graph = page.get_by_role("region", name="Graph")
        expect(graph.locator(".bottleneck")).to_have_attribute("href", f"#/{namespace.name}/job/enrich")
        expect(page.get_by_text("It waits for its program")).to_be_visible()

        page.get_by_role("button", name="Rebalance").click()
        page.get_by_label("Replicas of enrich").fill("5")
        page.get_by_label("Workers", exact=True).and_(page.locator("input")).fill("3")
        page.keyboard.press("Enter")
        expect(graph.get_by_role("link", name="enrich, shell, 5 replicas")).to_be_visible()
        spec = namespace.get_json("topology", "job")["spec"]
        assert (spec["workers"]["replicas"], spec["bolts"]["enrich"]["replicas"]) == (3, 5)
        assert "replicas" not in spec["bolts"]["count"]
        expect(page.get_by_text("Keeping up")).to_be_visible()
        expect(graph.locator(".bottleneck")).to_have_count(0)
        expect(page.get_by_role("region", name="Events")).to_contain_text("Rebalancing")

        graph.get_by_role("link", name="enrich").click()
        expect(page.get_by_role("region", name="Tasks").get_by_role("row")).to_have_count(1 + 5)
        expect(page.get_by_role("region", name="Live tuples")).to_contain_text('{"seq":')
        for action, phase in [("Deactivate", "Suspended"), ("Activate", "Running")]:
            page.get_by_role("button", name=action, exact=True).click()
            page.get_by_role("dialog").get_by_role("button", name=action).click()
            job.wait_for_phase(phase)
        page.get_by_role("button", name="Kill").click()
        page.get_by_label("Type its name").fill("job")
        page.keyboard.press("Enter")
        wait_until("the topology to be deleted", lambda: not namespace.get_json("topologies")["items"])
        expect(page.get_by_text("No topologies yet")).to_be_visible()


@pytest.mark.concurrent
def test_viewer_sees_only_what_rbac_allows_and_cannot_make_changes(namespace, tmp_path):
    namespace.apply_topology(build_low_rate_spec()).wait_until_ready(1)
    run_command(
        "kubectl",
        "-n",
        namespace.name,
        "create",
        "rolebinding",
        "viewer",
        "--clusterrole=view",
        "--user=viewer",
    )
    with open_ui(tmp_path, "--as=viewer", "-n", namespace.name) as page:
        expect(page.get_by_text("Slots are not shown")).to_contain_text("forbidden")
        page.get_by_role("table").get_by_role("link", name="job").click()
        expect(page.get_by_text("pods/portforward")).to_be_visible()
        expect(page.get_by_role("link", name="numbers, generate")).to_be_visible()
        page.get_by_role("button", name="Deactivate").click()
        page.get_by_role("dialog").get_by_role("button", name="Deactivate").click()
        expect(page.get_by_role("alert")).to_contain_text('User "viewer" cannot patch')
        page.keyboard.press("Escape")
        expect(take_savepoint(page, tmp_path / "savepoint")).to_contain_text("pods/exec")


@pytest.mark.concurrent
def test_savepoint_is_copied_from_the_cluster_to_a_directory(namespace, tmp_path):
    job = namespace.apply_topology(build_low_rate_spec())
    wait_until("a checkpoint", lambda: job.wait_until_ready(1).get("lastCheckpoint"))
    with open_ui(tmp_path, "-n", namespace.name) as page:
        page.get_by_role("table").get_by_role("link", name="job").click()
        expect(take_savepoint(page, tmp_path / "savepoint")).to_contain_text("Saved")
    assert "numbers" in run_command(GALE, "state", "list", "--state", tmp_path / "savepoint")
