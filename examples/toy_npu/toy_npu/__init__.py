"""A backend for an imaginary accelerator. It knows no op, only the primitives, and so runs whole models."""

from .backend import ToyNpu
from .edge import EdgeNpu

__all__ = ["EdgeNpu", "ToyNpu"]
