"""CuPy programs. They launch kernels only on a real GPU."""

import numpy as np
import simulated_runtime
from gauges import GIB, MIB, SIMULATED, check_ctrl_c, check_settings, held, raises, stats

if SIMULATED:
    simulated_runtime.connect()

import cupy


def block(size):
    return cupy.empty(size, cupy.uint8)


def filled(value):
    array = block(8 * MIB)
    array.set(np.full(array.size, value, np.uint8))
    return array


def arrays():
    stream = cupy.cuda.Stream(non_blocking=True)
    first = filled(1)
    with stream:
        second = filled(2)
        assert (second.get() == 2).all()
    del stream
    assert stats().requested == 16 * MIB <= held()
    assert cupy.get_default_memory_pool().total_bytes() == 0
    assert (first.get() == 1).all() and block(0).size == 0
    if not SIMULATED:
        assert int((first + second).sum()) == 3 * 8 * MIB
    del first, second
    assert stats().requested == 0


def settings(cap):
    check_settings(block, cupy.cuda.memory.OutOfMemoryError, "", 0, cap)


def limit_of_the_pool():
    cupy.get_default_memory_pool().set_limit(size=GIB // 4)
    with raises(cupy.cuda.memory.OutOfMemoryError):
        block(GIB // 2)
    cupy.get_default_memory_pool().set_limit(size=0)
    kept = block(GIB // 2)
    assert kept.nbytes == stats().requested


def capture():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        before = block(8 * MIB)
        stream.begin_capture()
        inside = block(4 * MIB)
        inside.data.memset_async(7, inside.size)
        del before
        graph = stream.end_capture()
        graph.launch()
        assert (inside.get() == 7).all()
        after = block(MIB)
    assert stats().requested == after.nbytes


def ctrl_c():
    """Under a limit of 1 GiB."""
    with cupy.cuda.Stream(non_blocking=True) as stalled:
        arrays = [block(600 * MIB)]
    check_ctrl_c(stalled.ptr, lambda: (arrays.clear(), block(600 * MIB)))


def two_devices():
    first = filled(3)
    cupy.cuda.Device(0).synchronize()
    with cupy.cuda.Device(1):
        second = block(first.size)
        second.data.copy_from_device(first.data, first.size)
        assert (second.get() == 3).all()
    assert held(1) and not held(2)


def leak():
    kept = []
    while True:
        block(64 * MIB)
        kept.append(block(32 * MIB))
