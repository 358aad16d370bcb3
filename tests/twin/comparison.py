"""How a supervised call differs from its bare twin. Each finding is a (kind, detail) pair."""

import itertools
import math
from collections import Counter

from .plans import MODALITIES, UNKNOWN_TOOL, words

_HEDGES_ON_ACCOUNT, _HEDGE_RATIO, _SWAP_AFTER = 2, 0.1, 2.5
_LATER = 0.1  # seconds that the caller would not notice
_CUT_WITHIN = 2  # words


def differences(plan, bare, supervised):
    checks = (records, history, _heard, _timing, trouble, _requests)
    return [finding for check in checks for finding in check(plan, bare, supervised)]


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
    for reply in _cut_replies(plan):
        counts = [sum(word in reply for word in each) for each in heard]
        if max(counts) - min(counts) <= _CUT_WITHIN and max(counts) < len(reply):
            unsure = reply[min(counts) : max(counts)]
            heard = [[word for word in each if word not in unsure] for each in heard]
    yield from differ("words heard", *map(" ".join, heard))


def _timing(plan, bare, supervised):
    for number, turn in enumerate(plan.turns[: min(len(bare.spoken), len(supervised.spoken))]):
        if turn.slow and (supervised.swaps or supervised.blamed):
            return  # a backup has its own pace
        if turn.slow or not turn.phrases:
            continue
        answers = [_answer(call, number, turn) for call in (bare, supervised)]
        if not all(answers):
            continue
        if not _waits_for_a_second_opinion(turn, bare):
            ends = (call.spoken[number][1] for call in (bare, supervised))
            waits = [answer[0].start - end for answer, end in zip(answers, ends, strict=True)]
            yield from _longer("wait", number, *waits)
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
    expected = words(f"{turn.preamble} {turn.reply}")
    return [sound for sound in call.heard if start <= sound.start < end and sound.word in expected]


def _longer(kind, number, bare, supervised):
    if supervised > bare + _LATER:
        yield kind, f"{supervised:.2f} s in turn {number}, but on a bare session {bare:.2f} s"


def trouble(plan, bare, supervised):
    outrun = {slow.modality for slow in plan.slow_steps if slow.first_only}
    signs = {
        "notice": [name for name, _ in supervised.notices if name != "hold" or not plan.slow_steps],
        "lost turn": supervised.lost,
        "handoff": supervised.handoffs,
        "blame": [
            f"{attempt.provider} {attempt.outcome}: {attempt.cause}"
            for attempt in supervised.blamed
            if attempt.outcome != "outrun" or attempt.modality not in outrun
        ],
        "swap": [swap for swap in supervised.swaps if swap.modality not in outrun],
    }
    return [(kind, str(seen)) for kind, seen in signs.items() if seen]


def _requests(plan, bare, supervised):
    for modality in MODALITIES:
        asked, usual = Counter(supervised.requests[modality]), Counter(bare.requests[modality])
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
    length = len(getattr(plan, modality))
    noises = sum(turn.noise.times for turn in plan.turns if turn.noise)
    doubts = {"stt": noises, "llm": bare.doubtful_replies, "tts": 0}[modality]
    requests = len(bare.requests[modality])
    if modality == "stt":
        requests = noises + sum(len(turn.phrases) for turn in plan.turns)
    allowed = int(_HEDGES_ON_ACCOUNT + _HEDGE_RATIO * requests) + doubts * max(1, length - 1)
    for slow in plan.slow_steps:
        if slow.modality == modality:
            # Past the cap each is asked once more. An STT's swap opens a stream, there and back.
            allowed += length * (slow.seconds + 1 > _SWAP_AFTER)
            allowed += 2 * (modality == "stt" and slow.first_only)
    return allowed
