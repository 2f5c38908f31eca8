"""Sends real bytes through remapped and aliased memory. Its argument is the device."""

import ctypes
import os
import sys
from ctypes import byref, c_size_t, c_void_p

from snugalloc.binding import check, snug
from snugalloc.errors import UserError

BLOCK = 8 << 20
VIRTUAL_MEMORY_SUPPORTED = 102


def _run(device: int) -> str:
    check(snug.snug_set_limit(device, 4 * BLOCK))
    driver, context, remaps = ctypes.CDLL("libcuda.so.1"), c_void_p(), ctypes.c_int()

    def call(name: str, *arguments: object) -> None:
        if result := getattr(driver, name)(*arguments):
            raise UserError(f"{name} failed with error {result}")

    def filled(size: int) -> tuple[c_void_p, bytes]:
        pointer, content = c_void_p(), os.urandom(size)
        check(snug.snug_alloc(byref(pointer), size, device, None))
        call("cuMemcpyAsync", pointer, content, c_size_t(size), None)
        return pointer, content

    def verify_and_free(pointer: c_void_p, content: bytes) -> None:
        read = ctypes.create_string_buffer(len(content))
        call("cuMemcpyAsync", read, pointer, c_size_t(len(content)), None)
        call("cuCtxSynchronize")
        if read.raw != content:
            raise UserError("bytes came back changed")
        check(snug.snug_free(pointer))

    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuDeviceGetAttribute", byref(remaps), VIRTUAL_MEMORY_SUPPORTED, device)
    # Under the limit, the double block can only be made of the two gaps, which then move back.
    blocks = [filled(BLOCK) for _ in range(4)]
    for _ in range(2):
        verify_and_free(*blocks[0])
        verify_and_free(*blocks[2])
        verify_and_free(*filled(2 * BLOCK))
        blocks[0], blocks[2] = filled(BLOCK), filled(BLOCK)
    for block in blocks:
        verify_and_free(*block)
    check(snug.snug_check(device))
    return "bytes survive " + ("remapped and aliased memory" if remaps.value else "reuse")


if __name__ == "__main__":
    try:
        print(_run(int(sys.argv[1])))
    except UserError as error:
        sys.exit(str(error))
