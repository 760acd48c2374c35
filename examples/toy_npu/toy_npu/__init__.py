"""A backend for an imaginary accelerator. It implements only the primitives, which is enough to run whole models."""

from .backend import ToyNpu
from .edge import EdgeNpu

__all__ = ["EdgeNpu", "ToyNpu"]
