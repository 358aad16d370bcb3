import pytest
from livekit.agents import (
    Agent,
    AgentTask,
    APIConnectOptions,
    APIError,
    APIStatusError,
    APITimeoutError,
    UnexpectedModelBehavior,
    function_tool,
    llm,
    mock_tools,
)

from support.calls import STORY, all_down, calling, chat, continuing, fake, models, plain, tool_call
from support.virtual_time import virtual
from voice_supervisor.testing import FakeLLM, FakeTTS, Fault


class SaysThenTimesOut(llm.LLM):
    def __init__(self, **delta):
        super().__init__()
        self.delta = llm.ChoiceDelta(**delta)

    def chat(self, *, chat_ctx, tools=None, conn_options, **_):
        return _Stream(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


class _Stream(llm.LLMStream):
    async def _run(self):
        self._event_ch.send_nowait(llm.ChatChunk(id="1", delta=self._llm.delta))
        raise APITimeoutError(retryable=True)


def booking():
    bookings = []

    @function_tool
    async def book(party_size: int) -> str:
        """Book a table."""
        bookings.append(party_size)
        return "booked"

    return book, bookings


def books(*calls):
    return lambda chat: "Done." if chat.items[-1].type == "function_call_output" else list(calls)


GOOD_CALL = tool_call("book", '{"party_size": 2}')
RETRIES = APIConnectOptions(max_retry=3)


@virtual
async def test_text_is_never_replayed():
    said = []
    async with models(llm=[SaysThenTimesOut(content="The answer.")]) as call:
        with pytest.raises(APIError) as raised:
            async with call.session.llm.chat(chat_ctx=chat(), conn_options=RETRIES) as stream:
                async for chunk in stream:
                    said.append(chunk.delta.content)
    assert said == ["The answer."]
    assert isinstance(raised.value.__cause__, APITimeoutError)


@virtual
async def test_a_reply_that_nobody_can_continue_stops_cleanly_and_is_a_lost_turn():
    async with calling(llm=[SaysThenTimesOut(content="The answer.")]) as call:
        await call.ask()
        await call.caller.wait(10)
        sounds = call.caller.sounds
    assert call.caller.heard == "the answer" and call.history("assistant") == ["The answer."]
    assert len(call.lost) == 1 and call.notices == ["trouble"]
    assert [sound.word for sound in sounds[:3]] == ["the", "answer", None]


@virtual
async def test_a_tool_call_is_never_replayed():
    book, _ = booking()
    async with models(llm=[SaysThenTimesOut(tool_calls=[GOOD_CALL])]) as call:
        stream = call.session.llm.chat(chat_ctx=chat(), tools=[book], conn_options=RETRIES)
        assert (await stream.collect()).tool_calls == [GOOD_CALL]


@virtual
async def test_a_chunk_with_only_metadata_is_not_output():
    chain = [SaysThenTimesOut(extra={"google": {"signature": "x"}}), FakeLLM(reply="Hello.")]
    async with models(llm=chain) as call:
        reply = await call.session.llm.chat(chat_ctx=chat()).collect()
    assert (reply.text, reply.extra) == ("Hello.", {})


@virtual
async def test_starting_again_is_an_opt_in():
    chain = [
        fake("llm", "a", Fault("drop", after=2), reply="One two three."),
        FakeLLM(reply="Uno."),
    ]
    async with models(llm=chain, llm_restart_after_output=True) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == "One two Uno."
    assert len(chain[1].chats[0].chat_ctx.items) == 1


@pytest.mark.grid
@pytest.mark.parametrize("fault", ["drop", "stall", "cut"])
@pytest.mark.parametrize("streaming_voice", [False, True])
@virtual
async def test_a_reply_survives_two_failures_as_one_message(fault, streaming_voice):
    chain = [
        fake("llm", "a", Fault(fault, after=7, requests=[2]), reply=continuing(STORY)),
        fake("llm", "b", Fault("drop", after=4), reply=continuing(STORY)),
        fake("llm", "c", reply=STORY.upper()),  # starts again, in its own style
    ]
    async with calling(llm=chain, tts=[FakeTTS(streaming=streaming_voice)]) as call:
        await call.ask()  # shows that the first normally ends with its usage
        assert await call.ask() == plain(STORY)
    assert list(map(plain, call.history("assistant"))) == [plain(STORY)] * 2
    assert chain[2].wrapped.chats[0].chat_ctx.items[-1].role == "user"
    assert not call.lost


@virtual
async def test_a_stream_that_hangs_after_its_last_word_ends():
    chain = [
        fake("llm", "a", Fault("stall", after=2), reply=["All", " done."]),
        fake("llm", "b", reply=continuing("All done.")),
    ]
    async with models(llm=chain) as call:
        assert (await call.session.llm.chat(chat_ctx=chat()).collect()).text == "All done."


@pytest.mark.parametrize(
    "bad",
    [
        tool_call("book", '{"party_size": ,,['),
        tool_call("book", "<not json>"),
        tool_call("book", '{"party_size": "2'),
        tool_call("book", "[2]"),
        tool_call("reserve", '{"party_size": 2}'),
    ],
)
@virtual
async def test_a_bad_sample_goes_to_the_next_provider_and_harms_nobody(bad):
    book, bookings = booking()
    chain = [fake("llm", "a", reply=books(bad)), fake("llm", "b", reply=books(GOOD_CALL))]
    async with calling(llm=chain, agent=Agent(instructions="", tools=[book])) as call:
        assert [await call.ask() for _ in range(3)] == ["done"] * 3
    assert bookings == [2] * 3
    assert [error.kind for error in call.errors] == ["bad_sample"] * 3


@virtual
async def test_arguments_that_livekit_can_repair_are_let_through():
    book, bookings = booking()
    chain = [FakeLLM(reply=books(tool_call("book", "{party_size: 2,}")))]
    async with calling(llm=chain, agent=Agent(instructions="", tools=[book])) as call:
        await call.ask()
    assert bookings == [2] and not call.errors


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_bad_arguments_that_nobody_betters_go_to_livekit(size):
    book, bookings = booking()
    bad = books(tool_call("book", "<not json>"))
    chain = [FakeLLM(str(n), bad) for n in range(size)]
    async with calling(llm=chain, agent=Agent(instructions="", tools=[book])) as call:
        assert await call.ask() == "done"
    assert (bookings, call.errors, call.lost, call.notices) == ([], [], [], [])


@virtual
async def test_prose_where_a_tool_was_required_never_leaves():
    book, _ = booking()
    replies = iter(["I would rather not.", [GOOD_CALL]])
    async with models(llm=[FakeLLM(reply=lambda _: next(replies))]) as call:
        stream = call.session.llm.chat(chat_ctx=chat(), tools=[book], tool_choice="required")
        reply = await stream.collect()
    assert (reply.text, reply.tool_calls) == ("", [GOOD_CALL])


@virtual
async def test_an_exception_in_a_tool_is_not_retried():
    runs = []

    @function_tool
    async def book(party_size: int) -> str:
        """Book a table."""
        runs.append(party_size)
        raise RuntimeError("the kitchen is closed")

    agent = Agent(instructions="", tools=[book])
    async with calling(llm=[FakeLLM(reply=books(GOOD_CALL))], agent=agent) as call:
        await call.ask()
    assert runs == [2] and not call.errors


@virtual
async def test_history_is_rebuilt_for_the_target_and_left_as_it_was():
    def call_and_result(call_id):
        return [
            llm.FunctionCall(call_id=call_id, name="book", arguments="{}", extra={"google": "s"}),
            llm.FunctionCallOutput(call_id=call_id, output="ok", is_error=False),
        ]

    context = chat("Hello", "Hi")
    context.items[-1].extra = {"xai": "secret", "mine": 1}
    context.items += [*call_and_result("x" * 80), *call_and_result("a"), *call_and_result("a")]
    context.items.append(llm.FunctionCall(call_id="open", name="book", arguments="{}"))
    before = [item.model_dump() for item in context.items]
    target = FakeLLM()
    async with models(llm=[target]) as call:
        await call.session.llm.chat(chat_ctx=context).collect()

    _, answer, *tools = target.chats[0].chat_ctx.items
    assert answer.extra == {"mine": 1} and not any(item.extra for item in tools[::2])
    ids = [item.call_id for item in tools]
    assert ids[::2] == ids[1::2] and len(set(ids)) == 3 and max(map(len, ids)) <= 40
    assert [item.model_dump() for item in context.items] == before


@virtual
async def test_a_vendor_gets_its_own_private_fields_back():
    book, _ = booking()
    signed = GOOD_CALL.model_copy(update={"extra": {"google": "signature"}})
    model = FakeLLM(reply=books(signed))
    async with calling(llm=[model], agent=Agent(instructions="", tools=[book])) as call:
        await call.ask()
    assert model.chats[-1].chat_ctx.items[-2].extra == {"google": "signature"}


class Count(AgentTask):
    def __init__(self):
        super().__init__(instructions="Count the guests.")

    @function_tool
    async def book(self, party_size: int) -> None:
        """Record the number."""
        self.complete(party_size)


@pytest.mark.parametrize(
    ("options", "requests"),
    [({}, 3), ({"output_options": None}, 1), ({"output_options": {"max_retries": 1}}, 2)],
)
@virtual
async def test_typed_runs_ask_one_model_and_the_supervisors_ask_each(options, requests):
    prose = FakeLLM("prose", "Two, I think.")
    typed = FakeLLM("typed", [GOOD_CALL])
    async with calling(llm=[prose, typed], agent=Count()) as call:
        with pytest.raises(UnexpectedModelBehavior):
            await call.session.run(user_input="Two", output_type=int, **options)
        assert (len(prose.chats), len(typed.chats)) == (requests, 0)
        result = await call.supervisor.run(user_input="Two", output_type=int, **options)
    assert result.final_output == 2
    assert (len(prose.chats), len(typed.chats)) == (2 * requests, 1)
    assert call.history("user") == ["Two", "Two"]


@virtual
async def test_a_typed_run_keeps_its_instructions_and_mocks():
    model = FakeLLM(reply=lambda c: [GOOD_CALL] if c.messages()[-1].role == "system" else "Hm.")
    task = Count()
    async with calling(llm=[model], agent=task) as call:
        mock_tools(Count, {"book": lambda: task.complete(7)}, session=call.session)
        options = {"retry_instructions": "Use the tool."}
        result = await call.supervisor.run(
            user_input="Two", output_type=int, output_options=options
        )
    assert result.final_output == 7
    assert model.chats[1].chat_ctx.messages()[-1].text_content == "Use the tool."


@pytest.mark.parametrize(
    ("trouble", "cause"), [("prose", APIError), ("down", APIStatusError), ("busy", RuntimeError)]
)
@virtual
async def test_a_spent_typed_run_names_the_real_cause(trouble, cause):
    faults = [Fault("401")] * (trouble == "down")
    async with calling(llm=all_down("llm", *faults, reply="Hm."), agent=Count()) as call:
        if trouble == "busy":  # a session that is draining schedules no new speech
            call.session.once("speech_created", lambda _: call.session.shutdown())
        with pytest.raises(UnexpectedModelBehavior) as raised:
            await call.supervisor.run(user_input="Two", output_type=int)
    assert isinstance(raised.value.__cause__, cause)


@virtual
async def test_a_tools_own_request_is_told_when_it_was_cut_short():
    raised = []

    @function_tool
    async def book(party_size: int) -> str:
        """Book a table."""
        model.faults.append(Fault("drop", after=1))
        with pytest.raises(APIError) as error:
            await call.session.llm.chat(chat_ctx=chat("Summarise")).collect()
        raised.append(error.value)
        model.faults.clear()
        return "booked"

    def reply(context):
        is_summary = context.messages()[0].text_content == "Summarise"
        return STORY if is_summary else books(GOOD_CALL)(context)

    model = fake("llm", "only", reply=reply)
    async with calling(llm=[model], agent=Agent(instructions="", tools=[book])) as call:
        assert await call.ask() == "done"
    assert raised and not call.lost


@virtual
async def test_a_pause_after_a_sentence_may_be_a_tool_call_in_the_making():
    book, _ = booking()
    chain = [FakeLLM("a", ["Let me see.", GOOD_CALL], chunk_interval=2), FakeLLM("b", "Done.")]
    async with models(llm=chain) as call:
        reply = await call.session.llm.chat(chat_ctx=chat(), tools=[book]).collect()
    assert reply.tool_calls == [GOOD_CALL] and not chain[1].chats


def small_model(continuation):
    """Asked from the start, it gives the whole story."""
    return lambda chat: continuation if "cut off" in chat.messages()[-1].text_content else STORY


REST = "nibble quince roots. Otters polish spoons."


@pytest.mark.parametrize(
    "continuation",
    [
        f"Sure, here is the rest: {REST}",
        f"I apologize for the interruption. hills. Ivory jackals {REST}",
        "Amber badgers circle granite hills. Ivory jackals",
        "hills. Ivory jackals.",
        "Sorry for the interruption.",
        "(Your last message was cut off. Write the rest of it, beginning with its last words)",
    ],
)
@virtual
async def test_a_small_model_finishes_the_reply_with_no_preamble_or_echo(continuation):
    chain = [
        fake("llm", "a", Fault("drop", after=7), reply=STORY),
        FakeLLM("b", small_model(continuation)),
    ]
    async with calling(llm=chain) as call:
        assert await call.ask() == plain(STORY)
    assert (call.history("assistant"), len(call.errors)) == ([STORY], 1)


@virtual
async def test_a_model_that_only_repeats_does_not_end_an_unfinished_reply():
    chain = [
        fake("llm", "a", Fault("drop", after=7), reply=STORY),
        FakeLLM("b", "Amber badgers circle granite hills."),
    ]
    async with calling(llm=chain) as call:
        await call.ask()
        await call.caller.wait(5)
    assert len(call.lost) == 1 and "trouble" in call.notices
