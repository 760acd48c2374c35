"""How each TFLite node becomes an op, by family. Importing a family registers it."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
