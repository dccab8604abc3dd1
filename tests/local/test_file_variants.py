"""Variants of manifests and data files. Each gives the same result as the plain file, or a clear error."""

import codecs
import gzip
import json
import subprocess
import textwrap

import pytest

from harness import GALE, build_topology

MANIFEST = """\
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: job
spec:
  spouts:
    numbers:
      generate: {count: 3}
  bolts:
    show:
      inputs: [{from: label}]
      print: {}
    label:
      inputs: [{from: numbers}]
      replicas: 1
      map:
        set:
          word: |
            '热' + string(seq)
"""
EXPECTED_ROWS = [{"seq": seq, "word": f"热{seq}"} for seq in range(3)]

KUBECTL_MANIFEST = MANIFEST.replace(
    "  name: job\n",
    """\
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"gale.dev/v1alpha1","kind":"Topology"}
  creationTimestamp: "2017-08-22T05:27:30Z"
  finalizers:
  - gale.dev/state
  generation: 2
  name: job
  namespace: default
  resourceVersion: "812"
""",
).replace("spec:\n", "status:\n  conditions: []\n  phase: Running\nspec:\n")
KUBECTL_LIST = f"apiVersion: v1\nitems:\n- {textwrap.indent(KUBECTL_MANIFEST, '  ').lstrip()}kind: List\n"

ENCODERS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n", 1) + "\n \n").encode(),
    "utf-16le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
