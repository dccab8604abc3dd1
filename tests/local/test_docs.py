"""Checks the manifests, commands and links in the documentation."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import GALE, REPOSITORY, Json, build_topology

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def extract_code_blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_tutorial_commands_print_the_documented_output(tmp_path):
    page = REPOSITORY / "docs/tutorial.md"
    environment = os.environ | {"PATH": f"{Path(GALE).parent}:{os.environ['PATH']}"}
    for block in extract_code_blocks(page, "sh")[:2]:
        subprocess.run(["sh", "-ec", block], cwd=tmp_path, check=True)
    steps = "".join(extract_code_blocks(page, "console")).split("$ ")[1:]
    assert len(steps) == 4
    for command, *expected_lines in map(str.splitlines, steps):
        result = subprocess.run(
            ["sh", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert all(line in result.stdout + result.stderr for line in expected_lines), result


def test_cargo_run_defaults_to_the_gale_binary():
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command, cwd=REPOSITORY))["packages"]
    assert [package["default_run"] for package in packages if package["default_run"]] == ["gale"]


def convert_to_spec(fragment):
    """Returns a spec for a YAML fragment: a Topology, part of a spec, components, or component keys."""
    if "spec" in fragment:
        return fragment["spec"]
    if fragment.keys() <= {"workers", "state", "scheduling", "spouts", "bolts", "config", "deadLetters"}:
        return fragment
    if fragment.keys() & {"decode", "eventTime"}:
        return {"spouts": {"shown": {"generate": {"records": ["{}"]}} | fragment}}
    if fragment.keys() & {"aggregate", "shell", "map", "filter"}:
        return {"bolts": {"shown": {"inputs": [{"from": "earlier"}]} | fragment}}
    spec: dict[str, Json] = {"spouts": {}, "bolts": {}}
    for name, component in fragment.items():
        spec["bolts" if "inputs" in component else "spouts"][name] = component
    return spec


@for_each_page
def test_documented_manifests_are_valid_except_for_omitted_inputs(page):
    for fragment in map(yaml.safe_load, extract_code_blocks(page, "yaml")):
        if fragment.get("kind", "Topology") != "Topology" or any("." in key for key in fragment):
            continue
        spec = convert_to_spec(fragment)
        spec["spouts"] = spec.get("spouts") or {"any": {"generate": {}}}
        result = subprocess.run(
            [GALE, "check", "-"],
            input=json.dumps(build_topology("shown", spec)),
            capture_output=True,
            text=True,
        )
        allowed_pattern = "is valid" if "spec" in fragment else "is valid|from: unknown component"
        assert all(re.search(allowed_pattern, line) for line in result.stderr.splitlines()), fragment


@for_each_page
def test_documented_commands_and_flags_exist(page):
    block_commands = re.findall(
        r"^(?:\$ )?gale ([^|>#\n]+)", "".join(extract_code_blocks(page, "sh|console")), re.MULTILINE
    )
    for arguments in map(shlex.split, block_commands + re.findall(r"`gale ([a-z][^`]*)`", page.read_text())):
        subcommand = arguments[:2] if arguments[0] in ("import", "state") else arguments[:1]
        usage = subprocess.run(
            [GALE, *subcommand, "--help"], capture_output=True, text=True, check=True
        ).stdout
        assert all(re.search(rf"{flag}\b", usage) for flag in arguments if re.match("--?[a-z]", flag)), (
            arguments
        )


@for_each_page
def test_documented_links_and_paths_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
    for path in re.findall(r"(?<![\w/])(?:manifests/[\w-]+\.yaml|scripts/[\w-]+)", page.read_text()):
        assert (REPOSITORY / path).exists()
