"""Whether what a voice sends is sound at all."""

import codecs
import re

FAINT_LEVEL = 32768 * 10 ** (-55 / 20)
"""The RMS of 16-bit samples at -55 dBFS. Speech lies near -20, and a quiet voice near -35."""

_COMPRESSED = re.compile(rb"ID3[\x02-\x04]\x00|OggS\x00|fLaC")
_LOOKED_AT = 256
_LEAST_TEXT = 12
_LEAST_VARIETY = 4


def is_not_audio(opening: bytes) -> bool:
    """Whether bytes that were taken for PCM begin a text, or a compressed file."""
    if _COMPRESSED.match(opening):
        return True
    try:  # they may end part-way through a character
        text = codecs.getincrementaldecoder("utf-8")().decode(opening[:_LOOKED_AT])
    except UnicodeDecodeError:
        return False
    # A level that barely moves can spell letters, but the high byte of its samples stays put.
    is_varied = len(set(opening[1:_LOOKED_AT:2])) >= _LEAST_VARIETY
    return len(text) >= _LEAST_TEXT and is_varied and "".join(text.split()).isprintable()
