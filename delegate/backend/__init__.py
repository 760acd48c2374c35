"""The interfaces that a backend implements, and the utilities that it may use."""

from ..tolerance import Tolerance
from .blobs import Blob
from .cache import DiskCache
from .contract import (
    CONTRACT_VERSION,
    Backend,
    Buffer,
    CustomOp,
    DeviceWorkload,
    NativeEntry,
    Support,
    Timing,
    TooLargeError,
    Workload,
)
from .creation import available_backends, create_backend, register_backend
from .memory import ALIGNMENT, Lifetime, MemoryPlan, aligned_bytes, plan_memory
from .options import Options
from .registry import registered_backends

__all__ = [
    "ALIGNMENT",
    "CONTRACT_VERSION",
    "Backend",
    "Blob",
    "Buffer",
    "CustomOp",
    "DeviceWorkload",
    "DiskCache",
    "Lifetime",
    "MemoryPlan",
    "NativeEntry",
    "Options",
    "Support",
    "Timing",
    "Tolerance",
    "TooLargeError",
    "Workload",
    "aligned_bytes",
    "available_backends",
    "create_backend",
    "plan_memory",
    "register_backend",
    "registered_backends",
]
