"""Each primitive and each CPU target is in all the tables that it needs. A failure names the table."""

import re
from pathlib import Path

import pytest

from delegate.backend.machine_code.cpu import required_words
from delegate.lowering import CombiningScatter, Contraction, Conv, DepthwiseConv, Primitive
from delegate.lowering.optional import EXPANSIONS, RowUpdates
from delegate.lowering.recurrence import Recurrence
from delegate.lowering.regions import Region
from delegate_backends.cpuacc.compiler import OPTIONAL_PRIMITIVES
from delegate_backends.cpuacc.kernels.product.layout import ExactlyFactored, Factored, InDigits, Product
from delegate_backends.cpuacc.kernels.product.rows import Rows
from delegate_backends.cpuacc.kernels.table import PRIMITIVES
from delegate_backends.cpuacc.link.steps import COMPOUND_PRIMITIVES
from delegate_backends.cpuacc.passes.contractions import PackedProduct
from delegate_backends.cpuacc.target import FUTEX_SYSTEM_CALLS, TARGET_NAMES, Ability, Target, named_target

ROOT = Path(__file__).parents[2]
NEVER_COMPILED = {Contraction, Region, Recurrence, RowUpdates, Rows}  # bases, and two that `lower` always expands
PRODUCTS = {Product, Factored, ExactlyFactored, InDigits, PackedProduct}  # `steps_of` packs their weights itself


def descendants(kind):
    return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}


def test_each_primitive_has_one_row():
    ours = {x for x in descendants(Primitive) if re.match(r"delegate\.|delegate_backends\.cpuacc", x.__module__)}
    missing = ours - NEVER_COMPILED - PRODUCTS - {*PRIMITIVES, *COMPOUND_PRIMITIVES}
    assert not missing, "add them to PRIMITIVES in kernels/table.py, or to COMPOUND_PRIMITIVES in link/steps.py"
    assert PRIMITIVES.keys().isdisjoint(COMPOUND_PRIMITIVES)


def test_each_fused_primitive_is_kept_and_has_an_expansion():
    fused = {x for x in OPTIONAL_PRIMITIVES if not issubclass(x, Region | Conv | DepthwiseConv | CombiningScatter)}
    assert not fused - EXPANSIONS.keys(), "add them to EXPANSIONS in lowering/optional.py"
    assert not EXPANSIONS.keys() & PRIMITIVES.keys() - fused, "set is_optional in their rows in kernels/table.py"


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_a_target_is_in_every_table(name):
    target = named_target(name)
    try:
        required_words(target.architecture, target.features)
    except KeyError as error:
        pytest.fail(f"add {error} to the bits of the features in machine_code/cpu.py")
    assert target.architecture in FUTEX_SYSTEM_CALLS, "add it to FUTEX_SYSTEM_CALLS in target.py"
    assert f"| `{name}` |" in (ROOT / "docs/cpu.md").read_text(encoding="utf-8"), "add it to the table in docs/cpu.md"


def test_each_ability_can_be_had_by_some_target():
    for name, ability in vars(Target).items():
        if isinstance(ability, Ability):
            assert any(getattr(named_target(x), name) for x in TARGET_NAMES), f"no row in target.py offers {name}"
