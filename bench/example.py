"""Loads samples with their labels, drops the samples, and needs the room. For a card of 8 GiB."""

import torch


def mebibytes(count: float) -> torch.Tensor:
    return torch.empty(int(count * 2**18), device="cuda")


pairs = [(mebibytes(6), mebibytes(1.5)) for _ in range(800)]
labels = [label for _, label in pairs]
del pairs
activations = mebibytes(5 * 1024)
print(f"Done, with {torch.cuda.memory_allocated() / 2**30:.1f} GiB of tensors")
