"""Turns an ONNX model into a Graph. A model that is in the cache is parsed only when its nodes are needed."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xxhash

from ..backend import DiskCache
from ..backend.sources import source_hash
from ..caching import cached_property
from ..errors import InputError
from ..graph import Graph, Tensor, TensorType
from ..runtime.loader import Loader
from ..runtime.network import ModelGraph, Network, network_of
from ..runtime.store import Store, to_json
from .files import Files, Span
from .network import SegmentedNetwork
from .outline import ModelOutline

if TYPE_CHECKING:
    import onnx

    from .edits import Imported
    from .program import Program

_GRAPH_FIELDS = frozenset(vars(Graph()))


def load(
    model: str | os.PathLike[str] | onnx.ModelProto,
    dimensions: Mapping[str, int] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Graph:
    """Translate a .onnx file or a ModelProto. Whatever cannot be translated raises a DelegateError naming the node.

    `dimensions` fixes symbolic dimensions by name, as `{"batch": 1}`, and `shapes` fixes whole inputs. The others stay
    open, and the network takes any extents for them. A graph with open shapes has no nodes to look at or to change.
    """
    return ImportedGraph(Model(model, dimensions or {}, shapes or {}))


class Model:
    """A model that is known to import without errors, because it just did or because the cache has its outline."""

    def __init__(
        self,
        source: str | os.PathLike[str] | onnx.ModelProto,
        dimensions: Mapping[str, int],
        shapes: Mapping[str, Sequence[int]],
    ) -> None:
        fixed = {name: int(n) for name, n in dimensions.items()}, {k: tuple(map(int, x)) for k, x in shapes.items()}
        self._fixed = fixed
        self.key: str | None = None
        """The cache key, which covers everything that the model's graphs depend on. None if it is too large to hash."""
        self._new_entry: tuple[str, bytes] | None = None
        self._content: Files | Program
        if isinstance(source, str | os.PathLike):
            files = Files.at(source)
        else:
            from .reading import files_of, read_program

            if (serialized := files_of(source)) is None:
                self._content = read_program(source, *fixed)
                self.outline = self._new_outline()
                return
            files = serialized
        self._content = files
        key = f"ONNX model {xxhash.xxh3_128_hexdigest(files.content)} {fixed} {_translator()}"
        spans, external_hash, outline = json.loads(DiskCache().get(key) or b'[[], "", null]')
        if outline and files.read_external((Span(*span) for span in spans), external_hash):
            self.outline = ModelOutline.from_json(outline)
        else:
            self.outline = self._new_outline()
            spans, external_hash = [span for span, _ in files.external], files.external_hash()
            self._new_entry = key, to_json([spans, external_hash, self.outline.to_json()])
        self.key = f"{key} {external_hash}"

    def _new_outline(self) -> ModelOutline:
        from .reading import outline_of

        return outline_of(self.program(), self.whole)

    def program(self) -> Program:
        """The parsed model. It is parsed on first use."""
        content = self._content
        if isinstance(content, Files):
            from .reading import parse, read_program

            self._content = content = read_program(parse(content), *self._fixed)
        return content

    @cached_property
    def whole(self) -> Imported | str:
        """The model as a single graph, or the reason why it cannot be one."""
        from .reading import whole_graph

        return whole_graph(self.program())

    def imported(self) -> Imported:
        """The model as a single graph, which it must be able to form."""
        assert not isinstance(self.whole, str)
        return self.whole

    def store_outline(self) -> None:
        """Cache the outline. This waits for `delegate.load`, whose cached network may make writing needless."""
        if self._new_entry and DiskCache().get(self._new_entry[0]) != self._new_entry[1]:
            DiskCache().put(*self._new_entry)


class ImportedGraph(ModelGraph):
    """What `load` returns. A model that forms one graph of fixed shapes acts as a Graph, built on first use."""

    def __init__(self, model: Model) -> None:
        self._model, self.why_open = model, model.outline.why_open

    def __getattr__(self, name: str) -> Any:
        if name not in _GRAPH_FIELDS:
            raise AttributeError(name)
        if self.why_open:
            raise InputError(f"the graph can be loaded and run, but has no fixed {name}: {self.why_open}")
        graph = self._model.imported().graph
        for field, value in vars(Graph.of(graph.inputs, graph.nodes, graph.outputs)).items():
            vars(self).setdefault(field, value)
        return vars(self)[name]

    def __repr__(self) -> str:
        outputs = list(self._model.outline.outputs)
        return f"<Graph to {outputs}; {self.why_open}>" if self.why_open else super().__repr__()

    def __str__(self) -> str:
        return repr(self) if self.why_open else super().__str__()

    def network(self, loader: Loader) -> Network:
        """Load it as one graph if possible, and otherwise as segments."""
        model, outline, edit = self._model, self._model.outline, None
        model.store_outline()
        may_be_edited = not self.why_open and not _GRAPH_FIELDS.isdisjoint(vars(self))
        store, whole = loader.store(model.key), None
        is_one_graph = not self.why_open and not any(each.has_default for each in outline.inputs.values())
        takes_regions = _takes_regions(store) if outline.has_regions or not is_one_graph else False
        if not self.why_open and (takes_regions or not outline.has_regions):
            whole = network_of(self, loader) if may_be_edited else _unedited_network(model, loader)
            if is_one_graph:
                return whole
        if may_be_edited:
            from .edits import split

            head, edit = split(model.program(), model.imported(), self)
            outline = ModelOutline(head.inputs, head.outputs, head.body.outline)
        return SegmentedNetwork(outline, model.program, loader, store, takes_regions, edit, whole)


def _unedited_network(model: Model, loader: Loader) -> Network:
    inputs = {
        name: Tensor(name, TensorType(each.fixed_shape or (), each.dtype))
        for name, each in model.outline.inputs.items()
        if not each.has_default
    }
    return Network._of(loader, loader.load(model.key, lambda: model.imported().graph), inputs)


def _takes_regions(store: Store) -> bool:
    """Whether the first backend runs loops and branches."""
    if (answer := store.get("takes regions")) is None:
        from .reading import takes_regions

        store.put("takes regions", answer := to_json(takes_regions(store.backends[0])))
    return bool(json.loads(answer))


@functools.cache
def _translator() -> str:
    """A key for our sources and the release of `onnx`, which defines some ops. It avoids the slow import."""
    spec = importlib.util.find_spec("onnx")
    folder = os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else ""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    releases = sorted(name for name in names if name.startswith(("onnx-", "onnx_weekly-")))
    return f"{source_hash('delegate')} {source_hash('delegate.onnx')} {releases}"
