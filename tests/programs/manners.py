"""Habits of PyTorch's own allocator that programs rely on. Each also holds on that allocator."""

import ctypes
import os

import torch
from device import block, delay_current_stream, filled, holds, used
from gauges import GIB, MIB, driver, raises


def context_is_current():
    """This must come first in its process."""
    kept, context = block(MIB), ctypes.c_void_p()
    assert driver().cuCtxGetCurrent(ctypes.byref(context)) == 0 and context and kept.numel()


def lazy_clone_copies_in_stream_order():
    source, update = filled(1), filled(2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        delay_current_stream()
        source.copy_(update)
        clone = torch._lazy_clone(source)
        clone.data_ptr()  # a pointer that may be written through makes the copy
        assert holds(clone, 2)
    torch.cuda.synchronize()


def absurd_sizes_are_out_of_memory():
    with raises(torch.OutOfMemoryError, "Tried to allocate more than 1EB memory"):
        block(1 << 62)


def caching_can_be_turned_off():
    torch.cuda.empty_cache()
    before = used()
    torch.cuda.caching_allocator_enable(False)
    uncached = block(GIB)
    torch.cuda.caching_allocator_enable(True)
    del uncached
    assert used() == before
    block(GIB)
    assert used() >= before + GIB


def never_caches():
    """For PYTORCH_NO_CUDA_MEMORY_CACHING."""
    before = used()
    block(GIB)
    assert used() == before


def dropping_a_pool_empties_only_it():
    torch.cuda.empty_cache()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        block(100 * MIB)
    block(GIB)
    before = torch.cuda.memory_reserved()
    del pool
    assert GIB <= torch.cuda.memory_reserved() <= before - 100 * MIB


def frees_during_a_foreign_capture_come_back():
    stream, graph = ctypes.c_void_p(), ctypes.c_void_p()
    before = torch.cuda.memory_allocated()
    assert driver().cuStreamCreate(ctypes.byref(stream), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.value)):
        tensor = block(GIB)
    assert driver().cuStreamBeginCapture_v2(stream, 2) == 0
    del tensor
    assert driver().cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == before and torch.cuda.memory_reserved() < GIB


def _play_backwards(snapshot):
    """As PyTorch's viewer does. Gives the bytes that were held when the history began."""
    held = [(s["address"], s["address"] + s["total_size"]) for s in snapshot["segments"]]
    for entry in reversed(snapshot["device_traces"][0]):
        start, end = entry["addr"], entry["addr"] + entry["size"]
        inside = sum(max(0, min(end, high) - max(start, low)) for low, high in held)
        if entry["action"] in ("segment_free", "segment_unmap"):
            assert inside == 0, entry
            held.append((start, end))
            continue
        assert inside == entry["size"], entry
        if entry["action"] in ("segment_alloc", "segment_map"):
            cut = [((low, min(high, start)), (max(low, end), high)) for low, high in held]
            held = [(low, high) for parts in cut for low, high in parts if low < high]
    return sum(high - low for low, high in held)


def history_follows_segments():
    older = block(50 * MIB)
    torch.cuda.empty_cache()
    at_start = torch.cuda.memory_reserved()
    torch.cuda.memory._record_memory_history(context="all", stacks="python")
    blocks = [block(size) for size in (100, 300 * MIB, 30 * MIB, 300 * MIB, 3 * MIB)]
    del blocks[1], older
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        blocks.append(block(40 * MIB))
    blocks.clear()
    del pool
    block(GIB)
    torch.cuda.empty_cache()
    snapshot = torch.cuda.memory._snapshot()
    trace = snapshot["device_traces"][0]
    assert all(entry["frames"] for entry in trace)
    assert trace[0]["action"] in ("segment_alloc", "segment_map", "alloc")
    assert trace[-1]["action"] in ("segment_free", "segment_unmap")
    assert trace[-1]["frames"][0]["name"] == "empty_cache"
    assert _play_backwards(snapshot) == at_start
    later = torch.cuda.memory._snapshot()["device_traces"][0]
    print(sorted(trace[-1]), later[-1]["action"], snapshot["allocator_settings"])
    torch.cuda.memory._record_memory_history(None)


def all_of_them():
    """PyTorch reads its variables when CUDA starts, not when it is imported."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:native,per_process_memory_fraction:0.5"
    context_is_current()
    assert torch.cuda.get_per_process_memory_fraction() == 0.5
    if torch.cuda.get_allocator_backend() == "snug" or torch.__version__ >= "2.16":
        lazy_clone_copies_in_stream_order()  # PyTorch's own got this wrong before
    absurd_sizes_are_out_of_memory()
    history_follows_segments()
    caching_can_be_turned_off()
    dropping_a_pool_empties_only_it()
    frees_during_a_foreign_capture_come_back()
