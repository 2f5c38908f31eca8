"""CuPy on snug, through its allocator hook."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from typing import Any

from snugalloc import binding
from snugalloc.binding import Account, Status, snug


class _Block:
    """Keeps its stream alive, since it is freed in that stream's order."""

    def __init__(self, address: ctypes.c_void_p, stream: Any) -> None:
        self.address, self.stream = address, stream

    def __del__(self, free: Any = snug.snug_free_eventually) -> None:  # globals go first at exit
        free(self.address)


def _allocate(*request: Any) -> int:
    snug.snug_allow_interrupts(True)
    try:
        status: int = snug.snug_account_alloc(Account.CUPY, *request)
    finally:
        snug.snug_allow_interrupts(False)
    if status == Status.INTERRUPTED:
        binding.raise_interrupt()
    return status


class _Allocator:
    def __init__(self, cupy: Any) -> None:
        self.cuda = cupy.cuda
        self.own_pool = cupy.get_default_memory_pool()
        self.limits: dict[int, int] = {}

    def follow_limit(self, device: int) -> int:
        """CUPY_GPU_MEMORY_LIMIT and set_limit() reach CuPy's own pool, where 0 is no limit."""
        limit: int = self.own_pool.get_limit()
        if device not in self.limits:
            # CuPy runs kernels on other devices' arrays, and reports itself where it cannot.
            for other in list(self.limits):
                binding.check(snug.snug_connect_peers(device, other))
        if self.limits.setdefault(device, 0) != limit:
            binding.check(
                snug.snug_account_set_limit(Account.CUPY, device, limit or binding.NO_LIMIT)
            )
            self.limits[device] = limit
        return limit

    def malloc(self, size: int) -> Any:
        if not size:
            return self.own_pool.malloc(0)
        device, stream = self.cuda.runtime.getDevice(), self.cuda.get_current_stream()
        limit, address = self.follow_limit(device), ctypes.c_void_p()
        request = ctypes.byref(address), size, device, stream.ptr
        status = _allocate(*request)
        if status == Status.OUT_OF_MEMORY:
            gc.collect()
            status = _allocate(*request)
        if status == Status.CAPTURE:
            return self.own_pool.malloc(size)
        if status == Status.OUT_OF_MEMORY:
            held = binding.stats(device).held
            raise self.cuda.memory.OutOfMemoryError(size, held, limit)
        binding.check(status)
        snug.snug_ensure_context(device)
        owner = _Block(address, stream)
        return self.cuda.MemoryPointer(
            self.cuda.UnownedMemory(address.value, size, owner, device), 0
        )


@functools.cache
def _say_replaced() -> None:
    print(
        "snug: the program has given CuPy another allocator, so SNUG_LIMIT and snug's other "
        "options do not apply to the arrays that come from there",
        file=sys.stderr,
    )


def _watch_setter(owner: Any, name: str, ours: Any) -> None:
    """This does not stop the program, since the new allocator may be PyTorch's, and so snug."""
    setter = getattr(owner, name)

    @functools.wraps(setter)
    def watched(allocator: Any = None) -> Any:
        if allocator != ours:
            _say_replaced()
        return setter(allocator)

    setattr(owner, name, watched)


def take_over(cupy: Any) -> None:
    malloc = _Allocator(cupy).malloc
    cupy.cuda.set_allocator(malloc)
    _watch_setter(cupy.cuda, "set_allocator", malloc)
    _watch_setter(cupy.cuda.memory, "set_allocator", malloc)
    _watch_setter(cupy.cuda, "using_allocator", malloc)
