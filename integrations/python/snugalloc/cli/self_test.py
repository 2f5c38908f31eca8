"""The checks of `snug doctor` that need a process of their own. Usage: self_test NAME [DEVICE]"""

import ctypes
import importlib
import json
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import snugalloc
from snugalloc import binding
from snugalloc.binding import check, snug
from snugalloc.errors import UserError
from snugalloc.frameworks import pytorch_build, pytorch_mover

BLOCK = 8 << 20
Block = tuple[c_void_p, bytes]


def _call(name: str, *arguments: object) -> None:
    if result := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise UserError(f"{name} failed with error {result}")


def _start(device: int, limit: int) -> None:
    check(snug.snug_set_limit(device, limit))
    snug.snug_ensure_context(device)


def _filled(device: int, size: int) -> Block:
    pointer, content = c_void_p(), os.urandom(size)
    check(snug.snug_alloc(byref(pointer), size, device, None))
    _call("cuMemcpyAsync", pointer, content, c_size_t(size), None)
    return pointer, content


def _verify_and_free(pointer: c_void_p, content: bytes) -> None:
    read = ctypes.create_string_buffer(len(content))
    _call("cuMemcpyAsync", read, pointer, c_size_t(len(content)), None)
    _call("cuCtxSynchronize")
    if read.raw != content:
        raise UserError("bytes came back changed")
    check(snug.snug_free(pointer))


def remapping(device: int) -> str:
    """Sends real bytes through remapped and aliased memory."""
    _start(device, 4 * BLOCK)
    # Under the limit, the double block can only be made of the two gaps, which then move back.
    blocks = [_filled(device, BLOCK) for _ in range(4)]
    for _ in range(2):
        _verify_and_free(*blocks[0])
        _verify_and_free(*blocks[2])
        _verify_and_free(*_filled(device, 2 * BLOCK))
        blocks[0], blocks[2] = _filled(device, BLOCK), _filled(device, BLOCK)
    remaps = snug.snug_mapped_bytes_live()
    for block in blocks:
        _verify_and_free(*block)
    check(snug.snug_check(device))
    return "bytes survive " + ("remapped and aliased memory" if remaps else "reuse")


def overflow(device: int) -> str:
    """Sends real bytes through host memory, which SNUG_OVERFLOW must allow."""
    _start(device, 2 * BLOCK)
    blocks = [_filled(device, 2 * BLOCK) for _ in range(2)]
    if not binding.stats(device).host_live:
        raise UserError("a block above the limit did not go to the host")
    for block in blocks:
        _verify_and_free(*block)
    return "bytes survive in host memory"


def pytorch() -> str:
    """Builds and loads the allocator class and the mover, as a job would. This needs no GPU."""
    snugalloc.install()
    torch = importlib.import_module("torch")
    if (backend := torch.cuda.get_allocator_backend()) != "snug":
        raise UserError(f"its allocator is still {backend}")
    try:
        mover = f"ready ({pytorch_mover.load_ahead(torch._C)})"
    except UserError as error:
        mover = str(error)
    return json.dumps([str(pytorch_build.built_class(Path(str(torch.__file__)).parent)), mover])


TESTS: dict[str, Callable[..., str]] = {
    each.__name__: each for each in (remapping, overflow, pytorch)
}

if __name__ == "__main__":
    try:
        print(TESTS[sys.argv[1]](*map(int, sys.argv[2:])))
    except UserError as error:
        sys.exit(str(error))
