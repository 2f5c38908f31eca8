"""What PyTorch's own allocator must be able to do on the simulator, for snug to be compared."""

import ctypes

import torch
from device import block, filled, holds
from gauges import GIB, MIB, raises
from torch.cuda.green_contexts import GreenContext

INVALID_VALUE = 1


def runs_out_of_memory():
    with raises(torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 100.00 GiB"):
        block(100 * GIB)


def serves_green_contexts():
    green = GreenContext.create(num_sms=8, device_id=0)
    with torch.cuda.stream(green.Stream()):
        assert holds(filled(7), 7)


def has_legacy_ipc_handles_only_for_plain_memory():
    def ask(tensor):
        handle, address = ctypes.create_string_buffer(64), ctypes.c_void_p(tensor.data_ptr())
        return ctypes.CDLL("libsimruntime.so").cudaIpcGetMemHandle(handle, address)

    plain = block(64 * MIB)
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    assert (ask(plain), ask(block(64 * MIB))) == (0, INVALID_VALUE)


def everything():
    runs_out_of_memory()
    serves_green_contexts()
    has_legacy_ipc_handles_only_for_plain_memory()
