"""Converts language tags, such as `es` or `es-MX`, between the forms that vendors use."""

from collections.abc import Mapping

_NO_FIXED_LANGUAGE = ("", "multi", "auto")


def single_language(option: object) -> str | None:
    """Return the language in a plugin's option, or None if it names several or asks to detect."""
    if isinstance(option, list) and len(option) == 1:
        option = option[0]
    if isinstance(option, str) and option not in _NO_FIXED_LANGUAGE:
        return option
    return None


def without_region(language: str) -> str:
    """Return `es` for `es-MX`."""
    return language.partition("-")[0]


def with_region(language: str, default_regions: Mapping[str, str]) -> str:
    """Add a region to a tag that has none, for a vendor that insists on one.

    A language that is not in `default_regions` gets its own code in capitals, as in `fr-FR`.
    """
    if "-" in language:
        return language
    region = default_regions.get(language, language.upper())
    return f"{language}-{region}"
