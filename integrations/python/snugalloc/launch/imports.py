"""Acts on a module when the program imports it. Every Python loads this, so it stays light."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The actions that wait for a module's name, and whether they come before it. Each stays until it
# has worked: programs also look for modules without importing them, and try again after a failure.
_waiting: "dict[tuple[str, bool], list[Callable[[Any], object]]]" = {}


def _act(name: str, before: bool, module: "Any") -> None:
    actions = _waiting.get((name, before))
    while actions:
        action = actions.pop(0)
        try:
            action(module)
        except BaseException:
            actions.insert(0, action)
            raise


class _Loader:
    def __init__(self, name: str, loader: "Any") -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def create_module(self, spec: "ModuleSpec") -> "Any":
        _act(self._name, True, None)
        return self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _act(self._name, False, module)


class _Finder:
    """It is never taken off sys.meta_path, which another import may be walking."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not (_waiting.get((name, True)) or _waiting.get((name, False))):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, action: "Callable[[Any], object]", before: bool = False) -> None:
    """Calls `action` with the module right after it has run, or with None just before.

    If the module is loaded already, calls it with the module now.
    """
    if name in sys.modules:
        action(sys.modules[name])
        return
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.setdefault((name, before), []).append(action)
