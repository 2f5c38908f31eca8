"""The driver shim, through which TensorFlow and JAX allocate from snug."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from snugalloc import _FOLDER, _library

# As in include/snug_framework.h.
TENSORFLOW, JAX, CUPY = 2, 3, 4

_creating = threading.RLock()
_shim: ctypes.CDLL | None = None
_load_error = ""


class Share(ctypes.Structure):
    """One of a framework's allocators; see integrations/shim/shim.h."""

    _fields_ = (
        ("framework", ctypes.c_int),
        ("account", ctypes.c_int),
        ("device", ctypes.c_int),
        ("threshold", ctypes.c_uint64),
    )


class HeapStats(ctypes.Structure):
    """The start of snug_stats."""

    _fields_ = (
        ("earlier", ctypes.c_uint64 * 5),
        ("held", ctypes.c_uint64),
        ("peak_held", ctypes.c_uint64),
        ("limit", ctypes.c_uint64),
    )


def heap_stats(device: int) -> HeapStats:
    stats = HeapStats()
    size = ctypes.c_size_t(ctypes.sizeof(stats))
    _library.check(_library.snug.snug_get_stats(device, ctypes.byref(stats), size))
    return stats


def load(_: object = None) -> None:
    """Must come before anything loads the driver. Without a driver it does nothing."""
    global _shim, _load_error
    if _shim is None:
        try:
            _shim = ctypes.CDLL(os.path.join(_FOLDER, "snug-libcuda.so.1"))
        except OSError as error:
            _load_error = str(error)
            return
        _shim.snug_shim_is_in_front.restype = ctypes.c_bool
        _shim.snug_shim_share.restype = ctypes.POINTER(Share)


def stop(reason: object) -> NoReturn:
    """Frameworks and programs catch an Exception here, and would go on without snug or the GPU."""
    if threading.current_thread() is not threading.main_thread():
        print(f"snug: {reason}", file=sys.stderr)  # a thread exits without a word
    raise SystemExit(f"snug: {reason}")


def shares(framework: int) -> list[Share]:
    found: list[Share] = []
    while _shim and (share := _shim.snug_shim_share(ctypes.c_size_t(len(found)))):
        found.append(share[0])
    return [share for share in found if share.framework == framework]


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
def creating_devices(framework: int, name: str) -> Iterator[list[Share]]:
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
        earlier = len(shares(framework))
        created: list[Share] = []
        _shim.snug_shim_begin(framework)
        try:
            yield created
        finally:
            _shim.snug_shim_end()
            created += shares(framework)[earlier:]


def bypassed(name: str) -> NoReturn:
    stop(
        f"{name} has bypassed snug: it created its GPU devices with an allocator of its own. "
        "Either that was before snugalloc.install(), or snug does not support this version of it."
    )


def configure(share: Share, limit: int | None, preallocation: int) -> None:
    assert _shim is not None
    if not share.account:
        stop(f"GPU {share.device} has more logical devices than snug can keep apart, which is 32")
    if limit is not None:
        _library.check(
            _library.snug.snug_account_set_limit(
                share.account, share.device, ctypes.c_size_t(limit)
            )
        )
    _shim.snug_shim_preallocate(share.device, ctypes.c_size_t(preallocation))
