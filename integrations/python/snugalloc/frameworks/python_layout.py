"""Measures where this Python keeps its frames, for integrations/common/python_stack.c.

Each offset is found by looking for a value that is known to be there, so no version's headers are
needed. Only memory of objects that are alive is read.
"""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from types import CodeType, FrameType

from snugalloc.binding import PythonLayout

_WORD, _TAGS = 8, 3
_FRAME_HEADER_BYTES, _THREAD_HEADER_BYTES = 112, 128
# Python 3.11 and 3.12 reach the current frame through a record on the C stack.
_C_FRAME_IN_THREAD = 56
_HAS_C_FRAME = sys.version_info[:2] in ((3, 11), (3, 12))
# Since 3.11 a frame object points to the frame proper, after its header and f_back.
_IS_SPLIT = sys.version_info >= (3, 11)
_FRAME_IN_OBJECT = 24


def _offset(base: int, size: int, wanted: int, kind: type = ctypes.c_uint64) -> int:
    for offset in range(0, size, _WORD):
        found = kind.from_address(base + offset).value  # type: ignore[attr-defined]
        if found == wanted or (kind is ctypes.c_uint64 and found & ~_TAGS == wanted):
            return offset
    raise LookupError


def _address(frame: FrameType) -> int:
    if not _IS_SPLIT:
        return id(frame)
    return ctypes.c_uint64.from_address(id(frame) + _FRAME_IN_OBJECT).value


def _find_current_frame(layout: PythonLayout) -> None:
    """This calls no Python function while it looks, since that would be the current frame."""
    own = _address(sys._getframe())
    place = ctypes.PYFUNCTYPE(ctypes.c_uint64)(("PyThreadState_Get", ctypes.pythonapi))()
    size = _THREAD_HEADER_BYTES
    if _HAS_C_FRAME:
        place, size = ctypes.c_uint64.from_address(place + _C_FRAME_IN_THREAD).value, 2 * _WORD
    offset = _WORD * list((ctypes.c_uint64 * (size // _WORD)).from_address(place)).index(own)
    layout.has_c_frame, layout.c_frame_frame = _HAS_C_FRAME, offset
    layout.thread_frame = _C_FRAME_IN_THREAD if _HAS_C_FRAME else offset


def _measure_caller(layout: PythonLayout) -> None:
    """The caller stands still while this runs. Its first argument is `layout` too."""
    frame = sys._getframe(1)
    base, code, size = _address(frame), frame.f_code, _FRAME_HEADER_BYTES
    layout.frame_code = _offset(base, size, id(code))
    layout.frame_caller = _offset(base, size, _address(sys._getframe(2)))
    before_locals = size if _IS_SPLIT else FrameType.__basicsize__
    layout.frame_locals = _offset(base, before_locals + _WORD, id(layout))
    layout.code_file = _offset(id(code), CodeType.__basicsize__, id(code.co_filename))
    layout.code_name = _offset(id(code), CodeType.__basicsize__, id(code.co_name))
    if _IS_SPLIT:
        layout.code_instructions = CodeType.__basicsize__
        instruction = id(code) + CodeType.__basicsize__ + frame.f_lasti
        layout.frame_instruction = _offset(base, size, instruction)
    else:
        layout.frame_instruction = _offset(base, size, frame.f_lasti // 2, ctypes.c_int32)


def _fill(layout: PythonLayout) -> None:
    _find_current_frame(layout)
    layout.text_start = sys.getsizeof("-" * 9) - 10
    _measure_caller(layout)


def first_argument(code: CodeType) -> int:
    """Its number among the frame's variables. Python 3.10 moves one that a closure shares."""
    name = code.co_varnames[0]
    is_moved = not _IS_SPLIT and name in code.co_cellvars
    return code.co_nlocals + code.co_cellvars.index(name) if is_moved else 0


def measure() -> PythonLayout | None:
    """None for a Python whose frames are not as expected."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    layout = PythonLayout()
    try:
        _fill(layout)
    except (LookupError, ValueError):
        return None
    return layout
