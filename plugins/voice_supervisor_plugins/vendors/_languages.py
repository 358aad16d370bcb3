"""The forms in which vendors give and take a language."""


def one_language(found: object) -> str | None:
    """The language in a plugin's option, unless it names several or leaves the choice open."""
    found = found[0] if isinstance(found, list) and len(found) == 1 else found
    return found if isinstance(found, str) and found not in ("", "multi", "auto") else None


def without_region(language: str) -> str:
    return language.partition("-")[0]
