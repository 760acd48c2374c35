"""What pyproject.toml cannot say: the two package roots, their bytecode, and how the C library is built."""

import compileall
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOTS = {"delegate": "delegate", "delegate_backends": "backends"}
IS_SUPPORTED = sys.platform == "linux" and sys.maxsize > 2**32  # elsewhere the package only has to import
LIBRARY = Extension(
    "delegate._library",
    sorted(str(path) for path in Path("native").rglob("*.c") if path.name != "example.c"),
    depends=sorted(map(str, Path("native").rglob("*.h"))),
    py_limited_api=True,
)
# Without a stated target, Zig would use every instruction of this CPU, and the install could not move to another.
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.28"]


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
    ext_modules=[LIBRARY] if IS_SUPPORTED else [],
    # Zig's C compiler takes 400 MB. pip fetches it only where it is needed, and removes it after the build.
    setup_requires=["ziglang>=0.13"] if IS_SUPPORTED and not system_compiler() else [],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
