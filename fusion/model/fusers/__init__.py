"""Fusers. Every module here is imported, so that a new file registers its fuser."""

import importlib
import pkgutil

for module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(module.name)
