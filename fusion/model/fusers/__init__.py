"""Fusers. Every module here is imported, so that a new file registers its fuser."""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
