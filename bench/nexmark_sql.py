"""Checks the Nexmark queries against DuckDB, and compares their speed with Flink SQL's."""

import argparse
import functools
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from statistics import geometric_mean
from string import Template

import duckdb

from goal_results import GoalResult, build_ratio_result, format_goal_table
from harness import GALE, Json
from peers import Peer, start_flink
from systems import BENCH_DIRECTORY, CHECKPOINT_INTERVAL_MILLIS, Measurement, measure_command
from throughput import (
    SCHEDULE,
    TABLE_HEADER,
    compute_efficiency_ratios,
    format_table_rows,
    run_alternately,
    warm_up,
)
from workloads import Workload

DIRECTORY = BENCH_DIRECTORY / "nexmark_sql"
# q10 writes files, and has no answer to compare.
QUERY_NAMES = [f"q{number}" for number in range(23) if number != 10]
# The keys of the queries whose results are updating streams.
RESULT_KEYS = {
    "q4": ["category"],
    "q6": ["seller"],
    "q9": ["id"],
    "q15": ["day"],
    "q16": ["channel", "day"],
    "q17": ["auction", "day"],
    "q18": ["bidder", "auction"],
    "q19": ["auction"],
}
# The input of this size has one event per millisecond, so that "the last bid" has no ties.
CHECKED_EVENT_COUNT = 30_000
MIN_TIMED_EVENT_COUNT = 1_000_000
FLINK_HEAP_MEGABYTES = 6144
MIN_RATIO, MIN_MEAN_RATIO, DESIRED_MEAN_RATIO = 2, 5, 10
PRICE_RANKS = ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"]

# Rows as JSON with sorted keys, each with its multiplicity.
RowCounts = Counter[str]


def format_ranked_counts(argument: str, name: str) -> str:
    filters = ["", *(f" FILTER (WHERE {condition})" for condition in PRICE_RANKS)]
    return ", ".join(
        f"COUNT({argument}){clause} AS {name}{rank or ''}" for rank, clause in enumerate(filters)
    )


def read_sections(file_name: str, **variables: str) -> dict[str, str]:
    """Returns the SQL after each `-- NAME` line of the file, with `variables` substituted."""
    distinct_counts = [
        format_ranked_counts(f"DISTINCT {field}", f"{field}s") for field in ("bidder", "auction")
    ]
    text = Template((DIRECTORY / file_name).read_text()).safe_substitute(
        RANKED_COUNTS=format_ranked_counts("*", "bids"),
        RANKED_DISTINCT_COUNTS=", ".join(distinct_counts),
        **variables,
    )
    return dict(re.findall(r"^-- (\w+)\n(.*?)(?=^-- |\Z)", text, re.MULTILINE | re.DOTALL))


def list_tables(query: str) -> list[str]:
    return re.findall(r"file: \{path: (\w+)\}", (DIRECTORY / f"{query}.yaml").read_text())


def prepare_workload(query: str, event_count: int) -> Workload:
    """Returns the workload of `query`, and generates those of its tables that are not cached."""
    workload = Workload(query, event_count, lambda *_: {}, lambda _: {}, shared_input="nexmark")
    events_per_second = 1000 if event_count == CHECKED_EVENT_COUNT else 10_000
    for table in list_tables(query):
        if (workload.directory / table).exists():
            continue
        partial = workload.directory / "partial"
        partial.mkdir(parents=True, exist_ok=True)
        with duckdb.connect() as database:
            database.execute(f"SET VARIABLE event_count = {event_count}")
            database.execute(f"SET VARIABLE events_per_second = {events_per_second}")
            database.execute((DIRECTORY / "events.sql").read_text())
            for index in 0, 1:
                rows = f"SELECT * EXCLUDE (row_index) FROM {table} WHERE row_index % 2 = {index}"
                database.execute(f"COPY ({rows}) TO '{partial}/{index}' (FORMAT json)")
        partial.rename(workload.directory / table)
    return workload


def count_rows(rows: Iterable[Json], columns: list[str]) -> RowCounts:
    """Counts `rows`, with only `columns`, and with times and doubles in one form for all systems."""

    def normalize_value(column: str, value: object) -> object:
        if column.startswith("window_"):
            return datetime.fromisoformat(str(value)).replace(tzinfo=None).isoformat()
        return float(f"{value:.12g}") if isinstance(value, float | int) and abs(value) < 1e12 else value

    return Counter(json.dumps({name: normalize_value(name, row[name]) for name in columns}) for row in rows)


def query_duckdb(workload: Workload) -> tuple[list[str], RowCounts]:
    """Returns the columns and the rows of the answer. duckdb.sql overrides what only Flink can parse."""
    sections = read_sections("flink.sql") | read_sections("duckdb.sql")
    with duckdb.connect() as database:
        database.execute(sections["tables"])
        for table in list_tables(workload.name):
            source = f"read_json('{workload.directory}/{table}/*')"
            database.execute(
                f"CREATE TABLE {table} AS SELECT *, epoch_ms(dateTime) AS event_time FROM {source}"
            )
        answer = database.sql(sections[workload.name].replace("`", '"'))
        rows = (dict(zip(answer.columns, row, strict=True)) for row in answer.fetchall())
        return answer.columns, count_rows(rows, answer.columns)


