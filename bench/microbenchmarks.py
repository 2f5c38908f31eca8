"""Microbenchmarks of one route, in a process of its own. Prints one JSON object.

Usage: microbenchmarks.py ROUTE LIBRARY    compare.py runs it for every route and peer."""

import ctypes
import importlib
import json
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_double, c_size_t, c_uint64, c_void_p
from typing import Any

import snugalloc
from snugalloc import binding
from subjects import Figures, build

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MIXED = {"least": 1, "most": 16 * MIB, "live": 1000}
SMALL = {"least": 1, "most": 4 * KIB}
SIZES = {"1 B": 1, "4 KiB": 4 * KIB, "1 MiB": MIB, "256 MiB": 256 * MIB, "16 GiB": 16 * GIB}
# The most crowded heap comes last, since what it leaves behind would slow the others.
CASES: dict[str, dict[str, int]] = {
    **{f"one block of {name}": {"least": n, "most": n, "live": 1} for name, n in SIZES.items()},
    "mixed sizes": MIXED,
    **{f"{n} threads": {**MIXED, "threads": n} for n in (2, 4, 8)},
    "frees on another thread": {**MIXED, "frees_elsewhere": 1},
    "record-stream": {**MIXED, "records": 1},
    **{f"{n} streams": {**MIXED, "stream_count": n} for n in (8, 64)},
    **{f"{n:,} live blocks": {**SMALL, "live": n} for n in (100, 10_000, 1_000_000)},
}
# For allocators that go to the driver for every block, to whom a million would take minutes.
MOST_LIVE_IN_DRIVER = 1000
RESULTS = ("mean_ns", "median_ns", "p99_ns", "worst_ns", "host_bytes_a_block")
GROWTH_BYTES, GROWTH_BLOCK = 80 * GIB, 256 * MIB


class Churn(ctypes.Structure):
    """As in micro/churn.c."""

    _fields_ = (
        *((name, c_void_p) for name in ("alloc", "free", "free_async", "record_stream")),
        *((name, c_void_p) for name in ("streams", "recorded_stream")),
        *((name, c_uint64) for name in ("stream_count", "least", "most", "live", "threads")),
        ("frees_elsewhere", c_uint64),
        *((name, c_double) for name in RESULTS),
    )


def churn_library() -> str:
    return build("micro/churn.c", "-lm", "-pthread")


def check(status: int) -> None:
    if status:
        sys.exit(f"a call of the microbenchmark failed with status {status}")


def enter_class() -> None:
    snugalloc.install()
    importlib.import_module("torch").cuda.init()


def enter_pluggable() -> None:
    cuda = importlib.import_module("torch").cuda
    entry_points = (snugalloc.library_path(), "snug_torch_malloc", "snug_torch_free")
    cuda.memory.change_current_allocator(cuda.memory.CUDAPluggableAllocator(*entry_points))
    cuda.init()


def enter_shim() -> None:
    binding.load_shim().snug_shim_begin(binding.Account.TENSORFLOW)


ROUTES: dict[str, Callable[[], None]] = {
    "direct": lambda: None,
    "driver": lambda: None,
    "class": enter_class,
    "pluggable": enter_pluggable,
    "shim": enter_shim,
}


class Bench:
    def __init__(self, route: str, library: str) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = c_void_p()
        check(self.driver.cuInit(0) or self.driver.cuDevicePrimaryCtxRetain(byref(context), 0))
        check(self.driver.cuCtxSetCurrent(context))
        self.library = ctypes.CDLL(library)
        self.vouchers = [self.library] if self.call("vouch_for_stream") else []
        if route in ("class", "pluggable"):
            # These streams stand in for PyTorch's own, for which the routes vouch at first use.
            self.vouchers.append(ctypes.CDLL(snugalloc.library_path()))
        self.streams: list[c_void_p] = []

    def call(self, name: str) -> c_void_p:
        return ctypes.cast(getattr(self.library, f"snug_{name}", None), c_void_p)  # type: ignore[arg-type]

    def first_streams(self, count: int) -> Any:
        """Made at first need, since snug under PyTorch fences on every stream that it knows."""
        while len(self.streams) < count:
            stream = c_void_p()
            check(self.driver.cuStreamCreate(byref(stream), 1))
            for library in self.vouchers:
                check(library.snug_vouch_for_stream(0, stream))
            self.streams.append(stream)
        return (c_void_p * count)(*self.streams[:count])

    def churn(self, records: int = 0, **shape: int) -> Figures | None:
        if records and not self.call("record_stream"):
            return None
        churn = Churn(*map(self.call, ("alloc", "free", "free_async")))
        for name, value in {"threads": 1, "stream_count": 1, **shape}.items():
            setattr(churn, name, value)
        streams = self.first_streams(churn.stream_count + records)
        churn.streams = ctypes.addressof(streams)
        if records:
            churn.record_stream, churn.recorded_stream = self.call("record_stream"), streams[-1]
        ctypes.CDLL(churn_library()).churn_run(byref(churn))
        return {name: getattr(churn, name) for name in RESULTS}

    def grow_and_trim(self) -> Figures:
        free, total, stream = c_size_t(), c_size_t(), c_void_p(self.first_streams(1)[0])
        check(self.driver.cuMemGetInfo_v2(byref(free), byref(total)))
        blocks = [
            c_void_p() for _ in range(min(GROWTH_BYTES, free.value - 2 * GIB) // GROWTH_BLOCK)
        ]
        start = time.perf_counter()
        for block in blocks:
            check(self.library.snug_alloc(byref(block), c_size_t(GROWTH_BLOCK), 0, stream))
        grown = time.perf_counter()
        give = self.library.snug_free if self.call("free") else self.library.snug_free_async
        for block in blocks:
            check(give(block, stream))
        if self.call("trim"):
            check(self.library.snug_trim(0, c_size_t(0)))
        return {
            "bytes": len(blocks) * GROWTH_BLOCK,
            "growth_ms": (grown - start) * 1e3,
            "trim_ms": (time.perf_counter() - grown) * 1e3,
        }


def main(route: str, library: str) -> None:
    ROUTES[route]()
    bench = Bench(route, library)
    cold = bench.grow_and_trim()
    cases = {
        name: bench.churn(**shape)
        for name, shape in CASES.items()
        if route != "driver" or shape["live"] <= MOST_LIVE_IN_DRIVER
    }
    print(json.dumps({"cold": cold, "cases": {name: case for name, case in cases.items() if case}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
