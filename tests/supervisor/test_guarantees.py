"""The guarantees, as properties over generated fault schedules."""

import asyncio
import logging
import re
from itertools import groupby

from hypothesis import example, given, settings
from hypothesis import strategies as st
from livekit.agents import Agent, APIStatusError, CloseReason, function_tool

from support.calls import STORY, calling, chat, continuing, fake, models, plain, tool_call
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault
from voice_supervisor.testing._words import pieces, words

CHINESE = "今天天气很好。我们去公园散步吧！路上买些水果。"  # noqa: RUF001
THAI = "วันนี้อากาศดีมากเราไปเดินเล่นกัน"
ERRORS = ["500", "429", "401", "no-credit", "refused", "hang", "empty", "crash"]
PART_WAY = ["drop", "stall", "cut"]

requests = st.none() | st.sets(st.integers(1, 5), min_size=1)
faults = st.one_of(
    st.builds(Fault, st.sampled_from(ERRORS), requests=requests),
    st.builds(Fault, st.just("slow"), seconds=st.floats(0.5, 9), requests=requests),
    st.builds(Fault, st.sampled_from(PART_WAY), after=st.integers(0, 3), requests=requests),
)
# A fake's first reply gives no sign of having been cut.
visible_faults = faults.filter(lambda fault: fault.kind != "cut")
pauses = st.lists(st.floats(0.1, 6), min_size=1, max_size=3)
hedging = st.sampled_from(["auto", 0])  # 0 starts a standby with every request


def examples(share):
    """Whole calls are dear, so they get a share of the profile's examples."""
    return settings(max_examples=round(settings.default.max_examples * share))


@st.composite
def chains(draw, modality):
    def provider(name):
        options = {} if modality == "llm" else {"streaming": draw(st.booleans())}
        if modality == "stt" and options["streaming"]:
            options["finalize_every"] = draw(st.sampled_from([None, 2]))
        if modality == "stt":
            options["timestamps"] = draw(st.booleans())
        return name, draw(st.lists(faults, max_size=2)), options

    plan = [provider(name) for name in "abc"[: draw(st.integers(1, 3))]]
    return [fake(modality, name, *chosen, **options) for name, chosen, options in plan]


calls = st.fixed_dictionaries({m: chains(m) for m in ("stt", "llm", "tts")})


@examples(0.4)
@given(calls, pauses, hedging)
@virtual
async def test_every_attempt_is_closed_and_no_task_outlives_the_call(
    providers, pauses, hedge_after
):
    async with calling(**providers, hedge_after=hedge_after) as call:  # `virtual` finds any task
        for pause in pauses:
            await call.caller.say("one two three")
            await call.caller.wait(pause)
    assert [p.open for chain in providers.values() for p in chain if p.open] == []
    assert len(call.summaries) == 1


latencies = st.floats(0, 3)


@given(st.lists(st.tuples(latencies, st.lists(visible_faults, max_size=1)), max_size=2), latencies)
@example([(1.3, [])], 0.4)  # the hedge would begin while the first is in mid-reply
@example([(0.3, [Fault("drop", after=2)])], 0.3)
@virtual
async def test_one_attempt_at_a_time_reaches_the_session(plan, healthy_latency):
    def numbered(name):
        return lambda chat: " ".join(f"{name}{len(chat.items)}x{n}" for n in range(4)) + "."

    chain = [
        fake("llm", name, *chosen, reply=numbered(name), latency=latency, chunk_interval=0.2)
        for name, (latency, chosen) in zip("abc", [*plan, (healthy_latency, [])], strict=False)
    ]
    async with models(llm=chain) as call, call.session.llm.chat(chat_ctx=chat()) as stream:
        chunks = [chunk async for chunk in stream]
    requests = [request for request, _ in groupby(chunk.id for chunk in chunks)]
    assert len(requests) == len(set(requests))  # no request is heard from again after another
    text = "".join(chunk.delta.content or "" for chunk in chunks if chunk.delta)
    assert re.search(r"(\w+)x0 \1x1 \1x2 \1x3\.$", text)  # and the last gave a whole reply


@given(st.sampled_from([STORY, CHINESE, THAI]), st.data())
@virtual
async def test_text_is_passed_on_once_wherever_the_cut_falls(text, data):
    def model(name, *chosen):
        style = data.draw(st.sampled_from([continuing(text), text, text.upper()]))
        return fake("llm", name, *chosen, reply=style)

    cuts = st.builds(
        Fault, st.sampled_from(["drop", "stall"]), after=st.integers(0, len(pieces(text)))
    )
    chain = [model("a", data.draw(cuts)), model("b", data.draw(cuts)), model("c")]
    async with models(llm=chain) as call:
        reply = await call.session.llm.chat(chat_ctx=chat()).collect()
    assert reply.text.lower() == text.lower()


