"""`public_api.txt` lists what programs may rely on. A line that goes, or changes other than by growing, breaks some.

It has each exported name with its bases, parameters, defaults, methods and attributes, and the records that those
hand out. After adding to the API, run this file to write the list again.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import pytest

LIST = Path(__file__).with_name("public_api.txt")
PACKAGES = ("", ".graph", ".graph.ops", ".backend", ".lowering", ".testing", ".tools", ".onnx")


class Text(str):
    __repr__ = str.__str__


def shown(value):
    """The same in each process, and under each version of Python and NumPy."""
    if inspect.isclass(value) or inspect.isfunction(value):
        return Text(value.__name__)
    return Text(repr(dict(value) if isinstance(value, Mapping) else value))


def parameters(function):
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else shown(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("delegate")


def annotations(kind):
    return {name: str(each) for name, each in inspect.get_annotations(kind).items()}


def attributes(kind):
    """Those that the class itself declares, or that its constructor assigns."""
    constructor = vars(kind).get("__init__")
    is_written = inspect.isfunction(constructor) and not dataclasses.is_dataclass(kind)
    targets = re.findall(r"^ *(self\.[^(\n]*?) = ", inspect.getsource(constructor), re.M) if is_written else []
    return {*vars(kind), *annotations(kind), *re.findall(r"self\.(\w+)", " ".join(targets))}


def members(name, kind, listed):
    """What it inherits from a class that is `listed` stands there. A record's fields are its parameters."""
    own = [each for each in kind.__mro__ if is_ours(each) and (each is kind or not listed(each))]
    fields = inspect.signature(kind).parameters if dataclasses.is_dataclass(kind) or issubclass(kind, tuple) else ()
    for member in sorted(set().union(*map(attributes, own)).difference(fields)):
        if member.startswith("_") and member not in ("__enter__", "__call__", "__add__"):
            continue
        value = getattr(kind, member, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield f"{name}.{member}{parameters(value)}" + " abstract" * hasattr(value, "__isabstractmethod__")
        elif not hasattr(kind, member) or hasattr(type(value), "__get__"):
            yield f"{name}.{member}"
        else:
            yield f"{name}.{member} = {shown(value)}"


def describe(name, value, listed):
    if inspect.isfunction(value):
        yield name + parameters(value)
    elif not is_ours(value):
        yield f"{name} = {shown(value)}" if isinstance(value, int) or dataclasses.is_dataclass(value) else name
    elif issubclass(value, enum.Enum):
        yield f"{name}: {', '.join(f'{key}={each.value}' for key, each in value.__members__.items())}"
    elif issubclass(value, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        base = next((f" < {each.__name__}" for each in value.__mro__[1:] if listed(each)), "")
        yield name + parameters(value) + base
        yield from members(name, value, listed)


def records_in(kind):
    """The records that its fields and its methods' results name."""
    results = (
        each.__annotations__.get("return", "")
        for name, each in inspect.getmembers(kind, inspect.isfunction)
        if name[0] != "_"
    )
    for word in re.findall(r"\w+", " ".join([*annotations(kind).values(), *map(str, results)])):
        value = vars(sys.modules[kind.__module__]).get(word)
        if is_ours(value) and (dataclasses.is_dataclass(value) or issubclass(value, tuple)):
            yield value


def names_of(package):
    return getattr(package, "__all__", [name for name in dir(package) if name[0].isupper()])


def listing():
    packages = [importlib.import_module(f"delegate{suffix}") for suffix in PACKAGES]
    exports = {package: {name: getattr(package, name) for name in sorted(names_of(package))} for package in packages}
    classes = list(dict.fromkeys(value for each in exports.values() for value in each.values() if is_ours(value)))
    listed, exported = set(classes).__contains__, len(classes)
    lines, homes = [], {}
    for package, values in exports.items():
        lines.append(f"[{package.__name__}]")
        for name, value in values.items():
            home = homes.setdefault((name, id(value)), package)
            lines += describe(name, value, listed) if home is package else [f"{name} = {home.__name__}.{name}"]
    for kind in classes:  # it grows on the way
        classes += [each for each in dict.fromkeys(records_in(kind)) if each not in classes]
    lines.append("[handed out]")
    for kind in sorted(classes[exported:], key=lambda kind: (kind.__name__, kind.__module__)):
        lines += describe(kind.__name__, kind, listed)
    return lines


def test_the_public_api_is_the_listed_one():
    assert listing() == LIST.read_text(encoding="utf-8").splitlines()


def test_every_public_function_has_a_docstring():
    """An inherited one counts. `Op` describes `infer` for all ops."""
    packages = [importlib.import_module(f"delegate{suffix}") for suffix in PACKAGES]
    exported = [getattr(package, name) for package in packages for name in names_of(package)]
    methods = [x for kind in filter(is_ours, exported) for name, x in inspect.getmembers(kind) if name[0] != "_"]
    functions = [x for x in (*exported, *methods) if inspect.isfunction(x) or inspect.ismethod(x)]
    assert {x.__qualname__ for x in functions if x.__name__ != "infer" and not inspect.getdoc(x)} == set()


def test_no_submodule_hides_an_exported_name():
    """Importing a submodule sets the package's attribute of that name, whenever that import happens."""
    roots = [importlib.import_module(name) for name in ("delegate", "delegate_backends")]
    found = (each for root in roots for each in pkgutil.walk_packages(root.__path__, f"{root.__name__}."))
    modules = set()
    for package, _, name in (each.name.rpartition(".") for each in found):
        is_exported = name in getattr(sys.modules[package], "__all__", ())
        if is_exported and importlib.import_module(f"{package}.{name}") is getattr(sys.modules[package], name):
            modules.add(f"{package}.{name}")
    assert modules == {"delegate.graph.ops"}  # which is meant to be one


@pytest.mark.parametrize(
    "line",
    [
        "Backend.options",
        "Backend.wants_simplified_graphs = True",
        "Conv2D.windows(x, weights)",
        "DeviceWorkload.input_buffers",
        "Divergence(node, mismatch)",
        "Network.stages",
        "plan_memory(lifetimes, alignment=64)",
    ],
)
def test_the_list_reaches_each_kind_of_thing(line):
    assert line in LIST.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    LIST.write_text("\n".join(listing()) + "\n", encoding="utf-8")
