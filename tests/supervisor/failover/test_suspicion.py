"""Silence and slowness earn another request. Only evidence earns blame."""

import asyncio

import pytest
from livekit.agents import Agent, APIConnectOptions, APIError, APIStatusError, llm
from livekit.agents.voice.agent_session import SessionConnectOptions

from support.calls import ANSWER, QUESTION, all_down, calling, chat, fake, keeps_quiet, models, pair
from support.virtual_time import virtual
from voice_supervisor import Decision
from voice_supervisor.testing import FakeLLM, FakeSTT, FakeTTS, Fault


def is_untroubled(call):
    return not (call.errors or call.lost or call.session_errors or call.closes)


async def says_and_waits(call, seconds, text=QUESTION):
    await call.caller.say(text)
    await call.caller.wait(seconds)


@pytest.mark.parametrize(
    ("reason", "is_silence"), [("STOP", True), ("MALFORMED_FUNCTION_CALL", False)]
)
@virtual
async def test_geminis_error_for_an_empty_reply_is_silence(reason, is_silence):
    def reply(context):
        if answer := keeps_quiet(context):
            return answer
        raise APIStatusError("no response generated", body=f"finish reason: FinishReason.{reason}")

    async with calling(llm=[FakeLLM(reply=reply)]) as call:
        await says_and_waits(call, 6)
        assert is_untroubled(call) == is_silence


@pytest.mark.parametrize(
    ("modality", "fault", "apology"),
    [("llm", "empty", "trouble"), ("stt", "empty", "repeat"), ("tts", "silent", "trouble")],
)
@pytest.mark.parametrize("is_strict", [False, True])
@virtual
async def test_a_setting_makes_silence_a_failure(modality, fault, apology, is_strict):
    options = {modality: all_down(modality, Fault(fault))}
    async with calling(**options, **{f"{modality}_silence_is_failure": is_strict}) as call:
        for _ in range(2):
            await says_and_waits(call, 6)
    assert (bool(call.lost), apology in call.notices) == (is_strict, is_strict)


@pytest.mark.parametrize("modality", ["stt", "llm", "tts"])
@virtual
async def test_an_answer_after_the_default_deadline_is_no_lost_turn(modality):
    only = fake(modality, "only", Fault("slow", seconds=14))
    async with calling(**{modality: [only]}, max_unrecoverable_errors=0) as call:
        await says_and_waits(call, 22)
        assert call.caller.heard == ANSWER and is_untroubled(call)


@virtual
async def test_a_deadline_that_the_user_set_stands_but_a_late_answer_is_refunded():
    patient = SessionConnectOptions(llm_conn_options=APIConnectOptions(timeout=60))
    options = {"turn_deadline": 3, "max_unrecoverable_errors": 1, "hedge_after": "off"}
    async with calling(
        llm=[FakeLLM(latency=5)], session={"conn_options": patient}, **options
    ) as call:
        for _ in range(4):
            await says_and_waits(call, 10)
        assert call.caller.heard == " ".join([ANSWER] * 4) and not call.closes
    assert [turn.in_a_row for turn in call.lost] == [1] * 4


@virtual
async def test_the_sessions_time_out_reaches_the_plugin_and_puts_off_the_apology():
    patient = SessionConnectOptions(llm_conn_options=APIConnectOptions(timeout=60))
    model = FakeLLM(latency=40)
    async with calling(llm=[model], session={"conn_options": patient}) as call:
        await says_and_waits(call, 46)
        assert call.caller.heard == ANSWER and set(call.notices) == {"hold"}
    assert model.chats[0].conn_options.timeout == 60


@virtual
async def test_an_impatient_caller_of_a_slow_model_is_not_hung_up_on():
    async with calling(llm=[FakeLLM(latency=9)]) as call:
        for _ in range(8):
            await says_and_waits(call, 5)
        assert is_untroubled(call)


@virtual
async def test_a_caller_whom_every_stt_leaves_hanging_reaches_the_handoff():
    hooks = [lambda _: Decision.HANDED_OFF]
    async with calling(stt=all_down("stt", Fault("hang"), streaming=True), hooks=hooks) as call:
        while not call.closes and call.caller.now < 120:
            await says_and_waits(call, 15)
    assert call.summaries[0].reason == "handed_off" and "repeat" in call.notices


@virtual
async def test_a_usual_wait_is_neither_hedged_nor_announced():
    chain = [fake("llm", name, latency=4) for name in "ab"]
    async with calling(llm=chain) as call:
        await says_and_waits(call, 9)
        assert (call.notices, chain[1].requests) == (["hold"], 1)
        for _ in range(4):
            await says_and_waits(call, 9)
        assert (call.notices, chain[1].requests) == (["hold"], 1)


@virtual
async def test_a_voice_that_hangs_once_is_not_changed():
    chain = pair("tts", Fault("hang", requests=[2]))
    async with calling(tts=chain) as call:
        assert [await call.ask() for _ in range(3)] == [ANSWER] * 3
    assert chain[1].requests == 0 and not (call.errors or call.swaps)


