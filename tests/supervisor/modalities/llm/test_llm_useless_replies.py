"""Replies that come on time with no error, and that the caller must not be given as they are."""

import pytest
from livekit.agents import Agent, function_tool

from support.calls import (
    ANSWER,
    STORY,
    calling,
    chat,
    continuing,
    fake,
    models,
    pair,
    plain,
    tool_call,
)
from support.virtual_time import virtual
from voice_supervisor import Provider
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


class Teller(Booker):
    """Notes all the text that it is given to say."""

    told = ""

    async def llm_node(self, *request):
        async for chunk in Agent.default.llm_node(self, *request):
            self.told += (chunk.delta and chunk.delta.content) or ""
            yield chunk


def books(*chunks):
    return lambda chat: "Done." if chat.items[-1].type == "function_call_output" else list(chunks)


def kinds(call):
    return [attempt.kind for attempt in call.errors]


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


@virtual
async def test_a_call_to_an_unknown_tool_is_better_than_markup():
    chain = [FakeLLM("primary", books(WRITTEN)), FakeLLM("backup", books(tool_call("reserve")))]
    async with calling(llm=chain, agent=Booker()) as call:
        assert await call.ask() == "done"
    assert kinds(call) == ["tool_markup"]


@virtual
async def test_the_step_after_a_call_that_stood_goes_to_the_model_that_made_it():
    def guesses(name):
        def reply(chat):
            last = chat.items[-1]
            is_asked = last.type == "message" and "reserve" in last.text_content
            return [tool_call("reserve")] if is_asked else name

        return reply

    first = fake("llm", "primary", Fault("500", requests=[1]), reply=guesses("First."))
    async with calling(llm=[first, FakeLLM("backup", guesses("Second."))], agent=Booker()) as call:
        assert await call.ask() == "second"
        assert await call.ask("reserve it") == "first"


@pytest.mark.parametrize(("kind", "failures"), [("tool-markup", ["tool_markup"]), ("ellipsis", [])])
@virtual
async def test_a_lone_model_is_asked_again(kind, failures):
    lone = fake("llm", "lone", Fault(kind, requests=[1]), reply=books(tool_call("book")))
    async with calling(llm=[lone], agent=(agent := Booker())) as call:
        assert await call.ask() == "done"
    assert (agent.bookings, kinds(call), call.lost) == (1, failures, [])


FLAWED = {
    "markup": WRITTEN + " It is booked.",
    "markup_part_way": "One moment. " + WRITTEN,
    "only_reasoning": THOUGHT,
    "never_closed": "Well. <thinking>Be short, and",
    "loop": "Here. " + "Go on now. " * 30,
    "trails_off": "The line is " + "- " * 150,
}


def chain_of(first, backups):
    if backups == "down":
        return [first, fake("llm", "backup", Fault("500"))]
    return [first, FakeLLM("backup", first.reply, chunk_interval=0.005)][: 1 + (backups == "alike")]


@pytest.mark.parametrize("backups", ["none", "alike", "down"])
@pytest.mark.parametrize("name", FLAWED)
@virtual
async def test_a_reply_that_nobody_betters_stands_as_it_came(name, backups):
    first = FakeLLM("primary", FLAWED[name], chunk_interval=0.005)
    async with calling(llm=chain_of(first, backups), agent=(agent := Teller())) as call:
        await call.caller.say("go on")
        await call.caller.wait(12)
    assert agent.told.strip() == FLAWED[name].strip()
    assert [error for error in call.errors if error.provider == first.model] == []
    assert (call.lost, call.swaps, call.notices) == ([], [], [])


@pytest.mark.parametrize("name", FLAWED)
@virtual
async def test_a_request_that_may_act_is_not_failed_by_a_check(name):
    first = FakeLLM("primary", FLAWED[name], chunk_interval=0.005)
    backup = FakeLLM()
    chain = [Provider(first, repeatable=False), backup]
    async with calling(llm=chain, agent=(agent := Teller())) as call:
        await call.caller.say("go on")
        await call.caller.wait(8)
    assert agent.told.strip() == FLAWED[name].strip()
    assert (len(first.chats), backup.chats, call.errors, call.lost) == (1, [], [], [])


