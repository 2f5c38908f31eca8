"""Other packages load the driver on import, after which the shim cannot get in front of it."""

from importlib.machinery import PathFinder


def make_way_for_shim(_: object) -> None:
    """Leaves the driver alone unless a framework that needs the shim is installed."""
    if any(PathFinder.find_spec(name) for name in ("tensorflow", "jaxlib")):
        from snugalloc.frameworks import shim

        shim.load()
