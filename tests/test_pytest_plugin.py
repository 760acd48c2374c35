"""The rules of `--backend`."""

import pytest
from helpers import Absent

from delegate.backend import registry


@pytest.fixture
def collect(pytester, register, monkeypatch):
    register(Absent)
    for name in set(registry._entries()) - {"cpuref", "onlyadd", "absent"}:
        del registry._entries()[name]
    monkeypatch.delenv("CI", raising=False)
    pytester.makepyfile("""
        import pytest
        def test_each(backend): pass
        def test_hosted(host): pass
        @pytest.mark.only_on("OnlyAdd")
        def test_special(): pass
    """)
    return lambda *arguments: pytester.runpytest("-p", "delegate.testing.plugin", "--collect-only", "-q", *arguments)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["each[CpuRef]", "each[OnlyAdd]", "hosted", "special"]),
        (["--backend", "cpuref"], ["each[CpuRef]", "hosted"]),
        (["--backend", "OnlyAdd", "--backend", "CpuRef"], ["each[OnlyAdd]", "each[CpuRef]", "hosted", "special"]),
        (["-m", "hosted"], ["hosted"]),
    ],
)
def test_selection(collect, arguments, expected):
    assert [line.split("::test_")[1] for line in collect(*arguments).outlines if "::" in line] == expected


@pytest.mark.parametrize(("name", "reason"), [("Absent", "plug it in"), ("Npu", "unknown backend")])
def test_a_backend_that_was_asked_for_must_work(collect, name, reason):
    result = collect("--backend", name)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert reason in result.stderr.str()


def test_in_ci_no_backend_may_be_missing(collect, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert "Absent cannot be tested" in collect().stderr.str()
