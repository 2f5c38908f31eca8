"""Training in each manner. The losses must be those on PyTorch's own allocator, bit for bit.

On the simulator these need SIMGPU_VALUES=1, and train smaller models.
"""

import hashlib
import sys

import torch
import torch.distributed as distributed
from device import block
from gauges import GIB, SIMULATED, ledger
from models import UNet3D, show_losses, small_transformer, small_unet, transformer

# With the batch first, PyTorch 2.11 compiles a layer norm that reads other threads' stores with
# no barrier between, so that its result varies on any allocator.
if SIMULATED:
    MODELS = [
        (small_unet, lambda: torch.randn(2, 1, 32, 32, 32)),
        (lambda: small_transformer(batch_first=False), lambda: torch.randint(2000, (32, 12))),
    ]
else:
    MODELS = [
        (lambda: UNet3D((8, 16, 32)), lambda: torch.randn(2, 1, 48, 48, 48)),
        (lambda: transformer(layers=1, batch_first=False), lambda: torch.randint(8000, (128, 8))),
    ]
STEPS = 4 if SIMULATED else 6
# Inductor's kernels compute nothing on the simulator. This backend makes the same trees of graphs.
GRAPHED = {"backend": "cudagraphs"} if SIMULATED else {"mode": "reduce-overhead"}


def _remap(step_number):
    """Under a limit, a block this large can only be made of what the step has freed."""
    if SIMULATED:
        block(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
    else:
        block(GIB // 2 + step_number * GIB // 16)


def _each_model(manner):
    torch.use_deterministic_algorithms(not SIMULATED)
    for make_model, make_batch in MODELS:
        torch.manual_seed(0)
        model = make_model().cuda()
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

        def step(forward, batch, optimizer=optimizer):
            optimizer.zero_grad()
            loss = forward(batch).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        # Reading a loss waits for the stream, which would hide races between one step and the next.
        losses = []
        for n, loss in enumerate(manner(model, step, [make_batch() for _ in range(STEPS)])):
            losses.append(loss.clone())
            _remap(n)
        show_losses(losses)
        weights = torch.cat([each.detach().cpu().flatten() for each in model.parameters()])
        print("weights", hashlib.sha256(weights.numpy().tobytes()).hexdigest(), flush=True)


def plain():
    _each_model(lambda model, step, batches: (step(model, batch.cuda()) for batch in batches))


def prefetching():
    def manner(model, step, batches):
        side, ahead = torch.cuda.Stream(), None
        for batch in [*batches, None]:
            current = ahead
            torch.cuda.current_stream().wait_stream(side)
            if batch is not None:
                with torch.cuda.stream(side):
                    ahead = batch.pin_memory().cuda(non_blocking=True)
            if current is not None:
                current.record_stream(torch.cuda.current_stream())
                yield step(model, current)

    _each_model(manner)


def whole_step_graph():
    def manner(model, step, batches):
        static, graph, side = batches[0].cuda(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step(model, static)
        with torch.cuda.graph(graph, stream=side):
            loss = step(model, static)
        for batch in batches:
            static.copy_(batch)
            graph.replay()
            yield loss

    _each_model(manner)


def reduce_overhead():
    def manner(model, step, batches):
        compiled = torch.compile(model, **GRAPHED)
        return (step(compiled, batch.cuda()) for batch in batches)

    _each_model(manner)


def one_rank_ddp():
    def manner(model, step, batches):
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        return (step(wrapped, batch.cuda()) for batch in batches)

    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    _each_model(manner)
    distributed.destroy_process_group()


def on_the_simulator():
    """The manners that need no compiler, in one process. Then the figures that a test may need."""
    for manner in (plain, prefetching):
        manner()
    print("peak", torch.cuda.max_memory_allocated(), "unmaps", ledger().unmaps, file=sys.stderr)


def in_host_memory():
    """Under a limit of 2 MiB, with overflow. What callers do that may look at a pointer."""
    values = torch.arange(1 << 22).cuda()
    counts = torch.zeros(1 << 22, device="cuda").index_add_(
        0, values % 7, torch.ones(1 << 22, device="cuda")
    )
    assert torch.from_dlpack(values.__dlpack__()).data_ptr() == values.data_ptr()
    compiled = torch.compile(
        lambda x: (x * 3 + 1).sum(), backend="aot_eager" if SIMULATED else "inductor"
    )
    show_losses([counts[3], compiled(values).double()])
