"""What a backend implements, and what it may use."""

from .blobs import Blob
from .cache import DiskCache
from .contract import CONTRACT_VERSION, Backend, Buffer, DeviceWorkload, NativeEntry, Support, Timing, Workload
from .memory import ALIGNMENT, Lifetime, MemoryPlan, aligned_bytes, plan_memory
from .options import Options
from .registry import available_backends, create_backend, register_backend, registered_backends

__all__ = [
    "ALIGNMENT",
    "CONTRACT_VERSION",
    "Backend",
    "Blob",
    "Buffer",
    "DeviceWorkload",
    "DiskCache",
    "Lifetime",
    "MemoryPlan",
    "NativeEntry",
    "Options",
    "Support",
    "Timing",
    "Workload",
    "aligned_bytes",
    "available_backends",
    "create_backend",
    "plan_memory",
    "register_backend",
    "registered_backends",
]
