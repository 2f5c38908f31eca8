"""Which of PyTorch's operators get a stand-in, and putting those in place."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from real_values import device
from real_values.kernel import Kernel, unobserved

# These allocate, change a tensor's description or copy, which all works on the simulator.
_LAUNCH_NO_KERNEL = {
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_local_scalar_dense",
    "_resize_output_",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
}
# One implementation serves all devices, and goes on to kernels that only CUDA has.
_CHOOSE_A_LIBRARY = ("aten::convolution", "aten::convolution_backward")

_library = torch.library.Library("aten", "IMPL")


def _operator(qualified_name: str) -> Any:
    name, _, overload = qualified_name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def _launches_kernels(qualified_name: str) -> bool:
    namespace, _, name = qualified_name.partition("::")
    if namespace != "aten" or name.partition(".")[0] in _LAUNCH_NO_KERNEL:
        return False
    returns = torch._C._get_schema(*qualified_name.partition(".")[::2]).returns
    return not any(each.alias_info and not each.alias_info.is_write for each in returns)  # a view


@functools.cache
def _kernel(qualified_name: str) -> Kernel:
    return Kernel(_operator(qualified_name))


def _stand_in(qualified_name: str, /, *positional: Any, **keywords: Any) -> Any:
    return _kernel(qualified_name)(*positional, **keywords)


def _copy(own: Any, keys: Any, target: Any, source: Any, *rest: Any) -> Any:
    """PyTorch's own copy stays wherever it comes down to the driver's, which works."""
    with unobserved():
        if not isinstance(source, torch.Tensor):
            return target.fill_(source)
        layouts = [(t.dtype, t.shape, t.is_conj(), t.is_neg()) for t in (target, source)]
        plain = layouts[0] == layouts[1] and target.is_contiguous() and source.is_contiguous()
        if plain or not (target.is_cuda and source.is_cuda):
            return own.call_boxed(keys, target, source, *rest)
    return _stand_in("aten::copy_", target, source)


def _hide_from_the_compiler(function: Callable[..., Any]) -> None:
    """torch.compile would otherwise trace it wherever a compiled function falls back to Python."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


@functools.cache
def replace_all() -> None:
    device.use_real_values()
    # cuDNN's operators and fused attention have no CPU kernels. PyTorch then uses ones that do.
    torch._C._set_cudnn_enabled(False)
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    vars(torch._C)["_cuda_sleep"] = lambda cycles: device.launch([], [])

    _hide_from_the_compiler(_stand_in)
    _hide_from_the_compiler(_copy)
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    own_copy = torch.library.get_kernel("aten::copy_", "CUDA")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in [*filter(_launches_kernels, names), *_CHOOSE_A_LIBRARY]:
            _library.impl(name, functools.partial(_stand_in, name), "CUDA", allow_override=True)
        _library.impl("copy_", functools.partial(_copy, own_copy), "CUDA", with_keyset=True)
