"""What the `delegate` command does, as functions that return data.

Each takes a model's path, or a `Job` from `prepare` to choose the inputs. Further keywords are delegate options.
"""

from .batch import Entry, run_batch
from .benchmark import Benchmark, bench
from .compilation import CachedNetwork, compile
from .explanation import Explanation, explain
from .inference import Inference, run
from .installation import Installation, backends
from .job import Job, prepare
from .profiling import Breakdown, profile
from .verification import Verification, verify

__all__ = [
    "Benchmark",
    "Breakdown",
    "CachedNetwork",
    "Entry",
    "Explanation",
    "Inference",
    "Installation",
    "Job",
    "Verification",
    "backends",
    "bench",
    "compile",
    "explain",
    "prepare",
    "profile",
    "run",
    "run_batch",
    "verify",
]
