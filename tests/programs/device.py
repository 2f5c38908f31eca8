"""What PyTorch's scenarios need of the device, whether simulated or real."""

import torch
from gauges import MIB, SIMULATED


def block(size, device="cuda"):
    return torch.empty(int(size), dtype=torch.uint8, device=device)


def filled(value, size=4 * MIB, device="cuda"):
    """By a copy, since simulated kernels write nothing."""
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def show(loss):
    """Simulated kernels leave whatever was in memory."""
    print((loss.item(), 0.0)[SIMULATED].hex(), flush=True)


def used():
    free, total = torch.cuda.mem_get_info()
    return total - free


def delay_current_stream():
    """Simulated streams lag anyway."""
    torch.cuda._sleep(500_000_000)
