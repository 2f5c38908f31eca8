"""Finds the largest value of a job's setting that fits the card, from the peaks of a few runs."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable

# Runs the job with a value, with or without overflow. It gives the peak as a share of the card, or
# None if memory ran out.
Attempt = Callable[[int, bool], float | None]

# With overflow, a run above this share may have used the host for want of the card's last part.
SURELY_FITS = 0.85
MOST_GUESSES = 8


def _predict(shares: dict[int, float], value: int) -> float:
    """From the parabola through the three runs that came nearest to filling the card."""
    known = sorted(shares, key=lambda each: abs(shares[each] - 1))[:3]
    return sum(
        shares[each]
        * math.prod((value - other) / (each - other) for other in known if other != each)
        for each in known
    )


def _guess(shares: dict[int, float], fits: int, too_large: int) -> int:
    """The largest value below `too_large` that should fit, which may be `fits` itself."""
    values = range(fits + 1, too_large)
    return fits + bisect.bisect_left(values, True, key=lambda each: _predict(shares, each) > 1)


def search(low: int, high: int, attempt: Attempt) -> int | None:
    """None if not even `low` fits."""
    shares: dict[int, float] = {}
    fits, too_large, value, runs = low - 1, high + 1, low, 0
    while fits < value < too_large:
        share, runs = attempt(value, True), runs + 1
        if share is not None:
            shares[value] = share
        fits, too_large = (value, too_large) if share is not None and share <= 1 else (fits, value)
        if fits < low:
            return None
        if share is None or runs > MOST_GUESSES:
            value = (fits + too_large) // 2
        elif runs == 1:  # were all its memory to grow in proportion, this would fill the card
            value = min(max(int(low / max(share, 1e-9)), low + 1), low + (high - low) // 4 + 1)
        else:
            value = _guess(shares, fits, too_large)
    step = 1
    while shares.get(fits, 1) > SURELY_FITS and attempt(fits, False) is None:
        if fits == low:
            return None
        fits, step = max(fits - step, low), 2 * step
    return fits