@examples(0.25)
@given(
    st.lists(visible_faults, max_size=2),
    st.lists(visible_faults, max_size=2),
    st.floats(0.5, 6),
    hedging,
)
@virtual
async def test_a_tool_runs_at_most_once_even_with_a_barge_in(first, second, pause, hedge_after):
    runs = []

    @function_tool
    async def book() -> str:
        """Book a table."""
        runs.append(True)
        return "booked"

    def reply(context):
        is_done = any(item.type == "function_call_output" for item in context.items)
        return "Booked." if is_done else ["One", " moment.", tool_call("book")]

    chain = [fake("llm", "a", *first, reply=reply), fake("llm", "b", *second, reply=reply)]
    agent = Agent(instructions="", tools=[book])
    chain.append(FakeLLM("c", reply))
    async with calling(llm=chain, agent=agent, hedge_after=hedge_after) as call:
        await call.caller.say("book it")
        await call.caller.wait(pause)
        await call.ask("hello there")
    assert runs == [True]


@examples(0.4)
@given(chains("stt"), st.sampled_from(["{0}a {0}b {0}c {0}d {0}e", "{1}好天气很晴"]), hedging)
@virtual
async def test_every_utterance_is_transcribed_once_or_asked_for_again(chain, template, hedge_after):
    options = {"max_outage_seconds": 99, "hedge_after": hedge_after}
    async with calling(stt=chain, llm=[], tts=[], **options) as call:
        finals = []
        call.session.on(
            "user_input_transcribed", lambda e: e.is_final and finals.append(e.transcript)
        )
        for turn in range(2):
            utterance = template.format(f"t{turn}", "你我"[turn])
            finals.clear(), call.notices.clear()
            await call.caller.say(utterance)
            await call.caller.wait(12)
            heard = words(" ".join(finals))
            if "repeat" in call.notices:
                assert heard == words(utterance)[: len(heard)] != words(utterance)
            else:
                assert heard == words(utterance)


@examples(0.4)
@given(
    st.sampled_from([STORY, CHINESE]),
    st.sampled_from(["drop", "stall"]),
    st.integers(0, 14),
    st.tuples(st.floats(0, 1.5), st.integers(1, 3)),
    st.tuples(st.booleans(), st.booleans()),
    st.none() | st.floats(1, 7),
    hedging,
)
@virtual
async def test_the_history_holds_what_the_caller_heard(
    text, kind, token, frame, voice, barge_in, hedge_after
):
    def reply(context):
        return (
            ""
            if context.messages()[-1].text_content == "stop talking now"
            else continuing(text)(context)
        )

    llm = [fake("llm", "a", Fault(kind, after=token), reply=reply), FakeLLM("b", reply)]
    options = {"streaming": voice[0], "timed": voice[1]}
    broken = fake("tts", "a", Fault(kind, after=frame[0], requests=[frame[1]]), **options)
    session = {"use_tts_aligned_transcript": True}
    async with calling(
        llm=llm,
        tts=[broken, FakeTTS("b", **options)],
        synchronized=True,
        session=session,
        hedge_after=hedge_after,
    ) as call:
        await call.caller.say("tell me")
        await call.caller.wait(barge_in or 14)
        if barge_in:
            await call.caller.say("stop talking now")
            await call.caller.wait(2)
        heard = list(dict.fromkeys(words(call.caller.heard)))
    said = words(" ".join(call.history("assistant")))
    whole = words(text)
    assert heard == list(dict.fromkeys(whole))[: len(heard)]
    assert said == whole[: len(said)]
    if barge_in is None:
        assert said == whole and set(heard) == set(whole)
    elif not heard:
        assert len(said) <= 2
    elif voice[1] and text is STORY:  # without timings, LiveKit can only estimate the place
        assert abs(len(said) - len(heard)) <= 2


@examples(0.25)
@given(
    st.sampled_from(["llm", "tts"]),
    st.sampled_from(["hang", "stall"]),
    st.floats(0.1, 0.6),
    st.booleans(),
)
@virtual
async def test_a_barge_in_or_hang_up_in_a_recovery_costs_nobody_their_health(
    modality, kind, moment, hangs_up
):
    chain = [
        fake(modality, "a", Fault("500", requests=[1])),
        fake(modality, "b", Fault(kind, requests=[1])),
    ]
    async with calling(**{modality: chain}, hedge_after="off") as call:
        await call.caller.say("tell me")
        await call.caller.wait(0.9 + moment)
        if not hangs_up:
            assert await call.ask("never mind") == "you said never mind"
    assert "fake/b" not in [error.provider for error in call.errors] and not call.lost
    assert call.history("assistant") == ([] if hangs_up else ["You said never mind."])


behaviours = st.sampled_from([None, "raise", "hang", Decision.RESUME, Decision.HANDED_OFF])


