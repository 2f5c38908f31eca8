"""Lets snug put blocks down to the program's lines. C does the work, and this sets it up."""

from __future__ import annotations

import ctypes
import functools
import glob
import inspect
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
    "*/IPython/*",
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


def _watch_calls(kind: type) -> None:
    code = inspect.unwrap(kind.__call__).__code__
    if _watch():
        snug.snug_watch_modules(id(code), python_layout.first_argument(code))


def watch_modules(source: Any) -> None:
    """`source` is torch.nn.modules.module."""
    _watch_calls(source.Module)


def watch_layers(source: Any) -> None:
    """`source` is the module of Keras that has Layer. On PyTorch, layers are modules already."""
    if not any(each.__module__ == "torch.nn.modules.module" for each in source.Layer.__mro__):
        _watch_calls(source.Layer)


def watch_tapes(source: Any) -> None:
    """`source` is tensorflow.python.eager.backprop."""

    def noting(theirs: Any, is_open: bool) -> Any:
        @functools.wraps(theirs)
        def ours(*arguments: Any) -> Any:
            result = theirs(*arguments)
            snug.snug_note_tape(is_open)
            return result

        return ours

    tape = source.GradientTape
    tape.__enter__, tape.__exit__ = noting(tape.__enter__, True), noting(tape.__exit__, False)
