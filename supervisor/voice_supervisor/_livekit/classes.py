"""Identifies a plugin by the dotted names of its classes.

`isinstance` would need the plugin's package to be imported, and that package may not be installed.
The runtime and the vendor profiles use these functions instead.
"""

import re


def is_a(value: object, *paths: str) -> bool:
    """Whether a value's class, or one of its base classes, is at or under any of the given paths.

    Args:
        value: The object to test, usually a plugin or one of its streams.
        *paths: Dotted paths, each of a package, a module or a class. A class's path must use the
            module that defines it, as `livekit.plugins.openai.llm.LLM` does.
    """
    return any(is_under(cls, path) for cls in type(value).__mro__ for path in paths)


def is_under(cls: type, path: str) -> bool:
    """Whether `path` names this class, or a module or package that contains it."""
    return f"{cls.__module__}.{cls.__qualname__}.".startswith(f"{path}.")


def plugin_package_of(kind: type) -> str | None:
    """Return the LiveKit plugin that a class comes or derives from, such as `openai`."""
    for cls in kind.__mro__:
        if match := re.match(r"livekit\.plugins\.(\w+)", cls.__module__):
            return match[1]
    return None
