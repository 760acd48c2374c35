"""Scores the held-out digits in a pool of processes.

A Delegate pickles as its options, so each worker builds its own, and all share compiled code through the cache.
Dask and Ray ship it the same way.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import delegate

HERE = Path(__file__).parent
WORKERS, BATCHES = 2, 8

interpreter: Interpreter  # each worker has its own


def start_worker(ours: delegate.Delegate) -> None:
    """Build this worker's interpreter."""
    global interpreter
    interpreter = Interpreter(str(HERE / "digits_int8.tflite"), experimental_delegates=[ours])
    interpreter.allocate_tensors()


def score(images: np.ndarray) -> list[int]:
    """Classify a batch of images in a worker."""
    (input_,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero_point = input_["quantization"]
    digits = []
    for image in images:
        interpreter.set_tensor(input_["index"], np.rint(image[None] / scale + zero_point).astype(np.int8))
        interpreter.invoke()
        digits.append(int(interpreter.get_tensor(output["index"]).argmax()))
    return digits


def main() -> None:
    held_out = np.load(HERE / "digits_held_out.npz")
    ours = delegate.Delegate(backends=["CpuAcc"], number_of_threads=1)
    spawn = multiprocessing.get_context("spawn")  # GpuAcc needs it; CpuAcc also works after a fork
    with ProcessPoolExecutor(WORKERS, spawn, initializer=start_worker, initargs=(ours,)) as pool:
        digits = np.concatenate(list(pool.map(score, np.array_split(held_out["images"], BATCHES))))
    print(f"{(digits == held_out['labels']).sum()} of {len(digits)} correct")


if __name__ == "__main__":
    main()
