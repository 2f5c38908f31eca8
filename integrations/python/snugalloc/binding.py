"""snug's C interface for Python: the only place that repeats its numbers, layouts and signatures.

tests/integrations/test_binding.py compares everything here with the headers.
"""

from __future__ import annotations

import ctypes
import enum
import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from snugalloc import _FOLDER, _LIBRARY
from snugalloc.errors import UserError

NO_LIMIT = c_size_t(-1).value


class Status(enum.IntEnum):
    """The values of snug_status that Python tells apart. Success is 0."""

    OUT_OF_MEMORY = 1
    HOST_MEMORY = 2
    CAPTURE = 9
    INTERRUPTED = 13


class Account(enum.IntEnum):
    NONE = 0
    PYTORCH = 1
    TENSORFLOW = 2
    JAX = 3
    CUPY = 4


class Role(enum.IntEnum):
    OTHER = 0
    PARAMETERS = 1
    GRADIENTS = 2
    OPTIMISER = 3
    ACTIVATIONS = 4
    CACHE = 5


class Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("help", c_char_p))


class Stats(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in (
            *("requested", "peak_requested", "live", "pending", "cached", "held", "peak_held"),
            *("limit", "preallocated", "allocations", "frees", "failures", "handles", "mappings"),
            *("address_space", "waits", "host_live", "host_held", "host_allocated", "paused"),
        )
    )


class PauseResult(ctypes.Structure):
    _fields_ = (("saved", c_uint64), ("returned", c_uint64), ("stayed", c_uint64))


class PythonLayout(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in (
            *("thread_frame", "has_c_frame", "c_frame_frame"),
            *("frame_caller", "frame_code", "frame_instruction", "frame_locals"),
            *("code_file", "code_name", "code_instructions", "text_start"),
        )
    )


class FrameworkAllocator(ctypes.Structure):
    """An allocator of TensorFlow's or JAX's that the driver shim serves."""

    _fields_ = (
        ("framework", c_int),
        ("account", c_int),
        ("device", c_int),
        ("threshold", c_uint64),
    )


# Each function's result, then its parameters.
Signatures = dict[str, tuple[Any, ...]]

CALLS: Signatures = {
    "snug_last_error": (c_char_p,),
    "snug_alloc": (c_int, POINTER(c_void_p), c_size_t, c_int, c_void_p),
    "snug_free": (c_int, c_void_p),
    "snug_free_eventually": (c_int, c_void_p),
    "snug_mapped_bytes_live": (c_uint64,),
    "snug_connect_peers": (c_int, c_int, c_int),
    "snug_trim": (c_int, c_int, c_size_t),
    "snug_set_limit": (c_int, c_int, c_size_t),
    "snug_get_stats": (c_int, c_int, POINTER(Stats), c_size_t),
    "snug_check": (c_int, c_int),
    "snug_pause": (c_int, POINTER(PauseResult)),
    "snug_resume": (c_int,),
    "snug_set_discardable": (c_int, c_void_p, c_size_t, c_int),
    "snug_release_pause_buffers": (c_int,),
    "snug_option_at": (POINTER(Option), c_size_t),
    "snug_check_options": (c_int,),
    "snug_account_alloc": (c_int, c_int, POINTER(c_void_p), c_size_t, c_int, c_void_p),
    "snug_account_set_limit": (c_int, c_int, c_int, c_size_t),
    "snug_trace_may_replace": (c_int, c_char_p),
    "snug_trace_progress": (None, c_char_p, POINTER(c_uint64), POINTER(c_uint64)),
    "snug_trace_stop_job": (None,),
    "snug_trace_stop_after": (None, c_uint64),
    "snug_reread_options": (c_int, c_bool, c_bool),
    "snug_note_hooked": (None, c_int),
    "snug_ensure_context": (None, c_int),
    "snug_notice_libraries": (None,),
    "snug_need_plain_memory": (None, c_char_p),
    "snug_expect_ucx": (None,),
    "snug_choose_memory": (c_int, c_bool),
    "snug_allow_interrupts": (None, c_bool),
    "snug_raise_interrupt": (None,),
    "snug_allow_moves": (None, c_bool),
    "snug_moved_bytes": (c_uint64, c_int),
    "snug_set_mover_loader": (None, c_void_p),
    "snug_watch_python": (c_bool, POINTER(PythonLayout), c_char_p, c_char_p),
    "snug_watch_modules": (None, c_void_p, c_int),
    "snug_note_tape": (None, c_bool),
    "snug_name_cell": (None, c_char_p, c_char_p),
    "snug_watch_tracebacks": (None, c_void_p),
    "snug_report": (c_char_p, c_int),
    "snug_devices_in_use": (c_uint64,),
    "snug_torch_attach": (None,),
    "snug_torch_is_plugged_in": (c_bool,),
}

SHIM_CALLS: Signatures = {
    "snug_shim_is_in_front": (c_bool,),
    "snug_shim_begin": (None, c_int),
    "snug_shim_end": (None,),
    "snug_shim_allocator": (POINTER(FrameworkAllocator), c_size_t),
    "snug_shim_preallocate": (None, c_int, c_size_t),
}

PYTORCH_CLASS_CALLS: Signatures = {"snug_torch_install": (c_char_p,)}
PYTORCH_MOVER_CALLS: Signatures = {"snug_torch_start_moving": (None, c_void_p)}


def _load(path: str, calls: Signatures) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    for name, (result, *parameters) in calls.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


snug = _load(_LIBRARY, CALLS)


def load_shim() -> ctypes.CDLL:
    """This loads the driver too, and raises OSError if there is none."""
    return _load(os.path.join(_FOLDER, "snug-libcuda.so.1"), SHIM_CALLS)


def load_pytorch_class(path: str) -> ctypes.CDLL:
    return _load(path, PYTORCH_CLASS_CALLS)


def load_pytorch_mover(path: str) -> ctypes.CDLL:
    return _load(path, PYTORCH_MOVER_CALLS)


def last_error() -> str:
    return str(snug.snug_last_error().decode(errors="replace"))


def check(status: int) -> None:
    if status:
        raise UserError(last_error())


def raise_interrupt() -> None:
    """ctypes passes on an exception that C has set only from a PyDLL."""
    ctypes.PyDLL(_LIBRARY).snug_raise_interrupt()


def stats(device: int) -> Stats:
    found = Stats()
    check(snug.snug_get_stats(device, found, ctypes.sizeof(found)))
    return found


def report(device: int) -> str:
    text = snug.snug_report(device)
    check(text is None)
    return str(text.decode(errors="replace"))


def trace_progress(path: os.PathLike[str]) -> tuple[int, int]:
    peak, steps = c_uint64(), c_uint64()
    snug.snug_trace_progress(os.fsencode(path), peak, steps)
    return peak.value, steps.value


def options() -> dict[str, str]:
    """Each SNUG_ variable, with its help."""
    found: dict[str, str] = {}
    while option := snug.snug_option_at(len(found)):
        found[option[0].name.decode()] = option[0].help.decode()
    return found
