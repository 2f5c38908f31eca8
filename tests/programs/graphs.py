"""CUDA graphs and memory pools. Graphs here are made of copies, which the simulator carries out."""

import ctypes
import gc
import subprocess
import tempfile

import torch
from device import block, compute_real_values, filled, holds, show
from gauges import GIB, MIB, raises, stats


def _disturb():
    """Frees, remaps and overwrites all the memory that snug lets it have."""
    noise = filled(9, 64 * MIB)
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            copies = [noise.clone() for _ in range(6)]
            del copies[::2]
            copies.append(block(300 * MIB))
    torch.cuda.synchronize()
    return copies


def _overlap(first, second):
    return first[0] < second[0] + second[1] and second[0] < first[0] + first[1]


def _range(tensor):
    return tensor.data_ptr(), tensor.nbytes


def replay():
    source, graph = filled(1, 64 * MIB), torch.cuda.CUDAGraph()
    block(200 * MIB)
    with torch.cuda.graph(graph):
        temporary = source.clone()
        result = temporary.clone()
        scratch = _range(temporary)
        del temporary
    assert not _overlap(scratch, _range(block(64 * MIB)))
    torch.cuda.empty_cache()
    others = _disturb()
    assert not any(_overlap(scratch, _range(other)) for other in others)
    source.copy_(filled(2, 64 * MIB))
    graph.replay()
    assert holds(result, 2) and holds(others[0], 9)
    del graph, result, others, source
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB


def freed_workspace():
    """A graph goes on using a block of its stream that was freed, as it may cuBLAS's workspace."""
    stream, graph, source = torch.cuda.Stream(), torch.cuda.CUDAGraph(), filled(1, 64 * MIB)
    with torch.cuda.stream(stream):
        workspace = block(64 * MIB)
    with torch.cuda.graph(graph, stream=stream):
        result = workspace.copy_(source).clone()
    del workspace
    # Once the free has settled, a block of the same size would take the memory as it lies.
    kept = []
    for _ in range(12):
        torch.cuda.synchronize()
        kept.append(filled(9, 64 * MIB))
    others = [_disturb() for _ in range(2)]
    graph.replay()
    assert holds(result, 1) and all(holds(each, 9) for each in [*kept, others[0][0], others[1][0]])


def shared_pool():
    source, first, second = filled(3, 64 * MIB), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        scratch = source.clone().data_ptr()
    with torch.cuda.graph(second, pool=first.pool()):
        result = source.clone()
    assert result.data_ptr() == scratch
    del first
    torch.cuda.empty_cache()
    second.replay()
    assert holds(result, 3)


def growing_pool():
    graph, source = torch.cuda.CUDAGraph(), filled(1)
    with torch.cuda.graph(graph):
        for size in range(100, 400, 20):
            block(size * MIB)[: len(source)].copy_(source)
    assert torch.cuda.memory_reserved() < 512 * MIB, torch.cuda.memory_reserved()


def side_stream_in_capture():
    graph, side, source = torch.cuda.CUDAGraph(), torch.cuda.Stream(), filled(4)
    with torch.cuda.graph(graph):
        first = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = first.clone()
        first.record_stream(side)
        address = first.data_ptr()
        del first
        assert source.clone().data_ptr() != address
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert holds(result, 4)
    del graph, result, source
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB


def released_pools_yield():
    """Under a limit of 1 GiB."""
    source = filled(1)
    for _ in range(3):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            block(800 * MIB)[: len(source)].copy_(source)
        graph.replay()
        with raises(torch.OutOfMemoryError):
            block(800 * MIB)
        del graph
        block(800 * MIB)
    assert stats().peak_held <= GIB


def _train(step, parameters):
    optimizer = torch.optim.SGD(parameters, lr=0.1)
    for batch in torch.randn(6, 256, 512):
        optimizer.zero_grad()
        loss = step(batch.cuda()).square().mean()
        loss.backward()
        optimizer.step()
        show(loss)


def _model():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512)]
    return torch.nn.Sequential(*layers).cuda()


def graphed_callables():
    compute_real_values()
    model = _model()
    graphed = torch.cuda.make_graphed_callables(model, (torch.zeros(256, 512, device="cuda"),))
    _train(graphed, model.parameters())


def reduce_overhead():
    """A branch after a shared first graph makes PyTorch restore that graph's pool checkpoint."""
    from torch._inductor import config, cudagraph_trees

    config.triton.slow_path_cudagraph_asserts = True
    model = _model()
    first = torch.compile(model, mode="reduce-overhead")
    _train(first, model.parameters())
    branches = [
        torch.compile(each, mode="reduce-overhead")
        for each in (lambda x: x.sin() * 2, lambda x: x.cos() + 1)
    ]
    with torch.no_grad():
        for branch in [0, 0, 0, 1, 1, 1, 0, 1]:
            torch.compiler.cudagraph_mark_step_begin()
            show(branches[branch](first(torch.ones(256, 512, device="cuda"))).sum())
    manager = cudagraph_trees.get_container(0).tree_manager
    assert manager.debug_checkpointing_counter > 0


def checkpoint():
    source, graph = filled(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        blocks = [source.clone() for _ in range(3)]
        del blocks[0]
    addresses = {each.data_ptr() for each in blocks}
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del blocks
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set())
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), addresses)
    for address in addresses:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def mem_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = _range(filled(1, 64 * MIB))
    assert not _overlap(inside, _range(block(64 * MIB)))
    assert pool.use_count() == 1
    assert sum(segment["total_size"] for segment in pool.snapshot()) == 64 * MIB
    with torch.cuda.use_mem_pool(pool):
        assert _range(block(64 * MIB)) == inside
    del pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    unsplit_pool()


def unsplit_pool():
    """Each tensor has a segment to itself, which a later and smaller one takes whole."""
    block(256 * MIB)
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(n, size) for n, size in enumerate((512, 512, 4 * MIB, 4 * MIB, 63 * MIB))]
        largest = tensors.pop().data_ptr()
        tensors += [filled(4, 30 * MIB), filled(5, 30 * MIB)]
    assert tensors[4].data_ptr() == largest
    segments = {each["address"]: each for each in pool.snapshot()}
    for value, tensor in enumerate(tensors):
        segment = segments.pop(tensor.data_ptr())
        assert holds(tensor, value) and len(segment["blocks"]) == 1 and not segment["is_expandable"]
        print(segment["total_size"])
    assert not segments
    del tensors, tensor, pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def reserve_pool():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(GIB / total)
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        inside = _range(block(800 * MIB))
    assert _overlap(inside, _range(block(600 * MIB)))


USERS_ALLOCATOR = """
#include <stddef.h>
int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *), segments;
void *take(size_t size, int device, void *stream) {
    void *ptr;
    return cuMemAlloc_v2(&ptr, size) ? NULL : (segments++, ptr);
}
void give(void *ptr, size_t size, int device, void *stream) { segments -= !cuMemFree_v2(ptr); }
"""


def users_allocator():
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/users.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(command, input=USERS_ALLOCATOR, text=True, check=True)
        allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "take", "give")
        segments = ctypes.c_int.in_dll(ctypes.CDLL(path), "segments")
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(value, 1000) for value in range(3)] + [filled(3, 40 * MIB)]
    print(segments.value, len(pool.snapshot()))
    assert all(holds(tensor, value) for value, tensor in enumerate(tensors))
    assert torch.cuda.memory_reserved() >= 42 * MIB
    del tensors, pool
    gc.collect()
    torch.cuda.empty_cache()
    assert segments.value == 0 == torch.cuda.memory_reserved()
