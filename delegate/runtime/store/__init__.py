"""Keeps compiled code for every front end: in memory by input shapes, and on disk under a key.

A front end identifies its model, and supplies a function that builds and compiles the graph for given inputs.
`Variants.select` calls it only if the code is neither in memory nor in the cache. So that a cache hit stays fast,
nothing here imports the graph package.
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
