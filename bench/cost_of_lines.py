"""What lines cost a step of small operators, from alternating rounds with and without them.

Usage: bench/simulate 8GiB snug run python bench/cost_of_lines.py
"""

import ctypes
import statistics
import time

import snugalloc
import torch
from snugalloc.binding import snug

ROUNDS = 150


def main() -> None:
    library = ctypes.CDLL(snugalloc.library_path())
    layers = [torch.nn.Linear(256, 256, device="cuda") for _ in range(16)]
    model = torch.nn.Sequential(*(part for each in layers for part in (each, torch.nn.ReLU())))
    optimiser = torch.optim.SGD(model.parameters())
    library.snug_set_locator.restype = ctypes.c_void_p
    locator = ctypes.c_void_p(library.snug_set_locator(None))

    def seconds(rows: int, with_lines: bool) -> float:
        library.snug_set_locator(locator if with_lines else None)
        for _ in range(1024):  # a heap notices the change within this many blocks
            block = ctypes.c_void_p()
            snug.snug_alloc(block, 512, 0, None), snug.snug_free(block)
        start = time.process_time()
        for _ in range(4):
            optimiser.zero_grad()
            model(torch.empty(rows, 256, device="cuda")).sum().backward()
            optimiser.step()
        return time.process_time() - start

    for rows in (16, 1024):
        pairs = [{on: seconds(rows, on) for on in (n % 2 == 0, n % 2 == 1)} for n in range(ROUNDS)]
        cost = statistics.median(pair[True] / pair[False] for pair in pairs) - 1
        step = statistics.median(pair[False] for pair in pairs) / 4
        print(f"tensors of {rows} KiB: {cost:+.2%} of a step of {step * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
