"""The patterns on the GPU at hand, beside PyTorch's allocators: how long their calls take, with the
cache kept and with it emptied after each step, and what emptying leaves held."""

import sys
import tempfile
from pathlib import Path

import tables
from programs import patterns
from programs.program import trace_of
from subjects import EXPANDABLE, NATIVE, SNUG, Figures

SEED = 2  # it picks the smallest card, so that every allocator completes on a large one
SUBJECTS = (SNUG, EXPANDABLE, NATIVE)


def _milliseconds(play: Figures) -> str:
    """On the simulator the time is modelled."""
    taken = play["driver_us"] / 1e3 if play["simulated"] else play.get("elapsed_ns", 0) / 1e6
    return f"{taken:,.0f}" if play["completed"] else "ran out"


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "pattern.trace")
        for family in patterns.FAMILIES:
            trace.write_text(trace_of(family, SEED))
            kept = [subject.play(trace) for subject in SUBJECTS]
            emptied = [subject.play(trace, "empty") for subject in SUBJECTS]
            if not (kept[0]["completed"] and emptied[0]["completed"]):
                sys.exit(f"snug ran out of memory on {family.__name__}")
            held = (f"{play['kept_bytes'] >> 20:,}" for play in emptied)
            cells = map(_milliseconds, kept), map(_milliseconds, emptied), held
            rows.append([family.__name__, *map(" / ".join, cells)])
    names = " / ".join(subject.name for subject in SUBJECTS)
    tables.show([names, "ms", "ms, emptied each step", "MiB held once emptied"], rows)


if __name__ == "__main__":
    main()
