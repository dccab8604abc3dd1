"""The pages of the web UI: what they show, and how they react to changes."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from playwright.sync_api import expect

from harness import TARGET, build_bolt, build_file_sink, build_log_spec, wait_until
from harness.browser import open_page, take_savepoint, wait_for_ui_url

NUMBERS = {"numbers": {"generate": {"rate": 50}}}
FAULTY_COMPONENTS = """
import os, gale
class Check(gale.Bolt):
    def process(self, tup, out):
        assert tup.id < 4 and os.path.exists("fixed")
        out.emit(tup.id)
class Offline(gale.Spout):
    def read(self, split, out):
        raise OSError("no route")
"""


@contextlib.contextmanager
def open_topology(gale, component=""):
    with open_page(wait_for_ui_url(gale.read_log)) as page:
        page.get_by_role("table").get_by_role("link", name="job").click()
        if component:
            page.get_by_role("table").get_by_role("link", name=component, exact=True).click()
        yield page


def get_region(page, name):
    return page.get_by_role("region", name=name)


def confirm_action(page, action):
    page.get_by_role("button", name=action).click()
    if action == "Kill":
        page.get_by_label("Type its name").fill("job")
    page.get_by_role("dialog").get_by_role("button", name=action).click()


def test_every_tuple_of_a_slow_stream_stays_on_screen_as_exact_text(gale):
    log = gale.directory / "input"
    log.touch()
    spouts = {"lines": {"file": {"path": "input", "follow": True}}}
    bolts = {"show": build_bolt("lines", map={"set": {"raw": "b'a'"}})}
    gale.start({"spouts": spouts, "bolts": bolts}, "--ui")
    with open_topology(gale, "show") as page, log.open("a", buffering=1) as writer:
        tuples = get_region(page, "Live tuples")
        expect(tuples).to_contain_text("No tuple has passed")
        for line in [*range(8), "two  spaces", "a\u202eb", "x" * 5000]:
            print(line, file=writer)
            time.sleep(0.2)
        expect(tuples.get_by_role("listitem")).to_have_count(11)
        texts = tuples.locator("code").all_inner_texts()
        assert texts[1:3] == [r'{"line":"a\u202eb","raw":"YQ=="}', '{"line":"two  spaces","raw":"YQ=="}']
        assert len(texts[0]) < 300 and texts[0].endswith('"raw":"YQ=="}')
        expect(tuples.get_by_text("raw: bytes as base64")).to_have_count(11)
        page.screenshot(path=TARGET / "screenshots/tuples.png")
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        tuples.get_by_role("button", name="Copy").first.click()
        assert json.loads(page.evaluate("navigator.clipboard.readText()"))["line"] == "x" * 5000
        tuples.get_by_role("button", name="more").click()
        expect(tuples).to_contain_text("x" * 5000)


def test_dead_letters_are_found_counted_and_paged_by_component(gale):
    bolts = {
        "rare": build_bolt("numbers", map={"set": {"x": "1 / (seq == 0 ? 0 : 1)"}}),
        "common": build_bolt("numbers", map={"set": {"x": "1 / (seq < 45 ? 0 : 1)"}}),
        "endless": build_bolt("numbers", map={"set": {"x": "1 / (seq - seq)"}}),
        "rejects": {"inputs": [{"from": "endless", "stream": "errors"}], "discard": {}},
    }
    spec = {"spouts": {"numbers": {"generate": {"rate": 20}}}, "bolts": bolts, "state": {"interval": "50ms"}}
    gale.start(spec, "--ui")
    with open_topology(gale, "common") as page:
        letters = get_region(page, "Dead letters")
        expect(letters).to_contain_text("1 to 20 of 45")
        letters.get_by_role("button", name="Older").click()
        letters.get_by_role("button", name="Older").click()
        expect(letters).to_contain_text("41 to 45 of 45")
        page.evaluate("location.hash = '#/local/job/rare'")
        expect(letters).to_contain_text("1 to 1 of 1")
        confirm_action(page, "Replay")
        expect(letters).to_contain_text("46 dead letters retried; 0 not replayable; 46 failed again or new")
        page.evaluate("location.hash = '#/local/job/rejects'")
        expect(get_region(page, "Live tuples")).to_contain_text('"component":"endless"')


def test_replay_counts_python_tracebacks_and_savepoints_are_shown(gale):
    (gale.directory / "faulty.py").write_text(FAULTY_COMPONENTS)
    python = {"interpreter": sys.executable, "outputs": {"default": ["id"]}}
    spec = build_log_spec(
        ["id"],
        check=build_bolt("read", replicas=1, python=python | {"class": "faulty:Check"}),
        # The dead letters of an updating stream cannot be replayed.
        count=build_bolt("read", aggregate={"by": ["id"], "compute": {"count": "count()"}}),
        divide=build_bolt("count", map={"set": {"x": "1 / (id < 6 ? 0 : 1)"}}),
        out=build_file_sink("check"),
    )
    spec["spouts"]["offline"] = {"replicas": 1, "python": python | {"class": "faulty:Offline"}}
    gale.append_records({"id": n} for n in range(9))
    gale.start(spec, "--ui")
    with open_topology(gale, "check") as page:
        alert = page.get_by_role("alert")
        alert.locator("summary", has_text="offline: OSError: no route").click()
        expect(alert.get_by_text('raise OSError("no route")')).to_be_visible()
        letters = get_region(page, "Dead letters")
        expect(letters).to_contain_text("1 to 9 of 9")
        letters.locator("summary").first.click()
        expect(letters.get_by_text('faulty.py", line').first).to_be_visible()
        (gale.directory / "fixed").touch()
        confirm_action(page, "Replay")
        expect(letters).to_contain_text("9 dead letters retried; 6 not replayable; 5 failed again or new")
        page.screenshot(path=TARGET / "screenshots/errors.png")
        wait_until("the replayed rows", lambda: len(gale.read_published_rows()) == 4)

        page.evaluate("location.hash = '#/local/job'")
        for expected in "Saved", "choose an empty one":
            expect(take_savepoint(page, "my backup")).to_contain_text(expected)
    assert "in/log: byte" in gale.run_command("state", "list", "--state=my backup").stdout


def test_components_are_linked_and_distinguishable_and_back_restores_the_scroll_position(gale):
    names = [f"enrich-customer-{index}" for index in range(30)]
    bolts = {name: build_bolt("numbers", filter={"where": "seq > 0"}) for name in names}
    bolts["union"] = {"replicas": 1, "inputs": [{"from": name} for name in names[:2]], "discard": {}}
    gale.start({"spouts": NUMBERS, "bolts": bolts}, "--ui")
    with open_topology(gale) as page:
        graph = get_region(page, "Graph")
        expect(graph.get_by_role("link", name="union, discard, 1 replica,")).to_have_count(1)
        assert set(names) < set(graph.locator(".name").all_text_contents())
        link = get_region(page, "Components").get_by_role("link", name="union")
        link.scroll_into_view_if_needed()
        position = page.evaluate("scrollY")
        assert position > 0
        link.click()
        connections = get_region(page, "Connections").get_by_role("link")
        expect(connections).to_have_text(names[:2])
        expect(page.get_by_role("heading", level=1)).to_have_text("job")
        page.go_back()
        page.wait_for_function("position => Math.abs(scrollY - position) < 2", arg=position)


def test_events_give_causes_and_a_killed_run_is_shown_as_stopped(gale):
    bolts = {"drop": build_bolt("numbers", discard={})}
    process = gale.start({"spouts": NUMBERS, "bolts": bolts}, "--ui", "--workers=2")
    with open_topology(gale) as page:
        events = get_region(page, "Events")
        expect(events).to_contain_text("all tasks are running")
        children = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children")]
        os.kill(int("".join(children).split()[0]), signal.SIGKILL)
        expect(events).to_contain_text("has exited (signal: 9")
        page.get_by_role("button", name="Rebalance").click()
        expect(page.get_by_role("dialog")).to_contain_text("This lasts until the run stops")
        page.keyboard.press("Escape")

        # Another window deactivates the topology and activates it again.
        page.get_by_role("button", name="Deactivate").click()
        for action, label in ("deactivate", "Activate"), ("activate", "Deactivate"):
            headers = {"Authorization": "Bearer " + page.evaluate("localStorage.token")}
            page.request.post(f"{page.url.split('#')[0]}api/local/job/do/{action}", headers=headers)
            expect(page.locator(".actions > button").nth(1)).to_have_text(label)
            expect(page.get_by_role("dialog")).to_have_count(0)
        expect(events).to_contain_text("a user paused the spouts")

        process.send_signal(signal.SIGSTOP)
        expect(page.get_by_role("alert").first).to_contain_text("stale", timeout=20_000)
        process.send_signal(signal.SIGCONT)
        confirm_action(page, "Kill")
        expect(page.get_by_role("heading", level=1)).to_have_text("Stopped")
    assert process.wait(timeout=60) == 0


def test_unknown_values_gaps_and_decisions_are_shown_and_a_completed_run_offers_only_kill(gale):
    bolts = {
        f"step-{n}": build_bolt(f"step-{n - 1}" if n else "numbers", filter={"where": "seq > 0"})
        for n in range(6)
    }
    gale.start({"spouts": {"numbers": {"generate": {"count": 10}}}, "bolts": bolts}, "--ui")
    gale.wait_for_log("the input has ended")

    def replace_measurements(route):
        response = route.fetch().json()
        response["view"] |= {"measured": False, "status": response["view"]["status"] | {"deadLetters": None}}
        decision = {"time": "1970-01-01T00:00:03Z", "message": "adds a worker"}
        times = [1, 2, 3, 4, 100, 101]
        response["history"] = [{"time": t, "throughput": 9, "lags": {}, "decision": decision} for t in times]
        route.fulfill(json=response)

    with open_topology(gale) as page:
        page.route("**/api/local/job", replace_measurements)
        page.set_viewport_size({"width": 1280, "height": 900})
        expect(page.locator(".actions > button")).to_have_text(["Kill"])
        chart = get_region(page, "Throughput")
        expect(chart.get_by_title("Autoscaler: adds a worker")).to_have_count(1)
        # The middle of the chart, which lies in the gap, has only the faint lines of the grid.
        assert not chart.locator("canvas").evaluate(
            "c => c.getContext('2d').getImageData(c.width / 2, 0, 1, c.height - 40).data"
            ".some((value, index) => index % 4 === 3 && value > 128)"
        )
        expect(get_region(page, "Graph").get_by_role("link", name="step-5")).to_be_in_viewport(ratio=1)
        get_region(page, "Components").get_by_role("link", name="step-5").click()
        expect(get_region(page, "Dead letters")).to_contain_text("Not known yet")
        expect(get_region(page, "Tasks")).not_to_contain_text("0%")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.unroute_all(behavior="ignoreErrors")
