"""Reads the text files that people write. A `ValueError` gives the cause and the fix."""

import re
import tomllib
from pathlib import Path
from typing import Any

UNICODE = ("utf-8", "utf-16le", "utf-16be")
DEEPEST = 16

_TOO_DEEP = f"nested more than {DEEPEST} levels deep; shorten its dotted keys or brackets"
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{DEEPEST}}}", re.M)


def read_text(file: Path, *, largest_kb: int, encodings: tuple[str, ...] = UNICODE) -> str:
    """The text, with `\\n` for every line ending. UTF-16 needs its byte-order mark."""
    with file.open("rb") as stream:
        data = stream.read((largest_kb << 10) + 1)
    if len(data) > largest_kb << 10:
        raise ValueError(f"too large, at over {largest_kb} KB; check that it is the right file")

    from bs4.dammit import UnicodeDammit  # slow to import, and most processes read no file

    # A byte-order mark decides, or else the first of these that fits. Latin-1 fits anything, so
    # the library never goes on to guess.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in encodings or "\0" in text:
        raise ValueError("the text cannot be read; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def parse_toml(text: str) -> dict[str, Any]:
    # tomllib needs memory by the square of a dotted key's length, so that is checked first.
    if _DEEP_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        table = tomllib.loads(text)
        if _depth(table) <= DEEPEST:
            return table
    except RecursionError:
        pass
    raise ValueError(_TOO_DEEP)


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
