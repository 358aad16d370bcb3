"""Removes from a transcript the words that another STT has already passed on.

When an STT stream fails part-way through an utterance and has given no word times, its backup
transcribes audio whose start the session has already been given. Two recognisers rarely agree on
every word, so the two texts are aligned approximately.
"""

from collections.abc import Iterator
from operator import eq
from typing import NamedTuple

from .text import Letter, is_number, letters, past_punctuation, spell

# After the texts differ, each place where they might match again is scored by comparing this many
# words from there.
_LOOK_AHEAD_WORDS = 6
# These limit how many words of each text one difference may cover. Skipped words of the new
# transcript are lost to the session, so fewer of those are allowed.
_MAX_HEARD_WORDS_SKIPPED = 12
_MAX_NEW_WORDS_SKIPPED = 3


class _SpeltWord(NamedTuple):
    """A word's spelling, and the index in its text at which it ends."""

    spelling: str
    end: int


def drop_heard(heard: str, transcript: str) -> tuple[str, str]:
    """Take the words that the two texts share off the start of both.

    Returns what is left of `heard`, for a later transcript to cover, and what is new in
    `transcript`. At most one of them has any text. If fewer than half of the shorter text's words
    match, the texts are taken to be different speech, and the whole transcript is new.
    """
    old = _split_words(heard)
    new = _split_words(transcript)
    pairs = list(_align([word.spelling for word in old], [word.spelling for word in new]))
    if not pairs or 2 * len(pairs) < min(len(old), len(new)):
        return "", transcript

    last_old, last_new = pairs[-1]
    rest = transcript[past_punctuation(transcript, new[last_new].end) :]
    if rest:
        return "", rest
    return heard[old[last_old].end :], ""


def _align(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the indexes of each pair of matching words.

    It goes word by word, because a search for the longest match would slide along a run of repeats.
    """
    old_at = 0
    new_at = 0
    while old_at < len(old) and new_at < len(new):
        if old[old_at] == new[new_at]:
            yield old_at, new_at
            old_at += 1
            new_at += 1
        else:
            old_at, new_at = _realign(old, new, old_at, new_at)


def _realign(old: list[str], new: list[str], old_at: int, new_at: int) -> tuple[int, int]:
    """Return the best indexes to resume from after a difference. A tie drops the fewest words."""
    new_limit = min(len(new), new_at + _MAX_NEW_WORDS_SKIPPED + 1)
    old_limit = len(old)  # the transcript may begin anywhere in what was heard
    if new_at > 0:
        old_limit = min(old_limit, old_at + _MAX_HEARD_WORDS_SKIPPED + 1)

    choices = []
    for new_next in range(new_at, new_limit):
        for old_next in range(old_at, old_limit):
            if old[old_next] != new[new_next]:
                continue
            old_ahead = old[old_next : old_next + _LOOK_AHEAD_WORDS]
            new_ahead = new[new_next : new_next + _LOOK_AHEAD_WORDS]
            agreeing = list(map(eq, old_ahead, new_ahead)).count(True)
            extra_new_words = (new_next - new_at) - (old_next - old_at)
            score = agreeing - max(0, extra_new_words)
            # Digits often match by chance, so a number needs more evidence than a word.
            if score > 0 or (score == 0 and not is_number(new[new_next])):
                choices.append((-score, new_next, abs(extra_new_words), old_next))

    if not choices:  # the recognisers heard one word differently
        return old_at + 1, new_at + 1
    _, new_next, _, old_next = min(choices)
    return old_next, new_next


def _split_words(text: str) -> list[_SpeltWord]:
    words: list[list[Letter]] = []
    for letter in letters(text):
        if letter.starts_word:
            words.append([])
        words[-1].append(letter)
    return [_SpeltWord(spell(word), word[-1].at + 1) for word in words]
