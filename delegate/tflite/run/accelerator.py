"""Opens a model as LiteRT's CompiledModel, with a delegate as its accelerator. `native/accelerator.c` is the glue."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from ...errors import BackendUnavailableError, DelegateError, InputError
from ...native import library_path
from .delegate import DEFAULT_BACKENDS, Delegate

if TYPE_CHECKING:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.environment import Environment

_LIBRARY_NAME = "libLiteRtGpuAccelerator.so"  # LiteRT loads accelerators by fixed names, and tries this one first
_creation_lock = threading.RLock()


def compiled_model(
    path: str | os.PathLike[str], backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object
) -> CompiledModel:
    """LiteRT's own `CompiledModel` for a .tflite file or a .litertlm bundle, running on `backends`.

    The keywords are the fields of `Options`. What the backends decline stays with LiteRT, which also gets
    `number_of_threads`. The result has one more attribute, `delegate`, for `model.delegate.report()`.
    """
    delegate, path = Delegate(backends, **options), os.fsdecode(path)
    environment = environment_with_library()
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import CpuOptions, Options

    source = _file_or_content(path)
    create = CompiledModel.from_buffer if isinstance(source, bytes) else CompiledModel.from_file
    host_options = Options(cpu_options=CpuOptions(num_threads=delegate.options.number_of_threads or 1))
    try:
        return create_with(delegate, lambda: create(source, environment=environment, options=host_options))
    except RuntimeError as error:
        message = f"{path}: LiteRT cannot open it ({error}); its log on standard error has the details"
        raise InputError(message) from None


def environment_with_library() -> Environment:
    """A LiteRT environment that has loaded our library as an accelerator, through a temporary symlink."""
    import tempfile

    try:
        from ai_edge_litert import _pywrap_litert_compiled_model_wrapper as extension
        from ai_edge_litert.compiled_model import CpuOptions  # noqa: F401  (older releases lack it)
        from ai_edge_litert.environment import Environment
    except ImportError as error:
        raise _unsuitable_litert() from error
    _serialize_model_creation(extension)
    library = library_path()
    with tempfile.TemporaryDirectory(prefix="multidelegate-") as folder:
        os.symlink(library, os.path.join(folder, _LIBRARY_NAME))
        return Environment.create(runtime_path=folder)


def create_with(delegate: Delegate, create: Callable[[], CompiledModel]) -> CompiledModel:
    """Call `create`, which must make one model in an `environment_with_library`, so that it uses `delegate`."""
    from .plugin import Loan

    with Loan(delegate) as loan:
        try:
            model = create()
        except RuntimeError:
            if loan.error:
                raise loan.error from None
            raise
    if not loan.was_taken:
        raise _unsuitable_litert()
    model.delegate = delegate
    return model


def _file_or_content(path: str) -> str | bytes:
    """The path of a .tflite file, which LiteRT maps, or the bytes of a bundle's model, which it cannot map."""
    from ..host.bundle import is_bundle, main_model

    try:
        if is_bundle(path):
            return main_model(path)
        with open(path, "rb") as file:
            identifier = file.read(8)[4:]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if identifier != b"TFL3":
        raise InputError(f"{path}: it is neither a TFLite model nor a .litertlm bundle")
    return path


@functools.cache
def _serialize_model_creation(extension: ModuleType) -> None:
    """Patch LiteRT so that every thread that creates a CompiledModel, ours or not, first takes a Python lock.

    LiteRT creates one model at a time anyway, but waits for its mutex with the GIL held. The thread that has the mutex
    needs the GIL to call the delegate, so the two would deadlock.
    """

    def locked(create: Callable[..., object], *arguments: object, **keywords: object) -> object:
        with _creation_lock:
            return create(*arguments, **keywords)

    for name in dir(extension):
        if name.startswith("CreateCompiledModel"):
            setattr(extension, name, functools.partial(locked, getattr(extension, name)))


def _unsuitable_litert() -> DelegateError:
    import ai_edge_litert

    return BackendUnavailableError(
        f"ai-edge-litert {ai_edge_litert.__version__} lacks the interface for accelerators that we use, or has another "
        "version of it; install ai-edge-litert 2.2 to 2.4, or pass delegate.Delegate() to an Interpreter"
    )
