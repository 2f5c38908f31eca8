"""Builds and loads the part of the adapter that moves saved activations, once a job overflows."""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path
from typing import Any

from snugalloc import _FOLDER, binding
from snugalloc.errors import UserError
from snugalloc.frameworks import pytorch_build

SOURCES = Path(_FOLDER) / "pytorch_mover"
_NODES = "torch/csrc/autograd/generated/Functions.h"
_DECLARATION = re.compile(
    r"^struct TORCH_API (\w+) :|^ +(?:std::vector<SavedVariable>|SavedVariable) (\w+);", re.M
)
_callbacks: list[Any] = []  # the core may call one for as long as the process lives


def _source(torch: Path) -> str:
    """The mover, and a table of where each of PyTorch's nodes keeps its saved tensors."""
    node, members = "", []
    for declaration in _DECLARATION.finditer((torch / "include" / _NODES).read_text()):
        node = declaration[1] or node
        if declaration[2]:
            members.append(f"SNUG_SAVED_MEMBER({node}, {declaration[2]}),")
    if not members:
        raise UserError(f"it finds no saved tensors in this PyTorch's {_NODES}")
    return "\n".join(
        [
            f'#include "mover.cpp"\n#include <{_NODES}>',
            "using namespace torch::autograd::generated;",
            "const snug::SavedMember snug::kSavedMembers[] = {",
            *members,
            "{}};\n",
        ]
    )


MOVER = pytorch_build.Part(
    "mover of saved activations",
    (SOURCES,),
    _source,
    ("-O1", "-Wno-invalid-offsetof", "-ltorch_cpu"),
    binding.load_pytorch_mover,
)


def _hide_from_the_compiler(extension: Any, function: Any) -> str | None:
    """A shortage may come inside a compiled function, whose compiler would then trace `function`.

    Gives what PyTorch lacks for this, which concerns only a job that overflows.
    """
    try:
        frames = extension._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except AttributeError as error:
        return str(error)
    return None


def _loaded(extension: Any, change: str | None) -> ctypes.CDLL:
    if change:
        raise UserError(f"this version of PyTorch has changed ({change})")
    return pytorch_build.loaded(Path(extension.__file__).parent, MOVER)


def load_ahead(extension: Any) -> str:
    """Does what the first shortage would, but starts nothing. Gives the library's path."""
    return str(_loaded(extension, _hide_from_the_compiler(extension, load_ahead))._name)


def load_at_first_shortage(extension: Any, allocator: ctypes.CDLL) -> None:
    """`extension` is torch._C. A job that fits never gets further than this."""

    def load() -> None:
        try:
            mover = _loaded(extension, change)
            mover.snug_torch_start_moving(ctypes.cast(allocator.snug_torch_adopt, ctypes.c_void_p))
        except (UserError, OSError) as error:
            print(f"snug: saved activations stay where they are, since {error}", file=sys.stderr)

    change = _hide_from_the_compiler(extension, load)
    _callbacks.append(ctypes.CFUNCTYPE(None)(load))
    binding.snug.snug_set_mover_loader(ctypes.cast(_callbacks[-1], ctypes.c_void_p))
