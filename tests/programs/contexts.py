"""PyTorch's green contexts. Work is held back, so that memory which is reused too early shows."""

import torch
from device import block, delay_current_stream, filled, holds
from gauges import MIB
from torch.cuda.green_contexts import GreenContext


def _copy_from_a_freed_tensor(value):
    source, target = filled(value, 64 * MIB), block(64 * MIB)
    delay_current_stream()
    target.copy_(source)
    return target


def _take_all_that_is_free():
    noise = [filled(0, 64 * MIB) for _ in range(2)]
    del noise
    torch.cuda.empty_cache()


def green():
    block(1)
    context = GreenContext.create(num_sms=8, device_id=0)
    with torch.cuda.stream(context.Stream()):
        on_its_stream = _copy_from_a_freed_tensor(5)
    _take_all_that_is_free()
    context.set_context()
    on_its_null_stream = _copy_from_a_freed_tensor(6)
    context.pop_context()
    _take_all_that_is_free()
    torch.cuda.synchronize()
    assert holds(on_its_stream, 5) and holds(on_its_null_stream, 6)
    del on_its_stream, on_its_null_stream
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
