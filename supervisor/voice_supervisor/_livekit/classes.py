"""Tells plugins apart by their classes, without importing packages that may not be installed."""

import re


def is_a(value: object, *paths: str) -> bool:
    """Whether its class is, or derives from, one at or under any of these dotted paths.

    A path names a package, a module or a class, as `livekit.plugins.openai.llm.LLM` does.
    """
    return any(is_under(cls, path) for cls in type(value).__mro__ for path in paths)


def is_under(cls: type, path: str) -> bool:
    return f"{cls.__module__}.{cls.__qualname__}.".startswith(f"{path}.")


def package_of(kind: type) -> str | None:
    """The LiveKit plugin that a class comes from, or derives from."""
    matches = (re.match(r"livekit\.plugins\.(\w+)", cls.__module__) for cls in kind.__mro__)
    return next((match[1] for match in matches if match), None)
