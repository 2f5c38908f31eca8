"""Ends the job for `snug measure --steps N`.

A job with an optimiser ends right after that has stepped N times, when its state has arrived. Any
other ends after N of the steps that snug infers.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import weakref
from typing import Any

from snugalloc.binding import snug
from snugalloc.launch.environment import STOP_AFTER

_WANTED = int(os.environ.get(STOP_AFTER, "0"))
_steps_of: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


@functools.cache
def _count_inferred_steps() -> None:
    snug.snug_trace_stop_after(_WANTED)


def start(_: Any) -> None:
    _count_inferred_steps()


def _after_step(optimiser: Any, *_: Any) -> None:
    """Of several optimisers, each gets its turn, unless it falls a step behind."""
    counts = _steps_of
    counts[optimiser] = counts.get(optimiser, 0) + 1
    if min(counts.values()) >= _WANTED or counts[optimiser] > _WANTED:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        snug.snug_trace_stop_job()


def watch_optimisers(source: Any) -> None:
    """`source` is torch.optim.optimizer."""
    theirs = source.Optimizer.__init__

    @functools.wraps(theirs)
    def ours(optimiser: Any, *arguments: Any, **keywords: Any) -> None:
        theirs(optimiser, *arguments, **keywords)
        _steps_of[optimiser] = 0
        snug.snug_trace_stop_after(0)

    source.Optimizer.__init__ = ours
    source.register_optimizer_step_post_hook(_after_step)
