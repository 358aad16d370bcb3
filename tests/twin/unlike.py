"""How a backup's output differs from the first choice's, so that it shows wherever it is used.

A backup STT writes "ASK3" for "ask3". A backup model says "redx3" for "red3". A backup voice makes
a sound of its own for each word, which the caller hears as "red3zz".
"""

import re
from dataclasses import replace

from .plans import words

INVENTED = "yes"  # what an inventive STT hears in a noise
UNINVITED = "Uninvited remark."  # what an inventive model says where the first has nothing to say

_ACCENT = "zz"
_AGENT_WORD = re.compile(r"\b(red|tan|sky|jet)x?(\d+)\b", re.IGNORECASE)


def reworded(text):
    return _AGENT_WORD.sub(r"\1x\2", text)


def in_another_voice(word):
    return word + _ACCENT


def in_any_voice(word):
    return word.removesuffix(_ACCENT)


def as_planned(text):
    """What the first choices would have made of an agent's text, or of one word that was heard."""
    return _AGENT_WORD.sub(r"\1\2", in_any_voice(text))


def undo(call, *, stt, llm, tts):
    """The call as if the first choices had served it, where each predicate of a word says so."""

    def written(match):
        word = match[0]
        if word.isupper() and stt(word.lower()):
            return word.lower()
        return as_planned(word) if llm(as_planned(word).lower()) else word

    def text(old):
        return re.sub(r"\b[a-zA-Z]{3}x?\d+\b", written, old)

    def history(old):
        return [(role, text(kept), was_cut) for role, kept, was_cut in old]

    def sound(old):
        said = in_any_voice(old.word)
        accent = "" if tts(as_planned(said)) else old.word.removeprefix(said)
        return replace(old, word=text(said) + accent)

    return replace(
        call,
        finals=[text(final) for final in call.finals],
        history=history(call.history),
        agents_history=history(call.agents_history),
        heard=[sound(each) for each in call.heard],
    )


def undo_all(call):
    return undo(call, stt=bool, llm=bool, tts=bool)


def planned_words(text):
    return words(as_planned(text))