GZIP_ENCODERS = {
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "utf-16 in gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


def run_manifest(directory, manifest):
    """Runs `manifest`, and returns the exit code, the printed rows and the log."""
    (directory / "job.yaml").write_bytes(manifest if isinstance(manifest, bytes) else manifest.encode())
    result = subprocess.run([GALE, "run", "job.yaml"], cwd=directory, capture_output=True, timeout=60)
    return (
        result.returncode,
        [json.loads(line) for line in result.stdout.splitlines()],
        result.stderr.decode(),
    )


def get_printed_rows(outcome):
    exit_code, printed, log = outcome
    assert exit_code == 0, log
    return printed


def assert_rejected(outcome, exit_code, expected_message):
    assert outcome[0] == exit_code and expected_message in outcome[2], outcome


@pytest.mark.parametrize("encoding", ENCODERS)
def test_manifest_is_parsed_identically_in_every_encoding(tmp_path, encoding):
    assert get_printed_rows(run_manifest(tmp_path, ENCODERS[encoding](MANIFEST))) == EXPECTED_ROWS


EQUIVALENT_MANIFESTS = {
    "several documents": f"---\nkind: ConfigMap\ndata: {{on: x, n: y}}\n---\n{MANIFEST}---\n# The end\n",
    "kubectl get NAME": KUBECTL_MANIFEST,
    "kubectl get": KUBECTL_LIST,
    "anchors": MANIFEST.replace("spec:\n", "spec:\n  config: {a: &a {count: 3}, b: &b {<<: *a}}\n").replace(
        "{count: 3}\n", "{<<: *b}\n"
    ),
    "no for false": MANIFEST.replace("spec:\n", "spec:\n  suspended: no\n"),
    "numbers of YAML 1.1": MANIFEST.replace("count: 3", "count: 0_03"),
    "quoted names": MANIFEST.replace("from: numbers", "from: 'n'").replace("numbers:", '"n":'),
}


@pytest.mark.parametrize("variant", EQUIVALENT_MANIFESTS)
def test_equivalent_yaml_forms_are_parsed_identically(tmp_path, variant):
    assert get_printed_rows(run_manifest(tmp_path, EQUIVALENT_MANIFESTS[variant])) == EXPECTED_ROWS


INVALID_MANIFESTS = {
    "n as a key": (MANIFEST.replace("word:", "n:"), "line 18: YAML reads the key `n` as false; quote it"),
    "y as a value": (MANIFEST.replace("from: label", "from: y"), "quote it, since YAML reads y, yes and on"),
    "a duplicate key": (
        MANIFEST.replace("count: 3", "count: 3, count: 4"),
        "line 8: the key `count` is given twice",
    ),
    "a late merge": (MANIFEST.replace("count: 3", "count: 3, <<: {count: 4}"), "put it first"),
    "a tag": (MANIFEST.replace("print: {}", "filter:\n        where: ! true"), "line 13: YAML takes a `!`"),
    "two topologies": (f"{MANIFEST}---\n{MANIFEST}", "the manifest has 2 topologies"),
    "a typo in a list": (KUBECTL_LIST.replace("print:", "prnit:"), "job.yaml:26: spec.bolts.show.prnit"),
    "another encoding": (MANIFEST.encode("gbk"), "the file is not UTF-8"),
}


@pytest.mark.parametrize("variant", INVALID_MANIFESTS)
def test_ambiguous_or_invalid_manifest_is_rejected(tmp_path, variant):
    manifest, expected_message = INVALID_MANIFESTS[variant]
    assert_rejected(run_manifest(tmp_path, manifest), 2, expected_message)


RECORDS = [{"name": 'a, "b"]', "size": 1}, {"name": "热", "size": 20}]
JSON = {"format": "json", "fields": ["name", "size"]}
CSV = {"format": "csv", "fields": ["name", "size"], "types": {"size": "int"}}
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
CSV_TEXT = 'name,size,note\n"a, ""b""]",1,x\n热,20,\n'


def run_file_spout(directory, content, decode, bolts=None, **settings):
    (directory / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
    spout = {"replicas": 2, "file": {"path": "data"}, "decode": decode, **settings}
    bolts = bolts or {"show": {"inputs": [{"from": "read"}], "print": {}}}
    return run_manifest(
        directory, json.dumps(build_topology("job", {"spouts": {"read": spout}, "bolts": bolts}))
    )


@pytest.mark.parametrize("encoding", ENCODERS | GZIP_ENCODERS)
def test_data_is_decoded_identically_in_every_encoding(tmp_path, encoding):
    for text, decode in (JSON_LINES, JSON), (CSV_TEXT, CSV):
        assert (
            get_printed_rows(run_file_spout(tmp_path, (ENCODERS | GZIP_ENCODERS)[encoding](text), decode))
            == RECORDS
        )


LAYOUTS = {
    "semicolons": ('name;size;note\n"a, ""b""]";1;x\n热;20;\n', CSV),
    "tabs": ('name\tsize\tnote\n"a, ""b""]"\t1\tx\n热\t20\t\n', CSV),
    "spaces after separators": ('note, size, name\nx, 1, "a, ""b""]"\n, 20.0, 热\n', CSV),
    "a title": ("Sizes, by name\n,,\n" + CSV_TEXT, CSV),
    "padded and cased headers": (CSV_TEXT.replace("name,size", ' Name , "SIZE"'), CSV),
    "blank rows": (CSV_TEXT.replace("热", ",,\n \n热"), CSV),
    "quoted blank rows": (CSV_TEXT + '"","",""\n', CSV),
    "an unnamed last column": (CSV_TEXT.replace("note", "note,"), CSV),
    "an array": (json.dumps(RECORDS), JSON),
    "an array of lines": ("[\n" + ",\n".join(JSON_LINES.splitlines()) + "\n]\n", JSON),
    "an indented array in UTF-16": (ENCODERS["utf-16le"](json.dumps(RECORDS, indent=2)), JSON),
    "an array in gzip": (GZIP_ENCODERS["gzip"](json.dumps(RECORDS)), JSON),
    "indented objects": ("".join(json.dumps(record, indent=2) + "\n" for record in RECORDS), JSON),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_is_decoded_identically_in_every_layout(tmp_path, layout):
    assert get_printed_rows(run_file_spout(tmp_path, *LAYOUTS[layout])) == RECORDS


INVALID_INPUTS = {
    "a title and no such column": ("Sizes\nname,weight\na,1\n", CSV, 1, "`size` is among [name, weight]"),
    "a row with a missing cell": ("name,size,weight\na,70\n", CSV, 3, "the row has 2 columns, expected 3"),
    "a decimal comma": (
        "name;size\na;1,5\n",
        CSV | {"types": {"size": "double"}},
        3,
        "which is not a valid double",
    ),
    "a decimal comma in an optional column": (
        "name;size\na;1,5\n",
        CSV | {"types": {"size": "double"}, "optional": ["size"]},
        3,
        "which is not a valid double",
    ),
    "a title like a header": (
        "Size,\n,\nname,size\na,1\n",
        {"format": "csv", "fields": ["size"]},
        1,
        "byte 8",
    ),
    "stray quotes": ('size,name\n1,"a\n2,b\n3,5" disk\n', CSV, 3, "the record spans 3 lines"),
    "another encoding": (CSV_TEXT.encode("gbk"), CSV, 3, "not UTF-8"),
    "a truncated array": (json.dumps(RECORDS)[:-1], JSON, 1, "JSON is truncated"),
    "a log line first": ("[INFO] started\n" + JSON_LINES, JSON, 3, "at byte 0: not JSON"),
}


@pytest.mark.parametrize("variant", INVALID_INPUTS)
def test_ambiguous_or_invalid_data_is_rejected(tmp_path, variant):
    content, decode, exit_code, expected_message = INVALID_INPUTS[variant]
    assert_rejected(run_file_spout(tmp_path, content, decode), exit_code, expected_message)


def test_csv_value_may_equal_the_only_column_name_or_be_a_null_marker(tmp_path):
    words = get_printed_rows(
        run_file_spout(tmp_path, "word\nthe\nword\n", {"format": "csv", "fields": ["word"]})
    )
    assert words == [{"word": "the"}, {"word": "word"}]
    (nulls_directory := tmp_path / "gaps").mkdir()
    sizes = get_printed_rows(
        run_file_spout(nulls_directory, "name,size\na,\nb,-\nc,n/a\n", CSV | {"optional": ["size"]})
    )
    assert [row["size"] for row in sizes] == [None] * 3


def count_by_minute(directory, time_format, *times):
    count = {"window": {"length": "1m"}, "compute": {"count": "count()"}}
    bolts = {
        "count": {"inputs": [{"from": "read"}], "aggregate": count},
        "show": {"inputs": [{"from": "count"}], "print": {}},
    }
    content = "".join(json.dumps({"at": time}) + "\n" for time in times)
    time = {"field": "at", "format": time_format, "timeZone": "Asia/Shanghai"}
    return run_file_spout(directory, content, {"format": "json", "fields": ["at"]}, bolts, eventTime=time)


@pytest.mark.parametrize(
    ("time_format", "times"),
    [
        (None, ["2017-08-22T05:27:30.5Z", "2017-08-22 13:27", "2017-08-22T07:27:30+0200", "20170822T132730"]),
        (None, ["2017-08-22T07:27:30[Europe/Berlin]"]),
        ("unix", [1503379650, 1503379650.5, "1503379650"]),
        ("unixMillis", [1503379650000]),
        ("%m/%d/%Y %I:%M %p", ["08/22/2017 01:27 PM", "8/22/2017 1:27 pm"]),
        ("%d.%m.%y %H:%M", ["22.08.17 13:27"]),
        ("%F %T %Q", ["2017-08-22 07:27:30 Europe/Berlin"]),
    ],
)
def test_timestamp_is_parsed_identically_in_every_format(tmp_path, time_format, times):
    [window] = get_printed_rows(count_by_minute(tmp_path, time_format, *times))
    assert (window["window_start"], window["count"]) == ("2017-08-22T05:27:00Z", len(times))


@pytest.mark.parametrize(
    ("time_format", "time", "expected_message"),
    [
        (None, "08/09/2017", "`format` specifies other formats"),
        ("%d/%m/%Y", "08/22/2017", "is not a time like %d/%m/%Y"),
        ("%d/%m/%Y", "22/08/17", "has a year of two digits"),
        ("unix", 1503379650000, "`unixMillis` reads milliseconds"),
        ("unixMillis", 1503379650, "is in seconds"),
    ],
)
def test_ambiguous_or_invalid_timestamp_is_a_bad_tuple(tmp_path, time_format, time, expected_message):
    assert_rejected(count_by_minute(tmp_path, time_format, time), 3, expected_message)
