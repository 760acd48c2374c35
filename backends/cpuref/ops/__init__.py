"""What each op computes, by family. Importing a family registers it."""

import importlib
import pkgutil

from ..table import REFERENCES

__all__ = ["REFERENCES"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
