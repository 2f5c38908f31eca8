"""Lets snug put blocks down to the program's lines. C does the work, and this sets it up."""

from __future__ import annotations

import ctypes
import functools
import glob
import os
import sys
from types import TracebackType
from typing import Any

from snugalloc import _FOLDER
from snugalloc.binding import snug
from snugalloc.frameworks import python_layout

# Files that are not the user's: what is installed, and what frameworks and Python generate.
LIBRARIES = (
    *("*/site-packages/*", "*/dist-packages/*", "*/torchinductor_*", "*/__autograph_generated_*"),
    *("<frozen *", "<shim>", "<eval_with_key>*", "<__array_function__ *", "<decorator-gen-*"),
    # Modules that are compiled by Cython name their sources like this.
    *("cupy/*.pyx", "cupy_backends/*.pyx"),
)


def _working_folder() -> str:
    try:
        return os.path.join(os.getcwd(), "")
    except OSError:  # it has been removed
        return ""


def _holds_locals(traceback: TracebackType | None) -> bool:
    """The first frame is the one that caught the exception, and would be alive without it."""
    return traceback is not None and traceback.tb_next is not None


def _traceback_is_kept() -> bool:
    """A prompt or a notebook keeps its last exception, and a handler the one that it handles."""
    handled = [
        each[1] if isinstance(each, tuple) else each  # a tuple before Python 3.12
        for each in sys._current_exceptions().values()
    ]
    tracebacks = [getattr(each, "__traceback__", None) for each in handled]
    return any(map(_holds_locals, [getattr(sys, "last_traceback", None), *tracebacks]))


_TRACEBACK_CHECK = ctypes.CFUNCTYPE(ctypes.c_bool)(_traceback_is_kept)


@functools.cache
def _watch() -> bool:
    folders = (os.path.dirname(os.__file__), _FOLDER)
    patterns = "\n".join([*LIBRARIES, *(f"{glob.escape(folder)}/*" for folder in folders)])
    layout = python_layout.measure()
    if layout and snug.snug_watch_python(
        layout, os.fsencode(patterns), os.fsencode(_working_folder())
    ):
        snug.snug_watch_tracebacks(ctypes.cast(_TRACEBACK_CHECK, ctypes.c_void_p))
        return True
    print("snug: this Python's frames cannot be read, so no message names a line", file=sys.stderr)
    return False


def start(_: Any) -> None:
    _watch()


def watch_modules(source: Any) -> None:
    """`source` is torch.nn.modules.module."""
    if _watch():
        snug.snug_watch_modules(id(source.Module.__call__.__code__))
