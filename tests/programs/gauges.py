"""What the programs read of the driver and of snug. Importing this loads neither."""

import contextlib
import ctypes
import gc
import os
import signal

MIB = 1 << 20
GIB = 1 << 30
SIMULATED = "SIMGPU_SIZE" in os.environ


def _fields(names):
    return [(name, ctypes.c_uint64) for name in names.split()]


class Ledger(ctypes.Structure):
    _fields_ = _fields(
        "bytes peak_bytes handles mappings peak_mappings events address_space creates maps "
        "accesses unmaps releases event_calls calls stalls contexts driver_ns"
    )


def driver():
    return ctypes.CDLL("libcuda.so.1")


def ledger(device=0):
    found = Ledger()
    driver().simgpu_read_ledger(device, ctypes.byref(found))
    return found


def stats(device=0):
    from snugalloc import binding

    binding.check(binding.snug.snug_check(device))
    return binding.stats(device)


def held(device=0):
    """By the ledger where there is one. A real GPU also counts contexts and other processes."""
    return ledger(device).bytes if SIMULATED else stats(device).held


def peak_held(device=0):
    return ledger(device).peak_bytes if SIMULATED else stats(device).peak_held


def device_bytes():
    total = ctypes.c_size_t()
    assert driver().cuDeviceTotalMem_v2(ctypes.byref(total), 0) == 0
    return total.value


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def fill(make, error, words=""):
    """Makes blocks of 32 MiB until memory runs out, and gives them."""
    blocks = []
    with raises(error, words):
        while True:
            blocks.append(make(32 * MIB))
    return blocks


def check_settings(make, error, words, at_start, cap):
    """`at_start` MiB are held for the first small block, and blocks fit up to `cap` MiB."""
    first = make(1024)
    assert at_start * MIB - 2 * MIB <= held() <= at_start * MIB + 4 * MIB, held() / MIB
    blocks = fill(make, error, words)
    assert cap - 64 <= 32 * len(blocks) <= cap, 32 * len(blocks)
    assert (cap - 64) * MIB <= peak_held() <= cap * MIB, peak_held() / MIB
    del first, blocks
    gc.collect()  # the error's traceback is in a cycle with the blocks
    make(cap // 2 * MIB)


def is_plain(address):
    """Whether legacy IPC takes the memory, as libraries that need plain memory ask."""
    capable, is_legacy_ipc_capable = ctypes.c_int(), 10
    ask = driver().cuPointerGetAttribute
    assert ask(ctypes.byref(capable), is_legacy_ipc_capable, ctypes.c_uint64(address)) == 0
    return bool(capable.value)


def check_ctrl_c(stream, make_wait):
    """`make_wait` needs `stream`, which is stalled. Only a handler that raises ends the wait."""
    opened, heard = ctypes.c_bool(False), []

    def handler(number, frame):
        heard.append(number)
        if len(heard) == 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.default_int_handler(number, frame)

    driver().simgpu_block_stream(ctypes.c_void_p(stream), ctypes.byref(opened))
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with raises(KeyboardInterrupt):
        make_wait()
    opened.value = True
    assert driver().cuStreamSynchronize(ctypes.c_void_p(stream)) == 0
