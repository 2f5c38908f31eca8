"""What PyTorch's scenarios need of the device, whether simulated or real."""

import torch
from gauges import MIB, SIMULATED

_computes = False


def block(size, device="cuda"):
    return torch.empty(int(size), dtype=torch.uint8, device=device)


def filled(value, size=4 * MIB, device="cuda"):
    """By a copy, since simulated kernels write nothing."""
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def compute_real_values():
    """From here on. A real device always does."""
    global _computes
    if SIMULATED:
        import real_values

        real_values.enable()
        _computes = True


def show(loss):
    """Simulated kernels leave whatever was in memory, unless real values are on."""
    if not SIMULATED or _computes:
        assert loss.item() != 0
        print(loss.item().hex(), flush=True)


def used():
    free, total = torch.cuda.mem_get_info()
    return total - free


def delay_current_stream():
    """Simulated streams lag anyway."""
    torch.cuda._sleep(500_000_000)
