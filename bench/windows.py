"""Compares sliding with tumbling windows, and measures peak memory against the number of windows."""

from dataclasses import replace
from statistics import median

from systems import run_gale
from workloads import WORKLOADS

ROUND_COUNT = 5


def measure_sliding_cost() -> str:
    """Counts the results instead of printing them, since the sliding window emits 360 times as many."""
    workload = replace(WORKLOADS["pv-uv"], extract_results=lambda rows: {"views": str(rows[-1]["views"])})
    workload.prepare_input()
    options = [
        "--set=bolts.compute.aggregate.compute.uv=null",
        "--set=bolts.total={inputs: [{from: compute}], aggregate: {compute: {views: sum(pv)}, every: 1h}}",
        "--set=bolts.show.inputs=[{from: total}]",
    ]
    ratios = []
    for _ in range(ROUND_COUNT):
        tumbling, sliding = (
            run_gale(
                workload, *options, f"--set=bolts.compute.aggregate.window={{length: 1h, slide: {slide}}}"
            )
            for slide in ("1h", "10s")
        )
        assert [int(run.results["views"]) for run in (tumbling, sliding)] == [
            workload.record_count,
            360 * workload.record_count,
        ]
        ratios.append(tumbling.seconds / sliding.seconds)
    value_range = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"an hour sliding by 10 s: {median(ratios):.2f} of the tumbling rate ({value_range})"


def measure_memory(window_count: int) -> str:
    workload = replace(WORKLOADS["pv-uv"], record_count=125_000 * window_count)
    expected = workload.prepare_input()
    runs = [run_gale(workload) for _ in range(ROUND_COUNT)]
    assert all(run.results == expected for run in runs)
    return f"PV/UV over {window_count} windows: {median(run.peak_megabytes for run in runs):.0f} MB"


if __name__ == "__main__":
    print(measure_sliding_cost(), flush=True)
    for count in 16, 160:
        print(measure_memory(count), flush=True)
