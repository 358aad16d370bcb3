"""Reads the text files that people write by hand: `.env`, notice texts and drill scenarios.

Such a file may have been saved in any encoding, or may be the wrong file altogether. Each problem
is raised as a `ValueError` whose message gives the cause and the fix.
"""

import re
import tomllib
from pathlib import Path
from typing import Any

UNICODE_ENCODINGS = ("utf-8", "utf-16le", "utf-16be")
"""The encodings that `read_text` accepts by default."""
_MAX_DEPTH = 16  # No real file comes near this.

_TOO_DEEP = f"nested more than {_MAX_DEPTH} levels deep; shorten its dotted keys or brackets"
# One part of a dotted TOML key, bare or quoted, and then a key with too many such parts.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{_MAX_DEPTH}}}", re.M)


def read_text(
    file: Path, *, largest_kb: int, encodings: tuple[str, ...] = UNICODE_ENCODINGS
) -> str:
    """Return a file's text, with every line ending turned into a newline.

    Args:
        file: The file to read.
        largest_kb: The size above which the file is refused.
        encodings: The encodings to accept. UTF-16 is recognised only by its byte-order mark.
    """
    max_bytes = largest_kb * 1024
    with file.open("rb") as stream:
        data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise ValueError(f"too large, at over {largest_kb} KB; check that it is the right file")

    # This is slow to import, and most processes read no file.
    from bs4.dammit import UnicodeDammit

    # A byte-order mark decides, or else the first of these that fits. Latin-1 fits anything, so
    # the library never goes on to guess.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in encodings or "\0" in text:
        raise ValueError("the text cannot be read; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML, refusing nesting so deep that it could exhaust the memory or the stack."""
    # tomllib's memory grows with the square of a dotted key's length, so that is checked first.
    if _DEEP_KEY.search(text):
        raise ValueError(_TOO_DEEP)

    try:
        table = tomllib.loads(text)
        depth = _depth(table)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if depth > _MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    return table


def _depth(value: object) -> int:
    """Return how many levels of tables and arrays a value has."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return 0
    return 1 + max(map(_depth, value), default=0)
