"""The variables of TensorFlow and JAX, read as people type them. An empty one is unset."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

from snugalloc.frameworks.shim import stop

MIB = 1 << 20


def word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def switch(name: str) -> bool | None:
    value = word(name)
    if not value:
        return None
    if value not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        stop(f"{name}={os.environ[name]!r} is neither true nor false")
    return value in ("true", "1", "yes", "on")


def mebibytes(name: str) -> int | None:
    value = word(name)
    if not value:
        return None
    if not re.fullmatch(r"\+?[0-9]{1,12}", value):
        stop(f"{name}={os.environ[name]!r} is not a whole number of MiB, such as 4096")
    return int(value)


def per_device_limit() -> int | None:
    """TensorFlow and JAX both read it, and take 0 as no limit."""
    return (mebibytes("TF_PER_DEVICE_MEMORY_LIMIT_MB") or 0) * MIB or None


def refuse_unified_memory(setting: str) -> None:
    stop(f"{setting} asks for unified memory, which snug does not allocate: remove it")


def check_unified_memory() -> None:
    if switch("TF_FORCE_UNIFIED_MEMORY"):
        refuse_unified_memory("TF_FORCE_UNIFIED_MEMORY")


@contextlib.contextmanager
def for_the_framework(**variables: str | None) -> Iterator[None]:
    """Sets variables, or with None hides them, only while devices are created: children of the
    program never see that. What snug enforces is hidden, since the frameworks accept fewer
    spellings.
    """
    variables.update(TF_FORCE_UNIFIED_MEMORY=None, TF_FORCE_GPU_ALLOW_GROWTH=None)
    if not word("TF_PER_DEVICE_MEMORY_LIMIT_MB"):
        variables.update(TF_PER_DEVICE_MEMORY_LIMIT_MB=None)
    before = {name: os.environ.get(name) for name in variables}
    _apply(variables)
    try:
        yield
    finally:
        _apply(before)


def _apply(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
