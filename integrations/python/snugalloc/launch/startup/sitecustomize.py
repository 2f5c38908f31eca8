"""Runs at the start of every Python under `snug run`, whether or not it has snugalloc installed."""

import os
import sys


def _start() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

    # By location, so that nothing else of snug's environment becomes importable.
    spec = PathFinder.find_spec("snugalloc", [here.rsplit(os.sep, 3)[0]])
    assert spec is not None and spec.loader is not None
    package = sys.modules["snugalloc"] = type(sys)("snugalloc")
    vars(package).update(
        __spec__=spec,
        __file__=spec.origin,
        __path__=spec.submodule_search_locations,
        __package__="snugalloc",
    )
    spec.loader.exec_module(package)
    from snugalloc.launch import hooks

    hooks.add()

    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        # Some programs make their children's PYTHONPATH from this list.
        sys.path.insert(0, here)


_start()
