"""snug, a CUDA caching allocator on the driver's virtual memory API."""

import os

from snugalloc.launch import imports as _imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from snugalloc.pausing import Paused

__all__ = ["install", "library_path", "pause", "report", "resume", "set_discardable"]

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_LIBRARY = os.path.join(_FOLDER, "libsnug.so")


def _attach_to_torch() -> None:
    from snugalloc.binding import snug
    from snugalloc.frameworks import lines

    _imports.when_imported("torch.nn.modules.module", lines.watch_modules)
    snug.snug_torch_attach()


def library_path() -> str:
    """The path of libsnug.so, for `torch.cuda.memory.CUDAPluggableAllocator`.

    PyTorch would drop a memory fraction that is set before the first tensor, so this also asks it
    to connect snug's hooks when CUDA starts. They connect only if snug is then its allocator.
    """
    _imports.when_imported("torch.cuda", lambda cuda: cuda._lazy_call(_attach_to_torch))
    return _LIBRARY


def install(*, limit: "str | float | None" = None, overflow: "str | float | None" = None) -> None:
    """Does what `snug run` does, for this process and its children. Call it before using the GPU.

    `limit` and `overflow` take what SNUG_LIMIT and SNUG_OVERFLOW do, or a whole number of bytes. A
    later call changes them, and a wrong value raises ValueError and changes nothing. Other options
    come from the SNUG_ variables. If snug cannot take over, the program stops.
    """
    from snugalloc import binding
    from snugalloc.launch import environment, hooks, keywords

    keywords.apply(limit, overflow)
    if binding.snug.snug_check_options():
        raise SystemExit(f"snug: {binding.last_error()}")
    environment.prepare()
    hooks.add()


class _Report(str):
    """A prompt or a notebook shows it as its lines."""

    def __repr__(self) -> str:
        return str(self)


def report() -> str:
    """The figures and lines of the out-of-memory report, for each GPU that snug has used."""
    from snugalloc import binding

    used = binding.snug.snug_devices_in_use()
    parts = [binding.report(device) for device in range(used.bit_length()) if used >> device & 1]
    return _Report("\n\n".join(parts) or "snug holds no GPU memory in this process.")


def pause() -> "Paused":
    """Saves all live tensors to the host and returns the GPUs' memory, until `resume`.

    No thread may use a GPU during either call. MemoryError means that nothing was paused.
    """
    from snugalloc import pausing

    return pausing.pause()


def resume(keep_buffers: bool = True) -> None:
    """Brings the tensors back at their addresses. After MemoryError it can be called again.

    The pinned host memory is kept, which makes the next pause much faster, unless told otherwise.
    """
    from snugalloc import pausing

    pausing.resume(keep_buffers)


def set_discardable(tensor: object, discardable: bool = True) -> None:
    """Marks a tensor, such as a KV cache, as not worth saving: `resume` fills it with zeros."""
    from snugalloc import pausing

    pausing.set_discardable(tensor, discardable)
