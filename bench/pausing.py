"""Pausing and resuming beside the link's own speed. Run it under `snug run`, on a real GPU."""

import ctypes
import sys
import time
from collections.abc import Callable

import snugalloc
import tables
import torch

GIB = 1 << 30


def seconds_of(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    simulated = hasattr(ctypes.CDLL("libcuda.so.1"), "simgpu_read_ledger")
    total = GIB // 16 if simulated else 8 * GIB
    pattern = torch.randint(256, (total // 16,), dtype=torch.uint8).pin_memory()
    tensors = [pattern[: len(pattern) - 1000 * n].cuda() for n in range(16)]
    link = {
        "pause": len(pattern) / seconds_of(lambda: pattern.copy_(tensors[0], non_blocking=True)),
        "resume": len(pattern) / seconds_of(lambda: tensors[0].copy_(pattern, non_blocking=True)),
    }
    rows = []
    for turn in ("first", "again"):
        for name in link:
            speed = total / seconds_of(getattr(snugalloc, name))
            rows.append([f"{name}, {turn}", f"{speed / 1e9:.1f}", f"{speed / link[name]:.0%}"])
    tables.show(["On the simulator" if simulated else "Measured", "GB/s", "Of the link"], rows)
    if not all(torch.equal(each.cpu(), pattern[: len(each)]) for each in tensors):
        sys.exit("a tensor came back changed")


if __name__ == "__main__":
    main()