@virtual
async def test_white_space_is_no_sign_of_life():
    babbler = FakeLLM("a", ["It is", *["\n"] * 600], chunk_interval=0.05)
    async with models(llm=[babbler, FakeLLM("b", "noon.")]) as call:
        started = asyncio.get_running_loop().time()
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == "It is noon."
        assert asyncio.get_running_loop().time() - started < 4


class Search(llm.ProviderTool):
    pass


@pytest.mark.parametrize(("faults", "heard"), [([], "looked up"), ([Fault("500")], "a guess")])
@virtual
async def test_a_backup_without_the_provider_tool_serves_only_after_a_failure(
    faults, heard, caplog
):
    backup = FakeLLM("backup", "A guess.")
    chain = [fake("llm", "first", *faults, reply="Looked up.", latency=4), backup]
    async with calling(llm=chain, agent=Agent(instructions="", tools=[Search(id="web")])) as call:
        await says_and_waits(call, 9)
        assert call.caller.heard == heard
    dropped = [r.tools for r in caplog.records if r.msg == "provider_tools_dropped"]
    assert (dropped, [c.tools for c in backup.chats]) == (([["web"]], [[]]) if faults else ([], []))


class Structured(FakeLLM):
    def chat(self, *, response_format, **arguments):
        return super().chat(**arguments)


@virtual
async def test_a_backup_without_the_response_format_is_no_hedge_and_no_crash():
    first = Structured("first", "{}", latency=2)
    backup = FakeLLM("backup")
    async with models(llm=[first, backup]) as call:
        ask = lambda: call.session.llm.chat(chat_ctx=chat(), response_format=dict).collect()  # noqa: E731
        assert (await ask()).text == "{}"
        first.reply = lambda _: 1 / 0
        with pytest.raises(APIError):
            await ask()
    assert not backup.chats
    assert (call.errors[-1].kind, call.errors[-1].cause) == (
        "rejected",
        "does not take response_format",
    )


@virtual
async def test_a_stream_that_is_slow_to_end_turns_is_learned():
    chain = [FakeSTT("a", streaming=True, endpointing=1.8), fake("stt", "b")]
    async with calling(stt=chain) as call:
        assert [await call.ask() for _ in range(4)] == [ANSWER] * 4
    assert chain[1].requests <= 1 and not (call.errors or call.swaps)


@virtual
async def test_a_line_that_is_muted_before_the_stream_hears_the_pause_blames_nobody():
    chain = [FakeSTT("a", streaming=True, endpointing=0.9), fake("stt", "b")]
    async with calling(stt=chain, tts=[FakeTTS()]) as call:
        await says_and_waits(call, 0.7)
        call.session.input.set_audio_enabled(False)
        await call.caller.wait(20)
        call.session.input.set_audio_enabled(True)
        await call.caller.wait(5)
        assert call.history("user") == [QUESTION] and is_untroubled(call)
    assert chain[1].requests == 0


@pytest.mark.parametrize(("reply", "heard"), [("Fine.", "fine"), (keeps_quiet, "")])
@virtual
async def test_a_backups_filter_does_not_silence_the_first_choice(reply, heard):
    chain = [FakeLLM("a", reply, latency=2), fake("llm", "b", Fault("filtered"))]
    async with calling(llm=chain) as call:
        await says_and_waits(call, 10)
    assert call.caller.heard == heard and not call.lost


@virtual
async def test_silence_that_comes_after_the_deadline_loses_no_turn():
    async with calling(llm=[FakeLLM(reply=keeps_quiet, latency=11)]) as call:
        for _ in range(5):
            await says_and_waits(call, 30)
        assert not (call.lost or call.closes)


@virtual
async def test_a_model_that_is_slow_to_say_nothing_is_announced_once():
    async with calling(llm=[FakeLLM(reply=keeps_quiet, latency=3)]) as call:
        for _ in range(4):
            await says_and_waits(call, 10)
    assert call.notices == ["hold"]


@virtual
async def test_right_silence_ends_an_outage():
    model = fake("llm", "a", Fault("500", requests=range(1, 7)), reply=keeps_quiet)
    async with calling(llm=[model]) as call:
        for _ in range(4):
            await says_and_waits(call, 10)
        model.wrapped.reply = "Hello."
        model.faults.append(Fault("500", requests=range(model.requests + 5)[1:]))
        assert await call.ask() == "hello"


@virtual
async def test_the_failure_of_a_hedge_lets_no_unfit_backup_guess():
    class Search(llm.ProviderTool):
        pass

    first = fake("llm", "a", Fault("429", requests=[2]), reply="Looked up.", latency=9)
    agent = Agent(instructions="", tools=[Search(id="web")])
    async with calling(llm=[first, FakeLLM("b", "A guess.")], agent=agent) as call:
        await says_and_waits(call, 15)
    assert call.caller.heard == "looked up"


@virtual
async def test_a_direct_request_outlasts_the_blips_that_livekits_retries_would():
    def reply(_):
        if asyncio.get_running_loop().time() < 4:
            raise APIStatusError("busy", status_code=503)
        return "Fine."

    async with models(llm=[FakeLLM(reply=reply, latency=0)]) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == "Fine."
