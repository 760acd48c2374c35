"""Has each host patched once it is imported, in this process and in those that it starts."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import ledger, settings

_CLASSES_BY_MODULE = {
    "ai_edge_litert.compiled_model": "CompiledModel",
    "ai_edge_litert.interpreter": "Interpreter",
    "tensorflow.lite.python.interpreter": "Interpreter",
    "tflite_runtime.interpreter": "Interpreter",
}


def install(backends: Sequence[str] | str = settings.DEFAULT_BACKENDS, **options: object) -> None:
    """Give the delegate to every `Interpreter` and `CompiledModel` made from now on, here and in child processes.

    The arguments are those of `Delegate`, and a later call replaces them. The program's own delegates go first. At the
    end, one line on standard error says which models were taken.
    """
    os.environ.update(settings.as_environment({"backends": backends, **options}))
    if not os.path.exists(os.environ.get(ledger.VARIABLE, "")):  # or else a parent process will report
        os.environ[ledger.VARIABLE] = ledger.create()
        atexit.register(_report, os.environ[ledger.VARIABLE], os.getpid())
    watch_hosts()


def watch_hosts() -> None:
    if not any(isinstance(finder, _HostFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _HostFinder())
        for name in _CLASSES_BY_MODULE.keys() & sys.modules.keys():
            _patch(sys.modules[name])


def _report(path: str, process: int) -> None:
    if os.getpid() == process:  # a forked child has the same handlers
        print(ledger.close(path), file=sys.stderr)


def _patch(module: ModuleType) -> None:
    from . import hosts

    name = _CLASSES_BY_MODULE[module.__name__]
    (hosts.patch_interpreter if name == "Interpreter" else hosts.patch_compiled_model)(getattr(module, name))


class _HostFinder:
    """Leaves the search to the other finders, and wraps the loader that they name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _CLASSES_BY_MODULE:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, specs), None):
            spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _patch(module)
