"""Bytes allocated on the host in a warm step: snug against spilling whatever comes last.

Run it under bench/simulate. The second half of a trace's steps counts as warm. The host must
have about 16 GiB available, since snug overflows only into what it can spare.
"""

import ctypes
import lzma
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from snugalloc import binding
from snugalloc.binding import snug

SHARES = (0.5, 0.75, 0.9)
Event = tuple[str, int, int]


def read(trace: Path) -> list[Event]:
    with lzma.open(trace, "rt") as lines:
        rows = [[*line.split(), "0", "0"] for line in lines if line[0] in "afs"]
    return [(row[0], int(row[1]), int(row[2])) for row in rows]


def spill_last(events: list[Event], capacity: float) -> tuple[list[int], int]:
    """With perfect packing. Gives the bytes spilled by the end of each step, and the peak."""
    on_device: dict[int, int] = {}
    live = peak = spilled = 0
    totals = []
    for kind, block, size in events:
        if kind == "s":
            totals.append(spilled)
        elif kind == "f":
            live -= on_device.pop(block, 0)
        elif live + size > capacity:
            spilled += size
        else:
            on_device[block] = size
            peak = max(peak, live := live + size)
    return totals, peak


def spill_with_snug(events: list[Event], capacity: int) -> list[int]:
    os.environ.update(SNUG_LIMIT=f"{capacity}B", SNUG_OVERFLOW="1T")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the one line that announces overflow
    blocks, totals = {}, []
    for kind, block, size in events:
        if kind == "a":
            blocks[block] = ctypes.c_void_p()
            if snug.snug_alloc(ctypes.byref(blocks[block]), size, 0, None):
                raise MemoryError(binding.last_error())
        elif kind == "f":
            snug.snug_free(blocks.pop(block))
        else:
            totals.append(binding.stats(0).host_allocated)
    return totals


def warm_mib(totals: list[int]) -> float:
    half = len(totals) // 2
    return (totals[-1] - totals[half - 1]) / (len(totals) - half) / 2**20


def main() -> None:
    traces = [Path(name) for name in sys.argv[1:]]
    print(
        f"{'MiB on the host a step':24}"
        + "".join(f"{f'{share:.0%}: snug, last':>22}" for share in SHARES)
    )
    sums = {share: [0.0, 0.0] for share in SHARES}
    for trace in traces or sorted((Path(__file__).parent / "traces").glob("*.xz")):
        events = read(trace)
        _, peak = spill_last(events, float("inf"))
        row = f"{trace.name.split('.')[0]:24}"
        for share in SHARES:
            with ProcessPoolExecutor(1, get_context("fork")) as fresh:
                ours = warm_mib(fresh.submit(spill_with_snug, events, int(peak * share)).result())
            last = warm_mib(spill_last(events, peak * share)[0])
            sums[share] = [sums[share][0] + ours, sums[share][1] + last]
            row += f"{ours:13,.0f}{last:9,.0f}"
        print(row, flush=True)
    print(f"{'ratio of the sums':24}" + "".join(f"{a / b:22.2f}" for a, b in sums.values()))


if __name__ == "__main__":
    main()
