"""Lets a program have its own modules with the same names as ones that we import, such as `delegate` or `queue`.

The program's imports get its own module. Imports that our code causes get the shadowed module instead, which is loaded
as a submodule of one private package. If no names clash, nothing is changed.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False  # `typing` is not loaded yet
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

_PRIVATE = "_multidelegate_hidden"
_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_SHARED = {"__main__", "ai_edge_litert", "delegate", "delegate_backends", "numpy"}  # never treated as clashes


def import_ours(name: str) -> ModuleType:
    """Import one of our modules, even if the program's modules shadow it or its dependencies."""
    if _PRIVATE not in sys.modules:
        _set_apart()
    return __import__(name, fromlist=["__name__"])


def _set_apart() -> None:
    library = os.path.dirname(os.__file__)
    in_front = sys.path[: sys.path.index(library)] if library in sys.path else []
    own = {folder: _own_modules(folder) for folder in in_front}
    private = type(sys)(_PRIVATE)
    private.__path__ = [folder for folder in sys.path if not own.get(folder)]
    names = {name for name in set().union(*own.values()) - _SHARED if _find(name, private.__path__)}
    if not _is_ours(getattr(sys.modules.get("delegate"), "__spec__", None) or _find("delegate")):
        names.add("delegate")
    if names:
        builtins.__import__ = _redirecting(builtins.__import__, names)
    sys.modules[_PRIVATE] = private


def _own_modules(folder: str) -> set[str]:
    """The program's own modules in a folder. A folder of installed packages counts as having none."""
    try:
        names = os.listdir(folder or os.curdir)
    except OSError:
        return set()
    if any(name.endswith(".dist-info") for name in names):
        return set()
    packages = {name for name in names if "." not in name and os.path.exists(os.path.join(folder, name, "__init__.py"))}
    return packages | {name.removesuffix(".py") for name in names if name.endswith(".py")}


def _find(name: str, folders: Any = None) -> Any:
    """The module's spec: in these folders, or wherever an import would look."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    if folders is not None:
        return PathFinder.find_spec(name, folders)
    return None if name in sys.modules else find_spec(name)


def _is_ours(spec: Any) -> bool:
    return bool(spec and spec.origin) and os.path.dirname(os.path.realpath(spec.origin)) == _OUR_FOLDER


def _redirecting(plain_import: Any, names: set[str]) -> Any:
    ours = {_PRIVATE, "_multidelegate", "delegate_backends", "delegate"} - names

    def redirect(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = name.partition(".")[0]
        if level or top not in names or not _is_called_from(ours, sys._getframe(1)):
            return plain_import(name, globals, locals, fromlist, level)
        if top == "delegate" and f"{_PRIVATE}.delegate" not in sys.modules:
            _load_our_package()
        module = plain_import(f"{_PRIVATE}.{name}", globals, locals, fromlist or ["__name__"])
        if fromlist == [] and name != top:  # only C code passes [], and it then looks the name up in sys.modules
            sys.modules.setdefault(name, module)
        return module if fromlist else sys.modules[f"{_PRIVATE}.{top}"]

    return redirect


def _is_called_from(packages: set[str], frame: FrameType | None) -> bool:
    while frame:
        # our wrapper is also on the stack during the program's imports
        is_passing_on = frame.f_code.co_name == "redirect"
        if not is_passing_on and str(frame.f_globals.get("__name__")).partition(".")[0] in packages:
            return True
        frame = frame.f_back
    return False


def _load_our_package() -> None:
    """Load our package by its folder, since an editable installation is not on `sys.path`."""
    from importlib.util import module_from_spec

    spec = _find(f"{_PRIVATE}.delegate", [os.path.dirname(_OUR_FOLDER)])
    sys.modules[spec.name] = package = module_from_spec(spec)
    spec.loader.exec_module(package)
