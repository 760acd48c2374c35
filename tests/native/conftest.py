import subprocess

import pytest
from native.building import NATIVE, SANITIZED, make, need


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """A folder with the library and the example, under the address and undefined-behaviour sanitisers."""
    need("make", "cc")
    return make(tmp_path_factory.mktemp("sanitized"), f"CFLAGS={SANITIZED}")


@pytest.fixture(scope="session")
def for_arm(tmp_path_factory):
    need("make", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    return make(tmp_path_factory.mktemp("arm"), "CC=aarch64-linux-gnu-gcc", "LDFLAGS=-static")


@pytest.fixture(scope="session")
def for_x86(tmp_path_factory):
    """For an emulator, under which the sanitisers do not work."""
    need("make", "x86_64-linux-gnu-gcc", "qemu-x86_64")
    return make(tmp_path_factory.mktemp("x86"), "CC=x86_64-linux-gnu-gcc", "LDFLAGS=-static")


@pytest.fixture
def built_against(sanitized, tmp_path):
    """Builds a C program with the sanitised library."""

    def build(source):
        command = ["cc", *SANITIZED.split(), f"-I{NATIVE}", "-x", "c", "-", "-o", tmp_path / "program"]
        linking = [f"-L{sanitized}", f"-Wl,-rpath,{sanitized}", "-lmultidelegate"]
        subprocess.run([*command, *linking], input=source, text=True, check=True)
        return tmp_path / "program"

    return build
