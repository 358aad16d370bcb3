"""What a faulty call must keep to. Each finding is a (kind, detail) pair."""

import math
from collections import Counter

from .caller import asked_to_repeat, lost_words
from .plans import AGENT_WORDS, CALLER_WORDS, JUNK, UNKNOWN_TOOL, words
from .unlike import in_any_voice, undo_all

_MOST_TIMES = 5  # that a word is heard in a call, if a model loops on it
_CUT_WITHIN = 2  # words
_A_SENTENCE = 5
_OWN_ERRORS = ("internal_error", "task_failed", "Error in", "Exception in", "Task ", "Future ")


def broken_promises(plan, call):
    said_twice = _said_twice(plan, call)
    call = undo_all(call)
    taken_for_noise = _taken_for_noise(plan, call)
    signs = {
        "words twice": repeated(words(" ".join(call.finals)))
        or repeated(kept(call.history, "user")),
        "words lost": [word for word in lost_words(plan, call) if word not in taken_for_noise],
        "junk spoken": [f"{sound.start:.2f}" for sound in call.heard if sound.word == JUNK],
        "loop spoken": repeated(heard(call), _MOST_TIMES),
        "said twice": said_twice,
        "unanswered": _unanswered(plan, call),
        "tool run twice": repeated(call.tool_runs),
        "stray history": strays(call.history),
        "history unlike what was heard": misremembered(plan, call),
        "history trimmed": call.trimmed_for,
        "gave up early": _gave_up_in_a_blip(plan, call),
        **ended(call),
        **own_faults(call),
    }
    return [(kind, str(seen)) for kind, seen in signs.items() if seen]


def ended(call):
    return {
        "closed early": call.closes[:1] if call.closes[:1] != ["the caller hung up"] else [],
        "handoff": call.handoffs,
    }


def own_faults(call):
    return {
        "own error": [error for error in call.logged_errors if error.startswith(_OWN_ERRORS)],
        "left open": call.left_open,
    }


def _said_twice(plan, call):
    """A voice that fails has its sentence said again, and the first copies of a loop are heard."""
    if any(trouble.modality == "tts" or trouble.kind == "loop" for trouble in plan.troubles):
        return []
    if any(turn.voices_die_at for turn in plan.turns):
        return []
    return repeated(in_any_voice(word) for word in heard(call))


def _unanswered(plan, call):
    accounted_for = {*heard(call), *call.spoiled}
    # A call to an unknown tool is doubtful too, so an empty answer that came before it stands.
    may_be_empty = any(
        t.modality == "llm" and t.kind in ("empty", "ellipsis") for t in plan.troubles
    )
    turns = [turn for turn in plan.turns if not (may_be_empty and turn.tool == UNKNOWN_TOOL)]
    if plan.turn_detection == "manual" and _may_go_blank(plan):
        # An empty final ends a push-to-talk turn at once, so it can only be asked for again.
        excused = asked_to_repeat(plan, call)
        turns = [turn for turn in turns if turn not in excused]
    turns = [turn for turn in turns if not _was_met_with_silence(plan, call, turn)]
    if taken_for_noise := _taken_for_noise(plan, call):
        turns = [turn for turn in turns if words(" ".join(turn.phrases)) != taken_for_noise]
    whole = [plan.greeting, *(turn.reply for turn in turns if turn.is_heard_out)]
    return [word for reply in whole for word in words(reply) if word not in accounted_for]


def _was_met_with_silence(plan, call, turn):
    """Two streams cut before their first word, then a control question passed: a chosen silence."""
    is_planned = any(
        (t.modality, t.kind) == ("llm", "cut") and not t.after and len(t.requests or ()) == 2
        for t in plan.troubles
    )
    asked = [words(text) for text, _ in call.requests["llm"]]
    said = words(" ".join(turn.phrases))
    signs = [said, said, words("a control question")]
    return is_planned and any(asked[at : at + 3] == signs for at in range(len(asked)))


def _taken_for_noise(plan, call):
    """The words of one turn, if a stream and its second try are silent and its control is not."""
    is_planned = any(
        t.modality == "stt"
        and t.kind in ("hang", "stall", "slow")
        and len(t.requests or ()) == 2
        and t.requests[1] - t.requests[0] <= 2
        and not any(blame.provider == f"twin/stt{t.position}" for blame in call.blamed)
        for t in plan.troubles
    )
    lost = set(lost_words(plan, call)) if is_planned else set()
    spoken = (words(" ".join(turn.phrases)) for turn in plan.turns)
    return next((said for said in spoken if said and lost.issuperset(said)), [])


def _may_go_blank(plan):
    return any((trouble.modality, trouble.kind) == ("stt", "empty") for trouble in plan.troubles)


def _gave_up_in_a_blip(plan, call):
    """LiveKit's own retries would have outlasted it, with no apology and no turn lost."""
    if not any(trouble.lasts for trouble in plan.troubles):
        return []
    return call.lost + call.session_errors + [name for name, _ in call.notices if name != "hold"]


def misremembered(plan, call):
    """The words that are in the history or were heard, but not both."""
    in_history = set(kept(call.history, "assistant"))
    unlike = in_history.symmetric_difference(heard(call)).difference(call.spoiled)
    wrong = [word for word in words(plan.greeting) if word in unlike]
    for turn in plan.turns:
        off = [word for word in turn.answer if word in unlike]
        if len(off) > _leeway(plan, turn):
            wrong += off
    return wrong


def _leeway(plan, turn):
    """LiveKit places a cut by a usual voice's pace, and only if the transcript is paced at all."""
    if turn.is_heard_out:
        return 0
    if turn.voices_die_at:
        return _CUT_WITHIN
    if plan.transcript == "unpaced":
        return math.inf
    if any(voice.manner == "slow" for voice in plan.tts):  # at half that pace, or less
        return max(_A_SENTENCE, (turn.cut_after or 0) + _CUT_WITHIN)
    return _CUT_WITHIN if all(voice.manner == "plain" for voice in plan.tts) else _A_SENTENCE


def strays(history):
    """Notices, errors, inventions and what the supervisor tells a model."""
    found = [word for word in kept(history, "user") if word not in CALLER_WORDS]
    return found + [word for word in kept(history, "assistant") if word not in AGENT_WORDS]


def heard(call):
    return [sound.word for sound in call.heard]


def kept(history, role):
    return words(" ".join(text for kind, text, _ in history if kind == role))


def repeated(items, most=1):
    return [item for item, count in Counter(items).items() if count > most]
