"""What pyproject.toml cannot say: the two package roots, their bytecode, and the optional C library."""

import compileall
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py

ROOTS = {"delegate": "delegate", "delegate_backends": "backends"}


class BuildWithBytecode(build_py):
    """pip compiles a wheel's modules, but not an editable install's. Where Python may not either, each start would."""

    def run(self):
        super().run()
        for folder in ROOTS.values() if self.editable_mode else ():
            compileall.compile_dir(folder, quiet=1)


setup(
    cmdclass={"build_py": BuildWithBytecode},
    package_dir=ROOTS,
    packages=[*ROOTS, *(f"{name}.{inner}" for name, folder in ROOTS.items() for inner in find_packages(folder))],
    ext_modules=[
        Extension(
            "delegate.tflite._plugin",
            sorted(str(path) for path in Path("native").glob("*.c") if path.name != "example.c"),
            depends=sorted(map(str, Path("native").glob("*.h"))),
            libraries=["dl", "m", "pthread"],
            extra_compile_args=["-fvisibility=hidden"],
            optional=True,  # without a compiler, library_path() is lost, and hashing a model is slower
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
