"""PyTorch beside stand-ins for libraries that cannot use mapped memory."""

import ctypes
import os

import torch
from device import block, filled, holds
from gauges import MIB


def memory_saver():
    """The stand-in counts the segments that it has been asked for and still has."""
    seen = ctypes.c_int.in_dll(ctypes.CDLL(None), "segments")
    outside, everything = filled(1), "TMS_INIT_ENABLE" in os.environ
    assert seen.value == everything
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        inside = filled(2, 64 * MIB)
    assert seen.value == everything + 1 and holds(inside, 2) and holds(outside, 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        block(64 * MIB)
    assert seen.value > everything + 1
    del outside, inside, pool, graph
    torch.cuda.empty_cache()
    assert seen.value == 0 and holds(filled(3), 3)
