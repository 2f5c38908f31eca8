"""PyTorch beside stand-ins for libraries that cannot use mapped memory."""

import ctypes
import os

import torch
from device import block, filled, holds
from gauges import MIB, is_plain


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


def expandable_segments():
    """The variable says False at the start."""
    choose = torch._C._accelerator_setAllocatorSettings
    assert is_plain(block(MIB).data_ptr())
    choose("expandable_segments:True")
    mapped = filled(1)
    assert torch.cuda.memory._snapshot()["allocator_settings"]["expandable_segments"]
    choose("max_split_size_mb:64")
    assert not is_plain(mapped.data_ptr()) and not is_plain(block(64 * MIB).data_ptr())
    choose("max_split_size_mb:64, expandable_segments: False")
    assert is_plain(block(64 * MIB).data_ptr()) and holds(mapped, 1)
