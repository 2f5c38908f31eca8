"""snug, a CUDA caching allocator on the driver's virtual memory API."""

import os

from snugalloc.launch import imports as _imports

__all__ = ["install", "library_path"]

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_LIBRARY = os.path.join(_FOLDER, "libsnug.so")


def _attach_to_torch() -> None:
    from snugalloc.binding import snug

    snug.snug_torch_attach()


def library_path() -> str:
    """The path of libsnug.so, for `torch.cuda.memory.CUDAPluggableAllocator`.

    PyTorch would drop a memory fraction that is set before the first tensor, so this also asks it
    to connect snug's hooks when CUDA starts. They connect only if snug is then its allocator.
    """
    _imports.when_imported("torch.cuda", lambda cuda: cuda._lazy_call(_attach_to_torch))
    return _LIBRARY


def install() -> None:
    """Does what `snug run` does, for this process and its children. Call it before using the GPU.

    Options come from the SNUG_ variables. If snug cannot take over, the program stops.
    """
    from snugalloc import binding
    from snugalloc.launch import environment, hooks

    if binding.snug.snug_check_options():
        raise SystemExit(f"snug: {binding.last_error()}")
    environment.prepare()
    hooks.add()
