"""A forked child, such as a DataLoader's worker, may drop whatever it has inherited."""

import os
import signal
import threading

import torch
from device import block, filled, holds
from gauges import MIB, stats


def _drop_in_child(inherited):
    child = os.fork()
    if not child:
        signal.alarm(60)  # a child that hangs dies of SIGALRM
        with torch.profiler.record_function("worker"):
            inherited.clear()
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"


def while_threads_allocate():
    global outlives_the_program
    outlives_the_program = filled(1)
    inherited = [filled(2)]
    finished = threading.Event()

    def churn():
        with torch.cuda.stream(torch.cuda.Stream()):
            rows = torch.empty(20000, 8, device="cuda")
            while not finished.is_set():
                # One call that allocates for each row, so that a fork finds it in the allocator.
                torch.unbind_copy(rows)
                for size in range(1, 2000, 100):
                    block(size * 9973)

    workers = [threading.Thread(target=churn) for _ in range(3)]
    for worker in workers:
        worker.start()
    try:
        for _ in range(40):
            _drop_in_child(inherited)
    finally:
        finished.set()
    for worker in workers:
        worker.join()
    assert holds(inherited[0], 2) and stats().requested == 8 * MIB


def while_history_is_recorded():
    torch.cuda.memory._record_memory_history(context=None, max_entries=1000)
    while_threads_allocate()


def with_pools():
    source, graph, pool = filled(1), torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    with torch.cuda.graph(graph):
        result = source.clone()
    with torch.cuda.use_mem_pool(pool):
        pooled = filled(2)
    inherited = [graph, pool, pooled, result]
    del graph, pool, pooled, result
    _drop_in_child(inherited)
    inherited[0].replay()
    assert holds(inherited[2], 2) and holds(inherited[3], 1)