@examples(0.4)
@given(
    st.sets(st.sampled_from(["stt", "llm", "tts"]), min_size=1),
    st.sampled_from(ERRORS[:6]),
    st.lists(behaviours, max_size=3),
    st.integers(0, 1),
)
@virtual
async def test_the_hooks_run_once_in_order_before_anything_closes(down, kind, plan, tolerated):
    ran = []

    def hook_for(position, behaviour):
        async def hook(incident):
            await asyncio.sleep(0.3)
            ran.append((incident, position, bool(call.closes)))
            if behaviour == "raise":
                raise RuntimeError
            if behaviour == "hang":
                await asyncio.Event().wait()
            return behaviour

        return hook

    options = {m: [fake(m, "a", Fault(kind))] for m in sorted(down)}
    options |= {"max_unrecoverable_errors": tolerated, "hook_timeout": 1, "turn_deadline": 2}
    async with calling(**options, hooks=map(hook_for, range(3), plan)) as call:
        for _ in range(tolerated + 1):
            await call.caller.say("one two three")
            await call.caller.wait(5)
        await call.caller.wait(10)
        closes = list(call.closes)

    taker = next((n for n, b in enumerate(plan) if isinstance(b, Decision)), None)
    expected = range(len(plan) if taker is None else taker + 1)
    assert [(position, was_closed) for _, position, was_closed in ran] == [
        (n, False) for n in expected
    ]
    assert call.summaries[0].escalations == 1
    assert all(incident.error is call.errors[0].error for incident, *_ in ran)
    if taker is None:
        assert (closes[0].reason, closes[0].error.error) == (
            CloseReason.ERROR,
            call.errors[0].error,
        )
    else:
        assert len(closes) == (plan[taker] is Decision.HANDED_OFF)


def raises(record):
    raise RuntimeError


async def raises_later(record):
    await asyncio.sleep(0.1)
    raise RuntimeError


async def hangs(record):
    await asyncio.Event().wait()


def cancels(record):
    raise asyncio.CancelledError


@examples(0.15)
@given(
    st.sampled_from(["stt", "llm", "tts"]),
    st.sampled_from(["401", "hang", "crash"]),
    st.booleans(),
    st.lists(st.sampled_from([raises, raises_later, hangs, cancels]), min_size=1, max_size=3),
)
@virtual
async def test_no_observer_can_delay_a_turn_or_end_a_call(modality, kind, has_backup, observers):
    async def timeline(observers):
        chain = [fake(modality, "a", Fault(kind, requests=[1])), fake(modality, "b")]
        async with calling(**{modality: chain[: 1 + has_backup]}, max_outage_seconds=99) as call:
            for observer in observers:
                for on in ("error", "swap", "recovery", "turn_lost", "close"):
                    getattr(call.supervisor, f"on_{on}")(observer)
                call.session.on("error", lambda event: raises(event, "wrong arguments"))
            await call.caller.say("one two three")
            await call.caller.wait(12)
            assert await call.ask("again") == "you said again" and not call.closes
            return round(call.caller.sounds[0].start, 1)

    assert abs(await timeline(observers) - await timeline([])) <= 0.1


class Echoing(FakeLLM):
    """Fails with a message that quotes its key and the caller."""

    def __init__(self, key, status):
        def reply(context):
            message = f"{key} cannot serve: {context.messages()[-1].text_content}"
            raise APIStatusError(
                message, status_code=status, body={"message": message, "code": key}
            )

        super().__init__(key[:1], reply)
        self._api_key = key


class Collector(logging.Handler):
    def __init__(self):
        super().__init__()
        self.text = ""

    def emit(self, record):
        if not record.name.startswith("livekit") or record.levelno >= logging.WARNING:
            self.text += f"{self.format(record)} {vars(record)}"


@examples(0.15)
@given(
    st.text("abcdefXYZ0123456789_-", min_size=12, max_size=40).map("k".__add__),
    st.sampled_from([400, 401, 429, 500]),
    st.booleans(),
)
@virtual
async def test_keys_never_reach_logs_and_the_callers_words_only_by_opt_in(key, status, opt_in):
    collector = Collector()
    logger = logging.getLogger("voice_supervisor")
    logging.root.addHandler(collector), logger.setLevel(logging.DEBUG)
    try:
        options = {"max_unrecoverable_errors": 0, "log_transcripts": opt_in}
        async with calling(llm=[Echoing(key, status)], **options) as call:
            await call.caller.say("swordfish marmalade")
            await call.caller.wait(12)
    finally:
        logging.root.removeHandler(collector), logger.setLevel(logging.NOTSET)
    first_cause = call.closes[0].error.error
    assert first_cause.status_code == status and f"HTTP {status}" in collector.text
    assert key not in collector.text + repr(first_cause) + str(first_cause)
    assert ("swordfish" in collector.text) == opt_in
    assert plain(str(first_cause)).count("swordfish")
