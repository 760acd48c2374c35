"""Finding the model's flatbuffer in memory, and a file that is written to while it is open."""

import ctypes
import mmap

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from helpers import FLOAT, X, add, edited, feed, ints
from tflite.dynamic_models import loop

from delegate import Delegate
from delegate.testing import Model, open_interpreter
from delegate.tflite.host import abi

pytestmark = pytest.mark.only_on("CpuAcc")
DOUBLING = loop(lambda body, _i, _following, x: add(body, x, x), (2, 3))


def answer(path, ours):
    return feed(Interpreter(str(path), experimental_delegates=[ours]), [ints(2), X])[-1].tolist()


@pytest.mark.parametrize("alignment", [1 << 14, 1 << 16])
def test_a_model_that_is_aligned_to_large_pages(tmp_path, alignment):
    content = edited(DOUBLING, lambda model: None, alignment)
    assert int.from_bytes(content[:4], "little") > 4096
    (tmp_path / "model").write_bytes(content)
    assert answer(tmp_path / "model", ours := Delegate()) == (8 * X).tolist()
    assert {node.backend for node in ours.report()} == {"CpuAcc"}


def test_weights_that_only_look_like_the_start_of_a_model(tmp_path):
    words = np.random.default_rng(0).integers(0, 2**32, (2000, 8), np.uint32)
    words >>= np.uint32([26, 0, 28, 0, 8, 27, 16, 29])  # offsets that are short, and some that lead far away
    words[:, 1] = int.from_bytes(b"TFL3", "little")
    content = edited(DOUBLING, lambda model: model.buffers.append(schema.BufferT(words.ravel().view(np.uint8))))
    (tmp_path / "model").write_bytes(content)
    assert answer(tmp_path / "model", ours := Delegate()) == (8 * X).tolist()
    assert {node.backend for node in ours.report()} == {"CpuAcc"}


def test_a_loop_is_declined_if_the_names_lie_outside_the_model(tmp_path):
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), mmap.PAGESIZE, 0) == 0
    pages[mmap.PAGESIZE + 64 : mmap.PAGESIZE + 68] = b"name"

    class Renaming(Delegate):
        def _take(self, subgraph):
            for index in range(subgraph.context.tensors_size):
                name = ctypes.c_void_p.from_buffer(subgraph.raw(index), abi.Tensor.name.offset)
                name.value = start + mmap.PAGESIZE + 64
            super()._take(subgraph)

    (tmp_path / "model").write_bytes(DOUBLING)
    assert answer(tmp_path / "model", ours := Renaming()) == (8 * X).tolist()
    assert [node.op for node in ours.report() if not node.backend and not node.subgraph] == ["WHILE"]


def dense(value, stored_as):
    model = Model()
    x, weights = model.input((1, 64), FLOAT, signature=(-1, 64)), model.constant(np.full((64, 64), value), stored_as)
    if stored_as == "float16":
        (weights := model.op("DEQUANTIZE", [weights], FLOAT)).shape = (64, 64)
    model.op("FULLY_CONNECTED", [x, weights], FLOAT, schema.FullyConnectedOptionsT()).shape = (1, 64)
    return model.serialize()


@pytest.mark.parametrize("stored_as", ["float32", "float16"])
@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("is_emptied", [False, True])
def test_nothing_is_compiled_from_a_file_that_was_overwritten(tmp_path, stored_as, is_warm, is_emptied):
    old, path, x = dense(1, stored_as), tmp_path / "model", np.ones((4, 64), np.float32)
    path.write_bytes(old)
    for _ in range(1 + is_warm):
        interpreter = Interpreter(str(path), experimental_delegates=[Delegate()])
        feed(interpreter, [x[:1]])
    path.write_bytes(b"" if is_emptied else dense(2, stored_as))
    interpreter.resize_tensor_input(0, x.shape)
    with pytest.raises(RuntimeError, match="the model was overwritten after the interpreter had opened it"):
        interpreter.allocate_tensors()
    assert (feed(open_interpreter(old, Delegate()), [x])[0] == 64).all()


def test_a_file_that_is_replaced_by_renaming_still_serves_new_shapes(tmp_path):
    (path := tmp_path / "model").write_bytes(dense(1, "float32"))
    interpreter = Interpreter(str(path), experimental_delegates=[Delegate()])
    (tmp_path / "new").write_bytes(dense(2, "float32"))
    (tmp_path / "new").replace(path)
    assert (feed(interpreter, [np.ones((4, 64), np.float32)])[0] == 64).all()
