"""One operator's stand-in for its CUDA kernel."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from real_values import device
from real_values.device import Region

Arguments = dict[str, Any]
_Key = torch._C.DispatchKey
_cpu_generator_lock = threading.Lock()

# These update their running statistics in training, although their schemas do not say so.
_WRITE_STATISTICS = ("native_batch_norm", "batch_norm_update_stats")


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    return [function(each) for each in value] if isinstance(value, list) else function(value)


def _map_arguments(function: Callable[[Any], Any], arguments: Arguments) -> Arguments:
    return {name: _map(function, value) for name, value in arguments.items()}


def _leaves(values: Any) -> list[Any]:
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def _on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def _located(value: Any) -> Any:
    return Region.of(value) if _on_device(value) else value


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides the operators that a stand-in calls from autograd, autocast and the program's modes."""
    everything_above = torch._C._dispatch_keyset_full_after(_Key.PythonDispatcher)
    everything_above -= torch._C._dispatch_keyset_full_after(_Key.Python)
    for kept in (_Key.Conjugate, _Key.Negative, _Key.ZeroTensor):
        everything_above = everything_above.remove(kept)
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisablePythonDispatcher(),
        torch._C._ExcludeDispatchKeyGuard(everything_above),
    ):
        yield


@contextlib.contextmanager
def _cpu_seeded_from(generator: torch.Generator | None) -> Iterator[None]:
    """Random numbers follow from the CUDA generator's state alone, as checkpointing expects."""
    with _cpu_generator_lock:
        state = torch.get_rng_state()
        if generator is not None:
            offset = generator.get_offset()
            generator.set_offset(offset + 4)  # the smallest step that it allows
            torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)))
        try:
            yield
        finally:
            torch.set_rng_state(state)


def _cpu_kernel_of(operator: Any) -> Any:
    """For some operators that only CUDA has, PyTorch knows a formula in terms of others."""
    if torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU"):
        return operator
    from torch._decomp import decomposition_table

    return decomposition_table.get(operator, operator)


class Kernel:
    def __init__(self, operator: Any) -> None:
        self.cpu_kernel, self.schema = _cpu_kernel_of(operator), operator._schema
        self.name = self.schema.name.removeprefix("aten::")
        self.parameters = {each.name: each for each in self.schema.arguments}
        self.is_random = torch.Tag.nondeterministic_seeded in operator.tags
        # The host must see the values to go on. For `index` that holds only with masks.
        self.waits = self.name != "index" and any(
            tag in (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
            for tag in operator.tags
        )

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        arguments = dict(zip(self.parameters, positional, strict=False), **keywords)
        with unobserved():
            tensors = [each for each in _leaves(arguments.values()) if _on_device(each)]
            with torch.cuda.device(tensors[0].device if tensors else arguments["device"]):
                results = self._run(arguments)
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _run(self, arguments: Arguments) -> list[Any]:
        written = self._written(arguments)
        # A captured kernel does not run yet, so zeros serve to learn the shapes of its results.
        captured = torch.cuda.is_current_stream_capturing()
        mirrors, values = self._compute(_map_arguments(_located, arguments), dry=captured)
        changed = _leaves(arguments[name] for name in written)
        for tensor, mirror in zip(changed, _leaves(mirrors[name] for name in written), strict=True):
            _prepare_for_writing(tensor, mirror)
        if self.name.startswith("_foreach"):  # their kernels count versions themselves
            torch._C._increment_version(changed)
        fresh = [_map(_allocate_like, each) for each in self._fresh(values)]

        # As on a card, addresses are read once all results have been allocated.
        located = _map_arguments(_located, arguments)
        targets = _leaves([*(located[n] for n in written), *(_map(_located, f) for f in fresh)])

        def store(mirrors: Arguments, values: list[Any]) -> None:
            sources = _leaves([*(mirrors[name] for name in written), *self._fresh(values)])
            for target, source in zip(targets, sources, strict=True):
                if isinstance(target, Region):
                    target.store(source)

        def replay() -> None:
            with unobserved():
                store(*self._compute(located))

        reads = [each for each in _leaves(located.values()) if isinstance(each, Region)]
        writes = [each for each in targets if isinstance(each, Region)]
        device.launch(reads, writes, replay if captured else None)
        if not captured:
            store(mirrors, values)
        if self.waits:
            torch.cuda.current_stream().synchronize()
        return [
            self._argument_returned_as(each, arguments) if each.alias_info else fresh.pop(0)
            for each in self.schema.returns
        ]

    def _written(self, arguments: Arguments) -> list[str]:
        names = [name for name, each in self.parameters.items() if each.is_write]
        if self.name in _WRITE_STATISTICS and arguments.get("training", True):
            names += ["running_mean", "running_var"]
        return [name for name in names if arguments.get(name) is not None]

    def _fresh(self, values: list[Any]) -> list[Any]:
        returns = zip(values, self.schema.returns, strict=True)
        return [value for value, declared in returns if not declared.alias_info]

    def _argument_returned_as(self, declared: Any, arguments: Arguments) -> Any:
        return next(
            arguments[name]
            for name, each in self.parameters.items()
            if each.alias_info and each.alias_info.before_set == declared.alias_info.before_set
        )

    def _compute(self, located: Arguments, dry: bool = False) -> tuple[Arguments, list[Any]]:
        """Gives the arguments as the CPU kernel leaves them, and its results."""

        def on_cpu(value: Any) -> Any:
            if isinstance(value, Region):
                return value.zeros() if dry else value.load()
            if isinstance(value, torch.device):
                return torch.device("cpu")
            return None if isinstance(value, torch.Generator) else value

        mirrors = self._with_numbers_as_tensors(_map_arguments(on_cpu, located))
        positional = [mirrors[name] for name in mirrors if not self.parameters[name].kwarg_only]
        keywords = {name: mirrors[name] for name in mirrors if self.parameters[name].kwarg_only}
        with contextlib.ExitStack() as stack:
            if self.is_random:
                default = torch.cuda.default_generators[torch.cuda.current_device()]
                generator = None if dry else located.get("generator") or default
                stack.enter_context(_cpu_seeded_from(generator))
            values = self.cpu_kernel(*positional, **keywords)
        count = len(self.schema.returns)
        return mirrors, list(values) if count > 1 else [values] * count

    def _with_numbers_as_tensors(self, mirrors: Arguments) -> Arguments:
        """A tensor that PyTorch made of a Python number arrives as that number, and only some
        operators take it back in that form."""
        if torch._C._should_allow_numbers_as_tensors(self.name):
            return mirrors
        tensors = [each for each in mirrors.values() if isinstance(each, torch.Tensor)]
        for name, value in mirrors.items():
            takes_tensor = isinstance(self.parameters[name].type, torch.TensorType)
            if takes_tensor and isinstance(value, int | float | complex):
                dtype = torch.result_type(tensors[0], value)
                mirrors[name] = torch.tensor(value, dtype=dtype, device="cpu")
        return mirrors


def _prepare_for_writing(tensor: Any, mirror: Any) -> None:
    if _on_device(tensor):
        if tensor.shape != mirror.shape:  # an `out` argument takes the shape of the result
            tensor.resize_(mirror.shape)
        tensor.data_ptr()  # a lazy clone now gets bytes of its own


def _allocate_like(value: Any) -> Any:
    return torch.empty_like(value, device="cuda") if isinstance(value, torch.Tensor) else value
