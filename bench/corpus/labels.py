"""The programs are for a card of 4 GiB, and each has the verdict that it deserves.

The labels are model-made. A leak's line ends in `# here`. Every third program of a file is kept
aside while the verdicts are tuned.
"""

import collections
from collections.abc import Callable

Program = Callable[[], None]
PROGRAMS: dict[str, list[tuple[Program, str]]] = collections.defaultdict(list)
FITS, LEAK, TOO_LARGE, CACHE = "fits", "looks like a leak", "job is too large for", "a cache that"
OUTSIZED = "one outsized request"


def deserves(verdict: str) -> Callable[[Program], None]:
    return lambda program: PROGRAMS[program.__module__].append((program, verdict))
