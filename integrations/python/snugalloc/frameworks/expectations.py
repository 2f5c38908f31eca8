"""Makes sure that no framework slips past the hooks because a private name has changed.

Only a framework's public name is relied on. Its import is announced to the guard beforehand, and
afterwards every private module that is hooked must exist.
"""

from __future__ import annotations

import functools
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from snugalloc.binding import Account, snug
from snugalloc.errors import UserError
from snugalloc.frameworks import shim
from snugalloc.launch import hooks


def _announce(framework: Account, _: object) -> None:
    snug.snug_note_hooked(framework)


announce_pytorch = functools.partial(_announce, Account.PYTORCH)
announce_tensorflow = functools.partial(_announce, Account.TENSORFLOW)
announce_jax = functools.partial(_announce, Account.JAX)
announce_cupy = functools.partial(_announce, Account.CUPY)


def unknown_version(package: str, change: str) -> None:
    """Stops the program, unless there is no GPU and so nothing for snug to miss."""
    if shim.has_gpu():
        raise UserError(
            f"this version of {package} would bypass snug and its limits, since {change}: "
            "upgrade snug, or use a version that its manual lists"
        )


def _exists(name: str) -> bool:
    """Imports nothing."""
    package, *folders, _ = name.split(".")
    roots = getattr(sys.modules.get(package), "__path__", [])
    places = [os.path.join(root, *folders) for root in roots]
    return name in sys.modules or PathFinder.find_spec(name.rpartition(".")[2], places) is not None


def check_private_modules(package: Any) -> None:
    if not hasattr(package, "__version__"):  # a module of the user's with a framework's name
        return
    for name in hooks.PRIVATE:
        # JAX has two packages, jax and jaxlib.
        if name.partition(".")[0].removesuffix("lib") == package.__name__ and not _exists(name):
            unknown_version(package.__name__, f"it has no module {name}")
