"""Maps each second of a reply's audio to a position in its text.

`SpeechProgress` marks the timeline as words and sentences finish. If the caller interrupts, the
timeline says how much of the text had been spoken by then.
"""

from bisect import bisect_right

from voice_supervisor_policies.text import is_unspaced

# The search for the start of a word goes no further back than this.
_MAX_WORD_CHARS = 40
_ROUNDING_SECONDS = 1e-3


class TextTimeline:
    """A list of marks, each of which says that the audio reached a position at some second.

    The seconds never go back. The positions do, where a second voice says something again.
    """

    def __init__(self) -> None:
        self._seconds = [0.0]
        self._positions = [0]

    def mark(self, seconds: float, position: int) -> None:
        self._seconds.append(max(seconds, self._seconds[-1]))
        self._positions.append(position)

    def forget_after(self, position: int) -> None:
        """Remove the latest marks beyond `position`, whose words turned out to have no sound."""
        while self._positions[-1] > position:
            self._seconds.pop()
            self._positions.pop()

    def position_at(self, text: str, seconds: float) -> int:
        """Return the end of the furthest whole word that has been spoken by `seconds`."""
        passed_count = bisect_right(self._seconds, seconds + _ROUNDING_SECONDS)
        furthest = max(self._positions[:passed_count])
        if passed_count == len(self._seconds):
            return furthest

        # Between two marks the pace is taken to be even.
        last_seconds, next_seconds = self._seconds[passed_count - 1 : passed_count + 1]
        last_position, next_position = self._positions[passed_count - 1 : passed_count + 1]
        share = max(0.0, seconds - last_seconds) / (next_seconds - last_seconds)
        estimate = last_position + int(share * (next_position - last_position))
        return max(furthest, start_of_word(text, estimate))


def start_of_word(text: str, index: int) -> int:
    """Return the start of the word at `index`. In unspaced writing, each character is a word."""
    earliest = max(0, index - _MAX_WORD_CHARS)
    while earliest < index < len(text):
        if text[index - 1].isspace() or is_unspaced(text[index]):
            break
        index -= 1
    return index
