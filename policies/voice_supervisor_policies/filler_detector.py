"""Tells an LLM's real progress from filler.

*Filler* is white space, or a few marks that come over and over, such as "-----". A model that is
stuck may stream it until its token limit. If each such chunk counted as output, the reply would
never be seen to stall. Words are progress, and so are the punctuation that closes them and marks
that keep changing, as those of Morse code do.
"""

from .text import ends_sentence, is_pronounceable

# More wordless characters than this in a row are taken to have no end.
_ENDLESS_CHARACTERS = 200
# Marks may be a word's own punctuation until this many characters have followed the word.
_MAX_ATTACHED_CHARACTERS = 8
# Marks are filler if the last 16 of them repeat a pattern of up to 4.
_MARKS_COMPARED = 16
_LONGEST_PATTERN = 4


class FillerDetector:
    """Watches one reply for filler. It holds nothing back itself.

    Give `record_raw_text` each chunk as the model wrote it, and give `record_output` whatever the
    other checks have let through.
    """

    def __init__(self, said: str) -> None:
        """`said` is the part of the reply that an earlier attempt has already passed on."""
        self._follows_sentence = ends_sentence(said)
        self._raw_wordless_length = 0
        """Characters that the model has written since its last chunk with a word."""

        self._last_progress = said
        """The latest text that was progress, with the punctuation that has closed it."""
        self._length_since_progress = 0
        self._has_space_since_progress = False
        self._recent_marks = ""

    @property
    def is_padding(self) -> bool:
        """Whether the model was asked to go on from a whole sentence, and writes endless filler."""
        return self._follows_sentence and self._raw_wordless_length > _ENDLESS_CHARACTERS

    @property
    def has_trailed_off(self) -> bool:
        """Whether a long run of filler has followed an unfinished sentence.

        Such a reply counts as cut, since the model may have written filler up to its token limit.
        """
        return (
            self._length_since_progress > _ENDLESS_CHARACTERS
            and bool(self._last_progress)
            and not ends_sentence(self._last_progress)
        )

    def record_raw_text(self, text: str) -> None:
        """Record the model's own text, before other checks hold any of it back."""
        if is_pronounceable(text):
            self._raw_wordless_length = 0
        else:
            self._raw_wordless_length += len(text)

    def record_output(self, text: str) -> bool:
        """Record text that has passed the other checks, and return whether it is progress."""
        if is_pronounceable(text):
            self._recent_marks = ""
        else:
            is_punctuation = self._attach_punctuation(text)
            if is_punctuation and is_pronounceable(self._last_progress):
                self._recent_marks = ""
                return True
            is_varied = self._record_marks(text)
            if not is_varied:
                return is_punctuation

        self._last_progress = text
        self._length_since_progress = 0
        self._has_space_since_progress = False
        return True

    def _record_marks(self, text: str) -> bool:
        """Add wordless text to the recent marks. Return whether they follow no short pattern."""
        marks = "".join(text.split())
        recent = (self._recent_marks + marks)[-_MARKS_COMPARED:]
        self._recent_marks = recent
        periods = range(1, _LONGEST_PATTERN + 1)
        return bool(marks) and all(recent[period:] != recent[:-period] for period in periods)

    def _attach_punctuation(self, text: str) -> bool:
        """Return whether wordless text punctuates the last progress, and if so append it there."""
        marks = text.strip()
        is_near = self._length_since_progress < _MAX_ATTACHED_CHARACTERS
        is_attached = is_near and not (self._has_space_since_progress or text[:1].isspace())
        self._length_since_progress += len(text)
        if marks != text:
            self._has_space_since_progress = True
        if not (marks and self._last_progress):
            return False

        self._last_progress = self._last_progress[-_ENDLESS_CHARACTERS:]
        closes_sentence = ends_sentence(self._last_progress + marks)
        if ends_sentence(self._last_progress):
            is_punctuation = is_attached and closes_sentence  # such as a closing quote
        else:
            # The mark that ends a sentence counts even after a space, since the voice waits for it.
            is_punctuation = is_attached or closes_sentence

        if is_punctuation:
            self._last_progress += marks
        return is_punctuation
