"""When memory really runs out."""

import os
import subprocess
import sys
import time

import torch
from device import block, filled, holds, used
from gauges import GIB, MIB, raises, stats
from models import UNet3D, train


def trainer():
    print(block(int(sys.stdin.read())).numel())


def _run_trainer(size):
    command = [sys.executable, sys.argv[0], "shortage.trainer", sys.argv[2]]
    return subprocess.run(command, input=str(size), text=True, capture_output=True)


def idle_server():
    weights, size = filled(3), torch.cuda.mem_get_info()[0] * 2 // 3
    block(size)
    torch.cuda.synchronize()
    if "SNUG_IDLE_RELEASE" not in os.environ:
        print(_run_trainer(size).stderr.replace(str(os.getpid()), "SERVER"))
        return
    deadline = time.monotonic() + 60
    while used() > size and time.monotonic() < deadline:
        time.sleep(0.1)
    child = os.fork()
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert _run_trainer(size).stdout == f"{size}\n" and holds(weights, 3)


def overflow():
    """Under a limit of 256 MiB."""
    tensors = [filled(value, 96 * MIB) for value in range(5)]
    copies = [each.clone() for each in tensors]
    assert all(holds(each, value) for value, each in enumerate(copies))
    assert torch.cuda.memory_allocated() == 960 * MIB and stats().host_live == 768 * MIB
    del tensors, copies
    torch.cuda.empty_cache()
    assert stats().host_held == 0


def dies():
    torch.cuda.memory._record_memory_history(stacks="python")
    for _ in train(UNet3D, [torch.randn(1, 1, 32, 32, 32)] * 3):
        pass
    kept = [block(GIB), block(GIB)]
    kept[0].record_stream(torch.cuda.Stream())
    with raises(torch.OutOfMemoryError):
        block(200 * GIB)
    print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
    torch.cuda.memory._dump_snapshot(os.environ["SNAPSHOT"])
