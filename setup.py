"""What pyproject.toml cannot say: the two package roots and the optional C library."""

from setuptools import Extension, find_packages, setup

ROOTS = {"delegate": "delegate", "delegate_backends": "backends"}

setup(
    package_dir=ROOTS,
    packages=[*ROOTS, *(f"{name}.{inner}" for name, folder in ROOTS.items() for inner in find_packages(folder))],
    ext_modules=[
        Extension(
            "delegate.tflite._plugin",
            ["delegate/tflite/plugin.c"],
            optional=True,  # without a compiler, only library_path() is lost
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
