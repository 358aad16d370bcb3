"""Basic tests of whether a voice's output is audible sound.

Output can arrive on time, raise no error and still be useless. It may be too quiet to hear, or it
may be an error page or a compressed file that the plugin passed on as raw PCM. It may also be a
*drone*: a tone, hiss or silence whose level stays put, as that of speech never does.
"""

import codecs
import math
import re

FAINT_LEVEL = 32768 * 10 ** (-55 / 20)
"""The RMS level of 16-bit samples at -55 dBFS. Audio that is no louder counts as silence.

Speech lies near -20 dBFS, and a quiet voice near -35.
"""

# The first bytes of a tagged MP3, an Ogg and a FLAC file.
_COMPRESSED_FILE_SIGNATURE = re.compile(rb"ID3[\x02-\x04]\x00|OggS\x00|fLaC")
_BYTES_TO_INSPECT = 256
# A few samples may be printable by chance.
_MIN_TEXT_CHARS = 12
# A level that barely moves can spell letters, but the high byte of its samples stays put.
_MIN_DISTINCT_HIGH_BYTES = 4
# The loudest moment of a drone is within this factor of its quietest. In speech it is ten or more.
_MAX_DRONE_RANGE = 1.5


def is_not_audio(opening: bytes) -> bool:
    """Whether the first bytes of supposed 16-bit PCM are really text or a compressed file."""
    if _COMPRESSED_FILE_SIGNATURE.match(opening):
        return True

    head = opening[:_BYTES_TO_INSPECT]
    try:
        # The decoder is incremental because the bytes may end part-way through a character.
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False

    high_bytes = set(head[1::2])
    if len(text) < _MIN_TEXT_CHARS or len(high_bytes) < _MIN_DISTINCT_HIGH_BYTES:
        return False
    return "".join(text.split()).isprintable()


class DroneTimer:
    """Measures for how long a sound's level has stayed put."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lowest = math.inf
        self._highest = 0.0

    @property
    def is_silence(self) -> bool:
        """Whether the sound that is being timed is too faint to hear."""
        return self._highest <= FAINT_LEVEL

    def add(self, level: float, seconds: float) -> None:
        """Record the RMS level of the next stretch, which must be shorter than a syllable."""
        level = max(level, FAINT_LEVEL)  # all silence is alike
        self._lowest = min(self._lowest, level)
        self._highest = max(self._highest, level)
        if self._highest > _MAX_DRONE_RANGE * self._lowest:
            self._lowest = level
            self._highest = level
            self.seconds = 0.0
        self.seconds += seconds
