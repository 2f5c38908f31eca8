"""Real values for PyTorch on the simulator: docs/simulator.md says how to use them.

Each operator's CUDA kernel is replaced by one that copies its arguments out of the simulated
memory, runs the CPU kernel, copies the results back, and declares both to the hazard checks.
That is the last stop in PyTorch's dispatcher, on every thread, so autograd, hooks, dispatch modes
and torch.func see what they would see on a real card.
"""

import os


def enable() -> None:
    """From here on operators compute. What earlier kernels should have written stays unwritten."""
    from real_values import operators

    operators.replace_all()


def enable_if_asked() -> None:
    """PyTorch calls this at the end of its import."""
    if os.environ.get("SIMGPU_VALUES") == "1":
        enable()
