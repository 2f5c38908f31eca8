"""An explicit `expandable_segments:False`, by which programs ask PyTorch for plain memory."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

from snugalloc import binding

# The setter has moved between versions. The older variable wins, as in PyTorch.
SETTERS = ("_accelerator_setAllocatorSettings", "_cuda_cudaCachingAllocator_set_allocator_settings")
VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

# The settings that were given before CUDA started, or None once it has.
_early: list[str] | None = []


def _apply(settings: str) -> None:
    if found := re.findall(r"expandable_segments\s*:\s*(True|False)", settings):
        binding.check(binding.snug.snug_choose_memory(found[-1] == "True"))


def start() -> None:
    """PyTorch reads its variables when CUDA starts, and what the program has set comes on top."""
    global _early
    variable = next((os.environ[name] for name in VARIABLES if name in os.environ), "")
    given, _early = [variable, *(_early or ())], None
    _apply(",".join(given))


def _watched(setter: Any) -> Any:
    @functools.wraps(setter)
    def set_settings(settings: str) -> Any:
        result = setter(settings)
        if _early is None:
            _apply(settings)
        else:
            _early.append(settings)
        return result

    return set_settings


def watch(extension: Any) -> None:
    """`extension` is torch._C. If it has none of the setters, this raises AttributeError."""
    for name in [name for name in SETTERS if hasattr(extension, name)] or SETTERS:
        setattr(extension, name, _watched(getattr(extension, name)))
