"""multidelegate.h and its example: a compiled model runs with neither TFLite nor Python."""

import random
import struct
import subprocess

import numpy as np
import pytest
import xxhash
from helpers import DIGITS, EXAMPLES, FLOAT, sandwich_model
from native.building import run_example
from native.models import RELEASED, answers_in_python, int8_network, written
from tflite.dynamic_models import PUSHES, streaming
from tflite.signature_models import reset, step, with_signatures

from delegate import tools
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.compare import assert_matches
from delegate.testing.families.convolution import Layer, conv_2d, depthwise_conv_2d
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.runner import reference_outputs

pytestmark = pytest.mark.only_on("CpuAcc")

OPEN_EACH = r"""
#include <stdio.h>
#include "multidelegate.h"
int main(int count, char **paths) {
    for (int i = 1; i < count; i++) {
        char error[1024] = "opened";
        multidelegate_close(multidelegate_open(paths[i], 2, error, sizeof error));
        for (char *next = error; *next; next++) if (*next < ' ') *next = '?';
        puts(error);
    }
}
"""
RUN_THRICE = r"""
#include <stdio.h>
#include "multidelegate.h"
int main(int count, char **arguments) {
    multidelegate_model *model = multidelegate_open(arguments[count - 1], 0, NULL, 0);
    const multidelegate_tensor *tensor;
    for (int run = 0; run < 3; run++) {
        for (int i = 0; (tensor = multidelegate_input(model, i)); i++)
            if (fread(tensor->data, 1, tensor->size, stdin) != tensor->size) return 1;
        if (multidelegate_run(model)) return 2;
        for (int i = 0; (tensor = multidelegate_output(model, i)); i++) fwrite(tensor->data, 1, tensor->size, stdout);
    }
    multidelegate_close(model);
}
"""
RESIZING = r"""
#include <stdio.h>
#include <stdlib.h>
#include "multidelegate.h"
int main(int count, char **arguments) {
    multidelegate_model *model = multidelegate_open(arguments[1], 2, NULL, 0);
    const multidelegate_tensor *input = multidelegate_input(model, 0), *output = multidelegate_output(model, 0);
    for (int i = 2; i < count; i++) {
        const int64_t shape[] = {atoi(arguments[i]), 8, 8, 1}, *shapes[] = {shape};
        const char *failure = multidelegate_resize(model, shapes);
        if (failure) fprintf(stderr, "%s\n", failure);
        if (fread(input->data, 1, input->size, stdin) != input->size || multidelegate_run(model)) return 1;
        fwrite(output->data, 10, output->shape[0], stdout);
    }
    multidelegate_close(model);
}
"""


def messages(program, paths):
    done = subprocess.run(
        [program, *paths],
        capture_output=True,
        text=True,
        errors="replace",
        env={"ASAN_OPTIONS": "allocator_may_return_null=1"},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("threads", [1, 2])
def test_the_example_gives_the_references_bytes(sanitized, tmp_path, threads):
    inputs, (expected,) = written(int8_network(), tmp_path / "model.tflite")
    assert not tools.compile(tmp_path / "model.tflite", tmp_path / "file", number_of_threads=threads).needs_interpreter
    done = run_example([sanitized / "example"], tmp_path / "file", inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "output").read_bytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("target", "cpu"),
    [("neon", "cortex-a53"), ("neon", "cortex-a72"), ("neon-dot", "cortex-a76"), ("neon-i8mm", "max")],
)
@pytest.mark.parametrize("threads", [1, 2])
def test_an_int8_model_gives_the_same_bytes_on_arm(for_arm, tmp_path, target, cpu, threads):
    inputs, (expected,) = written(int8_network(), tmp_path / "model.tflite")
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", target=target, number_of_threads=threads)
    done = run_example(["qemu-aarch64", "-cpu", cpu, for_arm / "example"], tmp_path / "file", inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "output").read_bytes() == expected.tobytes()


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
@pytest.mark.parametrize(("target", "layer"), [("neon", 0), ("neon", 3), *(("neon-i8mm", layer) for layer in range(4))])
def test_ragged_convolutions_give_the_same_bytes_on_arm(for_arm, tmp_path, target, layer, scheme):
    layers = (
        (conv_2d, Layer((1, 13, 15, 19), (21, 3, 3, 19))),
        (conv_2d, Layer((1, 5, 7, 100), (83, 1, 1, 100), activation="RELU")),
        (conv_2d, Layer((1, 17, 20, 3), (3, 3, 3, 3), stride=(2, 2))),
        (depthwise_conv_2d, Layer((1, 8, 29, 38), (1, 7, 5, 38))),  # too many weights for the registers
    )
    build, shapes = layers[layer]
    build(model := Model(0), SCHEMES[scheme], shapes)
    inputs, (expected,) = written(model, tmp_path / "model.tflite")
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", target=target)
    done = run_example(["qemu-aarch64", "-cpu", "max", for_arm / "example"], tmp_path / "file", inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "output").read_bytes() == expected.tobytes()


