"""Host time on the GPU at hand, real or simulated: warm replays and the microbenchmarks."""

import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import microbenchmarks
import tables
from snugalloc.frameworks.pytorch_build import built_class
from subjects import (
    BFC,
    EXPANDABLE,
    JEMALLOC,
    MALLOC,
    MALLOC_ASYNC,
    NATIVE,
    SNUG,
    TORCH,
    Figures,
    Subject,
)

SNUG_ROUTES = {
    "snug, C": ("direct", SNUG),
    "snug run": ("class", NATIVE),
    "pluggable": ("pluggable", NATIVE),
    "shim": ("shim", MALLOC_ASYNC),
}


def pair_ns(subject: Subject, trace: Path) -> float:
    result = subject.play(trace, "time")
    if not result["completed"]:
        sys.exit(f"{subject.name}, {trace}: {result['error']}")
    return float(result["elapsed_ns"] / result["allocations"])


def run_microbenchmarks(route: str, subject: Subject) -> Figures:
    command = [sys.executable, microbenchmarks.__file__, route, subject.library()]
    figures: Figures = json.loads(subprocess.check_output(command, env=subject.environment()))
    return figures


def measure_and_show(traces: dict[str, Path], simulated: bool, jobs: int) -> Figures:
    """cudaMalloc is left out of the replays, where it would take minutes."""
    peers = [NATIVE, EXPANDABLE, *([BFC, JEMALLOC] if simulated else [MALLOC_ASYNC])]
    routes = {**SNUG_ROUTES, **{peer.name: ("direct", peer) for peer in (NATIVE, EXPANDABLE)}}
    if not simulated:
        routes |= {peer.name: ("driver", peer) for peer in (MALLOC_ASYNC, MALLOC)}
    with ThreadPoolExecutor(jobs) as pool:
        compiled = pool.submit(built_class, TORCH)
        microbenchmarks.churn_library()
        replays = {
            subject.name: {name: pair_ns(subject, trace) for name, trace in traces.items()}
            for subject in (SNUG, *peers)
        }
        _show_replays(replays)
        compiled.result()
    micro = {name: run_microbenchmarks(*route) for name, route in routes.items()}
    _show_micro(micro)
    return {"replays": replays, "micro": micro}


def _show_replays(replays: Figures) -> None:
    rows = [
        [name, *(f"{each[name]:,.0f}" for each in replays.values())] for name in replays["snug"]
    ]
    means = [statistics.mean(each.values()) for each in replays.values()]
    rows.append(["mean", *(f"{mean:,.0f}" for mean in means)])
    rows.append(["over snug's", *(f"{mean / means[0]:.1f}x" for mean in means)])
    tables.show(["ns a pair", *replays], rows)


def _show_micro(micro: Figures) -> None:
    def row(label: str, case: str, figure: str) -> list[str]:
        found = (each["cases"].get(case) for each in micro.values())
        return [label, *(f"{each[figure]:,.0f}" if each else "" for each in found)]

    rows = [row(case, case, "mean_ns") for case in microbenchmarks.CASES]
    for figure in ("median", "p99", "worst"):
        rows.append(row(f"mixed sizes, {figure}", "mixed sizes", f"{figure}_ns"))
    rows.append(row("host bytes a live block", "1,000,000 live blocks", "host_bytes_a_block"))
    grown = micro["snug, C"]["cold"]["bytes"] / 2**30
    for label, figure in ((f"cold growth to {grown:.0f} GiB", "growth_ms"), ("trim", "trim_ms")):
        rows.append([f"{label}, ms", *(f"{each['cold'][figure]:,.1f}" for each in micro.values())])
    tables.show(["ns a pair", *micro], rows)
