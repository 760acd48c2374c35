"""Runs damaged models with and without the delegate, each in a process that may crash. Prints what is amiss.

python tests/robustness/fuzz.py BACKEND FIRST_SEED COUNT
"""

import functools
import math
import multiprocessing
import os
import resource
import signal
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from mutations import mutant

import delegate
from delegate.testing import assert_matches, open_interpreter
from delegate.testing.runner import invoke

MEMORY_CAP = 6 << 30
HOST_SECONDS, OUR_SECONDS = 0.5, 20  # of processor time
MOST_ELEMENTS = 1 << 20  # a model with a larger tensor is prepared, but not run


def _saturated(ours, theirs, limits):
    return (ours == limits.min) | (ours == limits.max)


# These ops convert a float to int32 in TFLite, and C++ leaves undefined what a larger value gives. How to know it:
OVERFLOWS = {
    "QUANTIZE": _saturated,
    "FULLY_CONNECTED": _saturated,
    "POW": lambda ours, theirs, limits: _saturated(theirs, ours, limits),
}


class Outcome(NamedTuple):
    kind: str
    detail: object = None


class Sandbox:
    """A forked process under a cap on memory and time. Another takes its place when it dies."""

    def __init__(self, seconds):
        self._seconds, self._process = seconds, None

    def run(self, *arguments):
        if self._process is None:
            self._pipe, other_end = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("fork").Process(
                target=self._serve, args=[other_end], daemon=True
            )
            self._process.start()
            other_end.close()
        try:
            self._pipe.send(arguments)
            return self._pipe.recv()
        except (EOFError, OSError):
            return Outcome("died", self.restart())

    def restart(self):
        """Returns how the process ended."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()
            return "out of time" if process.exitcode == -signal.SIGPROF else f"status {process.exitcode}"
        return None

    def _serve(self, pipe):
        self._pipe.close()
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        while True:
            arguments = pipe.recv()
            signal.setitimer(signal.ITIMER_PROF, self._seconds)
            pipe.send(attempt(*arguments))


def attempt(model, backend=None, resolver="BUILTIN_REF"):
    ours = backend and delegate.Delegate([backend], asymmetric_activations=False)
    try:
        interpreter = open_interpreter(model.content, ours, resolver=resolver)
        is_composite = model.op == "STABLEHLO_COMPOSITE"  # no other op runs the other subgraphs
        if ours and not any(node.backend and (is_composite or not node.subgraph) for node in ours.report()):
            return Outcome("declined")
        interpreter.allocate_tensors()
        if any(math.prod(map(int, tensor["shape"])) > MOST_ELEMENTS for tensor in interpreter.get_tensor_details()):
            return Outcome("prepared")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the casts to a damaged type
            inputs = [
                np.resize(values, detail["shape"]).astype(detail["dtype"])
                for values, detail in zip(model.inputs, interpreter.get_input_details(), strict=True)
            ]
        outputs = invoke(interpreter, inputs)
        return Outcome("answered", outputs) if sum(map(np.size, outputs)) <= MOST_ELEMENTS else Outcome("prepared")
    except (RuntimeError, ValueError, TypeError, MemoryError) as error:
        return Outcome("refused", str(error))


def judge(model, backend, host, subject):
    """What became of a model. A kind that starts with "FAULT" is ours."""
    plain = host.run(model)
    if plain.kind == "died":
        return Outcome("kills TFLite")
    ours = subject.run(model, backend)
    if ours.kind == "died":
        return Outcome("FAULT: died", ours.detail)
    if ours.kind == "refused" and "multidelegate: unexpected" in ours.detail:
        return Outcome("FAULT: not a DelegateError", ours.detail)
    if ours.kind == "refused" and plain.kind == "answered":
        is_ours = "multidelegate: " in ours.detail
        return Outcome("refused where TFLite answers" if is_ours else "FAULT: not our error", ours.detail)
    if ours.kind != "answered":
        return Outcome(ours.kind)
    if plain.kind != "answered" or model.tolerance is None:
        return Outcome("answered where TFLite has no answer")
    if (problem := difference(ours, plain, model)) is None:
        return Outcome("answered as TFLite")
    if model.op in OVERFLOWS and all(map(functools.partial(overflows, model.op), ours.detail, plain.detail)):
        return Outcome("answered where TFLite overflows")
    return Outcome("FAULT: another answer", problem)


def overflows(op, ours, theirs):
    if ours.dtype.kind not in "iu" or ours.shape != theirs.shape:
        return False
    return OVERFLOWS[op](ours[ours != theirs], theirs[ours != theirs], np.iinfo(ours.dtype)).all()


def difference(actual, expected, model):
    try:
        for ours, theirs in zip(actual.detail, expected.detail, strict=True):
            if model.description.startswith("detection_post_process") and ours.shape == theirs.shape:
                theirs = np.where(ours == 0, ours, theirs)  # TFLite does not write the rows past the last detection
            assert_matches(ours, theirs, model.tolerance)
    except AssertionError as error:
        return str(error)
    return None


def main(backend, first, count):
    if backend != "GpuAcc":  # so that each new process finds everything imported; OpenCL cannot be forked
        delegate.Delegate([backend])
    host, subject, tally = Sandbox(HOST_SECONDS), Sandbox(OUR_SECONDS), Counter()
    for seed in range(first, first + count):
        model = mutant(seed)
        outcome = judge(model, backend, host, subject)
        if outcome.kind.startswith("FAULT"):  # TFLite may have damaged the heap for an earlier model
            host.restart(), subject.restart()
            outcome = judge(model, backend, host, subject)
        if outcome.detail:
            print(f"{outcome.kind} | seed {seed} | {model.description} | {' '.join(outcome.detail.split())[:300]}")
            sys.stdout.flush()
        tally[outcome.kind] += 1
    print(dict(tally))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
