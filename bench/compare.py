"""Measures snug beside its peers. bench/run prepares for this and runs it on the simulator."""

import argparse
import ctypes
import importlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import host_time
import long_run
import memory_use
import miss_cost
from programs import jobs, patterns
from programs.program import Family, trace_of
from subjects import ROOT, Figures

PATTERN_SEEDS = range(201, 205)  # the policy was not tuned on these
RESULTS = ROOT / "build" / "bench"


def traces_in(*places: Path) -> dict[str, Path]:
    paths = [path for p in places for path in (p.rglob("*.trace*") if p.is_dir() else [p])]
    return dict(sorted((path.name.split(".trace")[0], path) for path in paths))


def write_traces(families: Iterable[Family], folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for family in families:
        for seed in PATTERN_SEEDS:
            (folder / f"{family.__name__}_{seed}.trace").write_text(trace_of(family, seed))
    return traces_in(folder)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("traces", nargs="*", type=Path, help="traces or folders of them, in place of bench/traces")
    add("--host-time", action="store_true", help="only host time; all that a real GPU is asked")
    add("--memory", action="store_true", help="only waste and driver time")
    add("--peers-from", type=Path, metavar="JSON", help="reuse the peers' figures for memory")
    add("--jobs", type=int, default=os.cpu_count(), help="untimed replays to run at once")
    add("--output", type=Path, default=RESULTS, help="the folder for results.json and chart.svg")
    return parser.parse_args()


def measure_memory(traces: dict[str, Path], arguments: argparse.Namespace) -> Figures:
    earlier = json.loads(arguments.peers_from.read_text())["memory"] if arguments.peers_from else {}
    groups = {
        "Traces": traces | traces_in(ROOT / "bench/workloads/tuning"),
        "Workloads kept aside": traces_in(ROOT / "bench/workloads/aside"),
        "Patterns": write_traces(patterns.FAMILIES, arguments.output / "patterns"),
        "Jobs": write_traces(jobs.FAMILIES, arguments.output / "jobs"),
    }
    figures = {}
    for title, group in groups.items():
        peers = memory_use.PEERS if title == "Traces" else memory_use.PYTORCHS
        figures[title] = memory_use.measure(group, arguments.jobs, earlier.get(title, {}), peers)
        memory_use.show(title, figures[title])
    return figures


def main() -> None:
    arguments = parse()
    traces = traces_in(*arguments.traces or [ROOT / "bench/traces"])
    simulated = hasattr(ctypes.CDLL("libcuda.so.1"), "simgpu_read_ledger")
    if not simulated and not arguments.host_time:
        raise SystemExit("Memory is measured on the simulator: use bench/run, or pass --host-time.")
    print("On the simulated GPU; driver time is modelled.\n" if simulated else "On a real GPU.\n")
    results: Figures = {"simulated": simulated}
    if not arguments.host_time:
        results["memory"] = measure_memory(traces, arguments)
        results["long_run"] = [long_run.measure(events) for events in long_run.LENGTHS]
        long_run.show(results["long_run"])
    if not arguments.memory and not arguments.host_time:
        results["misses"] = miss_cost.measure_and_show()
    if not arguments.memory:
        results["host_time"] = host_time.measure_and_show(traces, simulated, arguments.jobs)
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "results.json").write_text(json.dumps(results, indent=1))
    if "memory" in results:
        # Imported late, since a machine that only measures host time may lack Matplotlib.
        chart = importlib.import_module("chart")
        host_ns = results.get("host_time", {}).get("replays")
        chart.draw(results["memory"]["Traces"], host_ns, arguments.output / "chart.svg")


if __name__ == "__main__":
    main()
