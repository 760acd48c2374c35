"""What users stored with a release still opens. Each folder of `released/` was written by the commit that names it."""

import json
import platform
import shutil
import warnings
from pathlib import Path

import pytest
from helpers import DIGITS, X, run_python, sandwich_graph

import delegate
from delegate.backend import DiskCache, Options
from delegate.backend.blobs import find_blob
from delegate.backend.cache import CacheFolder

FIRST = Path(__file__).parent / "released" / "7fb62ab"
SECOND = FIRST.with_name("8be8246")
KEY, CONTENT = "a plugin's key", b"a plugin's code"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir(mode=0o700)
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))


def test_cache_entry_1(tmp_path):
    assert DiskCache().get(KEY) is None
    shutil.copy(*FIRST.glob("*.entry"), tmp_path / "cache")
    assert DiskCache().get(KEY) == CONTENT


def test_cached_network_1(backend):
    """In a new process, since a process keeps the entries of each cached network that it has opened."""
    source = """
import sys, warnings, zipfile
from unittest import mock
from helpers import X, sandwich_graph
import delegate
from delegate.backend import DiskCache
path, backend, key = sys.argv[1:]
with warnings.catch_warnings(), mock.patch.object(DiskCache, "preload", wraps=DiskCache.preload) as preload:
    warnings.simplefilter("error")
    network = delegate.load(sandwich_graph(), [backend], cached_network_filepath=path)
with zipfile.ZipFile(path) as archive:
    preload.assert_called_with({name: archive.read(name) for name in archive.namelist()})
print(network.run({"x": X})["y"].tolist(), DiskCache().get(key))
"""
    output = run_python(source, FIRST / "cached_network", backend, KEY, cwd=Path(__file__).parent)
    assert output == f"[0.0, 4.0, 8.0, 12.0, 16.0, 20.0] {CONTENT}\n"


@pytest.mark.only_on("CpuAcc")
def test_cached_network_1_through_the_library():
    source = """
import sys
from ai_edge_litert.interpreter import Interpreter, load_delegate
import delegate
from delegate.backend import DiskCache
path, model, key = sys.argv[1:]
library = load_delegate(delegate.library_path(), {"cached-network-filepath": path})
interpreter = Interpreter(model, experimental_delegates=[library])
print(interpreter._get_ops_details()[-1]["op_name"], DiskCache().get(key))
"""
    assert run_python(source, FIRST / "cached_network", DIGITS, KEY) == f"DELEGATE {CONTENT}\n"


def test_blob_1(tmp_path):
    (path,) = SECOND.glob("*.blob1")
    shutil.copy(path, tmp_path / "cache")
    assert find_blob(path.stem, CacheFolder()).data.tobytes() == b"a plugin's weights"


@pytest.mark.only_on("CpuAcc")
def test_cached_network_2_is_no_warning_in_python():
    path = SECOND / f"convolution.{'sse2' if platform.machine() == 'x86_64' else 'neon'}"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        network = delegate.load(sandwich_graph(), cached_network_filepath=path)
    assert network.run({"x": X})["y"].tolist() == [0, 4, 8, 12, 16, 20]


@pytest.mark.only_on("GpuAcc")
def test_tuning_file_1():
    from delegate_backends.gpuacc.runtime.tuning_file import TuningFile

    results = TuningFile(Options(gpu_tuning_file=FIRST / "tuning.json")).read()
    assert results
    assert results == json.loads((FIRST / "tuning.json").read_text())["devices"]
