"""The library as a TFLite delegate: by itself with a cached network, and with Python for whatever that lacks."""

import importlib
import pickle
import platform
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, X, add, feed, floats, ints, sandwich_model
from native.models import RELEASED, SHAPE, int8_network, written
from tflite.composites import calling, subtract, swapped
from tflite.dynamic_models import PUSHES, concatenate, loop, streaming

import delegate
from delegate import tools
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.runner import reference_outputs

pytestmark = pytest.mark.only_on("CpuAcc")

HOST = """
import importlib, pickle, sys
host, library, has_package, cases = pickle.load(sys.stdin.buffer)
module = importlib.import_module(f"{host}.interpreter")
if not has_package:
    sys.modules["delegate"] = None

def outcome(content, options, runs):
    ours = module.load_delegate(library, options)
    resolver = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = module.Interpreter(None, content, [ours], experimental_op_resolver_type=resolver)
    answers = []
    for inputs in runs:
        for detail, array in zip(interpreter.get_input_details(), inputs):
            interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        for detail, array in zip(interpreter.get_input_details(), inputs):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        answers.append([interpreter.get_tensor(each["index"]).tolist() for each in interpreter.get_output_details()])
    return answers

outcomes = []
for case in cases:
    try:
        outcomes.append(outcome(*case))
    except (RuntimeError, ValueError) as error:
        outcomes.append(str(error))
pickle.dump((outcomes, bool(sys.modules.get("delegate"))), sys.stdout.buffer)
"""
C_HOST = r"""
#include <stdio.h>
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *));
void tflite_plugin_destroy_delegate(void *delegate);
static void report(const char *message) { puts(message); }
int main(int count, char **arguments) {
    void *delegate = tflite_plugin_create_delegate(arguments + 1, arguments + 2, count / 2, report);
    if (delegate) puts("created");
    tflite_plugin_destroy_delegate(delegate);
}
"""


