"""The generated cases find bugs that are planted in the example NPU, whose limits keep most other cases off it."""

import dataclasses
import importlib
import re
import shlex
import time

import numpy as np
import pytest
from helpers import DIGITS

from delegate import ExecutionError, lowering, tools
from delegate.backend import Blob, Options, create_backend
from delegate.lowering import Accumulator, Call, Contraction, Conv, Program, Require
from delegate.testing import all_cases
from delegate.testing.generated.plans import Plan, run_plan
from delegate.testing.generated.site import Twist
from delegate.testing.generated.sketch import Sketch

all_cases()  # imported here, as pytester forgets the modules that its runs import


@pytest.fixture
def plant(examples, register):
    """Registers Buggy: EdgeNpu with its program changed by `bug`, or with `bug` mixed into its workload."""
    edge = importlib.import_module("toy_npu.edge")

    def install(bug):
        is_mixin = isinstance(bug, type)
        workload = type("Workload", (bug, edge.EdgeWorkload), {}) if is_mixin else edge.EdgeWorkload

        class Buggy(edge.EdgeNpu):
            name = "Buggy"

            def compile(self, graph):
                program = lowering.lower(graph)
                self.latest = workload(program if is_mixin else bug(program), self.options.edge_memory_kib * 1024)
                return self.latest

            def restore(self, blobs):
                return self.latest.restored()

        register(Buggy)

    return install


def rewriting(rewrite):
    def bug(program):
        steps = (step.map_expressions(lambda expr: lowering.transform(expr, rewrite)) for step in program.primitives)
        return dataclasses.replace(program, primitives=tuple(steps))

    return bug


def frees_after_the_first_reader(program):
    class Early(Program):
        def temporaries(self):
            reads = [(view.storage, i) for i, step in enumerate(self.primitives) for view in step.reads]
            first_read, lives = dict(reversed(reads)), super().temporaries()
            return {x: dataclasses.replace(life, last=first_read.get(x, life.last)) for x, life in lives.items()}

    return Early(program.inputs, program.outputs, program.primitives)


def sums_256_channels_at_most(program):
    def cut(step):
        if not isinstance(step, Conv) or step.groups > 1 or step.input.shape[3] <= 256:
            return step
        return step.replace(input=step.input.slice(3, 0, 256), weights=step.weights.slice(3, 0, 256))

    return dataclasses.replace(program, primitives=tuple(map(cut, program.primitives)))


ignores_require = rewriting(lambda expr: expr.args[1] if isinstance(expr, Require) else expr)
sums_in_16_bits = rewriting(lambda x: x.cast(np.int16).cast(x.dtype) if isinstance(x, Accumulator) else x)
is_two_steps_off = rewriting(lambda x: x + 2 if isinstance(x, Call) and x.function == "rescale" else x)
sums_in_24_bits = rewriting(lambda x: (x << 8) >> 8 if isinstance(x, Accumulator) else x)
cuts_indices_to_32_bits = rewriting(lambda x: x.cast(np.int32).cast(np.int64) if x.dtype == np.int64 else x)


def changing_products(change):
    def bug(program):
        steps = (change(step) if isinstance(step, Contraction) else step for step in program.primitives)
        return dataclasses.replace(program, primitives=tuple(steps))

    return bug


def limiting_shifts(least, most):
    def rewrite(x):
        if not (isinstance(x, Call) and x.function == "rescale"):
            return x
        return Call("rescale", x.dtype, *x.args[:2], lowering.clamp(x.args[2], least, most))

    return rewriting(rewrite)


negates_zero_points_in_8_bits = changing_products(lambda x: x.replace(input_zero_point=max(x.input_zero_point, -127)))
strides_in_2_bits = changing_products(
    lambda x: x.replace(windows=tuple(dataclasses.replace(each, stride=min(each.stride, 3)) for each in x.windows))
)


class CountsRowsIn16Bits:
    def run(self, inputs, outputs):
        super().run(inputs, outputs)
        outputs[0].reshape(-1, outputs[0].shape[-1])[65_536:] = 0


