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
    """The command of docs/without-python.md."""
    subprocess.run(["make", "--silent", "-C", NATIVE, f"OUT={folder}", *settings], check=True)
    return folder


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """A folder with the library and the example, under the address and undefined-behaviour sanitisers."""
    need("make", "cc")
    return make(tmp_path_factory.mktemp("sanitized"), f"CFLAGS={SANITIZED}")


@pytest.fixture(scope="session")
def for_arm(tmp_path_factory):
    need("make", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    return make(tmp_path_factory.mktemp("arm"), "CC=aarch64-linux-gnu-gcc", "LDFLAGS=-static")


@pytest.fixture
def built_against(sanitized, tmp_path):
    """Builds a C program with the sanitised library."""

    def build(source):
        command = ["cc", *SANITIZED.split(), f"-I{NATIVE}", "-x", "c", "-", "-o", tmp_path / "program"]
        linking = [f"-L{sanitized}", f"-Wl,-rpath,{sanitized}", "-lmultidelegate"]
        subprocess.run([*command, *linking], input=source, text=True, check=True)
        return tmp_path / "program"

    return build
