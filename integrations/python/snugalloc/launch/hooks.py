"""How snug takes over each framework. Nothing of a framework's is loaded until the program asks."""

import sys

from snugalloc.launch import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BEFORE, AFTER = True, False

# The module to watch, when to act, and the function of snugalloc that is then called with it.
HOOKS = [
    ("torch._C", AFTER, "frameworks.pytorch.take_over"),
    ("torch._inductor.utils", AFTER, "launch.environment.reach_compile_workers"),
    ("torch", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("cupy", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("cuda.bindings", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("numba.cuda", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("tensorflow", BEFORE, "frameworks.shim.load"),
    ("tensorflow.python.eager.context", AFTER, "frameworks.tensorflow.take_over_context"),
    ("tensorflow.python.client.session", AFTER, "frameworks.tensorflow.take_over_sessions"),
    ("tensorflow.python.client.device_lib", AFTER, "frameworks.tensorflow.take_over_device_list"),
    ("tensorflow.python.training.server_lib", AFTER, "frameworks.tensorflow.take_over_servers"),
    ("tensorflow.python.grappler.cluster", AFTER, "frameworks.tensorflow.take_over_clusters"),
    ("jaxlib.xla_client", AFTER, "frameworks.jax.take_over"),
    ("cupy", AFTER, "frameworks.cupy.take_over"),
]

_added = False


def _call(target: str, module: "Any") -> None:
    from importlib import import_module

    if sys.version_info < (3, 10):  # noqa: UP036 - snug run can start any Python
        raise SystemExit("snug: this Python is too old; use Python 3.10 or later")
    from snugalloc.errors import UserError

    source, function = target.rsplit(".", 1)
    try:
        getattr(import_module(f"snugalloc.{source}"), function)(module)
    except UserError as error:
        # Programs catch an Exception around an import and go on without the framework, or snug.
        raise SystemExit(f"snug: {error}") from None


def add() -> None:
    global _added
    if not _added:
        for name, when, target in HOOKS:
            imports.when_imported(name, lambda module, to=target: _call(to, module), when)  # type: ignore[misc]
    _added = True
