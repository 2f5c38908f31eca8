"""JAX on snug: its CUDA client is created with the allocator that goes through the driver shim."""

from __future__ import annotations

import functools
import os
from typing import Any

from snugalloc import binding
from snugalloc.binding import Account
from snugalloc.frameworks import shim
from snugalloc.frameworks import xla_settings as settings

DEFAULT_FRACTION = 0.75
FRACTION_NAMES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
ALLOCATOR, PREALLOCATE = "XLA_PYTHON_CLIENT_ALLOCATOR", "XLA_PYTHON_CLIENT_PREALLOCATE"

_limits: dict[int, int] = {}


def _fraction(options: dict[str, Any]) -> float | None:
    if "memory_fraction" not in options:
        return None
    name = next((name for name in FRACTION_NAMES if settings.word(name)), "memory_fraction")
    fraction = float(options["memory_fraction"])
    if fraction > 1:
        settings.refuse_unified_memory(f"{name}={fraction:g}, being above 1,")
    if not fraction > 0:
        shim.stop(f"{name}={fraction:g} is not a fraction between 0 and 1, such as 0.5")
    return fraction


def _create_client(create: Any, options: dict[str, Any], *rest: Any, **keywords: Any) -> Any:
    if (kind := options.get("allocator", "default")) not in ("default", "cuda_async"):
        shim.stop(f"{ALLOCATOR}={kind} asks for another allocator than snug: unset it")
    settings.check_unified_memory()
    fraction, per_device = _fraction(options), settings.per_device_limit()
    # JAX itself takes every spelling but three as true.
    if os.getenv(PREALLOCATE):
        preallocate = settings.switch(PREALLOCATE)
    else:
        preallocate = options.get("preallocate") in (True, "true")

    options = {**options, "allocator": "cuda_async", "preallocate": False}
    with shim.creating_devices(Account.JAX, "JAX") as allocators, settings.for_the_framework():
        client = create("cuda", options, *rest, **keywords)
    if not allocators:
        shim.bypassed("JAX")

    is_first = not _limits
    for allocator in allocators:
        total = shim.device_bytes(allocator.device)
        portion = int(total * (fraction or DEFAULT_FRACTION))
        limit = min(portion if fraction else total, per_device or total)
        capped = fraction or per_device
        wanted = min(portion, limit) if preallocate and allocator.device not in _limits else 0
        shim.configure(allocator, limit if capped else None, wanted)
        _limits[allocator.device] = limit
    if is_first:
        _report_limits(type(client.local_devices()[0]))
    return client


def _report_limits(device_class: Any) -> None:
    """On this route JAX reports a limit of 0, by which programs divide."""
    memory_stats = device_class.memory_stats

    def with_limit(device: Any) -> Any:
        stats = memory_stats(device)
        if stats and device.platform == "gpu" and device.local_hardware_id in _limits:
            ordinal = device.local_hardware_id
            stats["bytes_limit"] = min(_limits[ordinal], binding.stats(ordinal).limit)
        return stats

    device_class.memory_stats = with_limit


def take_over(xla_client: Any) -> None:
    shim.load()
    create = xla_client.make_c_api_client

    @functools.wraps(create)
    def make_client(plugin_name: str, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        if plugin_name != "cuda" or not shim.has_gpu():
            return create(plugin_name, options, *rest, **keywords)
        return _create_client(create, dict(options or {}), *rest, **keywords)

    xla_client.make_c_api_client = make_client


def watch_backends(bridge: Any) -> None:
    """Notices a CUDA client that is made by another way than the one that `take_over` wraps."""
    if "cuda" in bridge._backends:
        shim.bypassed("JAX")
    initialize = bridge._init_backend

    @functools.wraps(initialize)
    def init_backend(platform: str, *rest: Any, **keywords: Any) -> Any:
        client = initialize(platform, *rest, **keywords)
        if platform == "cuda" and not _limits and shim.has_gpu():
            shim.bypassed("JAX")
        return client

    bridge._init_backend = init_backend
