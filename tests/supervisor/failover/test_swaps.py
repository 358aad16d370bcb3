import asyncio
import logging

import pytest
from livekit.agents import llm

from support.calls import ANSWER, FAKES, all_down, calling, fake, pair
from support.virtual_time import virtual
from voice_supervisor import Provider, Supervisor
from voice_supervisor.testing import FakeLLM, Fault

each_modality = pytest.mark.parametrize("modality", ["stt", "llm", "tts"])


@pytest.mark.grid
@each_modality
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("500", "server"),
        ("429", "rate_limit"),
        ("401", "auth"),
        ("no-credit", "credit"),
        ("model-gone", "model"),
        ("refused", "connection"),
        ("crash", "crash"),
        ("hang", "timeout"),
        ("empty", "empty"),
    ],
)
@virtual
async def test_the_backup_serves_the_same_turn(modality, fault, kind):
    chain = pair(modality, Fault(fault))
    async with calling(**{modality: chain}) as call:
        assert await call.ask() == ANSWER
        await call.caller.wait(12 * (fault == "hang"))
    assert [(e.provider, e.kind) for e in call.errors] == [("fake/primary", kind)]
    assert [(s.modality, s.to_provider) for s in call.swaps] == [(modality, "fake/backup")]
    assert not call.session_errors and not call.notices
    assert [provider.open for provider in chain] == [0, 0]


@pytest.mark.parametrize("modality", ["stt", "tts"])
@pytest.mark.parametrize("streams", [(True, False), (False, True), (True, True)])
@virtual
async def test_streaming_and_batch_providers_share_a_chain(modality, streams):
    chain = [
        fake(modality, "primary", Fault("500"), streaming=streams[0]),
        fake(modality, "backup", streaming=streams[1]),
    ]
    async with calling(**{modality: chain}) as call:
        assert [await call.ask(), await call.ask()] == [ANSWER, ANSWER]


@pytest.mark.grid
@each_modality
@pytest.mark.parametrize("fault", ["500", "hang"])
@virtual
async def test_a_chain_of_one_is_asked_again(modality, fault):
    async with calling(**{modality: [fake(modality, "only", Fault(fault, requests=[1]))]}) as call:
        await call.caller.say("what time is it")
        await call.caller.wait(10)
        assert call.caller.heard == ANSWER
    assert not call.lost


@each_modality
@virtual
async def test_an_overdue_attempt_keeps_running_and_may_still_win(modality):
    chain = [
        fake(modality, "primary", Fault("slow", seconds=6.5)),
        fake(modality, "backup", Fault("401")),
    ]
    async with calling(**{modality: chain}) as call:
        await call.caller.say("what time is it")
        await call.caller.wait(12)
        assert call.caller.heard == ANSWER
    assert not call.lost and not call.swaps


@pytest.mark.grid
@each_modality
@pytest.mark.parametrize(("fault", "earliest", "latest"), [("500", 4.1, 4.2), ("hang", 8, 8.1)])
@virtual
async def test_a_turn_is_lost_within_its_bounds(modality, fault, earliest, latest):
    async with calling(**{modality: all_down(modality, Fault(fault))}, turn_deadline=8) as call:
        await call.caller.say("what time is it")
        await call.caller.wait(11)
    attempts = call.lost[0].attempts
    took = max(a.started_at + a.duration for a in attempts) - min(a.started_at for a in attempts)
    assert earliest - 0.01 <= took <= latest
    assert {a.provider for a in attempts} == {"fake/primary", "fake/backup"}
    assert len(attempts) <= 14


@virtual
async def test_a_provider_can_have_its_own_deadline():
    slow = fake("llm", "slow", latency=3)
    backup = fake("llm", "backup")
    async with calling(llm=[Provider(slow, hedge_after=4, swap_after=4), backup]) as call:
        assert await call.ask() == ANSWER
    assert backup.requests == 0 and not call.notices


@virtual
async def test_a_benched_provider_is_tried_last_and_never_left_out():
    primary, backup = pair("llm", Fault("429", requests=[1], seconds=600))
    async with calling(llm=[primary, backup]) as call:
        await call.ask(), await call.ask()
        assert primary.requests == 1
        backup.faults.append(Fault("500"))
        assert await call.ask() == ANSWER
    assert [r.provider for r in call.recoveries] == ["fake/primary"]


@pytest.mark.parametrize("modality", ["stt", "llm"])
@virtual
async def test_a_recovered_primary_takes_over_even_if_its_backup_is_quicker(modality):
    primary = fake(modality, "primary", Fault("401", requests=[1]), latency=0.4)
    async with calling(**{modality: [primary, fake(modality, "backup", latency=0.1)]}) as call:
        await call.ask()
        await call.caller.wait(6)
        assert [await call.ask(), await call.ask()] == [ANSWER, ANSWER]
    assert [swap.to_provider for swap in call.swaps] == ["fake/backup", "fake/primary"]


