"""Replies that come on time with no error, and that the caller must not be given as they are."""

import logging

import pytest
from livekit.agents import Agent, APIStatusError, function_tool

from support.calls import (
    ANSWER,
    STORY,
    calling,
    chat,
    fake,
    models,
    pair,
    plain,
    tool_call,
)
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, Fault

WRITTEN = "<function=book>{}</function>"
THOUGHT = "<thinking>Be short.</thinking>"
SENTENCE = "Let me update that record for you. "


class Booker(Agent):
    def __init__(self):
        super().__init__(instructions="Be brief.")
        self.bookings = 0

    @function_tool
    async def book(self) -> str:
        """Book a table."""
        self.bookings += 1
        return "booked for Mallory"


def books(*chunks):
    return lambda chat: "Done." if chat.items[-1].type == "function_call_output" else list(chunks)


def kinds(call):
    return [attempt.kind for attempt in call.errors]


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "voice_supervisor")
    return lambda event, *fields: [
        tuple(getattr(record, field) for field in fields)
        for record in caplog.records
        if record.msg == event
    ]


@virtual
async def test_markup_beside_a_real_call_is_only_taken_out(logged):
    chain = [FakeLLM("primary", books(*WRITTEN, "Booking.", tool_call("book"))), FakeLLM()]
    async with calling(llm=chain, agent=(agent := Booker())) as call:
        assert await call.ask() == "booking done"
    assert (agent.bookings, call.errors, call.history("assistant")) == (
        1,
        [],
        ["Booking.", "Done."],
    )
    assert logged("output_mended", "modality", "kind") == [("llm", "tool_markup")]


@pytest.mark.parametrize("before", ["", "One moment. "])
@virtual
async def test_markup_in_place_of_a_call_has_the_next_model_make_it(before):
    writes = FakeLLM("primary", books(before, WRITTEN, "It is booked."))
    chain = [writes, FakeLLM("backup", books(tool_call("book")))]
    async with calling(llm=chain, agent=(agent := Booker())) as call:
        assert await call.ask() == plain(f"{before} done")
    assert (agent.bookings, kinds(call), call.lost) == (1, ["tool_markup"], [])


@pytest.mark.parametrize(
    ("kind", "failures"), [("tool-markup", ["tool_markup"]), ("ellipsis", ["empty"])]
)
@virtual
async def test_a_lone_model_is_asked_again(kind, failures):
    lone = fake("llm", "lone", Fault(kind, requests=[1]), reply=books(tool_call("book")))
    async with calling(llm=[lone], agent=(agent := Booker())) as call:
        assert await call.ask() == "done"
    assert (agent.bookings, kinds(call), call.lost) == (1, failures, [])


@virtual
async def test_a_lone_model_that_only_writes_calls_loses_the_turn():
    async with calling(llm=[FakeLLM(reply=WRITTEN)], agent=(agent := Booker())) as call:
        assert await call.ask() == ""
    assert (agent.bookings, len(call.lost), call.notices) == (0, 1, ["trouble"])


@virtual
async def test_only_the_answer_after_reasoning_is_spoken_and_kept(logged):
    async with calling(llm=pair("llm", Fault("reasoning"))) as call:
        assert await call.ask() == ANSWER
    assert (plain(*call.history("assistant")), call.errors) == (ANSWER, [])
    assert logged("output_mended", "kind") == [("reasoning",)]


@pytest.mark.parametrize("reply", [THOUGHT, "<thinking>Be short, and"])
@virtual
async def test_reasoning_with_no_answer_goes_to_the_next_model(reply):
    async with calling(llm=[FakeLLM("primary", reply), FakeLLM()]) as call:
        assert await call.ask() == ANSWER
    assert len(call.errors) == 1


@virtual
async def test_a_loop_is_finished_by_the_next_model():
    chain = [FakeLLM("primary", SENTENCE * 40), FakeLLM("backup", "It is done.")]
    async with calling(llm=chain) as call:
        assert await call.ask() == plain(SENTENCE * 3 + "It is done.")
    assert (kinds(call), call.lost) == (["loop"], [])


@virtual
async def test_a_lone_model_that_always_loops_is_still_heard_only_three_times():
    async with calling(llm=[FakeLLM(reply=SENTENCE * 40)]) as call:
        assert await call.ask() == plain(SENTENCE * 3)
        assert not call.closes


@pytest.mark.parametrize("filler", [["\n"] * 2000, [" ."] * 2000, [" " * 300]])
@virtual
async def test_filler_part_way_is_finished_by_the_next_model(filler):
    chain = [FakeLLM("primary", ["Amber badgers", *filler]), FakeLLM("backup", STORY)]
    async with calling(llm=chain) as call:
        assert await call.ask() == plain(STORY)
    assert (len(call.swaps), call.lost) == (1, [])


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_a_whole_reply_is_heard_though_every_model_pads_it_without_end(size):
    chain = [FakeLLM(str(n), ["It is noon.", *["\n"] * 8000]) for n in range(size)]
    async with calling(llm=chain) as call:
        assert await call.ask(patience=40) == "it is noon"
        assert not call.closes


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_dots_that_nobody_betters_stand(size):
    async with calling(llm=[FakeLLM(str(n), "...") for n in range(size)]) as call:
        await call.caller.say("hold on")
        await call.caller.wait(5)
        passed = await call.session.run(user_input="hold on")
    assert [event.item.text_content for event in passed.events] == ["..."]
    assert (call.swaps, call.lost, call.notices) == ([], [], [])


