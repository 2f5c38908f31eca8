"""Statistics and observers. What these print must be the same on PyTorch's own allocator."""

import pickle
import tempfile

import torch
from device import block, used
from gauges import GIB, MIB, raises

COMPARED = [
    f"{stat}.{pool}.{field}"
    for stat in ("allocation", "allocated_bytes", "requested_bytes", "active", "active_bytes")
    for pool in ("all", "small_pool", "large_pool")
    for field in ("current", "peak", "allocated", "freed")
]


def _show():
    stats = torch.cuda.memory_stats()
    print([stats[key] for key in COMPARED], torch.accelerator.memory_allocated())
    assert torch.accelerator.max_memory_allocated() == torch.cuda.max_memory_allocated()


def statistics():
    torch.cuda.synchronize()
    before = used()
    kept = [block(size) for size in (1, 1000, MIB, 40 * MIB, 24 * MIB)]
    block(200 * MIB)
    _show()
    assert abs(torch.cuda.memory_reserved() - (used() - before)) <= 4 * MIB
    torch.cuda.reset_peak_memory_stats()
    _show()
    torch.cuda.reset_accumulated_memory_stats()
    del kept[1:4]
    raw = torch.cuda.caching_allocator_alloc(12345)
    _show()
    torch.cuda.caching_allocator_delete(raw)
    peak = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 64 * MIB < peak == torch.cuda.max_memory_reserved()
    assert "Allocated memory" in torch.cuda.memory_summary()
    print(torch.cuda.get_per_process_memory_fraction())
    torch.cuda.set_per_process_memory_fraction(0.25)
    print(torch.cuda.get_per_process_memory_fraction())


def observers():
    seen = []
    torch.cuda.init()
    torch._C._cuda_attach_out_of_memory_observer(
        lambda device, size, *_: seen.append((device, size, block(1)))
    )
    with raises(torch.OutOfMemoryError):
        block(4096 * GIB)
    print([each[:2] for each in seen], torch.cuda.memory_stats()["num_ooms"])


def profiler():
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        with torch.autograd.profiler.record_function("takes"):
            kept = block(40 * MIB)
        with torch.autograd.profiler.record_function("gives"):
            del kept
    usage = {event.key: event.device_memory_usage for event in profile.key_averages()}
    assert usage["takes"] == 40 * MIB
    print(usage["takes"], usage["gives"])


def history():
    torch.cuda.memory._record_memory_history(stacks="python")
    gap, kept = block(400 * MIB), block(30 * MIB)
    del gap
    torch.cuda.empty_cache()
    with tempfile.NamedTemporaryFile() as file:
        torch.cuda.memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)
    segments, trace = snapshot["segments"], snapshot["device_traces"][0]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    (live,) = (b for s in segments for b in s["blocks"] if b["state"] == "active_allocated")
    assert live["address"] == kept.data_ptr()
    print(live["requested_size"], [frame["name"] for frame in live["frames"][:2]])
    events = [each for each in trace if each["action"].startswith(("alloc", "free"))]
    print([(each["action"], each["size"], each["frames"][0]["name"]) for each in events])

    # The viewer needs a segment, present or past, under each block.
    ranges = [(each["address"], each["total_size"]) for each in segments]
    gone = ("segment_free", "segment_unmap")
    ranges += [(each["addr"], each["size"]) for each in trace if each["action"] in gone]
    for event in events:
        assert any(0 <= event["addr"] - start < size for start, size in ranges)
    from torch.cuda import _memory_viz

    assert "<html>" in _memory_viz.trace_plot(snapshot) and _memory_viz.segsum(snapshot)


def cudnn_benchmark():
    torch.backends.cudnn.benchmark = True
    convolution = torch.nn.Conv3d(32, 32, 3, padding=1).cuda()
    volume = torch.randn(2, 32, 96, 96, 96, device="cuda")
    with torch.no_grad():
        convolution(volume)
        # With cuDNN's older API, which the simulator has, PyTorch empties the cache while it still
        # holds a trial's workspace. The next trial returns it.
        convolution(volume[:, :, :4, :4, :4])
    trial = torch.cuda.max_memory_allocated()
    assert trial > 2 * volume.nbytes
    assert torch.cuda.memory_reserved() < 5 * volume.nbytes


def settings():
    print(torch.cuda.get_per_process_memory_fraction(), block(GIB).numel())
    torch.empty(MIB, pin_memory=True)
    with raises(torch.OutOfMemoryError):
        block(torch.cuda.get_device_properties(0).total_memory * 0.6)
