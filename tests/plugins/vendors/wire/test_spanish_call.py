"""A whole call in Spanish, on providers that are named only in settings."""

import json
from pathlib import Path

import pytest

from support.wire.calls import answering, words
from support.wire.mocks import stt, tts
from support.wire.mocks.llm import Reply, model
from support.wire.mocks.server import serve, status
from support.wire.plugins import KEY
from support.wire.running import in_real_time
from voice_supervisor import Supervisor, testing

ANSWERS = {
    "hola buenos dias": "Hola, soy su asistente.",
    "quiero una cita para el lunes": "Claro, el lunes tenemos sitio.",
    "a que hora abren": "Abrimos a las nueve en punto. Cerramos a las cinco de la tarde.",
    "muchas gracias": "Gracias a usted, hasta pronto.",
}


def answer(request):
    asked = json.dumps(request["messages"])
    return ANSWERS[max(ANSWERS, key=asked.rfind)]


@pytest.mark.slow
@in_real_time
async def test_it_loses_a_provider_of_each_kind_and_no_word():
    ears = stt.Listener(top_speed=1.25)
    voice = tts.Cartesia()
    flux, anthropic, cartesia = [await serve(each) for each in (ears, model(answer), voice)]
    backups = {"stt": stt.Listener(top_speed=1.25), "tts": tts.inference}
    gateway = await serve(lambda r: backups.get(r.path.split("/")[-1], model(answer))(r))
    chains = {
        "STT": f"deepgram/flux-general-multi?base_url={flux.url}/v2/listen,livekit/deepgram/nova-3",
        "LLM": f"anthropic/claude-haiku-4-5?base_url={anthropic.url},livekit/openai/gpt-5.6-luna",
        "TTS": f"cartesia/sonic-3?base_url={cartesia.url},livekit/cartesia/sonic-3:lucia",
    }
    Path(".env").write_text(f"""
VOICE_SUPERVISOR_LANGUAGE=es
VOICE_SUPERVISOR_STT_PROVIDERS={chains["STT"]}
VOICE_SUPERVISOR_LLM_PROVIDERS={chains["LLM"]}
VOICE_SUPERVISOR_TTS_PROVIDERS={chains["TTS"]}
VOICE_SUPERVISOR_HEDGE_AFTER=off
VOICE_SUPERVISOR_SWAP_AFTER=7
DEEPGRAM_API_KEY={KEY}
ANTHROPIC_API_KEY={KEY}
CARTESIA_API_KEY={KEY}
LIVEKIT_API_KEY={KEY}
LIVEKIT_API_SECRET={KEY * 2}
LIVEKIT_INFERENCE_URL={gateway.url}/v1
""")

    def drop_in_mid_sentence():
        ears.drops_after = 0.7
        flux.handler = status(503)

    def break_off_in_mid_reply():
        last = iter([Reply("Abrimos a las nueve en punto. Cerramos a", ending="cut")])
        anthropic.handler = model(lambda request: next(last, status(529)))

    faults = (lambda: None, drop_in_mid_sentence, break_off_in_mid_reply, voice.go_down)
    supervisor = Supervisor.from_env(vad=testing.FakeVAD())
    async with answering(supervisor, turn_handling=testing.TURN_HANDLING) as call:
        for (question, reply), fail in zip(ANSWERS.items(), faults, strict=True):
            fail()
            assert await call.ask(question, reply) == words(reply), call.story
        assert call.history("user") == list(ANSWERS)
        assert not call.lost and not call.closed

    failed = {attempt.provider.partition("/")[0] for attempt in call.errors}
    assert failed == {"deepgram", "anthropic", "cartesia"}
    assert {swap.modality for swap in call.swaps} == {"stt", "llm", "tts"}
    assert flux.requests[0].query["language_hint"] == "es"
    assert {message["language"] for message in cartesia.messages} == {"es"}
    sessions = [message for message in gateway.messages if message["type"] == "session.create"]
    assert {
        (each["model"], each.get("voice"), each.get("settings", each)["language"])
        for each in sessions
    } == {("deepgram/nova-3", None, "es"), ("cartesia/sonic-3", "lucia", "es")}
