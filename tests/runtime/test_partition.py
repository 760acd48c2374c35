import numpy as np
import pytest
from helpers import OnlyAdd, X, sandwich_graph
from hypothesis import given
from hypothesis import strategies as st

import delegate
from delegate import BackendUnavailableError, Graph, Network, Options, UnsupportedError, ops
from delegate.backend import Support
from delegate_backends.cpuref import CpuRef


def backend_of_nodes_named(letter):
    class Lettered(CpuRef):
        name = letter

        def supports(self, node):
            return Support.yes() if node.name.startswith(letter) else Support.no("another's")

    return Lettered(Options())


@given(st.data())
def test_any_graph_is_cut_so_that_data_flows_forwards(data):
    graph = Graph()
    tensors, values = [graph.input("x", (2, 3), "float32")], [X]
    for index, letter in enumerate(data.draw(st.text("abc", min_size=1, max_size=20))):
        a, b = (data.draw(st.integers(0, index)) for _ in range(2))
        tensors.append(graph.apply(ops.Add(), tensors[a], tensors[b], name=f"{letter}{index}"))
        values.append(values[a] + values[b])
    wanted = data.draw(st.sets(st.integers(0, len(tensors) - 1), min_size=1))
    for index in wanted:
        graph.output(str(index), tensors[index])

    network = Network(graph, [backend_of_nodes_named(letter) for letter in "abc"])
    ready = {tensors[0]}
    for stage in network.stages:
        assert ready.issuperset(stage.inputs)
        assert all(node.name.startswith(stage.backend) for node in stage.nodes)
        ready.update(stage.outputs)
    np.testing.assert_equal(network.run({"x": X}), {str(index): values[index] for index in wanted})


def test_parallel_branches_share_partitions():
    graph = Graph()
    x = graph.input("x", (2, 3), "float32")
    for branch in "123":
        first = graph.apply(ops.Add(), x, x, name=f"a{branch}")
        graph.output(branch, graph.apply(ops.Add(), first, x, name=f"b{branch}"))
    network = Network(graph, [backend_of_nodes_named(letter) for letter in "ab"])
    assert [(stage.backend, len(stage.nodes)) for stage in network.stages] == [("a", 3), ("b", 3)]


def test_tensors_are_transferred_between_backends(register, backend):
    network = delegate.load(sandwich_graph(), ["OnlyAdd", backend])
    assert [stage.backend for stage in network.stages] == ["OnlyAdd", backend, "OnlyAdd"]
    assert network.run({"x": X})["y"].tolist() == [0, 4, 8, 12, 16, 20]


def test_a_node_that_no_backend_supports_is_named(register):
    with pytest.raises(UnsupportedError, match=r"Reshape 'flat' \(OnlyAdd: it only adds\)"):
        delegate.load(sandwich_graph(), ["OnlyAdd"])


def test_a_device_that_turns_out_unfit_gives_way_with_a_warning(register):
    class Full(OnlyAdd):
        name = "Full"

        def compile(self, graph):
            raise BackendUnavailableError("out of memory")

    register(Full)
    with pytest.warns(UserWarning, match="Full cannot run this graph: out of memory"):
        network = delegate.load(sandwich_graph(), ["Full", "CpuRef"])
    assert [stage.backend for stage in network.stages] == ["CpuRef"]
    assert network.run({"x": X})["y"].tolist() == [0, 4, 8, 12, 16, 20]
