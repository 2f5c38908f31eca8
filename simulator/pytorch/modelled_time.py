"""PyTorch's operators on the simulator's modelled clock: docs/simulator.md says how to use it."""

from __future__ import annotations

import ctypes
from ctypes import c_double, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import torch
from real_values.device import Range, Region
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

_driver = ctypes.CDLL("libcuda.so.1")
_driver.simgpu_launch_timed.argtypes = (c_void_p, c_void_p, c_size_t, c_uint64)


class Card(NamedTuple):
    """What a card sustains, in GB/s and TFLOP/s."""

    memory: float
    link: float
    in_place: float
    products: float
    convolutions: float
    launch_ns: int = 8000


# The link is as measured in docs/h100.md. The rest is fitted to the step times there.
H100 = Card(memory=1800, link=48, in_place=28, products=500, convolutions=11)
# A 12 GB card on PCIe 4 x16, as an assumption: no such card has been measured.
CONSUMER = Card(memory=420, link=22, in_place=13, products=55, convolutions=4)


class _Speeds(ctypes.Structure):
    _fields_ = (
        *((name, c_double) for name in ("memory", "link", "in_place")),
        ("launch_ns", c_uint64),
    )


class Traffic(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("copied_out", "copied_in", "touched_on_host"))


def traffic() -> Traffic:
    found = Traffic()
    _driver.simgpu_read_traffic(ctypes.byref(found))
    return found


def _on_device(values: Any) -> list[torch.Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _on_device(value)]
    return [values] if isinstance(values, torch.Tensor) and values.is_cuda else []


def _launches_nothing(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    return operator.is_view or "empty" in name or name in ("_unsafe_view", "record_stream")


class Timed(TorchDispatchMode):
    """Within this, an operator takes the time of its bytes or its FLOPs, whichever is longer."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        speeds = _Speeds(card.memory, card.link, card.in_place, card.launch_ns)
        _driver.simgpu_run_clock(ctypes.byref(speeds))

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _launches_nothing(operator):
            return operator(*args, **kwargs)
        copied = traffic()
        results = operator(*args, **kwargs)
        if "copy" in operator.__name__ and bytes(traffic()) != bytes(copied):
            return results  # the driver's copy has taken the time
        changes_first = operator.overloadpacket.__name__.endswith("_")
        ranges = [
            (*Region.of(tensor)[:2], writes)
            for values, writes in (
                ([*args, *kwargs.values()], False),
                (args[:1] if changes_first else results, True),
            )
            for tensor in _on_device(values)
        ]
        if ranges:
            declared = (Range * len(ranges))(*ranges)
            stream = torch._C._cuda_getCurrentRawStream(torch.cuda.current_device())
            nanoseconds = self._arithmetic_ns(operator, args, kwargs, results)
            if _driver.simgpu_launch_timed(stream, declared, len(ranges), nanoseconds):
                raise RuntimeError(f"the simulated GPU refused {operator}")
        return results

    def _arithmetic_ns(self, operator: Any, args: Any, kwargs: Any, results: Any) -> int:
        count = flop_registry.get(operator.overloadpacket)
        if not count:
            return 0
        speed = self.card.convolutions if "conv" in operator.__name__ else self.card.products
        return int(count(*args, **kwargs, out_val=results) / speed / 1000)
