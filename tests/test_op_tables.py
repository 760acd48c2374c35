"""Each op is in every table that it belongs in. A failure says what to add, and where."""

import dataclasses
import importlib
import pkgutil
from collections import defaultdict
from pathlib import Path

from operator_table import PAGE, case_models

from delegate import Delegate
from delegate.checking.tolerances import is_inexact, own_tolerance
from delegate.graph import Op, ops
from delegate.lowering.builder import LOWERINGS
from delegate.runtime.placement.asymmetry import WITH_THE_CHOICE
from delegate.testing import open_interpreter
from delegate.testing.generated.recipes import RECIPES
from delegate.tflite.claim.claim import judge
from delegate.tflite.host.fingerprint import fingerprint_of
from delegate.tflite.host.subgraph import Subgraph
from delegate.tflite.importer.idioms import SET_ITEM
from delegate.tflite.importer.registry import ROWS
from delegate.tolerance import EXACT
from delegate_backends.cpuref.table import REFERENCES

# Their models need several subgraphs, so tflite/test_loops_and_variables.py has them.
WITHOUT_A_CASE = {"WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", SET_ITEM}
# Only the written cases reach these.
WITHOUT_A_RECIPE = """
    AffineBlockwiseFullyConnected BasicLstmCell BlockwiseEmbeddingLookup BlockwiseFullyConnected Bucketize ByteLstmCell
    DetectionPostProcess Dilate EmbeddingLookup HardSuppression If IntegerConv2D MicroscaledFullyConnected
    NonMaxSuppression RandomBits ReduceProd ReduceWindow Rnn Svdf TransposeConv3D Unique While
"""
# Each of their cases has the tolerance of an inexact relative.
EXACT_ALL_THE_SAME = {"Imag", "MaxPool", "Real", "ReduceMax", "ReduceMin"}
# Its `asymmetric` is part of how the model's weights are quantised, and no option changes that.
WITHOUT_THE_CHOICE = {"AffineBlockwiseFullyConnected"}
NOT_PUBLIC = {"Counting", "SizeValues"}  # only backends that take open sizes meet them


def graph_ops():
    """By name, all that are not just the base of a family."""
    families = [importlib.import_module(f"{ops.__name__}.{each.name}") for each in pkgutil.iter_modules(ops.__path__)]
    kinds = {x for family in families for x in vars(family).values() if isinstance(x, type) and issubclass(x, Op)}
    bases = {base for kind in kinds for base in kind.__mro__[1:]}
    return {kind.__name__: kind for kind in kinds if kind not in bases or kind in vars(ops).values()}


def imported_nodes(content):
    trials = {}

    class Importing(Delegate):
        def _take(self, subgraph):
            if not subgraph.number:
                judge(Subgraph(subgraph, fingerprint_of(subgraph)), self._backends, trials)

    open_interpreter(content, Importing("CpuRef"))
    return [node for source in trials.values() for node in source.nodes]


def ops_that_only_the_cases_call_inexact():
    """Such an op would pass the conformance suite, and be blamed by `delegate verify`."""
    unexplained = defaultdict(list)
    for model, content in case_models():
        for node in imported_nodes(content):
            if any(map(is_inexact, node.outputs)):
                unexplained[node.op.name].append(model.tolerance != EXACT and own_tolerance(node) == EXACT)
    return {name for name, answers in unexplained.items() if all(answers)}


def test_each_op_is_in_each_table():
    kinds = graph_ops()
    public = kinds.keys() - NOT_PUBLIC
    listed = {line.partition("(")[0] for line in Path(__file__).with_name("public_api.txt").read_text("utf-8").split()}
    tflite_ops, page = {op for op, _ in ROWS} - WITHOUT_A_CASE, PAGE.read_text("utf-8")
    with_a_case = {node.op for model, _ in case_models() for node in model.nodes}
    asymmetric = {name for name, kind in kinds.items() if "asymmetric" in (x.name for x in dataclasses.fields(kind))}
    missing = {
        "a name in its family's __all__": public - vars(ops).keys(),
        "a `_tolerance` on its class": ops_that_only_the_cases_call_inexact() - EXACT_ALL_THE_SAME,
        "a function in backends/cpuref/ops": {name for name in public if kinds[name] not in REFERENCES},
        "a function in delegate/lowering/ops": {name for name, kind in kinds.items() if kind not in LOWERINGS},
        "a case in delegate/testing/families": tflite_ops - with_a_case,
        "a recipe in delegate/testing/generated/recipes.py": public - RECIPES.keys() - {*WITHOUT_A_RECIPE.split()},
        "a place in WITH_THE_CHOICE": asymmetric - {kind.__name__ for kind in WITH_THE_CHOICE} - WITHOUT_THE_CHOICE,
        "`make tables`": (public - listed) | {op for op in tflite_ops if f"| {op} |" not in page},
    }
    problems = [f"{name} needs {what}" for what, names in missing.items() for name in sorted(names)]
    assert not problems, "\n".join(problems)