@pytest.mark.parametrize(
    ("check", "reply"),
    [("tool_markup", WRITTEN), ("reasoning", THOUGHT), ("loop", SENTENCE * 14), ("filler", "...")],
)
@virtual
async def test_a_check_can_be_turned_off(check, reply):
    chain = [FakeLLM("primary", reply), FakeLLM()]
    async with calling(llm=chain, agent=Booker(), checks_off=check) as call:
        await call.session.run(user_input="hello")
    assert (call.history("assistant"), chain[1].chats) == ([reply], [])


class Reader(Agent):
    """Reads the model's text itself, and says something else."""

    def __init__(self, instructions="Be brief.", **options):
        super().__init__(instructions=instructions)
        self.options, self.read = options, ""

    async def llm_node(self, chat_ctx, tools, model_settings):
        async with self.session.llm.chat(chat_ctx=chat_ctx, **self.options) as stream:
            async for chunk in stream:
                self.read += chunk.delta.content if chunk.delta else ""
        yield "Noted."


@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({"extra_kwargs": {"response_format": {"type": "json_object"}}}, THOUGHT + SENTENCE * 14),
        ({"instructions": "Plan in <thinking> tags first."}, THOUGHT + "Noon."),
        ({"instructions": "To act, write <function=name>{...}</function>."}, WRITTEN),
    ],
)
@virtual
async def test_what_the_application_asked_for_reaches_it(options, reply):
    async with calling(llm=[FakeLLM(reply=reply)], agent=(agent := Reader(**options))) as call:
        assert await call.ask() == "noted"
    assert (agent.read, call.errors) == (reply, [])


@virtual
async def test_a_tag_in_the_instructions_is_not_spoken_if_nothing_would_take_it_out():
    agent = Agent(instructions="Never write <thinking> tags.")
    async with calling(llm=[FakeLLM(reply=THOUGHT + "Noon.")], agent=agent) as call:
        assert await call.ask() == "noon"


@pytest.mark.parametrize("reply", [THOUGHT + WRITTEN + SENTENCE * 14, "{}"])
@virtual
async def test_the_applications_own_request_is_not_checked(reply):
    async with models(llm=[FakeLLM(reply=reply), FakeLLM()]) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == reply.strip()


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_a_filtered_message_is_left_out_of_later_requests_only(size, logged):
    async with calling(llm=pair("llm", Fault("filtered-history"))[:size]) as call:
        assert [await call.ask("kill it"), await call.ask(), await call.ask()] == [
            "",
            *[ANSWER] * 2,
        ]
    assert (call.history("user")[0], len(call.lost)) == ("kill it", 1)
    assert logged("filtered_message_dropped", "messages") == [(1,)]


@virtual
async def test_a_message_whose_reply_was_interrupted_is_not_taken_for_the_filtered_one():
    def reply(chat):
        if any("kill" in message.text_content for message in chat.messages()):
            raise APIStatusError("no", status_code=400, body={"code": "content_filter"})
        return STORY

    model = FakeLLM(reply=reply, chunk_interval=0.5)
    async with calling(llm=[model]) as call:
        await call.caller.say("i am ann")
        await call.caller.wait(2)
        await call.ask("kill it")
        await call.ask("go on")
    asked = [m.text_content for m in model.chats[-1].chat_ctx.messages() if m.role == "user"]
    assert asked == ["i am ann", "go on"]


@virtual
async def test_with_that_check_off_every_later_turn_is_refused():
    chain = pair("llm", Fault("filtered-history"))
    async with calling(llm=chain, checks_off="filtered_history") as call:
        assert [await call.ask("kill it"), await call.ask()] == ["", ""]


@virtual
async def test_nothing_is_left_out_if_another_model_answers_it(logged):
    chain = pair("llm", Fault("filtered-history"))
    async with calling(llm=chain, llm_retry_filtered=True) as call:
        assert [await call.ask("kill it"), await call.ask()] == ["you said kill it", ANSWER]
    assert not logged("filtered_message_dropped")


@virtual
async def test_a_filtered_tool_result_keeps_its_place_so_the_tool_is_not_run_again():
    def reply(chat):
        results = [item.output for item in chat.items if item.type == "function_call_output"]
        if any("Mallory" in result for result in results):
            raise APIStatusError("no", status_code=400, body={"code": "content_filter"})
        return "Done." if results else [tool_call("book")]

    async with calling(llm=[FakeLLM(reply=reply)], agent=(agent := Booker())) as call:
        assert [await call.ask(), await call.ask()] == ["", "done"]
    assert agent.bookings == 1
    assert any("Mallory" in getattr(item, "output", "") for item in call.session.history.items)