@pytest.mark.parametrize("least", [-127, -128])
@pytest.mark.parametrize(("build", "weights"), [(conv_2d, (24, 1, 1, 24)), (depthwise_conv_2d, (1, 3, 3, 24))])
def test_the_largest_products_of_bytes_are_exact_on_arm(for_arm, tmp_path, build, weights, least):
    build(model := Model(0), SCHEMES["int8"], Layer((1, 5, 6, 24), weights))
    for x in (node.inputs[1] for node in model.nodes):
        x.values = model.rng.choice(np.int8([least, 127]), weights)
    image = model.rng.choice(np.int8([-128, 127]), (1, 5, 6, 24))
    ((expected,),) = reference_outputs(model, [[image]])
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", target="neon")
    done = run_example(["qemu-aarch64", for_arm / "example"], tmp_path / "file", [image], tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "output").read_bytes() == expected.tobytes()


def test_an_outlier_stays_in_its_windows_on_arm(for_arm, tmp_path):
    conv_2d(model := Model(0), SCHEMES["float32"], Layer((1, 23, 26, 19), (21, 3, 3, 19), activation="RELU6"))
    (image,) = inputs = model.random_inputs()
    image[0, 9, 9, 3], image[0, -1, -2, 18] = -9999, 1e30
    ((expected,),) = reference_outputs(model, [inputs])
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", target="neon")
    done = run_example(["qemu-aarch64", for_arm / "example"], tmp_path / "file", inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert_matches(np.fromfile(tmp_path / "output", np.float32).reshape(expected.shape), expected, model.tolerance)


@pytest.mark.parametrize("target", ["neon", "neon-dot"])
@pytest.mark.parametrize(
    "name",
    [
        "composite_attention-1",
        "composite_attention-19",
        "fully_connected_blockwise-1x192",
        "fully_connected_blockwise-13",
    ],
)
def test_the_kernels_of_a_language_model_are_right_on_arm(for_arm, tmp_path, target, name):
    model = next(case for case in all_cases() if case.name.startswith(name)).model()
    inputs, (expected, *_) = written(model, tmp_path / "model.tflite")
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", target=target)
    done = run_example(["qemu-aarch64", for_arm / "example"], tmp_path / "file", inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert_matches(np.fromfile(tmp_path / "output", np.float32).reshape(expected.shape), expected, model.tolerance)


@pytest.mark.parametrize("target", ["neon", "neon-dot"])
def test_the_guides_digit_is_recognised_on_arm(for_arm, tmp_path, target):
    with np.load(EXAMPLES / "digits_held_out.npz") as data:
        image, digit = np.int8(np.round(data["images"][0] * 255) - 128), data["labels"][0]
    tools.compile(DIGITS, tmp_path / "file", target=target)
    done = run_example(["qemu-aarch64", for_arm / "example"], tmp_path / "file", [image], tmp_path)
    assert done.stdout.endswith(f"10 bytes, greatest at {digit}\n")
    assert (tmp_path / "output").read_bytes() == answers_in_python(DIGITS.read_bytes(), [[image[None]]])[0][0]


@pytest.mark.parametrize(
    ("target", "cause"), [("neon-dot", "with instructions that this one lacks"), ("sse2", "and this one is aarch64")]
)
def test_a_file_for_another_cpu_is_refused(for_arm, tmp_path, target, cause):
    tools.compile(DIGITS, tmp_path / "file", target=target)
    done = run_example(["qemu-aarch64", "-cpu", "cortex-a72", for_arm / "example"], tmp_path / "file", [], tmp_path)
    assert done.returncode == 1
    assert "compiled for another CPU" in done.stderr
    assert cause in done.stderr


def test_every_kind_of_op_runs_as_in_python_and_carries_its_state(built_against, tmp_path):
    program, whole = built_against(RUN_THRICE), []
    for case in {case.build: case for case in all_cases()}.values():
        written(model := case.model(), tmp_path / "model.tflite")
        if any(tensor.kind.dtype.kind == "V" or "8_e" in tensor.kind.dtype.name for tensor in model.tensors):
            continue  # the tools take no model with ports that NumPy lacks
        if not tools.compile(tmp_path / "model.tflite", tmp_path / "file").needs_interpreter:
            runs = [model.random_inputs() for _ in range(3)]
            given = b"".join(x.tobytes() for inputs in runs for x in inputs)
            done = subprocess.run([program, tmp_path / "file"], input=given, capture_output=True)
            assert done.returncode == 0, (case.name, done.stderr)
            assert done.stdout == b"".join(b"".join(x) for x in answers_in_python(model.serialize(), runs)), case.name
            whole += [node.op for node in model.nodes]
    assert {"CONV_2D", "SHAPE", "SVDF", "LSTM", "POW"} <= set(whole)


def test_resource_variables_start_at_their_first_values(built_against, tmp_path):
    (tmp_path / "model.tflite").write_bytes(streaming())
    assert not tools.compile(tmp_path / "model.tflite", tmp_path / "file").needs_interpreter
    given = b"".join(array.tobytes() for inputs in PUSHES[:3] for array in inputs)
    done = subprocess.run([built_against(RUN_THRICE), tmp_path / "file"], input=given, capture_output=True)
    totals = np.cumsum([np.float32([1, 2, 3]), PUSHES[1][1], PUSHES[2][1]], axis=0)
    assert (done.returncode, done.stdout) == (0, np.column_stack([totals, np.float32([1, 2, 3])]).tobytes())


def test_one_of_several_signatures_runs_from_first_values_that_the_model_computes(built_against, tmp_path):
    (tmp_path / "model.tflite").write_bytes(content := with_signatures(reset, step, is_float16=True))
    assert not tools.compile(tmp_path / "model.tflite", tmp_path / "file", signature="step").needs_interpreter
    rows, stock = np.arange(9, dtype=np.float32).reshape(3, 1, 3), open_interpreter(content)
    done = subprocess.run([built_against(RUN_THRICE), tmp_path / "file"], input=rows.tobytes(), capture_output=True)
    assert done.stdout == b"".join(stock.get_signature_runner("step")(x=x)["y"].tobytes() for x in rows)


def test_bad_data_is_an_error_with_its_cause(sanitized, tmp_path):
    model = Model()
    index = model.input((1,), Kind.of("int32", 0, 2))
    model.op("EMBEDDING_LOOKUP", [index, model.random_constant((3, 4), FLOAT)], FLOAT)
    written(model, tmp_path / "model.tflite")
    tools.compile(tmp_path / "model.tflite", tmp_path / "file")
    done = run_example([sanitized / "example"], tmp_path / "file", [np.int32([3])], tmp_path)
    assert done.returncode == 1
    assert "out of range" in done.stderr


def test_a_model_that_needs_an_interpreter_says_why(built_against, tmp_path):
    (tmp_path / "model.tflite").write_bytes(sandwich_model().serialize())
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", exclude_ops="RESHAPE")
    (message,) = messages(built_against(OPEN_EACH), [tmp_path / "file"])
    assert message.endswith(
        "needs an interpreter, since 1 of its 3 nodes stay with the interpreter, the first a RESHAPE"
    )


def test_a_file_serves_every_batch_in_its_range_and_names_one_outside(built_against, tmp_path):
    result = tools.compile(DIGITS, tmp_path / "file", shapes=[(range(1, 17), 8, 8, 1)])
    assert (result.needs_interpreter, result.shapes) == (None, [{"image": (range(1, 17), 8, 8, 1)}])
    batches = [*range(16, 0, -1), 9]
    images = np.random.default_rng(0).integers(-128, 128, (sum(batches) + 9, 1, 1, 8, 8, 1), np.int8)
    command = [built_against(RESIZING), tmp_path / "file", *map(str, batches), "17"]
    done = subprocess.run(command, input=images.tobytes(), capture_output=True, check=True)
    assert done.stdout == b"".join(answer for (answer,) in answers_in_python(DIGITS.read_bytes(), images))
    assert done.stderr.startswith(b'axis 0 of input "image" takes 1 to 16, not 17')


def test_a_file_of_version_2_runs_on_arm(for_arm, tmp_path):
    pixels = np.random.default_rng(0).integers(-128, 128, (1, 48, 48, 24), np.int8)
    done = run_example(["qemu-aarch64", for_arm / "example"], RELEASED / "convolution.neon", [pixels], tmp_path)
    assert done.returncode == 0, done.stderr
    ((expected,),) = answers_in_python((RELEASED / "convolution.tflite").read_bytes(), [[pixels]])
    assert (tmp_path / "output").read_bytes() == expected


def test_a_file_that_is_missing_cut_or_damaged_is_refused(built_against, tmp_path):
    tools.compile(DIGITS, tmp_path / "file")
    good, rng = (tmp_path / "file").read_bytes(), random.Random(0)
    places = [*range(64), *rng.sample(range(len(good)), 100)]
    contents = {
        "cut short": [good[:size] for size in (0, 1, 63, 64, 65, len(good) // 2, len(good) - 1)],
        "": [good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :] for at in places],
        "damaged": [good + b"\0", DIGITS.read_bytes()],
        "later version": [good.replace(b"network 3", b"network 4")],
    }
    causes = {tmp_path / "absent": "No such file", tmp_path: "not a file"}
    for cause, content in ((cause, content) for cause, listed in contents.items() for content in listed):
        (path := tmp_path / str(len(causes))).write_bytes(content)
        causes[path] = cause
    for (path, cause), message in zip(causes.items(), messages(built_against(OPEN_EACH), causes), strict=True):
        assert message.startswith(f"{path}: ")
        assert cause in message


def test_a_damaged_file_with_the_right_checksum_makes_the_loader_touch_nothing_else(built_against, tmp_path):
    """The checksum does not let such a file through, so this reaches the checks behind it. It is opened, not run."""
    written(int8_network(), tmp_path / "model.tflite")
    tools.compile(tmp_path / "model.tflite", tmp_path / "file")
    good, rng = (tmp_path / "file").read_bytes(), random.Random(0)
    words = np.frombuffer(good, np.int64)
    lengths_and_indices = np.flatnonzero((words > 0) & (words < len(good)))[1:]
    near_an_end = lengths_and_indices[np.r_[:150, -150:0]]
    index_start = struct.unpack_from("<Q", good, 48)[0] // 8
    in_the_index = lengths_and_indices[lengths_and_indices >= index_start][:400]
    paths = []
    for word in [*near_an_end, *in_the_index, *rng.sample(list(lengths_and_indices), 300)]:
        changed = words.copy()
        changed[word] = rng.choice([0, -1, -8, 2**62, 2**31, len(good), int(words[word]) + 8, int(words[word]) - 1])
        changed.view(np.uint64)[5] = xxhash.xxh64_intdigest(changed[6:].tobytes(), seed=1)
        paths.append(tmp_path / str(len(paths)))
        paths[-1].write_bytes(changed.tobytes())
    outcomes = {message.partition(": ")[2] for message in messages(built_against(OPEN_EACH), paths)}
    assert {"", "it is damaged"} <= outcomes
