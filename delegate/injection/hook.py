"""Patches each host's class in place when it is imported, which also affects subclasses and earlier imports."""

from __future__ import annotations

import os
import sys

from . import ledger, namesakes

TYPE_CHECKING = False  # `typing` is not loaded yet
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OPTIONS_VARIABLE = "DELEGATE_INSTALL"
_HOSTS = {
    "ai_edge_litert.compiled_model",
    "ai_edge_litert.interpreter",
    "tensorflow.lite.python.interpreter",
    "tflite_runtime.interpreter",
}


def start() -> None:
    """Install the import hook, once. This module may be loaded under two names, so an attribute marks the hook."""
    if not any(hasattr(finder, "patches_for_multidelegate") for finder in sys.meta_path):
        ledger.start()
        sys.meta_path.insert(0, _HostFinder())
        for name in _HOSTS & sys.modules.keys():
            _patch(sys.modules[name])


def _patch(module: ModuleType) -> None:
    if module.__name__.endswith(".interpreter"):
        module.Interpreter.__init__ = _intercepted(module.Interpreter.__init__, "open_interpreter")
    else:
        for name in "from_file", "from_buffer":
            create = getattr(module.CompiledModel, name).__func__
            setattr(module.CompiledModel, name, classmethod(_intercepted(create, "open_compiled_model")))


def _intercepted(function: Callable[..., Any], opener: str) -> Callable[..., Any]:
    """Wrap `function` so that the function of `hosts` named `opener` is called instead."""
    import functools

    @functools.wraps(function)
    def intercept(*arguments: Any, **keywords: Any) -> Any:
        if OPTIONS_VARIABLE in os.environ:  # unsetting the variable turns the delegate off
            try:
                hosts = namesakes.import_ours("delegate.injection.hosts")
            except Exception as error:
                ledger.note(f"left a model ({sys.executable!r} cannot import multidelegate: {error!r})")
            else:
                return getattr(hosts, opener)(hosts.LoadRequest(function, arguments, keywords, ledger.note))
        return function(*arguments, **keywords)

    return intercept


class _HostFinder:
    """An import hook that lets the other finders locate a host's module, and wraps the loader that they return."""

    patches_for_multidelegate = True

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _HOSTS:
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        if spec := next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None):
            spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            _patch(module)
        except AttributeError as error:
            ledger.note(f"left the models of {module.__name__} (we do not know this version of it: {error!r})")
