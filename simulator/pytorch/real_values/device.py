"""The simulated device, as a kernel sees it: bytes at addresses, and launches on a stream."""

from __future__ import annotations

import ctypes
import traceback
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

import torch


class Range(ctypes.Structure):
    _fields_ = (("address", c_uint64), ("size", c_uint64), ("writes", c_bool))


_Replay = ctypes.CFUNCTYPE(c_int)
_driver, _runtime = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libsimruntime.so")
_driver.simgpu_read.argtypes = _driver.simgpu_write.argtypes = (c_void_p, c_void_p, c_size_t)
_driver.simgpu_launch.argtypes = (c_void_p, c_void_p, c_size_t, c_void_p)
_replays = []  # a graph may call these for as long as the process lives


def _check(result: int) -> None:
    if result:
        raise RuntimeError(f"the simulated GPU refused a kernel with error {result}")


def use_real_values() -> None:
    _driver.simgpu_use_real_values()


class Region(NamedTuple):
    """Where a tensor's elements lie. Like a kernel's argument, it does not keep them allocated."""

    address: int
    size: int  # in bytes, from the first element to the last
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    conjugated: bool
    negated: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> Region:
        shape, strides = tensor.shape, tensor.stride()
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        # Asking for data_ptr() counts as a write, which would end a lazy clone's sharing.
        address = torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size()
        return Region(
            address, size, shape, strides, tensor.dtype, tensor.is_conj(), tensor.is_neg()
        )

    def zeros(self) -> torch.Tensor:
        """A CPU tensor of the same layout. Its alignment, on which the order of a CPU kernel's sums
        can depend, does not follow the device's address."""
        flat = torch.zeros(self.size // self.dtype.itemsize, dtype=self.dtype, device="cpu")
        mirror = flat.as_strided(self.shape, self.strides)
        torch._C._set_conj(mirror, self.conjugated)
        torch._C._set_neg(mirror, self.negated)
        return mirror

    def load(self) -> torch.Tensor:
        mirror = self.zeros()
        _check(_driver.simgpu_read(mirror.data_ptr(), self.address, self.size))
        return mirror

    def store(self, values: torch.Tensor) -> None:
        """Bytes between the elements keep what they hold."""
        mirror = self.load().copy_(values)
        _check(_driver.simgpu_write(self.address, mirror.data_ptr(), self.size))


def launch(
    reads: Sequence[Region], writes: Sequence[Region], replay: Callable[[], None] | None = None
) -> None:
    """Submits a kernel to the current stream. A graph that captures it calls `replay`."""
    ranges = [(each.address, each.size, False) for each in reads]
    ranges += [(each.address, each.size, True) for each in writes]
    _check(_runtime.cudaFree(None))  # gives a new thread its context, as any runtime call does
    stream = torch._C._cuda_getCurrentRawStream(torch.cuda.current_device())
    declared = (Range * len(ranges))(*ranges)
    _check(_driver.simgpu_launch(stream, declared, len(ranges), replay and _for_graphs(replay)))


def _for_graphs(replay: Callable[[], None]) -> object:
    def call() -> int:
        try:
            replay()
        except Exception:  # it cannot pass through C, so the graph's launch fails instead
            traceback.print_exc()
            return 1
        return 0

    _replays.append(_Replay(call))
    return _replays[-1]
