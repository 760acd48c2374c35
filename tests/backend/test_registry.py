import pytest
from helpers import Absent, run_python, sandwich_graph

import delegate
from delegate import BackendUnavailableError, OptionError, Options
from delegate.backend import create_backend, registered_backends


def test_our_backends_come_from_entry_points():
    assert {"CpuAcc", "CpuRef", "GpuAcc"} <= set(registered_backends())


def test_names_are_in_any_letter_case():
    assert create_backend("cpuref", Options()).name == "CpuRef"


def test_an_unknown_name_lists_the_known():
    with pytest.raises(OptionError, match=r"unknown backend 'Npu'.*CpuRef"):
        delegate.Delegate(["CpuRef", "Npu"])


def test_an_unavailable_backend_is_a_warning_unless_it_is_the_only_one(register):
    register(Absent)
    assert {"Absent", "OnlyAdd"} & set(delegate.available_backends()) == {"OnlyAdd"}
    with pytest.warns(UserWarning, match="Absent is unavailable: plug it in"):
        assert delegate.load(sandwich_graph(), ["Absent", "CpuRef"]).stages[0].backend == "CpuRef"
    with pytest.raises(BackendUnavailableError, match="Absent is unavailable: plug it in"):
        delegate.Delegate(["Absent"])


def test_only_the_chosen_backend_is_imported():
    modules = run_python("import sys, delegate; delegate.Delegate(['CpuRef']); print(*sys.modules)").split()
    assert not {"numba", "pyopencl"} & set(modules)
