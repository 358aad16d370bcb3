"""How a supervised call differs from its bare twin. Each finding is a (kind, detail) pair."""

import itertools
import math
from collections import Counter

from . import unlike
from .plans import MODALITIES, SUSPECT_REPLIES, UNKNOWN_TOOL, words

_HEDGES_ON_ACCOUNT = 2
_HEDGE_RATIO = 0.1
_SWAP_AFTER = 2.5
_LATER = 0.1  # seconds that the caller would not notice
_NOTICE_FADES = 0.3  # seconds of a hold notice that are already queued when the answer comes
_CUT_WITHIN = 2  # words


def differences(plan, bare, supervised):
    checks = (records, history, _heard, _timing, trouble, _requests)
    supervised = _without_fair_hedges(plan, supervised)
    return [finding for check in checks for finding in check(plan, bare, supervised)]


def late_turns(plan, modality):
    """The numbers of the turns in which, by the plan, the first choice is unusually late.

    Only there may a hedge win. One that is always slow is late just until it has been timed, and
    one that may be acting is never raced.
    """
    if modality == "llm" and plan.llm and plan.llm[0].acts:
        return []
    return _slow_turns(plan, modality)


def _slow_turns(plan, modality):
    if plan.always_slow and plan.always_slow.modality == modality:
        return [0]
    return [n for n, turn in enumerate(plan.turns) if turn.slow and turn.slow.modality == modality]


def _backups_turns(plan, modality):
    """Those that a backup may serve. A voice that won in a brownout is kept for the call."""
    late = late_turns(plan, modality)
    if late and modality == "tts" and not plan.always_slow:
        return range(late[0], len(plan.turns))
    if modality == "stt" and plan.stt[0].manner != "batch" and not plan.always_slow:
        # A stream's results come in order, so the next turn may be waiting behind a late one.
        behind = [n + 1 for n in late if plan.turns[n].slow.seconds > _SWAP_AFTER]
        return [n for n in late + behind if n < len(plan.turns)]
    return late


def _without_fair_hedges(plan, call):
    def may_be_a_backups(modality):
        turns = [plan.turns[number] for number in _backups_turns(plan, modality)]
        return {word for turn in turns for word in turn.said + turn.answer}.__contains__

    return unlike.undo(call, **{modality: may_be_a_backups(modality) for modality in MODALITIES})


def differ(kind, bare, supervised):
    if bare != supervised:
        yield kind, f"{supervised}, but on a bare session {bare}"


def records(plan, bare, supervised):
    finals = [[text for text in call.finals if text] for call in (bare, supervised)]
    if any(turn.noise and turn.noise.where == "before" for turn in plan.turns):
        finals = [" ".join(each) for each in finals]  # parts that waited for a check come as one
    yield from differ("transcripts", *finals)
    yield from differ("tool runs", bare.tool_runs, supervised.tool_runs)
    yield from differ("error events", bare.session_errors, supervised.session_errors)
    yield from differ("logged errors", bare.logged_errors, supervised.logged_errors)
    yield from differ("close", bare.closes, supervised.closes)
    yield from differ("history trimmed", bare.trimmed_for, supervised.trimmed_for)
    if left_open := bare.left_open + supervised.left_open:
        yield "left open", str(left_open)


def _cut_replies(plan):
    return [words(turn.reply) for turn in plan.turns if turn.cut_after]


def history(plan, bare, supervised):
    def outline(call):
        """With just the first word of each reply that was cut, if it is the start of that reply."""
        for role, text, is_interrupted in call.history:
            said = words(text)
            is_cut = is_interrupted and any(r[: len(said)] == said for r in _cut_replies(plan))
            yield (role, said[:1] if is_cut else text, is_interrupted)

    def error(call, reply):
        kept = sum(word in reply for _, text, _ in call.history for word in words(text))
        return abs(kept - sum(sound.word in reply for sound in call.heard))

    pairs = itertools.zip_longest(outline(bare), outline(supervised))
    yield from differ("history", *next(((a, b) for a, b in pairs if a != b), (None, None)))
    for reply in _cut_replies(plan):
        if (off := error(supervised, reply)) > (bare_off := error(bare, reply)) + 1:
            yield "cut history", f"{off} words from what was heard, and {bare_off} when bare"


def _heard(plan, bare, supervised):
    heard = [[sound.word for sound in call.heard] for call in (bare, supervised)]
    for number, turn in enumerate(plan.turns):
        if not turn.cut_after:
            continue
        reply = words(turn.reply)
        counts = [sum(word in reply for word in each) for each in heard]
        is_close = max(counts) - min(counts) <= _CUT_WITHIN and max(counts) < len(reply)
        is_enough = min(counts) >= turn.cut_after
        if is_close or (is_enough and _is_at_another_pace(plan, supervised, number)):
            unsure = reply[min(counts) : max(counts)]
            heard = [[word for word in each if word not in unsure] for each in heard]
    yield from differ("words heard", *map(" ".join, heard))


def _is_at_another_pace(plan, call, number):
    """A voice that won fairly gets through more words, or fewer, while the caller cuts in."""
    is_swapped = any(swap.modality == "tts" for swap in call.swaps)
    is_unlike = len({voice.manner for voice in plan.tts}) > 1
    return is_swapped and is_unlike and number in _backups_turns(plan, "tts")