@virtual
async def test_a_missing_usage_chunk_does_not_fail_a_request_that_may_act():
    first = fake("llm", "primary", Fault("cut", after=2, requests=[2]), reply="All done")
    async with calling(llm=[Provider(first, repeatable=False), FakeLLM()]) as call:
        assert [await call.ask(), await call.ask()] == ["all done"] * 2
    assert (call.errors, call.lost, call.notices) == ([], [], [])


@pytest.mark.parametrize("interval", [0.025, 0.3])
@pytest.mark.parametrize(
    "reply",
    [
        "Here. " + "Breathe in slowly. " * 12 + "Well done.",
        "Breathe in slowly. " * 15,
        "<think> is the tag that opens a thought. Put it first.",
        "... --- ...",
        "It is " + ".... . .-.. .-.. --- / .-- --- .-. .-.. -.. " * 8,
        'If you agreed I would run book(guests=7), or send {"name": "book", "arguments": {}}.',
        f"If you agreed I would send {WRITTEN} but you have not.",
    ],
    ids=lambda reply: reply[:24],
)
@virtual
async def test_a_reply_that_only_looks_useless_is_not_overruled(reply, interval):
    backup = FakeLLM("backup", books(tool_call("book")))
    chain = [FakeLLM("primary", reply, chunk_interval=interval), backup]
    async with calling(llm=chain, agent=(agent := Teller()), hedge_after="off") as call:
        await call.caller.say("go on")
        await call.caller.wait(35)
    assert (agent.told.strip(), agent.bookings) == (reply.strip(), 0)
    assert (call.errors, call.swaps, call.lost) == ([], [], [])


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


@pytest.mark.parametrize("second", ["", "I am on it right now. " * 40], ids=["mute", "loops"])
@virtual
async def test_a_loop_is_finished_by_the_third_model_if_the_second_is_no_better(second):
    replies = [SENTENCE * 40, second, "It is done."]
    chain = [FakeLLM(str(n), reply, chunk_interval=0.005) for n, reply in enumerate(replies)]
    async with calling(llm=chain) as call:
        assert await call.ask() == plain(SENTENCE * 3 + "It is done.")


@pytest.mark.parametrize("whole", [SENTENCE, SENTENCE + "It is done."])
@virtual
async def test_a_backup_with_nothing_to_add_to_a_loop_is_asked_afresh(whole):
    chain = [FakeLLM("primary", SENTENCE * 40), FakeLLM("backup", continuing(whole))]
    async with calling(llm=chain) as call:
        assert await call.ask() == plain(SENTENCE * 2 + whole)


@virtual
async def test_a_loop_that_never_ends_is_left_soon_after_the_caller_runs_out():
    chain = [FakeLLM("primary", SENTENCE * 5000), FakeLLM("backup", "It is done.")]
    async with calling(llm=chain) as call:
        assert await call.ask(quiet=2.5) == plain(SENTENCE * 3 + "It is done.")
    assert (kinds(call), call.lost) == (["loop"], [])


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
    [("tool_markup", WRITTEN), ("reasoning", THOUGHT), ("loop", SENTENCE * 24), ("filler", "...")],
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
        self.options = options
        self.read = ""

    async def llm_node(self, chat_ctx, tools, model_settings):
        async with self.session.llm.chat(chat_ctx=chat_ctx, **self.options) as stream:
            async for chunk in stream:
                self.read += chunk.delta.content if chunk.delta else ""
        yield "Noted."


@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({"extra_kwargs": {"response_format": {"type": "json_object"}}}, THOUGHT + SENTENCE * 24),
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


@pytest.mark.parametrize("reply", [THOUGHT + WRITTEN + SENTENCE * 24, "{}"])
@virtual
async def test_the_applications_own_request_is_not_checked(reply):
    async with models(llm=[FakeLLM(reply=reply), FakeLLM()]) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == reply.strip()
