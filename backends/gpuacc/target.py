"""What kernel generation needs to know about a device."""

from __future__ import annotations

from dataclasses import dataclass

PARAMETER_LIMIT = 1024  # bytes of kernel arguments, which every full-profile device accepts
UNLIMITED = 1 << 60
NEEDS_OPENCL_C_3 = "// needs OpenCL C 3.0"
"""A program with this comment is compiled as that version. All others are compiled as 1.2, which every driver has."""


@dataclass(frozen=True)
class Target:
    """A device's capabilities and limits."""

    is_cpu: bool
    """A CPU wants few work-items with wide vectors; a GPU wants many with narrow ones."""

    compute_units: int
    lanes: int
    """The widest vector worth using."""

    group_limit: int
    """The most work-items in a group; a power of two."""

    local_bytes: int
    """Local memory that a group may use."""

    has_fast_local_memory: bool
    """False where local memory is only more global memory, as on CPUs and on Mali."""

    has_doubles: bool
    has_fused_multiply_add: bool
    divides_exactly: bool
    """Whether float32 division and square root can be correctly rounded, subnormal numbers included."""

    heavy_work: int
    """A primitive with at least this many operations is "heavy": its extents are compiled into its own kernel."""

    step_limit: int
    """The most steps of a sum, a scan or a search that a work-item may take."""

    launch_limit: int
    """The most operations that the device may be given at once."""

    has_command_buffers: bool
    runs_chains: bool
    dot_product: str
    """Its instruction for sums of 8-bit products: one that kernels/dots.py names, or else empty."""

    @property
    def busy_items(self) -> int:
        """About how many work-items it takes to keep the device busy."""
        return self.compute_units * (4 if self.is_cpu else 512)

    @property
    def launch_cycles(self) -> int:
        """The rough cost of a launch: 10 µs to wake a CPU's threads, or the 8 µs that were measured on an H100."""
        return 30_000 if self.is_cpu else 14_000


def floor_power_of_two(number: int) -> int:
    """The largest power of two that is not above `number`, and at least 1."""
    return 1 << max(number, 1).bit_length() - 1


def ceil_power_of_two(number: int) -> int:
    """The smallest power of two that is not below `number`."""
    return 1 << max(number - 1, 0).bit_length()


def ceil_divide(dividend: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-dividend // divisor)


def powers_of_two(limit: int) -> list[int]:
    """The powers of two from 1 up to and including `limit`."""
    return [1 << exponent for exponent in range(limit.bit_length())]