@pytest.fixture
def hosted(sanitized, host):
    """In a new process with the sanitised library: each case's answers or error, and whether we were imported."""
    runtime = [subprocess.getoutput(f"cc -print-file-name={name}") for name in ("libasan.so", "libstdc++.so.6")]

    def run(*cases, has_package=False):
        request = pickle.dumps((host, str(sanitized / "libmultidelegate.so"), has_package, cases))
        cache = str(delegate.backend.DiskCache().folder)
        checks = "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0"  # of Python and of the host
        environment = {"LD_PRELOAD": " ".join(runtime), "ASAN_OPTIONS": checks, "DELEGATE_CACHE_DIR": cache}
        done = subprocess.run([sys.executable, "-c", HOST], input=request, capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr.decode()
        return pickle.loads(done.stdout)

    return run


@pytest.fixture
def compiled(tmp_path):
    """The options that name a file for this model, and what the command said of it."""

    def compile_(content, name="file", **details):
        (tmp_path / "model.tflite").write_bytes(content)
        result = tools.compile(tmp_path / "model.tflite", tmp_path / name, **details)
        return {"cached-network-filepath": result.path}, result

    return compile_


def reference(content, runs):
    return [[x.tolist() for x in feed(open_interpreter(content), inputs)] for inputs in runs]


def network_and_runs(tmp_path, *shapes, seed=0):
    written(model := int8_network(seed), tmp_path / "model.tflite")
    return model.serialize(), [[model.inputs[0].kind.random(shape, model.rng)] for shape in shapes]


@pytest.mark.parametrize("has_package", [False, True])
def test_a_matching_file_needs_no_python(hosted, compiled, tmp_path, has_package):
    other = (2, 9, 30, 40)
    content, runs = network_and_runs(tmp_path, SHAPE, other, SHAPE)
    options, _ = compiled(content, shapes=[SHAPE, other])
    more = [{}, {"number-of-threads": "2"}, {"number_of_threads": "5", "backends": "cpuacc", "enable-fast-math": "0"}]
    outcomes = hosted(*((content, options | each, runs) for each in more), has_package=has_package)
    assert outcomes == ([reference(content, runs)] * 3, False)


def test_composites_and_blockwise_weights_need_no_python(hosted, compiled, host):
    if host != "ai_edge_litert":
        pytest.skip("it has neither")
    cases, expected = [], []
    for case in all_cases():
        if case.name in ("composite_nested_and_shared", "embedding_lookup_blockwise-int4"):
            model = case.model()
            runs = [model.random_inputs()]
            expected.append([[x.tolist() for x in outputs] for outputs in reference_outputs(model, runs)])
            cases.append((model.serialize(), compiled(model.serialize(), case.name)[0], runs))
    assert len(cases) == 2
    assert hosted(*cases) == (expected, False)


def test_a_file_serves_no_other_decomposition_but_python_compiles_other_shapes(hosted, compiled, host):
    if host != "ai_edge_litert":
        pytest.skip("it has no composites")
    content = calling(subtract).serialize()
    options, _ = compiled(content)
    (error,), _ = hosted((calling(swapped).serialize(), options, [[X, 3 * X]]))
    assert "it was compiled for another model" in error
    answers = [[(-2 * x).tolist()] for x in (X, X.T)]
    assert hosted((content, options, [[X, 3 * X], [X.T, 3 * X.T]]), has_package=True) == ([answers], True)


def test_save_cached_network_writes_the_same(hosted, tmp_path, host):
    content, runs = network_and_runs(tmp_path, SHAPE, (1, 5, 5, 40))
    options = {"cached-network-filepath": str(tmp_path / "file")}
    saving = open_interpreter(content, delegate.Delegate(save_cached_network=True, **options), host)
    expected = [[x.tolist() for x in feed(saving, inputs)] for inputs in runs]
    assert hosted((content, options, runs)) == ([expected], False)


@pytest.fixture
def mismatches(compiled, tmp_path):
    """Cases that the file does not serve, by the cause that the library must name."""
    content, runs = network_and_runs(tmp_path, SHAPE)
    options, result = compiled(content)
    good = (tmp_path / "file").read_bytes()
    (tmp_path / "cut").write_bytes(good[:-100])
    (tmp_path / "damaged").write_bytes(good[:1000] + bytes([good[1000] ^ 1]) + good[1001:])
    other_cpu = "sse2" if "aarch64" in result.target else "neon"

    def named(name):
        return {"cached-network-filepath": str(tmp_path / name)}

    other_content, other_runs = network_and_runs(tmp_path, SHAPE, seed=1)
    return {
        "give cached-network-filepath": (content, {}, runs),
        "absent: No such file": (content, named("absent"), runs),
        "cut short": (content, named("cut"), runs),
        "it is damaged": (content, named("damaged"), runs),
        "another CPU": (content, compiled(content, "foreign", target=other_cpu)[0], runs),
        "another model": (other_content, options, other_runs),
        "shape [1,5,6,40]": (
            content,
            compiled(content, "strict", disable_tflite_runtime_fallback=True)[0],
            network_and_runs(tmp_path, SHAPE, (1, 5, 6, 40), SHAPE, (1, 5, 6, 40))[1],
        ),
        "compiled with exclude-ops='', not 'ADD'": (content, options | {"exclude-ops": "ADD"}, runs),
        "compiled for CpuRef": (content, compiled(content, "reference", backends="CpuRef")[0], runs),
    }


def test_without_the_package_a_mismatch_is_an_error_that_names_its_cause(hosted, mismatches):
    errors, _ = hosted(*mismatches.values())
    assert [cause for cause, error in zip(mismatches, errors, strict=True) if cause not in error] == []


def test_with_the_package_a_mismatch_is_compiled(hosted, mismatches):
    del mismatches["compiled with exclude-ops='', not 'ADD'"]  # the host's own ADD is not exact
    expected = [reference(content, runs) for content, _, runs in mismatches.values()]
    assert hosted(*mismatches.values(), has_package=True) == (expected, True)


def test_another_model_is_not_compiled_under_the_files_options(compiled, host, tmp_path):
    options, _ = compiled(network_and_runs(tmp_path)[0], exclude_nodes="0-2")
    library = importlib.import_module(f"{host}.interpreter").load_delegate(delegate.library_path(), options)
    interpreter = open_interpreter(sandwich_model().serialize(), library, host)
    assert interpreter._get_ops_details()[-1]["op_name"] == "DELEGATE"


def test_loops_and_nodes_that_stay_with_the_interpreter(hosted, compiled):
    looping = loop(lambda body, _i, _following, x: add(body, x, x), (2, 3))
    counts = [[ints(count), floats(2, 3)] for count in (3, 0, 5)]
    sandwich = sandwich_model().serialize()
    cases = (
        (looping, compiled(looping, "a")[0], counts),
        (sandwich, compiled(sandwich, "b", exclude_nodes="1")[0], [[X]]),
    )
    assert hosted(*cases) == ([reference(looping, counts), reference(sandwich, [[X]])], False)


def test_variables_and_their_branches_need_no_python(hosted, compiled):
    options, result = compiled(streaming())
    assert not result.declined
    interpreter = open_interpreter(streaming())
    expected = [[array.tolist() for array in feed(interpreter, inputs)] for inputs in PUSHES]
    assert hosted((streaming(), options, PUSHES)) == ([expected], False)


def test_nodes_whose_shapes_depend_on_the_data_are_left_to_the_interpreter(hosted, compiled):
    model = Model()
    x = model.input((6,), FLOAT)
    positive = model.op("GREATER", [add(model, x, x), model.constant(0, FLOAT)], Kind.of("bool"))
    places = model.op("WHERE", [positive], Kind.of("int64"))
    model.op("GATHER", [x, places], FLOAT, schema.GatherOptionsT())
    for node, shape in zip(model.nodes, [(6,), (6,), (1, 1), (1, 1)], strict=True):
        node.outputs[0].shape = shape
    options, result = compiled(model.serialize())
    assert result.placement == {"CpuAcc": 2, "TFLite": 2}
    assert all("depend on the data" in each.reasons["CpuAcc"] for each in result.declined)
    runs = [[np.float32([1, -1, 2, 3, -4, 5][:count] + [-1] * (6 - count))] for count in (1, 6, 3)]
    assert hosted((model.serialize(), options, runs)) == ([reference(model.serialize(), runs)], False)


def test_a_loop_whose_state_grows_is_left_to_the_interpreter(hosted, compiled):
    def step(body, _i, _following, x):
        return concatenate(body, [x, body.constant(np.ones((1, 3)), FLOAT)])

    content, runs = loop(step, (1, 3), (-1, 3)), [[ints(count), floats(1, 3)] for count in (40, 0, 7)]
    assert hosted((content, compiled(content)[0], runs)) == ([reference(content, runs)], False)


@pytest.mark.parametrize("name", ["convolution", "copies", "streaming"])
def test_a_file_of_version_2_runs_as_it_is(hosted, name):
    suffix = "sse2" if platform.machine() == "x86_64" else "neon"
    if not (path := RELEASED / f"{name}.{suffix}").exists():
        pytest.skip("it was kept only for x86-64")
    content = path.with_suffix(".tflite").read_bytes()
    pixels = np.random.default_rng(0).integers(-128, 128, (2, 1, 1, 48, 48, 24), np.int8)
    runs = {"convolution": pixels, "copies": [[X], [-X]], "streaming": PUSHES}[name]
    interpreter = open_interpreter(content)
    expected = [[array.tolist() for array in feed(interpreter, inputs)] for inputs in runs]
    options = {"cached-network-filepath": str(path), "number-of-threads": "2"}
    assert hosted((content, options, runs)) == ([expected], False)


def test_a_range_of_shapes_needs_no_python(hosted, compiled, tmp_path):
    shapes = [(3, 24, 7, 40), (1, 24, 2, 40), (4, 24, 12, 40), (2, 24, 3, 40), (4, 24, 2, 40), (3, 24, 7, 40)]
    content, runs = network_and_runs(tmp_path, *shapes)
    options, _ = compiled(content, shapes=[(range(1, 5), 24, range(2, 13), 40)], disable_tflite_runtime_fallback=True)
    cases = [(content, options | {"number-of-threads": threads}, runs) for threads in "12"]
    assert hosted(*cases) == ([reference(content, runs)] * 2, False)


def test_a_file_for_several_cpus_needs_no_python(hosted, compiled, tmp_path):
    content, runs = network_and_runs(tmp_path, (3, 24, 7, 40), (1, 24, 7, 40), (2, 24, 7, 40))
    details = {"shapes": [(range(1, 5), 24, 7, 40)], "disable_tflite_runtime_fallback": True}
    options, _ = compiled(content, target="neon,sse2", **details)
    assert hosted((content, options, runs)) == ([reference(content, runs)], False)


def test_without_the_package_a_shape_that_the_file_lacks_is_handed_back(hosted, compiled):
    looping = loop(lambda body, _i, _following, x: add(body, x, x), (2, 3))
    runs = [[ints(3), floats(*shape)] for shape in ((2, 3), (4, 3), (2, 3), (1, 1), (4, 3))]
    pushes = [*PUSHES, [np.array([True]), X], *PUSHES]
    interpreter = open_interpreter(streaming())
    expected = [[array.tolist() for array in feed(interpreter, inputs)] for inputs in pushes]
    cases = (looping, compiled(looping, "a")[0], runs), (streaming(), compiled(streaming(), "b")[0], pushes)
    assert hosted(*cases) == ([reference(looping, runs), expected], False)


def test_a_host_that_has_no_python(built_against, compiled):
    def outcome(*arguments):
        return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout

    program, (options, _) = built_against(C_HOST), compiled(sandwich_model().serialize())
    assert outcome(*next(iter(options.items()))) == "created\n"
    assert "cannot use the cached network absent: No such file" in outcome("cached-network-filepath", "absent")
    assert "a file from `delegate compile`" in outcome()


def test_the_installed_library_links_nothing_of_python():
    needed = subprocess.run(["nm", "-Du", delegate.library_path()], capture_output=True, text=True, check=True).stdout
    assert "mmap" in needed
    assert "Py" not in needed
