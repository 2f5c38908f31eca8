"""The keywords of `snugalloc.install`, which become variables so that children have them too."""

from __future__ import annotations

import os

from snugalloc import binding

# A smaller number is far more likely to be meant as GiB, MiB or a fraction.
_LEAST_BYTES = 1 << 20


def _spelled(value: str | float) -> str:
    return f"{value}B" if isinstance(value, int) and value >= _LEAST_BYTES else str(value)


def apply(limit: str | float | None, overflow: str | float | None) -> None:
    given = {"SNUG_LIMIT": limit, "SNUG_OVERFLOW": overflow}
    chosen = {name: _spelled(value) for name, value in given.items() if value is not None}
    before = {name: os.environ.get(name, "") for name in chosen}  # an empty one is unset
    changed = limit is not None, overflow is not None
    os.environ.update(chosen)
    if chosen and binding.snug.snug_reread_options(*changed):
        cause = binding.last_error()
        os.environ.update(before)
        binding.snug.snug_reread_options(*changed)
        raise ValueError(cause)
