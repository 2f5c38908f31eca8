"""PyTorch on snug: puts the allocator class in charge, and sees that it stays so."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from snugalloc import binding
from snugalloc.errors import UserError
from snugalloc.frameworks import pytorch_build, pytorch_mover, pytorch_settings, shim

_REGISTER_EVERYTHING = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)


def _folder(module: Any) -> Path:
    return Path(module.__file__).parent


def take_over(extension: Any) -> None:
    """`extension` is torch._C."""
    if not pytorch_build.has_cuda(_folder(extension)):
        if hasattr(extension, "_cuda_init") and shim.has_gpu():
            raise UserError("this PyTorch would bypass snug, since it has no lib/libc10_cuda.so")
        return
    binding.check(binding.snug.snug_check_options())
    for variable in _REGISTER_EVERYTHING:
        if os.environ.pop(variable, "0") != "0":
            print(f"snug: {variable} is ignored, since snug may remap memory", file=sys.stderr)
    allocator = pytorch_build.loaded_class(_folder(extension))
    if reason := allocator.snug_torch_install():
        raise UserError(f"cannot take over: {reason.decode(errors='replace')}")
    pytorch_settings.watch(extension)
    pytorch_mover.load_at_first_shortage(extension, allocator)


def _check_in_charge(cuda: Any) -> None:
    backend = cuda.get_allocator_backend()
    if backend == "snug" or binding.snug.snug_torch_is_plugged_in():
        return
    replaced = f"the program has replaced snug with another allocator for PyTorch ({backend})"
    if os.environ.get("SNUG_LIMIT", "").strip():
        shim.stop(
            f"{replaced}, which the limit would not bind. Remove change_current_allocator or the "
            "limit, or give that allocator to a torch.cuda.MemPool"
        )
    print(f"snug: {replaced}, so none of snug's options applies to its tensors", file=sys.stderr)


def watch_start(cuda: Any) -> None:
    """`cuda` is torch.cuda. Until it starts, Python or C++ may change its allocator."""
    if pytorch_build.has_cuda(_folder(cuda).parent):
        cuda._lazy_call(lambda: _check_in_charge(cuda))
        cuda._lazy_call(pytorch_settings.start)
