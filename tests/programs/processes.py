"""Tensors between processes, and distributed training."""

import os

import torch
import torch.distributed as distributed
import torch.multiprocessing as multiprocessing
from device import block, compute_real_values, filled, holds, show
from gauges import GIB, MIB, stats
from models import small_transformer, transformer


def _receive(requests, answers):
    assert torch.cuda.get_allocator_backend() == "snug"
    while (request := requests.get()) is not None:
        value, tensor = request
        correct = holds(tensor, value)
        tensor.copy_(filled(value + 1, len(tensor)))
        torch.cuda.synchronize()
        del request, tensor
        answers.put(correct)


def shared_tensors():
    context = multiprocessing.get_context("spawn")
    requests, answers = context.Queue(), context.Queue()
    child = context.Process(target=_receive, args=(requests, answers), daemon=True)
    child.start()
    neighbour = filled(77, 300_000)
    for value, size in enumerate([100, 3 * MIB + 1, 150 * MIB]):
        tensor = filled(value, size)
        requests.put((value, tensor[7:]))
        assert (
            answers.get(timeout=120) and holds(tensor[7:], value + 1) and holds(tensor[:7], value)
        )

    # Under a limit of 1 GiB, these fit only if each is reclaimed once the receiver has let go.
    for value in range(8):
        requests.put((value, filled(value, 200 * MIB)))
        assert answers.get(timeout=120)
    requests.put(None)
    child.join()
    assert child.exitcode == 0 and holds(neighbour, 77)


def _train(wrap, model, words, lengths, rank):
    model = wrap(model.cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    for length in lengths:
        loss = model(torch.randint(words, (8, length)).cuda()).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            show(loss)


def _train_distributed(wrap):
    torch.manual_seed(0)
    rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
    _train(wrap, transformer(layers=2), 8000, (64, 256, 128, 200), rank)
    compute_real_values()  # no CPU could compute the large model in time
    _train(wrap, small_transformer(), 2000, (4, 16, 8, 12), rank)
    if torch.cuda.get_allocator_backend() == "snug":
        assert 100 * MIB < stats(rank).peak_held <= stats(rank).limit == (rank + 1) * GIB
        assert distributed.get_world_size() == 1 or stats(1 - rank).peak_held == 0
    distributed.destroy_process_group()


def ddp():
    _train_distributed(torch.nn.parallel.DistributedDataParallel)


def fsdp():
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        for layer in model[1].layers:
            fully_shard(layer)
        return fully_shard(model)

    _train_distributed(shard)


def room_for_nccl():
    """On a full card, preallocation leaves what a communicator needs."""
    block(MIB)
    distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    tensor = filled(5)
    distributed.all_reduce(tensor)
    assert holds(tensor, 5) and stats().held > torch.cuda.mem_get_info()[1] - 3 * GIB
    distributed.destroy_process_group()
