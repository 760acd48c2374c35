"""Writes docs/reference/graph-ops.md from the classes of the ops. `make tables` runs it."""

import ast
import dataclasses
import functools
import inspect
import itertools
from pathlib import Path

from delegate import ops
from delegate.graph import Op

PAGE = Path(__file__).parents[1] / "docs/reference/graph-ops.md"
INTRODUCTION = """# The graph's ops

A backend's `supports` and `compile` get nodes of these ops, which are frozen dataclasses in `delegate.ops`.
`make tables` writes this page from their classes. Each op's arithmetic is in [CpuRef](../../backends/cpuref/ops).

A heading gives the op's inputs in order; those in brackets may be left out. What a base class says holds for the ops
that name it. The output's type and shape are in `node.output`, and its quantisation is the caller's choice.

**`finite`** is a field of the ops that TFLite clamps. Its kernels hold each float result between the activation's
bounds, and where there is none, between the least and the greatest finite float. So with `finite`, a result that would
be ±infinity is ±3.4028235e38 in float32, while NaN stays NaN. Without it, infinity is kept, as in ONNX.
`op.activation.bounds(dtype, op.finite)` gives the two bounds. A device that cannot keep to this should
[say so](../backends/devices.md#accuracy).

**`Activation`**, as the type of a field, is an enum that clamps the op's result to a pair of bounds:
{activations}.

**`Padding`**, as the type of a field, is one of TFLite's two rules or a `(before, after)` pair of element counts for
each spatial axis. `"valid"` adds nothing. `"same"` adds enough for ceil(size / stride) outputs, and puts an odd
element at the end.
""".format(activations=", ".join(f"`{each.name}` {each.value}" for each in ops.Activation))


def own_docstring(thing):
    """A dataclass that has none is given its signature."""
    text = thing.__doc__ or ""
    return "" if text.startswith(f"{thing.__name__}(") else inspect.cleandoc(text)


@functools.cache
def declarations(module):
    return {
        node.name: node.body for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.ClassDef)
    }


def field_lines(kind):
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for node, after in itertools.pairwise([*declarations(inspect.getmodule(kind))[kind.__name__], None]):
        if isinstance(node, ast.AnnAssign) and (field := fields.get(node.target.id)):
            default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
            meaning = f": {' '.join(after.value.value.split())}" if isinstance(after, ast.Expr) else ""
            yield f"- `{field.name}: {ast.unparse(node.annotation)}{default}`{meaning}"


def helper_lines(kind):
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and name[0] != "_" and name not in ("infer", "check") and method.__doc__:
            arguments = ", ".join(list(inspect.signature(method).parameters)[1:])
            yield f"- `{name}({arguments})`: {' '.join(method.__doc__.split())}"


def inputs(kind):
    _, *parameters = inspect.signature(kind.infer).parameters.values()
    forms = ("*{}" if x.kind is x.VAR_POSITIONAL else "{}" if x.default is x.empty else "[{}]" for x in parameters)
    return ", ".join(form.format(x.name) for form, x in zip(forms, parameters, strict=True))


def section(kind, is_op):
    bases = [base.__name__ for base in kind.__mro__[1:] if issubclass(base, Op) and base is not Op]
    takes = getattr(kind, "takes", None) or " or ".join(getattr(kind, "dtypes", ()))
    facts = [f"Base: {', '.join(bases)}."] * bool(bases) + [f"Takes {takes}."] * bool(is_op and takes)
    heading = f"### `{kind.__name__}({inputs(kind)})`" if is_op else f"### {kind.__name__}"
    return [heading, own_docstring(kind), " ".join(facts), "\n".join([*field_lines(kind), *helper_lines(kind)])]


def exported_ops():
    return [kind for _, kind in inspect.getmembers(ops, inspect.isclass) if issubclass(kind, Op)]


def current_page():
    exported = exported_ops()
    kinds = {base for kind in exported for base in kind.__mro__ if issubclass(base, Op) and base is not Op}
    parts = [INTRODUCTION.strip()]
    for module in sorted({inspect.getmodule(kind) for kind in kinds | {ops.Window}}, key=lambda x: x.__name__):
        parts += f"## {module.__name__.rpartition('.')[2].replace('_', ' ').capitalize()}", own_docstring(module)
        for kind in (getattr(module, name) for name in declarations(module)):
            if kind in kinds or kind is ops.Window:
                parts += section(kind, kind in exported)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
