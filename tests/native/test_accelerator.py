"""The library as an accelerator under LiteRT's C API, in a process without Python."""

import ctypes
import struct
import subprocess
from pathlib import Path

import ai_edge_litert
import pytest
from native.building import SANITIZED
from native.models import int8_network, written

import delegate
from delegate import tools

pytestmark = pytest.mark.only_on("CpuAcc")

CPU, GPU = 1, 2
FILE = "cached-network-filepath=model.mdc"
WRONG_VERSION = 8


@pytest.fixture(scope="module")
def program(sanitized, tmp_path_factory):
    """It lies beside the library, which has the name that LiteRT looks for."""
    folder, litert = tmp_path_factory.mktemp("litert"), Path(ai_edge_litert.__file__).parent
    (folder / "libLiteRtGpuAccelerator.so").symlink_to(sanitized / "libmultidelegate.so")
    source, linking = Path(__file__).with_name("litert_host.c"), [f"-L{litert}", f"-Wl,-rpath,{litert}", "-lLiteRt"]
    subprocess.run(["cc", *SANITIZED.split(), source, "-o", folder / "host", *linking], check=True)
    return folder / "host"


@pytest.fixture
def network(program, tmp_path):
    """Runs model.tflite with some opaque options, and gives the right output too."""
    (x,), (y,) = written(int8_network(), tmp_path / "model.tflite")

    def run(*options, hardware=CPU):
        command = [program, program.parent, "model.tflite", str(hardware), *options]
        environment = {"ASAN_OPTIONS": "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0"}  # of the host
        return subprocess.run(command, input=x.tobytes(), capture_output=True, cwd=tmp_path, env=environment)

    return run, y.tobytes()


@pytest.mark.parametrize(
    ("options", "hardware"), [(FILE, CPU), (f"\n{FILE}\nnumber-of-threads=3\n", CPU | GPU), (FILE, GPU)]
)
def test_a_c_program_gets_the_bytes_of_the_reference(network, tmp_path, options, hardware):
    """Where only the GPU is asked for, LiteRT fails unless we take every node."""
    run, expected = network
    tools.compile(tmp_path / "model.tflite", tmp_path / "model.mdc")
    done = run(options, hardware=hardware)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout == expected
    assert b"buffer requirements" not in done.stderr


def test_litert_runs_what_the_file_leaves(network, tmp_path):
    run, expected = network
    tools.compile(tmp_path / "model.tflite", tmp_path / "model.mdc", exclude_ops="ADD")
    done = run(FILE)
    assert done.returncode == 0, done.stderr.decode()
    assert max(min((a - b) % 256, (b - a) % 256) for a, b in zip(done.stdout, expected, strict=True)) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give cached-network-filepath, a file from `delegate compile`"),
        (["cached-network-filepath=absent.mdc"], "cannot use the cached network absent.mdc"),
        ([FILE], "compiled for another model"),
        ([f"{FILE}\nnumber-of-threads=many"], "number-of-threads takes a whole number, not 'many'"),
        (["model.mdc"], "must be KEY=VALUE, not 'model.mdc'"),
        ([f"{FILE}\n" * 65], "more than 64 options"),
    ],
)
def test_a_file_or_an_option_that_does_not_fit_fails_the_compilation(network, tmp_path, options, message):
    written(int8_network(seed=1), tmp_path / "other.tflite")
    tools.compile(tmp_path / "other.tflite", tmp_path / "model.mdc")
    done = network[0](*options)
    assert message in done.stderr.decode()
    assert "failed: LiteRtCreateCompiledModel" in done.stderr.decode()


@pytest.mark.parametrize(("size", "major"), [(408, 2), (144, 1)])
def test_a_host_with_another_table_of_functions_is_refused(size, major, capfd):
    fields = (ctypes.c_void_p * 6).in_dll(ctypes.CDLL(delegate.library_path()), "LiteRtAcceleratorImpl")
    create_delegate = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_char_p] * 5)(fields[5])
    assert create_delegate(struct.pack("<4H", size, major, 0, 0), None, None, None, None) == WRONG_VERSION
    assert "another version of the interface" in capfd.readouterr().err
