"""snug's own time in a miss, which bench/micro/misses.c measures on the simulator."""

import json
import os
import subprocess

import tables
from subjects import ROOT, Figures

# Streams, gaps and allocations. Each heap is run for ten times as long too.
HEAPS = [(1, 0), (2, 0), (32, 100_000), (200, 100_000)]
LENGTHS = (20_000, 200_000)


def measure(streams: int, gaps: int, allocations: int, card: str) -> Figures:
    build = ROOT / "build/simulate"
    make = ["flock", build, "cmake", "--build", build, "--target", "miss-cost"]
    subprocess.run(list(map(str, make)), check=True, stdout=subprocess.DEVNULL)
    command = [build / "bench/micro/miss-cost", streams, gaps, allocations, card]
    variables = {**os.environ, "SIMGPU_SIZE": "80GiB", "SIMGPU_BYTES": "0", "SIMGPU_CARD": ""}
    return dict(json.loads(subprocess.check_output(list(map(str, command)), env=variables)))


def measure_and_show() -> Figures:
    figures = {
        f"{streams} streams, {gaps:,} gaps, {length:,} allocations, {card}": measure(
            streams, gaps, length, card
        )
        for streams, gaps in HEAPS
        for length in LENGTHS
        for card in ("roomy", "tight")
    }
    header = ["A miss", "Mean, µs", "Worst, µs", "Most mappings", "Addresses, GiB"]
    rows = [
        [
            name,
            f"{each['mean_ns'] / 1e3:.1f}",
            f"{each['worst_ns'] / 1e3:,.0f}",
            f"{each['peak_mappings']:,}",
            f"{each['address_space'] >> 30:,}",
        ]
        for name, each in figures.items()
    ]
    tables.show(header, rows)
    return figures
