"""Gives the card back, and takes it again. docs/sharing-a-card.md has the rules."""

from __future__ import annotations

from typing import Any, NamedTuple

from snugalloc import binding
from snugalloc.binding import Status, snug


class Paused(NamedTuple):
    """In bytes, over all GPUs."""

    saved: int
    returned: int
    stayed: int


def _check(status: int) -> None:
    if status in (Status.OUT_OF_MEMORY, Status.HOST_MEMORY):
        raise MemoryError(f"snug: {binding.last_error()}")
    if status:
        raise RuntimeError(f"snug: {binding.last_error()}")


def pause() -> Paused:
    result = binding.PauseResult()
    _check(snug.snug_pause(result))
    return Paused(result.saved, result.returned, result.stayed)


def resume(keep_buffers: bool) -> None:
    _check(snug.snug_resume())
    if not keep_buffers:
        _check(snug.snug_release_pause_buffers())


def _address_of(tensor: Any) -> int:
    """An expanded view can be as large as its block, and still cover only a part of it."""
    if hasattr(tensor, "data_ptr"):  # PyTorch
        is_dense, address = tensor.is_contiguous(), tensor.data_ptr()
    elif hasattr(tensor, "unsafe_buffer_pointer"):  # JAX
        is_dense, address = True, tensor.unsafe_buffer_pointer()
    elif hasattr(tensor, "__cuda_array_interface__"):
        layout = tensor.__cuda_array_interface__
        is_dense, address = layout.get("strides") is None, layout["data"][0]
    else:
        raise TypeError(f"snug: a {type(tensor).__name__} is no tensor of PyTorch, JAX or CuPy")
    if not is_dense:
        raise ValueError("snug: only a contiguous tensor can be discarded, and not a view of one")
    return int(address)


def set_discardable(tensor: Any, discardable: bool) -> None:
    address = _address_of(tensor)
    if tensor.nbytes and snug.snug_set_discardable(address, tensor.nbytes, discardable):
        raise ValueError(f"snug: give a whole tensor on the GPU: {binding.last_error()}")
