"""`public_api.txt` lists what programs may rely on. A line that goes, or changes other than by growing, breaks some.

After adding to the API, run this file to write the list again.
"""

import enum
import importlib
import inspect
from pathlib import Path

LIST = Path(__file__).with_name("public_api.txt")
PACKAGES = ("", ".graph", ".graph.ops", ".backend", ".lowering", ".testing", ".tools", ".onnx")


def parameters(function):
    """A default is marked, and its value left out."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def describe(name, value):
    if inspect.isfunction(value):
        yield name + parameters(value)
    elif not inspect.isclass(value) or not value.__module__.startswith("delegate"):
        yield name
    elif issubclass(value, enum.Enum):
        yield f"{name}: {', '.join(value.__members__)}"
    elif issubclass(value, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        yield name + parameters(value)
        for member in sorted(vars(value).keys() - inspect.signature(value).parameters.keys()):
            if not member.startswith("_"):
                method = getattr(value, member)
                is_method = inspect.isfunction(method) or inspect.ismethod(method)
                yield f"{name}.{member}{parameters(method) if is_method else ''}"


def listing():
    lines, first_names = [], {}
    for package in (importlib.import_module(f"delegate{suffix}") for suffix in PACKAGES):
        lines.append(f"[{package.__name__}]")
        ops = [name for name in dir(package) if name[0].isupper()]
        for name in sorted(getattr(package, "__all__", ops)):
            value = getattr(package, name)
            home = first_names.setdefault((name, id(value)), package)
            if home is not package:
                lines.append(f"{name} = {home.__name__}.{name}")
            elif name in ops and not hasattr(package, "__all__"):
                lines.append(next(describe(name, value)))  # an op's methods are those of Op
            else:
                lines += describe(name, value)
    return lines


def test_the_public_api_is_the_listed_one():
    assert listing() == LIST.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    LIST.write_text("\n".join(listing()) + "\n", encoding="utf-8")
