"""Acts on a module when the program imports it. Every Python loads this, so it stays light."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Loader:
    def __init__(self, watcher: "_Watcher", loader: "Any") -> None:
        self._watcher = watcher
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def create_module(self, spec: "ModuleSpec") -> "Any":
        if self._watcher.before:
            self._watcher.fire(None)
        return self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if not self._watcher.before:
            self._watcher.fire(module)


class _Watcher:
    """Stays until its action has worked: programs also look for modules without importing them."""

    def __init__(self, name: str, action: "Callable[[Any], object]", before: bool) -> None:
        self.name = name
        self.action = action
        self.before = before
        self.done = False

    def fire(self, module: "Any") -> None:
        # It is not taken off sys.meta_path, which another import may be walking.
        was_done, self.done = self.done, True
        try:
            if not was_done:
                self.action(module)
        except BaseException:
            self.done = False
            raise

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self.name or self.done:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, action: "Callable[[Any], object]", before: bool = False) -> None:
    """Calls `action` with the module right after it has run, or with None just before.

    If the module is loaded already, calls it with the module now.
    """
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action, before))
