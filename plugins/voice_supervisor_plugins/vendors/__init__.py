"""The built-in vendor profiles, one module for each vendor.

A profile is a subclass of `Vendor`. It tells the supervisor what is particular to one vendor's
LiveKit plugin: what its errors mean, how to turn off its retries, how it takes a language, and so
on. Modules whose names begin with an underscore hold shared code, or part of a long profile.

The supervisor imports this package through the `voice_supervisor.profiles` entry point. Defining a
profile registers it, so importing every module below is all the set-up that is needed. A profile
must therefore not import its plugin, which may not be installed.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    # The subpackages are LiveKit plugins of our own, which are imported only when they are needed.
    if not _module.ispkg:
        importlib.import_module(f"{__name__}.{_module.name}")