def _timing(plan, bare, supervised):
    is_swapped = any(swap.modality == "tts" for swap in supervised.swaps)
    for number, turn in enumerate(plan.turns[: min(len(bare.spoken), len(supervised.spoken))]):
        if not turn.phrases or turn.reply in SUSPECT_REPLIES:
            continue
        if is_swapped and number in _backups_turns(plan, "tts"):
            continue  # another voice has its own pace
        answers = [_answer(call, number, turn) for call in (bare, supervised)]
        if not all(answers):
            continue
        if not _waits_for_a_second_opinion(turn, bare):
            ends = (call.spoken[number][1] for call in (bare, supervised))
            waits = [answer[0].start - end for answer, end in zip(answers, ends, strict=True)]
            is_held = any(_turn_at(supervised, at) == number for _, at in supervised.notices)
            yield from _longer("wait", number, *waits, excused=_NOTICE_FADES if is_held else 0.0)
        gaps = [[b.start - a.end for a, b in itertools.pairwise(answer)] for answer in answers]
        yield from _longer("gap", number, *(max(each, default=0) for each in gaps))


def _waits_for_a_second_opinion(turn, bare):
    """On a noise, on an unknown tool, or on the empty reply to a first phrase."""
    is_split = len(turn.phrases) > 1 and ("user", turn.phrases[0], False) in bare.history
    is_after_noise = turn.noise and turn.noise.where == "before"
    return is_split or is_after_noise or turn.tool == UNKNOWN_TOOL


def _answer(call, number, turn):
    """The words of its answer that were heard before the next turn began."""
    start = call.spoken[number][1]
    end = call.spoken[number + 1][0] if number + 1 < len(call.spoken) else math.inf
    expected = turn.answer
    return [sound for sound in call.heard if start <= sound.start < end and sound.word in expected]


def _longer(kind, number, bare, supervised, excused=0.0):
    if supervised > bare + excused + _LATER:
        yield kind, f"{supervised:.2f} s in turn {number}, but on a bare session {bare:.2f} s"


def trouble(plan, bare, supervised):
    signs = {
        "notice": [
            name
            for name, at in supervised.notices
            if name != "hold" or not _is_in_a_slow_turn(plan, supervised, at)
        ],
        "lost turn": supervised.lost,
        "handoff": supervised.handoffs,
        "blame": [
            f"{attempt.provider} {attempt.outcome}: {attempt.cause}"
            for attempt in supervised.blamed
            if attempt.kind != "too_long"  # a small backup's own error
        ],
        "swap": [swap for swap in supervised.swaps if not late_turns(plan, swap.modality)],
    }
    return [(kind, str(seen)) for kind, seen in signs.items() if seen]


def _is_in_a_slow_turn(plan, call, at):
    number = _turn_at(call, at)
    if number >= 0 and _pauses_before_any_sound(plan.turns[number]):
        return True
    return any(number in _slow_turns(plan, modality) for modality in (*MODALITIES, "realtime"))


def _pauses_before_any_sound(turn):
    """A voice waits for a whole sentence."""
    pause = turn.hesitation
    return pause and pause.modality == "llm" and pause.before in words(turn.reply.split(".")[0])


def _turn_at(call, at):
    return len([began for began, _ in call.spoken if began <= at]) - 1


def _requests(plan, bare, supervised):
    if plan.agents_share_stt:
        yield from differ("streams", bare.streams, supervised.streams)
    for modality in MODALITIES:
        asked = Counter(supervised.requests[modality])
        usual = Counter(bare.requests[modality])
        if modality == "stt":
            extra = asked.total() - usual.total()
        else:  # a reply may be cut into other requests, but no part of it asked for more often
            extra = sum(
                max(0, count - max(1, usual[key], usual[plan.opening(key)]) * plan.uses(key))
                for key, count in asked.items()
            )
        if extra > (allowed := _allowance(plan, bare, modality)):
            yield "requests", f"{extra} more to the {modality.upper()}, where {allowed} are allowed"


def _allowance(plan, bare, modality):
    if modality == "llm" and plan.llm[0].acts:
        return 0
    length = len(getattr(plan, modality))
    noises = sum(turn.noise.times for turn in plan.turns if turn.noise)
    requests = len(bare.requests[modality])
    if modality == "stt":
        requests = noises + sum(len(turn.phrases) for turn in plan.turns)
    # A doubt costs the same request again and a control question. A sound may go to one backup too.
    for_doubts = {
        "stt": 3 * noises,
        "llm": 2 * (bare.doubtful_replies + sum(t.reply in SUSPECT_REPLIES for t in plan.turns)),
        "tts": min(1, noises),  # a control question for the STT, in the call's own voice
    }
    allowed = int(_HEDGES_ON_ACCOUNT + _HEDGE_RATIO * requests) + for_doubts[modality]
    for number in late_turns(plan, modality):
        slow = plan.always_slow or plan.turns[number].slow
        # Past the cap each is asked once more. An STT's swap opens a stream, there and back.
        allowed += length if slow.seconds + 1 > _SWAP_AFTER else 0
        allowed += 2 if modality == "stt" else 0
        allowed += len(plan.turns) - number - 1  # in a brownout, each request has a standby
    return allowed
