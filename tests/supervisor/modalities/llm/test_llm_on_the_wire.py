"""The control question and a slow writer, through real plugins against servers on loopback."""

import asyncio
import json

import pytest
from aiohttp import web

from support.calls import chat
from support.wire.calls import UNHURRIED, calling
from support.wire.mocks.llm import Reply, model, response_events, responses
from support.wire.mocks.server import event, serve
from support.wire.plugins import plugin
from support.wire.running import in_real_time
from voice_supervisor.testing import FakeLLM
from voice_supervisor_policies.race.control import CONTROL_PROMPT

QUESTION = "Did you mean the class on this or on the next day?"


def is_control(body):
    return CONTROL_PROMPT in json.dumps(body)


@pytest.mark.parametrize("use_websocket", [True, False])
@in_real_time
async def test_no_response_is_built_on_the_control_question(use_websocket):
    bodies = []
    controls = []

    def reply(body):
        bodies.append(body)
        if is_control(body):
            events = response_events("OK")
            controls.append(events[0]["response"]["id"])
            return events
        return response_events("" if "hold on" in json.dumps(body["input"][-1]) else "Yes.")

    first = plugin(
        "openai-responses.llm", await serve(responses(reply)), use_websocket=use_websocket
    )
    backup = FakeLLM("backup")
    context = chat("hello")
    said = []
    async with calling(llm=[first, backup], settings=UNHURRIED) as call:
        for words in ("hold on", "found it", "thanks", "bye"):
            said.append((await call.session.llm.chat(chat_ctx=context).collect()).text)
            if said[-1]:
                context.add_message(role="assistant", content=said[-1])
            context.add_message(role="user", content=words)
    assert (said, backup.chats, len(controls)) == (["Yes.", "", "Yes.", "Yes."], [], 1)
    assert not any(body.get("previous_response_id") in controls for body in bodies)
    assert "previous_response_id" not in next(filter(is_control, bodies))
    assert "hello" in json.dumps(bodies[-2]["input"]) and "previous_response_id" in bodies[-1]


@pytest.mark.parametrize("name", ["openai.llm", "anthropic.llm", "gemini.llm"])
@pytest.mark.parametrize(
    ("answer", "said"), [("OK", ""), (Reply(ending="refusal"), ""), ("", "Backup.")]
)
@in_real_time
async def test_a_silence_stands_unless_the_control_question_gets_none(name, answer, said):
    server = await serve(model(lambda body: answer if is_control(body) else ""))
    chain = [plugin(name, server), FakeLLM("backup", "Backup.")]
    async with calling(llm=chain, settings=UNHURRIED) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == said


@in_real_time
async def test_the_control_question_carries_the_applications_headers():
    tenants = []

    async def gateway(request):
        tenants.append(request.headers.get("x-tenant"))
        return await model(lambda body: "OK" if is_control(body) else "")(request)

    extra = {"extra_headers": {"x-tenant": "a"}}
    chain = [plugin("openai.llm", await serve(gateway))]
    async with calling(llm=chain, settings=UNHURRIED) as call:
        await call.session.llm.chat(chat_ctx=chat(), extra_kwargs=extra).collect()
    assert tenants == ["a"] * 3


@pytest.mark.slow
@in_real_time
async def test_a_vendors_slow_stream_is_overtaken():
    async def dribbles(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for word in QUESTION.split():
            choice = {"index": 0, "delta": {"content": f" {word}"}}
            await response.write(event({"id": "1", "choices": [choice]}))
            await asyncio.sleep(0.7)
        return response

    backup = FakeLLM("backup", QUESTION)
    chain = [plugin("openai.llm", await serve(dribbles)), backup]
    async with calling(llm=chain, settings={"hedge_after": 5}) as call:
        await call.session.run(user_input="hello")
    assert call.kinds == ["slow"]
