"""The hash that decides whether compiled code serves a model."""

from delegate import Delegate
from delegate.testing import open_interpreter
from delegate.tflite.host.fingerprint import fingerprint_of


def fingerprint(content):
    """Of the main subgraph."""
    found = {}

    class Hashing(Delegate):
        def _take(self, subgraph):
            found[subgraph.number] = fingerprint_of(subgraph)

    open_interpreter(content, Hashing("CpuRef"))
    return found[0]


def computation_hash(model):
    return fingerprint(model.serialize()).computation
