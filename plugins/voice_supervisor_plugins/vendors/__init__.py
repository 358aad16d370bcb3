"""One profile a vendor. Every file here is imported, and so registered."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:  # a package is a plugin of our own, with an entry point
        importlib.import_module(f"{__name__}.{_module.name}")
