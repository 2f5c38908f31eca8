"""The driver shim, through which TensorFlow and JAX allocate from snug."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from snugalloc import binding
from snugalloc.binding import Account, FrameworkAllocator

_creating = threading.RLock()
_shim: ctypes.CDLL | None = None
_load_error = ""


def load(_: object = None) -> None:
    """Must come before anything loads the driver. Without a driver it does nothing."""
    global _shim, _load_error
    if _shim is None:
        try:
            _shim = binding.load_shim()
        except OSError as error:
            _load_error = str(error)


def stop(reason: object) -> NoReturn:
    """Frameworks and programs catch an Exception here, and would go on without snug or the GPU."""
    if threading.current_thread() is not threading.main_thread():
        print(f"snug: {reason}", file=sys.stderr)  # a thread exits without a word
    raise SystemExit(f"snug: {reason}")


def allocators(framework: Account) -> list[FrameworkAllocator]:
    found: list[FrameworkAllocator] = []
    while _shim and (allocator := _shim.snug_shim_allocator(len(found))):
        found.append(allocator[0])
    return [allocator for allocator in found if allocator.framework == framework]


def has_gpu() -> bool:
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    return (
        not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) and count.value > 0
    )


def device_bytes(device: int) -> int:
    total = ctypes.c_size_t()
    if error := ctypes.CDLL("libcuda.so.1").cuDeviceTotalMem_v2(ctypes.byref(total), device):
        stop(f"the driver does not tell the size of GPU {device} (CUDA error {error})")
    return total.value


@contextlib.contextmanager
def creating_devices(framework: Account, name: str) -> Iterator[list[FrameworkAllocator]]:
    """Encloses the creation of GPU devices. The list then holds the allocators that are new."""
    if _shim is None:
        stop(f"{name} cannot use snug, whose driver shim did not load: {_load_error}")
    if not _shim.snug_shim_is_in_front():
        stop(
            f"{name} would bypass snug, because libcuda.so.1 was loaded before snug's driver shim. "
            f"Import {name.lower()} before whatever loads the driver, and call snugalloc.install() "
            "before both if you do not use `snug run`."
        )
    with _creating:
        earlier = len(allocators(framework))
        created: list[FrameworkAllocator] = []
        _shim.snug_shim_begin(framework)
        try:
            yield created
        finally:
            _shim.snug_shim_end()
            created += allocators(framework)[earlier:]


def bypassed(name: str) -> NoReturn:
    stop(
        f"{name} has bypassed snug: it created its GPU devices with an allocator of its own. "
        "Either that was before snugalloc.install(), or snug does not support this version of it."
    )


def configure(allocator: FrameworkAllocator, limit: int | None, preallocation: int) -> None:
    assert _shim is not None
    if not allocator.account:
        stop(
            f"GPU {allocator.device} has more logical devices than snug can keep apart, which is 32"
        )
    if limit is not None:
        binding.check(
            binding.snug.snug_account_set_limit(allocator.account, allocator.device, limit)
        )
    _shim.snug_shim_preallocate(allocator.device, preallocation)
