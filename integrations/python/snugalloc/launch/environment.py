"""The variables through which snug reaches child processes."""

from __future__ import annotations

import os
import sys

from snugalloc import _FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STARTUP = os.path.join(_FOLDER, "launch", "startup")
# Holds the N of `snug measure --steps N`.
STOP_AFTER = "_SNUG_STOP_AFTER"


def _with_hooks_first(path: str) -> str:
    if path.split(os.pathsep)[0] == _STARTUP:
        return path
    return _STARTUP + os.pathsep + path if path else _STARTUP


def prepare() -> None:
    os.environ["PYTHONPATH"] = _with_hooks_first(os.environ.get("PYTHONPATH", ""))
    if _STARTUP not in sys.path:
        sys.path.insert(1, _STARTUP)  # as in sitecustomize.py
    os.environ.setdefault("CUDA_INJECTION64_PATH", os.path.join(_FOLDER, "libsnugguard.so"))
    # NCCL's registration of a buffer assumes one handle behind it, and mappings that stay.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def reach_compile_workers(inductor_utils: Any) -> None:
    """PyTorch makes up its workers' PYTHONPATH, on which another sitecustomize may come first."""
    theirs = getattr(inductor_utils, "python_subprocess_env", None)
    if theirs is None:  # older versions pass sys.path on as it is
        return

    def ours() -> dict[str, str]:
        variables = theirs()
        return {**variables, "PYTHONPATH": _with_hooks_first(variables["PYTHONPATH"])}

    inductor_utils.python_subprocess_env = ours
