"""Opens a model as LiteRT's CompiledModel, with a delegate as its accelerator. `native/accelerator.c` is the way in."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import BackendUnavailableError, DelegateError, InputError
from .delegate import DEFAULT_BACKENDS, Delegate
from .library import library_path

if TYPE_CHECKING:
    from ai_edge_litert.compiled_model import CompiledModel

_LIBRARY_NAME = "libLiteRtGpuAccelerator.so"  # LiteRT loads accelerators by fixed names, and tries this one first


def compiled_model(
    path: str | os.PathLike[str], backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object
) -> CompiledModel:
    """LiteRT's own `CompiledModel` for a .tflite file, running on `backends`.

    The keywords are the fields of `Options`. What the backends decline stays with LiteRT, which also gets
    `number_of_threads`. The result has one more attribute, `delegate`, for `model.delegate.report()`.
    """
    from .plugin import Loan

    delegate, path = Delegate(backends, **options), os.fsdecode(path)
    try:
        open(path, "rb").close()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.environment import Environment
        from ai_edge_litert.options import CpuOptions, Options
    except ImportError as error:
        raise _unsuitable_litert() from error
    environment = _environment_with_library(Environment)
    host_options = Options(cpu_options=CpuOptions(num_threads=delegate.options.number_of_threads or 1))
    with Loan(delegate) as loan:
        try:
            model = CompiledModel.from_file(path, environment=environment, options=host_options)
        except RuntimeError as error:
            if loan.error:
                raise loan.error from None
            raise DelegateError(f"{path}: LiteRT cannot compile it, and has printed why ({error})") from None
    if not loan.was_taken:
        raise _unsuitable_litert()
    model.delegate = delegate
    return model


def _environment_with_library(kind: Any) -> Any:
    """LiteRT loads the library while it creates the environment, so the link is not needed after that."""
    import tempfile

    library = library_path()
    with tempfile.TemporaryDirectory(prefix="multidelegate-") as folder:
        os.symlink(library, os.path.join(folder, _LIBRARY_NAME))
        return kind.create(runtime_path=folder)


def _unsuitable_litert() -> DelegateError:
    import ai_edge_litert

    return BackendUnavailableError(
        f"ai-edge-litert {ai_edge_litert.__version__} cannot load our accelerator, since it lacks that interface or "
        "has another version of it; install ai-edge-litert 2.4, or give delegate.Delegate() to an Interpreter"
    )
