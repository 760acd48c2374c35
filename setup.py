"""What pyproject.toml cannot say: dependencies that suit the environment, the package roots, and the C library."""

import compileall
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOTS = {"delegate": "delegate", "delegate_backends": "backends"}
# A bound that a program's environment does not meet makes pip upgrade that package under the program. So each is the
# oldest release that works, and .ci/install tries them.
DEPENDENCIES = [
    "ai-edge-litert>=1.1.2",
    "click>=8",
    "graphviz>=0.19",
    "llvmlite>=0.40",
    "numpy>=1.23.2",
    "pillow>=9.2",
    "platformdirs",
    "psutil",
    "rich>=12",
    "soundfile>=0.12",
    "soxr",
    "xxhash>=2",
]
FIRST_NUMPY_WITHOUT_NUMBA = (2, 6)  # as of Numba 0.68
IS_SUPPORTED = sys.platform == "linux" and sys.maxsize > 2**32  # elsewhere the package only has to import
LIBRARY = Extension(
    "delegate._library",
    sorted(str(path) for path in Path("native").rglob("*.c") if path.name != "example.c"),
    depends=sorted(map(str, Path("native").rglob("*.h"))),
    extra_link_args=["-Wl,-z,nodelete"],  # some of the interpreter's nodes call it even if the delegate has failed
    py_limited_api=True,
)
# Without a stated target, Zig would use every instruction of this CPU, and the install could not move to another.
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.28"]


def installed_numpy():
    """Its major and minor version where we are being installed, or (). `-E` undoes pip's isolation of the build."""
    program = "import importlib.metadata; print(importlib.metadata.version('numpy'))"
    version = subprocess.run([sys.executable, "-E", "-c", program], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def dependencies():
    """pip replaces an installed NumPy whenever the newest release of a missing package asks for another."""
    numpy, required = installed_numpy(), list(DEPENDENCIES)
    if numpy[:1] == (1,):
        # ai-edge-litert needs ml_dtypes, whose newest release needs NumPy 2, and tflite-runtime cannot run on that.
        # A fixed bound on either package would instead downgrade it in newer environments.
        required.append("numpy<2")
    if numpy < FIRST_NUMPY_WITHOUT_NUMBA:  # CpuAcc has other threads to fall back on
        required.append("numba>=0.57")
    return required


def library_command(compiler, sources, output):
    flags = [flag for name in ("CPPFLAGS", "CFLAGS", "LDFLAGS") for flag in shlex.split(os.environ.get(name, ""))]
    shared = ["-shared", "-fPIC", "-fvisibility=hidden"]
    return [*compiler, "-O2", *shared, *flags, "-o", output, *sources, "-pthread", "-ldl", "-lm"]


def system_compiler():
    """$CC, or else cc, if it can build a library. Small images often lack it, or the C library's headers."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.c")
        source.write_text("#include <pthread.h>\n")
        try:
            subprocess.run(library_command(compiler, [source], f"{folder}/trial.so"), check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            return None
    return compiler


class BuildLibrary(build_ext):
    """The library is plain C, so it needs neither Python's headers nor the compiler that Python was built with."""

    def build_extension(self, extension):
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as cache:  # the home folder may be read-only
            environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
            command = library_command(system_compiler() or ZIG, extension.sources, output)
            subprocess.run(command, check=True, env=environment)


class BuildWithBytecode(build_py):
    """pip compiles a wheel's modules, but not an editable install's. Where Python may not either, each start would."""

    def run(self):
        super().run()
        for folder in ROOTS.values() if self.editable_mode else ():
            compileall.compile_dir(folder, quiet=1)


setup(
    cmdclass={"build_ext": BuildLibrary, "build_py": BuildWithBytecode},
    package_dir=ROOTS,
    packages=[*ROOTS, *(f"{name}.{inner}" for name, folder in ROOTS.items() for inner in find_packages(folder))],
    install_requires=dependencies(),
    ext_modules=[LIBRARY] if IS_SUPPORTED else [],
    # Zig's C compiler takes 400 MB. pip fetches it only where it is needed, and removes it after the build.
    setup_requires=["ziglang>=0.13"] if IS_SUPPORTED and not system_compiler() else [],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
