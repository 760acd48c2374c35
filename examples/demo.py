"""Classifies handwritten digits on each backend, in a stock TFLite interpreter, and times them beside XNNPACK."""

import collections
import functools
import timeit
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import delegate

HERE = Path(__file__).parent
SHOWN = 12


def open_model(**arguments: object) -> Interpreter:
    """An interpreter for the digits model, ready to run."""
    interpreter = Interpreter(str(HERE / "digits_int8.tflite"), num_threads=1, **arguments)
    interpreter.allocate_tensors()
    return interpreter


def classify(interpreter: Interpreter, image: np.ndarray) -> np.ndarray:
    """Quantise one image, and return its ten scores."""
    (input_,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero_point = input_["quantization"]
    interpreter.set_tensor(input_["index"], np.rint(image[None] / scale + zero_point).astype(np.int8))
    interpreter.invoke()
    return interpreter.get_tensor(output["index"])[0]


def scores(interpreter: Interpreter, images: np.ndarray) -> np.ndarray:
    return np.array(list(map(functools.partial(classify, interpreter), images)))


def main() -> None:
    with np.load(HERE / "digits_held_out.npz") as data:
        images, labels = data["images"], data["labels"]
    reference = scores(open_model(experimental_op_resolver_type=OpResolverType.BUILTIN_REF), images)

    def show(name: str, interpreter: Interpreter, placement: str) -> None:
        found = scores(interpreter, images)
        answers, exact = found.argmax(axis=1), (found == reference).all(axis=1)
        seconds = min(timeit.repeat(interpreter.invoke, number=20, repeat=10)) / 20
        print(
            f"{name:8} {' '.join(map(str, answers[:SHOWN]))}  {(answers == labels).sum():5}  {exact.sum():9}"
            f"  {seconds * 1e6:7.1f} µs  {placement}"
        )

    print(f"{len(images)} held-out digits; bit-exact counts those whose scores equal TFLite's reference kernels'.\n")
    print(f"{'truth':8} {' '.join(map(str, labels[:SHOWN]))}  right  bit-exact  {'time':>10}  placement")
    show("XNNPACK", open_model(), "TFLite's default")
    for name in ("CpuAcc", "GpuAcc", "CpuRef"):
        try:
            ours = delegate.Delegate(backends=[name])
        except delegate.BackendUnavailableError as reason:
            print(reason)
            continue
        interpreter = open_model(experimental_delegates=[ours])
        placed = collections.Counter(node.backend or "TFLite" for node in ours.report())
        show(name, interpreter, ", ".join(f"{count} nodes on {where}" for where, count in placed.items()))


if __name__ == "__main__":
    main()
