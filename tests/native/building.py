"""Building the C library as its users do."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[2] / "native"
WARNINGS = "-Wall -Wextra -Wno-missing-field-initializers -Werror"
SANITIZED = f"-O1 -g {WARNINGS} -fsanitize=address,undefined -fno-sanitize-recover=all"


def need(*programs):
    """CI installs them all, and must not skip."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"it needs {', '.join(missing)}")


def make(folder, *settings):
    """The command of docs/deploying/without-python.md."""
    subprocess.run(["make", "--silent", "-C", NATIVE, f"OUT={folder}", *settings], check=True)
    return folder


def run_example(command, network, inputs, folder):
    paths = [folder / f"input {index}" for index in range(len(inputs))]
    for path, array in zip(paths, inputs, strict=True):
        path.write_bytes(array.tobytes())
    return subprocess.run([*command, network, *paths, folder / "output"], capture_output=True, text=True)
