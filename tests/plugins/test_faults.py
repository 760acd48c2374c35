"""A faulty plugin is reported by name, and the other backends go on working."""

import functools
import sys

import pytest
from helpers import OnlyAdd, X, sandwich_graph, sandwich_model

import delegate
from delegate import BackendUnavailableError, BackendWarning, OptionError
from delegate.backend import registry
from delegate.testing import open_interpreter
from delegate.testing.runner import invoke

EXPECTED = [0, 4, 8, 12, 16, 20]
CLASS = "from helpers import OnlyAdd\nclass Npu(OnlyAdd):\n    name = 'Npu'\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package whose entry point of this name is its class Npu."""

    def install(source, name="Npu"):
        (tmp_path / "npu_plugin.py").write_text(source)
        (info := tmp_path / "npu_plugin-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: npu-plugin\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[delegate.backends]\n{name} = npu_plugin:Npu\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(registry, "_entries", functools.cache(registry._entries.__wrapped__))

    yield install
    sys.modules.pop("npu_plugin", None)


def backends_of(network):
    assert network.run({"x": X})["y"].tolist() == EXPECTED
    return [stage.backend for stage in network.stages]


def test_a_sound_plugin_is_found_and_imported_on_demand(install):
    install(CLASS)
    assert backends_of(delegate.load(sandwich_graph(), ["CpuRef"])) == ["CpuRef"]
    assert "npu_plugin" not in sys.modules
    assert backends_of(delegate.load(sandwich_graph(), ["npu", "CpuRef"])) == ["Npu", "CpuRef", "Npu"]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("import no_such_driver", "failed to import.*no_such_driver"),
        ("raise SystemExit('no device')", "failed to import.*no device"),
        ("Npu = 3", "is not a subclass"),
        (CLASS + "    contract_version = 2", "was written for version 2 .* has version 1"),
        (CLASS + "    name = 'Other'", "must have `name = 'Npu'`"),
        (CLASS + "    def __init__(self, options): 1 / 0", "failed to start.*ZeroDivisionError"),
        ("from delegate.backend import Backend\nclass Npu(Backend): name = 'Npu'", "failed to start.*compile"),
    ],
)
def test_a_plugin_that_cannot_start(install, source, problem):
    install(source)
    message = f"Npu is unavailable: npu_plugin:Npu {problem}"
    with pytest.warns(BackendWarning, match=message):
        assert {"Npu", "CpuRef"} & set(delegate.available_backends()) == {"CpuRef"}
    with pytest.warns(BackendWarning, match=message):
        assert backends_of(delegate.load(sandwich_graph(), ["Npu", "CpuRef"])) == ["CpuRef"]
    with pytest.raises(BackendUnavailableError, match=message):
        delegate.Delegate(["Npu"])


def test_an_entry_point_cannot_take_the_name_of_ours(install):
    install("raise AssertionError('it must not be imported')", name="cpuref")
    with pytest.warns(BackendWarning, match="npu_plugin:Npu is ignored.*'CpuRef'"):
        assert backends_of(delegate.load(sandwich_graph(), ["CpuRef"])) == ["CpuRef"]


def test_registering_a_name_that_is_taken(register):
    class Impostor(OnlyAdd):
        name = "CPUREF"

    with pytest.raises(OptionError, match=r"Impostor cannot be named 'CPUREF'.*cpuref:CpuRef"):
        register(Impostor)
    with pytest.raises(OptionError, match="subclass of Backend"):
        register(object)
    register(OnlyAdd)
    assert backends_of(delegate.load(sandwich_graph(), ["CpuRef"])) == ["CpuRef"]


@pytest.mark.parametrize(
    ("method", "body", "problem"),
    [
        ("supports", lambda *_: 1 / 0, "the support check of Npu raised ZeroDivisionError"),
        ("supports", lambda *_: True, r"the support check of Npu .*Support.yes\(\)"),
        ("match", lambda *_: 1 / 0, "Npu failed to match a pattern: ZeroDivisionError"),
        ("match", lambda *_: sandwich_graph().nodes, "Npu failed to match a pattern.*the node itself"),
    ],
)
def test_a_check_that_fails_is_a_refusal(register, host, method, body, problem):
    refusal = {"supports": lambda *_: delegate.backend.Support.no("never")}
    register(type("Npu", (OnlyAdd,), {"name": "Npu", **refusal, method: body}))
    with pytest.warns(BackendWarning, match=problem):
        assert backends_of(delegate.load(sandwich_graph(), ["Npu", "CpuRef"])) == ["CpuRef"]
    ours = delegate.Delegate(["Npu"])
    with pytest.warns(BackendWarning, match=problem):
        interpreter = open_interpreter(sandwich_model().serialize(), ours, host)
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X])[0].tolist() == EXPECTED
    assert ("raised" if method == "supports" else "never") in ours.report()[0].reasons["Npu"]
