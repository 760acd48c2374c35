"""What the `delegate` command does, as functions that return data.

Each takes a model's path, or a `Job` from `prepare` to choose the inputs. Further keywords are delegate options.
"""

from .commands.batch import Entry, run_batch
from .commands.benchmark import Benchmark, bench
from .commands.compilation import CachedNetwork, compile
from .commands.compiled_file import CompiledFile, describe
from .commands.explanation import Explanation, explain
from .commands.inference import Inference, run
from .commands.installation import Installation, backends
from .commands.profiling import Breakdown, profile
from .commands.verification import Verification, verify
from .job import Job, prepare

__all__ = [
    "Benchmark",
    "Breakdown",
    "CachedNetwork",
    "CompiledFile",
    "Entry",
    "Explanation",
    "Inference",
    "Installation",
    "Job",
    "Verification",
    "backends",
    "bench",
    "compile",
    "describe",
    "explain",
    "prepare",
    "profile",
    "run",
    "run_batch",
    "verify",
]
