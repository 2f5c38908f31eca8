"""snugalloc.pause() and resume() under each framework."""

import gauges
import snugalloc
from gauges import MIB, raises


def _round_trip(while_paused):
    held = gauges.stats().held
    paused = snugalloc.pause()
    assert paused.returned == held and not paused.stayed and not gauges.stats().held
    while_paused()
    snugalloc.resume()
    return paused


def pytorch():
    import torch
    from device import block, compute_real_values

    compute_real_values()
    torch.manual_seed(0)
    model, batch = torch.nn.Linear(256, 256).cuda(), torch.randn(64, 256).cuda()
    cache, stream = torch.ones(16 * MIB, device="cuda"), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad(), torch.cuda.stream(stream):
        expected = model(batch).relu().cpu()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph, stream=stream):
        output = model(batch).relu()
    with raises(ValueError, "whole block"):
        snugalloc.set_discardable(cache[:MIB])
    snugalloc.set_discardable(cache)

    def while_paused():
        assert torch.cuda.memory_reserved() == 0
        with raises(RuntimeError, "is paused"):
            block(MIB)

    live = torch.cuda.memory_allocated()
    assert _round_trip(while_paused).saved == live - cache.nbytes
    graph.replay()
    assert expected.any() and torch.equal(output.cpu(), expected) and not cache.cpu().any()
    snugalloc.pause()
    snugalloc.resume(keep_buffers=False)
    assert torch.equal(output.cpu(), expected)


def _arrays_survive(to_device, to_host, discards=True):
    import numpy

    values = numpy.arange(3 * MIB, dtype=numpy.float32)
    kept, cache = to_device(values), to_device(values + 1)
    if discards:
        snugalloc.set_discardable(cache)
    assert _round_trip(lambda: None).saved >= values.nbytes
    assert (to_host(kept) == values).all() and (
        to_host(cache) == (values + 1) * (not discards)
    ).all()


def jax():
    import jax
    import numpy

    _arrays_survive(lambda values: jax.device_put(values).block_until_ready(), numpy.asarray)


def cupy():
    from on_cupy import cupy

    _arrays_survive(cupy.asarray, cupy.asnumpy)


def tensorflow():
    import tensorflow

    def to_device(values):
        with tensorflow.device("GPU:0"):
            return tensorflow.identity(values)

    _arrays_survive(to_device, lambda tensor: tensor.numpy(), discards=False)