class SkipsAHalfFullTile:
    def run(self, inputs, outputs):
        super().run(inputs, outputs)
        if outputs[0].shape[-1] > 16:
            outputs[0][..., outputs[0].shape[-1] // 16 * 16 :] = 0


class UploadsOnce:
    def launch(self):
        self.resident_inputs = frozenset(range(len(self.input_buffers)))
        super().launch()


class NeverClearsAFailure:
    failure = None

    def launch(self):
        try:
            super().launch()
        except ExecutionError as error:
            self.failure = error
        if self.failure:
            raise self.failure


class WorksInItsInput:
    def run(self, inputs, outputs):
        super().run(inputs, outputs)
        inputs[0].flat[0] ^= 1


class DownloadsWholeWords:
    def run(self, inputs, outputs):
        super().run(inputs, outputs)
        flat = outputs[0].reshape(-1)
        np.lib.stride_tricks.as_strided(flat, (-(-flat.size // 16) * 16,))[flat.size :] = 0


class OnlyPretendsToShare:
    def share_input(self, position, source):
        return True


class RestoresNoWeights:
    def save(self):
        return [Blob.of(b"all but the weights")]

    def restored(self):
        other = object.__new__(type(self))
        blank = {storage: 0 * data for storage, data in self.memory.items() if storage.data is not None}
        vars(other).update(vars(self), memory={**self.memory, **blank})
        return other


class ReadsAlignedWords:
    def run(self, inputs, outputs):
        super().run([np.roll(x, x.ctypes.data % 4) for x in inputs], outputs)


class OverflowsItsRing:
    commands = 0

    def launch(self):
        self.commands += 1
        if self.commands < 256:
            super().launch()


class ResetsTheDeviceWhenClosed:
    resets = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.resets_before = self.resets

    def launch(self):
        if self.resets == self.resets_before:
            super().launch()

    def close(self):
        ResetsTheDeviceWhenClosed.resets += 1


class SharesOneStagingBuffer:
    def run(self, inputs, outputs):
        super().run(inputs, outputs)
        SharesOneStagingBuffer.staged = outputs[0].copy()
        time.sleep(0.0001)
        outputs[0][...] = np.resize(self.staged, outputs[0].shape)


BUGS = {
    "memory freed too early": (frees_after_the_first_reader, "graphs", "when the tensors before it are not outputs"),
    "beyond 256 channels": (sums_256_channels_at_most, "Conv2D", r"--case int8/1x\dx\dx264/Conv2D:\d+:8:0$"),
    "an ignored Require": (ignores_require, "Gather", "the run must raise ExecutionError"),
    "beyond 65,535 rows": (CountsRowsIn16Bits, "Add", r"at \[65536, .*655\d\dx"),
    "a narrow accumulator": (sums_in_16_bits, "FullyConnected", r"FullyConnected 'n0' is wrong"),
    "less exact than stated": (is_two_steps_off, "DepthwiseConv2D", r"differ; at \[0, 0, 0, \d\] it is"),
    "a narrow index": (cuts_indices_to_32_bits, "Gather", "with 4294967296 in x1"),
    "the edge of a tile": (SkipsAHalfFullTile, "MaxPool", r"at \[0, 0, 0, 16\].*x24/"),
    "a stale input": (UploadsOnce, "Clamp", "wrong in the second run"),
    "a sticky failure": (NeverClearsAFailure, "Gather", r"out of range.*\(Buggy, running Gather 'n0'\)"),
    "a written input": (WorksInItsInput, "Add", "wrote into its input x0"),
    "an overrun": (DownloadsWholeWords, "Pad", "wrote outside n0"),
    "a lost tensor": (OnlyPretendsToShare, "graphs", ":host"),
    "a bad restore": (RestoresNoWeights, "Conv2D", "after `save` and `restore`"),
    "a zero point of -128": (negates_zero_points_in_8_bits, "DepthwiseConv2D", r"Conv2D:1\d{3}:"),
    "a dead channel": (limiting_shifts(-15, 31), "DepthwiseConv2D", r"Conv2D:3\d{3}:"),
    "no shift to the left": (limiting_shifts(-31, 0), "DepthwiseConv2D", r"Conv2D:4\d{3}:"),
    "an accumulator of 24 bits": (sums_in_24_bits, "FullyConnected", r"FullyConnected:5\d{3}:"),
    "a wide stride": (strides_in_2_bits, "DepthwiseConv2D", r"Conv2D:6\d{3}:"),
    "an unaligned array": (ReadsAlignedWords, "Clamp", "aligned only to their elements"),
}
BUGS_IN_COMPANY = {
    "a full ring": (OverflowsItsRing, r"in run 2\d\d of many"),
    "a reset": (ResetsTheDeviceWhenClosed, "after another workload was closed"),
    "a race": (SharesOneStagingBuffer, "beside another thread"),
}


@pytest.mark.parametrize(("bug", "subject", "report"), BUGS.values(), ids=BUGS)
def test_a_bug_is_found_and_shrunk(plant, bug, subject, report):
    plant(bug)
    with pytest.raises(AssertionError, match=re.compile(report, re.DOTALL)) as failure:
        run_plan(Plan(subject, "int8"), "Buggy", {})
    assert len(Sketch.parse(str(failure.value).split()[-1]).layers) <= (5 if subject == "graphs" else 1)


@pytest.mark.parametrize(("bug", "report"), BUGS_IN_COMPANY.values(), ids=BUGS_IN_COMPANY)
def test_a_bug_that_needs_many_runs_or_a_second_workload(plant, bug, report):
    """To save time, only the first graph that has company is run, and it is not shrunk."""
    plant(bug)
    sketches = Plan("graphs", "int8").sketches(create_backend("Buggy", Options()))
    case = next(each for each in sketches if Twist.of(each.layers[0].seed) is Twist.COMPANY)
    with pytest.raises(AssertionError, match=report):
        run_plan(Plan(str(case)), "Buggy", {})


def test_verify_finds_a_lost_tensor_under_a_stated_accuracy(plant):
    plant(OnlyPretendsToShare)
    (result,) = tools.verify(DIGITS, "Buggy", runs=1, edge_memory_kib=8).backends
    assert not result.ok
    assert result.first_divergence.node.backend == "Buggy"


@pytest.mark.usefixtures("examples")
@pytest.mark.parametrize("subject", ["graphs", "networks", "Conv2D", "Gather"])
def test_the_example_itself_passes(subject):
    assert len(run_plan(Plan(subject, "int8"), "EdgeNpu", {})) >= 10


def test_the_printed_command_runs_the_case_again_with_its_options(plant, pytester):
    plant(sums_256_channels_at_most)
    command = "-p delegate.testing.plugin --pyargs delegate.testing.conformance --backend Buggy --tb=short"
    result = pytester.runpytest(*command.split(), "--option", "edge-memory-kib=64", "-k", "Buggy-Conv2D-int8")
    (again,) = {line for line in result.outlines if line.startswith("pytest ") and "--case" in line}
    assert "--option edge-memory-kib=64" in again
    pytester.runpytest(*shlex.split(again)[1:]).assert_outcomes(failed=1)
    mended = pytester.runpytest(*shlex.split(again.replace("Buggy", "EdgeNpu"))[1:])
    mended.assert_outcomes(passed=1)
    mended.stdout.re_match_lines([r" +int8$", r"Conv2D +1$"])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--option", "edge-memory-kib"], "--option takes KEY=VALUE"),
        (["--option", "edge-memory-kib=much"], "takes a whole number"),
        (["--case", "int8/1x1x1x8"], "is not a case"),
        (["--case", "int8/1x1x1x8/Sing:1:1:0"], "is not a case"),
        (["--effort", "-1"], "0 or more"),
    ],
)
@pytest.mark.usefixtures("examples")
def test_a_wrong_flag_is_explained(pytester, arguments, problem):
    result = pytester.runpytest("-p", "delegate.testing.plugin", "--backend", "EdgeNpu", *arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert problem in result.stderr.str()
