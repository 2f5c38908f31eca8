"""What must hold on every route into PyTorch."""

import ctypes

import snugalloc
import torch
from device import block, delay_current_stream, filled, holds, used
from gauges import GIB, MIB, check_ctrl_c, driver, raises, stats
from manners import context_is_current


def fragmented_card():
    """6.59 GiB in use and 8.05 GiB reserved on an 11.76 GiB card with 1.79 GiB free."""
    torch.cuda.synchronize()
    others = ctypes.c_size_t(int(torch.cuda.mem_get_info()[0] - (8.05 + 1.79) * GIB))
    assert driver().cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), others) == 0
    earlier = [block(8.05 * GIB / 5) for _ in range(5)]
    del earlier
    in_use = [block(6.59 * GIB / 5) for _ in range(5)]
    print(len(in_use), block(1.83 * GIB).numel())


def out_of_memory():
    kept = filled(7)
    for _ in range(3):
        with raises(torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 2.00 GiB"):
            block(2 * GIB)
    assert block(GIB // 2).data_ptr() and holds(kept, 7)
    assert block(0).data_ptr() == 0


def fraction():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2 * GIB / total)
    with raises(torch.OutOfMemoryError):
        block(3 * GIB)
    block(GIB)
    torch.cuda.set_per_process_memory_fraction(1.0)
    block(3 * GIB)
    with raises(torch.OutOfMemoryError, "SNUG_LIMIT"):
        block(5 * GIB)


def empty_cache():
    for empty in (torch.cuda.empty_cache, torch.accelerator.empty_cache):
        block(GIB)
        before = used()
        empty()
        assert before - used() >= GIB


def record_stream():
    side = torch.cuda.Stream()
    source, target, other = filled(1), filled(0), filled(2)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        delay_current_stream()
        target.copy_(source)
    source.record_stream(side)
    address = source.data_ptr()
    del source
    overwriter = other.clone()
    assert overwriter.data_ptr() != address
    torch.cuda.synchronize()
    assert holds(target, 1)


def unrecorded_consumer():
    """Safe on PyTorch's allocator, where only the producer's stream ever gets the memory back."""
    producer, third = torch.cuda.Stream(), torch.cuda.Stream()
    target, other = filled(0, 64 * MIB), filled(2, 64 * MIB)
    with torch.cuda.stream(producer):
        source = filled(1, 64 * MIB)
    torch.cuda.synchronize()
    delay_current_stream()
    target.copy_(source)
    del source
    with torch.cuda.stream(third):
        copies = []
        for _ in range(4):
            copies.append(other.clone())
            producer.synchronize()
            third.synchronize()
    torch.cuda.synchronize()
    assert holds(target, 1)


def external_stream():
    torch.cuda.synchronize()
    handle = ctypes.c_void_p()
    assert driver().cuStreamCreate(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        assert holds(filled(3, 64 * MIB).clone(), 3)
    assert driver().cuStreamDestroy_v2(handle) == 0
    torch.cuda.empty_cache()
    assert stats().held == 0


def two_devices():
    first = filled(5, device="cuda:0")
    assert holds(first.to("cuda:1").to("cuda:0"), 5)


def ctrl_c():
    """Under a limit of 1 GiB."""
    stalled, tensors = torch.cuda.Stream(), [block(600 * MIB)]
    tensors[0].record_stream(stalled)
    check_ctrl_c(stalled.cuda_stream, lambda: (tensors.clear(), block(600 * MIB)))
    assert block(600 * MIB).data_ptr()


def many_devices():
    """More than can all be peers. The first and the last are, once a copy needs it."""
    count = torch.cuda.device_count()
    tensors = [filled(device, device=f"cuda:{device}") for device in range(count)]
    assert holds(tensors[-1].to("cuda:0"), count - 1)
    assert ctypes.CDLL(snugalloc.library_path()).snug_has_peer_access(0, count - 1) & 1


def pluggable_refusals():
    context_is_current()
    with raises(RuntimeError, "CUDA graphs and memory"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        block(MIB)
    for ask in (torch.cuda.memory_allocated, torch.accelerator.memory_allocated):
        with raises(RuntimeError, "does not yet support"):
            ask()
    assert holds(filled(4), 4)
