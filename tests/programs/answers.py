"""Training in each manner. With real kernels, the losses must be PyTorch's own, bit for bit."""

import torch
import torch.distributed as distributed
from device import block, show
from gauges import GIB, SIMULATED
from models import UNet3D, transformer

MODELS = [
    (lambda: UNet3D((8, 16, 32)), lambda: torch.randn(2, 1, 48, 48, 48)),
    # With the batch first, PyTorch 2.11 compiles a layer norm that reads other threads' stores with
    # no barrier between, so that its result varies on any allocator.
    (lambda: transformer(layers=1, batch_first=False), lambda: torch.randint(8000, (128, 8))),
]
STEPS = 6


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

        for n, loss in enumerate(manner(model, step, [make_batch() for _ in range(STEPS)])):
            show(loss)
            block(GIB // 2 + n * GIB // 16)  # under a limit, this remaps what the step has freed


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
        compiled = torch.compile(model, mode="reduce-overhead")
        return (step(compiled, batch.cuda()) for batch in batches)

    _each_model(manner)


def one_rank_ddp():
    def manner(model, step, batches):
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        return (step(wrapped, batch.cuda()) for batch in batches)

    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    _each_model(manner)
    distributed.destroy_process_group()


def in_host_memory():
    """Under a limit of 2 MiB, with overflow. What callers do that may look at a pointer."""
    values = torch.arange(1 << 22).cuda()
    counts = torch.zeros(1 << 22, device="cuda").index_add_(
        0, values % 7, torch.ones(1 << 22, device="cuda")
    )
    assert torch.from_dlpack(values.__dlpack__()).data_ptr() == values.data_ptr()
    show(counts[3])
    show(torch.compile(lambda x: (x * 3 + 1).sum())(values).double())