def run_gale(workload: Workload, *options: str) -> Measurement:
    interval = f"--set=state.interval={CHECKPOINT_INTERVAL_MILLIS}ms"
    manifest = DIRECTORY / f"{workload.name}.yaml"
    return measure_command(workload, GALE, "run", manifest, "--fresh", interval, *options)


def collect_gale_rows(workload: Workload, *options: str) -> list[Json]:
    """Runs the query, applies its updates and deletes, and returns one row for each entry of a ranking."""
    run_gale(workload, *options)
    rows = [json.loads(line) for line in (workload.directory / "output").read_bytes().splitlines()]
    if key := RESULT_KEYS.get(workload.name):
        latest = {tuple(row[field] for field in key): row for row in rows}
        rows = [row for row in latest.values() if "_deleted" not in row]
    if workload.name == "q12":
        # The windows depend on the clock, so only their totals have an answer.
        totals = Counter[int]()
        for row in rows:
            totals[row["bidder"]] += row["bid_count"]
        rows = [{"bidder": bidder, "bid_count": total} for bidder, total in totals.items()]
    return [row | entry for row in rows for entry in row.get("ranking", [{}])]


def run_flink(flink: Peer, workload: Workload, collects_rows: bool = False) -> Measurement:
    # A reader can finish a small file and take the other one too, whose records would then be late.
    lag = "INTERVAL '1' DAY" if collects_rows else "INTERVAL '4' SECOND"
    sections = read_sections(
        "flink.sql",
        EVENT_TIME="event_time AS TO_TIMESTAMP_LTZ(`dateTime`, 3), "
        f"WATERMARK FOR event_time AS event_time - {lag}",
        SOURCE=f"WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '{workload.directory}",
    )
    tables = sections["tables"].split(";")[:-1]
    return flink.run_job(workload, tables=tables, query=sections[workload.name], collects_rows=collects_rows)


def check_answer(query: str, flink: Peer | None) -> None:
    """Compares every row of Gale's answer, on one worker and on two, and of Flink's, with DuckDB's."""
    workload = prepare_workload(query, CHECKED_EVENT_COUNT)
    columns, expected = query_duckdb(workload)
    answers = {"Gale": collect_gale_rows(workload), "two workers": collect_gale_rows(workload, "--workers=2")}
    # Flink discards the open windows of processing time at the end of the input.
    if flink and query != "q12":
        counts = run_flink(flink, workload, collects_rows=True).results
        answers["Flink"] = [json.loads(row) for row, count in counts.items() for _ in range(int(count))]
    assert expected, f"{query} has an empty answer"
    for system, rows in answers.items():
        actual = count_rows(rows, columns)
        missing, unexpected = list(expected - actual), list(actual - expected)
        assert actual == expected, f"{query}, {system}: missing {missing[:3]}, unexpected {unexpected[:3]}"


def build_measure(query: str, system: Callable[[Workload], Measurement]) -> Callable[[], Measurement]:
    """Returns a function that measures `system`. It doubles the input until a run is long enough."""
    event_count = MIN_TIMED_EVENT_COUNT

    def measure() -> Measurement:
        nonlocal event_count
        while (run := system(prepare_workload(query, event_count))).seconds < SCHEDULE.min_run_seconds:
            event_count <<= max(1, int(SCHEDULE.min_run_seconds / run.seconds).bit_length())
        return run

    return measure


def compare_speed(query: str, flink: Peer) -> GoalResult:
    """Both systems discard the results, as in Nexmark. `check_answer` compares them on a smaller input."""
    discard = ["--set=bolts.output.print=null", "--set=bolts.output.discard={}"]
    measures = {
        "Flink": build_measure(query, functools.partial(run_flink, flink)),
        "Gale": build_measure(query, lambda workload: run_gale(workload, *discard)),
    }
    warm_up(measures["Flink"], max_run_count=1)
    runs = run_alternately(measures)
    print(format_table_rows(prepare_workload(query, MIN_TIMED_EVENT_COUNT), runs), flush=True)
    return build_ratio_result(query, compute_efficiency_ratios(runs["Gale"], runs["Flink"]), MIN_RATIO)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=QUERY_NAMES, metavar="QUERY")
    parser.add_argument("--rounds", type=int, default=SCHEDULE.round_count)
    parser.add_argument("--check-only", action="store_true", help="only check Gale's answers")
    arguments = parser.parse_args()
    SCHEDULE.round_count = arguments.rounds
    if arguments.check_only:
        for query in arguments.queries:
            check_answer(query, None)
        print(f"{len(arguments.queries)} queries agree with DuckDB")
        return
    print(TABLE_HEADER)
    results = []
    with start_flink(prepare_workload("q0", CHECKED_EVENT_COUNT), FLINK_HEAP_MEGABYTES) as flink:
        for query in arguments.queries:
            check_answer(query, flink)
            results.append(compare_speed(query, flink))
    mean = geometric_mean(result.value for result in results)
    results.append(GoalResult("geometric mean", f"{mean:.1f}x", mean, MIN_MEAN_RATIO, DESIRED_MEAN_RATIO))
    print(f"\n{format_goal_table(results)}")
    sys.exit(not all(result.is_met() for result in results))


if __name__ == "__main__":
    main()