@pytest.mark.parametrize(("goes_back", "requests"), [(False, 1), (True, 3)])
@virtual
async def test_the_new_voice_is_kept_unless_a_setting_says_otherwise(goes_back, requests):
    chain = pair("tts", Fault("500", requests=[1]))
    async with calling(tts=chain, tts_return_to_primary=goes_back) as call:
        for _ in range(3):
            assert await call.ask() == ANSWER
    assert chain[0].requests == requests


@pytest.mark.parametrize("streaming", [False, True])
@virtual
async def test_a_long_noise_is_nobodys_fault(streaming):
    chain = [fake("stt", "primary", streaming=streaming), fake("stt", "backup")]
    async with calling(stt=chain) as call:
        await call.caller.noise(1)
        await call.caller.wait(8)
        assert await call.ask() == ANSWER
    assert not (call.errors or call.lost or call.swaps or call.notices)


@pytest.mark.parametrize(("opt_in", "heard"), [(False, ""), (True, ANSWER)])
@virtual
async def test_a_filtered_request_goes_to_another_vendor_only_by_opt_in(opt_in, heard):
    chain = pair("llm", Fault("filtered"))
    async with calling(llm=chain, llm_retry_filtered=opt_in) as call:
        assert await call.ask() == heard
    assert [provider.requests for provider in chain] == [1, int(opt_in)]
    assert call.notices == ([] if opt_in else ["trouble"])


@each_modality
@virtual
async def test_a_factory_that_fails_is_skipped_once_and_tried_again(modality, caplog):
    is_ready = False

    def make():
        if not is_ready:
            raise ValueError("MY_KEY is not set")
        return FAKES[modality]("late")

    backup = fake(modality, "backup")
    async with calling(**{modality: [make, backup]}) as call:
        assert [await call.ask(), await call.ask()] == [ANSWER, ANSWER]
        is_ready = True
        backup.faults.append(Fault("500"))
        assert await call.ask() == ANSWER
    skipped = [r for r in caplog.records if r.msg == "provider_skipped"]
    assert [(r.levelno, "MY_KEY" in r.cause) for r in skipped] == [(logging.WARNING, True)]


def test_a_stage_with_nothing_to_build_fails_at_the_start():
    with pytest.raises(ValueError, match=r"no llm provider could be built.*GROQ_API_KEY"):
        Supervisor(llm=["groq/openai/gpt-oss-120b"])


@pytest.mark.parametrize(
    ("chain", "message"),
    [({"llm": [42]}, "expected a LiveKit LLM"), ({"stt": [FakeLLM()]}, "expected a LiveKit STT")],
)
def test_the_wrong_kind_of_provider_is_named(chain, message):
    with pytest.raises(TypeError, match=message):
        Supervisor(**chain)


@virtual
async def test_metrics_come_once_under_the_real_providers_name():
    async with calling(**{m: pair(m, Fault("500")) for m in FAKES}) as call:
        seen = []
        for model in (call.session.stt, call.session.llm, call.session.tts):
            model.on("metrics_collected", lambda metrics: seen.append(metrics))
        await call.ask()
        reply = call.session.history.messages()[-1]
    assert sorted((m.type, m.metadata.model_name) for m in seen) == [
        ("llm_metrics", "backup"),
        ("stt_metrics", "backup"),
        ("tts_metrics", "backup"),
    ]
    assert reply.metrics["llm_metadata"]["model_name"] == "backup"


@virtual
async def test_calls_that_share_a_plugin_keep_their_own_metrics():
    shared = FakeLLM()
    async with calling(llm=[shared]) as one, calling(llm=[shared]) as other:
        await one.ask()
        kinds = [[u.type for u in call.session.usage.model_usage] for call in (one, other)]
    assert "llm_usage" in kinds[0] and "llm_usage" not in kinds[1]


@virtual
async def test_request_options_reach_the_provider():
    chain = pair("llm", Fault("500"))
    async with calling(llm=chain) as call:
        options = {"parallel_tool_calls": False, "tool_choice": "auto", "extra_kwargs": {"a": 1}}
        await call.session.llm.chat(chat_ctx=llm.ChatContext(), **options).collect()
    request = chain[1].wrapped.chats[0]
    assert {name: getattr(request, name) for name in options} == options
    assert request.conn_options.max_retry == 0


@pytest.mark.parametrize("modality", ["llm", "tts"])
@virtual
async def test_a_stream_that_is_slow_to_close_has_not_stalled(modality):
    def closing_slowly(open_stream):
        def opened(*args, **options):
            stream = open_stream(*args, **options)
            close = stream.aclose
            stream.aclose = lambda: asyncio.gather(close(), asyncio.sleep(1.5))
            return stream

        return opened

    primary, backup = pair(modality)
    method = {"llm": "chat", "tts": "synthesize"}[modality]
    setattr(primary, method, closing_slowly(getattr(primary, method)))
    async with calling(**{modality: [primary, backup]}) as call:
        assert await call.ask("yes") == "you said yes"
    assert backup.requests == 0
