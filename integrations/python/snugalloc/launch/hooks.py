"""How snug takes over each framework. Nothing of a framework's is loaded until the program asks."""

import os
import sys

from snugalloc.launch import environment, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BEFORE, AFTER = True, False

# The module to watch, when to act, and the function of snugalloc that is then called with it.
HOOKS = [
    ("torch", BEFORE, "frameworks.expectations.announce_pytorch"),
    ("tensorflow", BEFORE, "frameworks.expectations.announce_tensorflow"),
    ("jaxlib", BEFORE, "frameworks.expectations.announce_jax"),
    ("cupy_backends", BEFORE, "frameworks.expectations.announce_cupy"),
    ("torch", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("cupy", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("cuda.bindings", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("numba.cuda", BEFORE, "frameworks.driver_users.make_way_for_shim"),
    ("tensorflow", BEFORE, "frameworks.shim.load"),
    ("torch", AFTER, "frameworks.expectations.check_private_modules"),
    ("tensorflow", AFTER, "frameworks.expectations.check_private_modules"),
    ("jax", AFTER, "frameworks.expectations.check_private_modules"),
    *((name, BEFORE, "frameworks.lines.start") for name in ("tensorflow", "jaxlib", "cupy")),
    ("torch.nn.modules.module", AFTER, "frameworks.lines.watch_modules"),
    *(
        (name, AFTER, "frameworks.lines.watch_layers")
        for name in ("keras.src.layers.layer", "tf_keras.src.engine.base_layer")
    ),
    ("tensorflow.python.eager.backprop", AFTER, "frameworks.lines.watch_tapes"),
    ("IPython.core.compilerop", AFTER, "frameworks.notebooks.watch_cells"),
    ("cupy", AFTER, "frameworks.cupy.take_over"),
    ("vllm", BEFORE, "frameworks.libraries.vllm"),
    ("sglang", BEFORE, "frameworks.libraries.sglang"),
    ("mooncake", BEFORE, "frameworks.libraries.mooncake"),
    *((name, BEFORE, "frameworks.libraries.nixl") for name in ("nixl", "nixl_cu12", "nixl_cu13")),
    *((name, BEFORE, "frameworks.libraries.ucx") for name in ("ucxx", "ucp")),
    ("mpi4py.MPI", BEFORE, "frameworks.libraries.before_ucx"),
    ("mpi4py.MPI", AFTER, "frameworks.libraries.after_mpi"),
    # Should this one vanish, the guard stops any worker that then starts without the hooks.
    ("torch._inductor.utils", AFTER, "launch.environment.reach_compile_workers"),
]

# Hooks after modules that a framework may rename, and without which it would bypass snug.
PRIVATE = {
    "torch._C": "frameworks.pytorch.take_over",
    "torch.cuda": "frameworks.pytorch.watch_start",
    "tensorflow.python.eager.context": "frameworks.tensorflow.take_over_context",
    "tensorflow.python.client.session": "frameworks.tensorflow.take_over_sessions",
    "tensorflow.python.client.device_lib": "frameworks.tensorflow.take_over_device_list",
    "tensorflow.python.training.server_lib": "frameworks.tensorflow.take_over_servers",
    "tensorflow.python.grappler.cluster": "frameworks.tensorflow.take_over_clusters",
    "jaxlib.xla_client": "frameworks.jax.take_over",
    "jax._src.xla_bridge": "frameworks.jax.watch_backends",
}

# These are added under `snug measure --steps` alone.
STOPPING = [
    *(
        (name, BEFORE, "frameworks.stopping.start")
        for name in ("torch", "tensorflow", "jaxlib", "cupy")
    ),
    ("torch.optim.optimizer", AFTER, "frameworks.stopping.watch_optimisers"),
]

_added = False


def _call(name: str, target: str, module: "Any") -> None:
    from importlib import import_module

    if sys.version_info < (3, 10):  # noqa: UP036 - snug run can start any Python
        raise SystemExit("snug: this Python is too old; use Python 3.10 or later")
    from snugalloc.errors import UserError

    source, function = target.rsplit(".", 1)
    try:
        action = getattr(import_module(f"snugalloc.{source}"), function)
        try:
            action(module)
        except AttributeError as error:
            from snugalloc.frameworks.expectations import unknown_version

            unknown_version(name.partition(".")[0], f"it has changed ({error})")
    except UserError as error:
        # Programs catch an Exception around an import and go on without the framework, or snug.
        raise SystemExit(f"snug: {error}") from None


def _watch(name: str, when: bool, target: str) -> None:
    imports.when_imported(name, lambda module: _call(name, target, module), when)


def add() -> None:
    global _added
    if not _added:
        for hook in HOOKS + STOPPING * (environment.STOP_AFTER in os.environ):
            _watch(*hook)
        for name, target in PRIVATE.items():
            _watch(name, AFTER, target)
    _added = True
