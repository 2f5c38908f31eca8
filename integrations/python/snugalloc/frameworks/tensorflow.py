"""TensorFlow on snug. It picks a GPU's allocator when it first creates the device, from whatever
config is at hand then, so each way to create devices is wrapped."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from snugalloc.binding import Account, FrameworkAllocator
from snugalloc.frameworks import shim
from snugalloc.frameworks import xla_settings as settings

ALLOCATOR, ROUTE = "TF_GPU_ALLOCATOR", "cuda_malloc_async"
RESERVE = "TF_DEVICE_MIN_SYS_MEMORY_IN_MB"


def _eager_context() -> Any:
    return sys.modules["tensorflow.python.eager.context"].context()


def _check_conflicts(options: Any) -> None:
    if settings.word(ALLOCATOR) not in ("", ROUTE):
        shim.stop(
            f"{ALLOCATOR}={os.environ[ALLOCATOR]} asks for another allocator than snug: unset it"
        )
    settings.check_unified_memory()
    if options.experimental.use_unified_memory:
        settings.refuse_unified_memory("use_unified_memory")
    if (fraction := options.per_process_gpu_memory_fraction) > 1:
        settings.refuse_unified_memory(
            f"per_process_gpu_memory_fraction={fraction:g}, being above 1,"
        )


def _capped_allocators(options: Any, allocators: list[FrameworkAllocator]) -> list[bool]:
    """Whether each one's threshold, TensorFlow's limit for it, comes from a user's setting."""
    experimental = options.experimental
    if (
        options.per_process_gpu_memory_fraction
        or settings.mebibytes(RESERVE) is not None
        or getattr(experimental, "gpu_system_memory_size_in_mb", 0) > 0
        or getattr(experimental, "num_virtual_devices_per_gpu", 0) > 1
    ):
        return [True] * len(allocators)
    listed = [int(device) for device in options.visible_device_list.split(",") if device.strip()]
    with_limits = {
        listed[index] if listed else index
        for index, logical in enumerate(experimental.virtual_devices)
        if logical.memory_limit_mb
    }
    return [allocator.device in with_limits for allocator in allocators]


def _wants_preallocation(options: Any, context: Any) -> bool:
    growth = settings.switch("TF_FORCE_GPU_ALLOW_GROWTH")
    if growth is not None:
        return not growth
    # A config cannot tell False from unset, but the context remembers set_memory_growth.
    return not options.allow_growth and False in (context._memory_growth_map or {}).values()


def _configure(
    options: Any, allocators: list[FrameworkAllocator], per_device: int | None, preallocate: bool
) -> None:
    for allocator, capped in zip(allocators, _capped_allocators(options, allocators), strict=True):
        limit = allocator.threshold if capped else None
        if per_device:
            together = sum(each.threshold for each in allocators if each.device == allocator.device)
            if not capped:
                limit = per_device
            elif together > per_device:
                limit = allocator.threshold * per_device // together
        wanted = allocator.threshold if limit is None else min(allocator.threshold, limit)
        shim.configure(allocator, limit, wanted if preallocate else 0)


@contextlib.contextmanager
def _creating_devices(config: Any, context: Any) -> Iterator[None]:
    if not config.device_count.get("GPU", 1) or not context.list_physical_devices("GPU"):
        yield
        return
    options = config.gpu_options
    _check_conflicts(options)
    per_device, preallocate = settings.per_device_limit(), _wants_preallocation(options, context)
    reserve = settings.mebibytes(RESERVE)
    variables = {ALLOCATOR: ROUTE, RESERVE: None if reserve is None else str(reserve)}
    allocators: list[FrameworkAllocator] = []
    try:
        with (
            shim.creating_devices(Account.TENSORFLOW, "TensorFlow") as allocators,
            settings.for_the_framework(**variables),
        ):
            yield
    finally:
        # Allocators outlast a failure of the rest.
        _configure(options, allocators, per_device, preallocate)
    if not shim.allocators(Account.TENSORFLOW):
        shim.bypassed("TensorFlow")


def _wrap(
    owner: Any, name: str, reads: list[str], config_of: Callable[[dict[str, Any]], Any]
) -> None:
    """`config_of` gives the config of a call's arguments, or None if it creates no devices.

    `reads` names the parameters that it looks at.
    """
    create = getattr(owner, name)
    signature = inspect.signature(create)
    if missing := set(reads) - set(signature.parameters):
        raise AttributeError(f"{create.__qualname__} has no parameter {min(missing)}")

    @functools.wraps(create)
    def on_snug(*arguments: Any, **keywords: Any) -> Any:
        config = config_of(signature.bind(*arguments, **keywords).arguments)
        if not isinstance(config, type(_default_config())):
            return create(*arguments, **keywords)
        with _creating_devices(config, _eager_context()):
            return create(*arguments, **keywords)

    setattr(owner, name, on_snug)


def _default_config() -> Any:
    return sys.modules["tensorflow.core.protobuf.config_pb2"].ConfigProto()


def take_over_context(module: Any) -> None:
    shim.load()
    existing = module.context_safe()
    if existing and existing._initialized and existing.num_gpus():
        shim.bypassed("TensorFlow")
    initialize = module.Context.ensure_initialized

    @functools.wraps(initialize)
    def ensure_initialized(context: Any) -> None:
        if not context._initialized:
            with _creating_devices(context.config, context):
                initialize(context)

    module.Context.ensure_initialized = ensure_initialized


def take_over_sessions(module: Any) -> None:
    def config_of(given: dict[str, Any]) -> Any:
        if given.get("target"):
            return None
        return _eager_context().config if given.get("config") is None else given["config"]

    _wrap(module.BaseSession, "__init__", ["target", "config"], config_of)


def take_over_device_list(module: Any) -> None:
    _wrap(
        module,
        "list_local_devices",
        ["session_config"],
        lambda given: given.get("session_config") or _default_config(),
    )


def take_over_servers(module: Any) -> None:
    def config_of(given: dict[str, Any]) -> Any:
        definition = given["server_or_cluster_def"]
        own = getattr(definition, "default_session_config", None)
        return given.get("config") or own or _default_config()

    _wrap(module.Server, "__init__", ["server_or_cluster_def", "config"], config_of)


def take_over_clusters(module: Any) -> None:
    _wrap(
        module.Cluster,
        "__init__",
        ["devices"],
        lambda given: _default_config() if given.get("devices") is None else None,
    )
