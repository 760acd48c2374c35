"""Keeps compiled code for every front end: in memory by input shapes, and on disk under a key.

A front end names its model, and gives a function that builds and compiles the graph for some inputs. `Variants.select`
calls that only if neither memory nor the cache has the answer. So nothing here imports a graph.
"""

from .archive import Archive
from .inputs import Inputs, as_input_value
from .store import OPTIONS_OUTSIDE_THE_KEY, Store
from .variant import HandedBack, Ports, Variant, to_json
from .variants import Variants

__all__ = [
    "OPTIONS_OUTSIDE_THE_KEY",
    "Archive",
    "HandedBack",
    "Inputs",
    "Ports",
    "Store",
    "Variant",
    "Variants",
    "as_input_value",
    "to_json",
]
