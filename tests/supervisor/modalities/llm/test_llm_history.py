"""A request is first sent with the whole history, and only a model that refuses it gets less."""

import pytest
from livekit.agents import Agent, APIError, APIStatusError, function_tool, llm

from support.calls import ANSWER, calling, fake, models, pair, tool_call
from support.virtual_time import virtual
from voice_supervisor import Provider
from voice_supervisor.testing import FakeLLM, Fault


def refusal(code):
    return APIStatusError("no", status_code=400, body={"code": code})


def asked(request):
    return [m.text_content for m in request.chat_ctx.messages() if m.role == "user"]


def with_room_for(items):
    def reply(chat):
        if len(chat.items) > items:
            raise refusal("context_length_exceeded")
        return "Fits."

    return reply


def filters(reach=100):
    def reply(chat):
        said = [m.text_content for m in chat.messages() if m.role == "user"]
        if any("kill" in text for text in said[-reach:]):
            raise refusal("content_filter")
        return "" if "nuts" in said[-1] else "Okay."

    return reply


def long_chat():
    context = llm.ChatContext()
    context.add_message(role="system", content="Be brief.")
    for turn in range(6):
        context.add_message(role="user", content=f"Question {turn}")
        context.items += [
            llm.FunctionCall(call_id=f"c{turn}", name="book", arguments="{}"),
            llm.FunctionCallOutput(call_id=f"c{turn}", output="ok", is_error=False),
        ]
    return context


def sizes(model):
    return [len(request.chat_ctx.items) for request in model.chats]


@pytest.mark.parametrize(("room", "sent"), [(12, [19, 10]), (5, [19, 10, 4])])
@virtual
async def test_a_chat_that_is_too_long_for_everyone_is_cut_for_that_request(room, sent, logged):
    chain = [FakeLLM(name, with_room_for(room)) for name in "ab"]
    async with models(llm=chain) as call:
        for _ in range(2):
            assert (await call.session.llm.chat(chat_ctx=long_chat()).collect()).text == "Fits."
    assert (sizes(chain[0]), sizes(chain[1])) == (sent * 2, [19, 19])
    assert chain[0].chats[-1].chat_ctx.items[0].role == "system"
    assert logged("history_shortened", "kind", "items")[0] == ("too_long", 9)


@virtual
async def test_a_chat_that_never_fits_is_given_up():
    model = FakeLLM(reply=with_room_for(2))
    async with models(llm=[model]) as call:
        with pytest.raises(APIError):
            await call.session.llm.chat(chat_ctx=long_chat()).collect()
    assert sizes(model) == [19, 10, 4]


@pytest.mark.parametrize(("failures", "served_by"), [(range(1, 4), "large"), (None, "small")])
@virtual
async def test_a_small_backup_gets_less_only_after_the_others_chance(failures, served_by):
    large = fake("llm", "large", Fault("500", requests=failures), reply="Whole.")
    small = FakeLLM("small", with_room_for(12))
    async with models(llm=[large, small]) as call:
        await call.session.llm.chat(chat_ctx=long_chat()).collect()
    assert sizes(large.wrapped) == ([19] if served_by == "large" else [])
    assert sizes(small) == ([19] if served_by == "large" else [19, 10])


@virtual
async def test_a_request_that_may_act_is_not_sent_again_with_less():
    model = FakeLLM(reply=with_room_for(12))
    async with models(llm=[Provider(model, repeatable=False)]) as call:
        with pytest.raises(APIError):
            await call.session.llm.chat(chat_ctx=long_chat()).collect()
    assert sizes(model) == [19]


@virtual
async def test_words_that_were_refused_once_are_sent_again(logged):
    model = FakeLLM(reply=filters(reach=1))
    async with calling(llm=[model]) as call:
        assert [await call.ask("kill it"), await call.ask("go on")] == ["", "okay"]
    assert (asked(model.chats[-1]), logged("history_shortened")) == (["kill it", "go on"], [])


@virtual
async def test_a_filter_that_reads_the_whole_chat_costs_one_turn(logged):
    model = FakeLLM("a", filters(), latency=1.5)
    backup = FakeLLM("b", latency=3)
    async with calling(llm=[model, backup], hedge_after="off") as call:
        heard = [await call.ask(words) for words in ("kill it", "go on", "and then")]
    assert (heard, len(call.lost), backup.chats) == (["", "okay", "okay"], 1, [])
    assert list(map(asked, model.chats[-2:])) == [
        ["kill it", "go on", "and then"],
        ["go on", "and then"],
    ]
    assert call.history("user")[0] == "kill it"
    assert logged("history_shortened", "kind", "items") == [("filtered", 1)] * 2


@virtual
async def test_other_words_that_went_unanswered_are_kept():
    model = FakeLLM(reply=filters())
    async with calling(llm=[model]) as call:
        await call.caller.say("no nuts")
        await call.caller.wait(3)
        await call.ask("kill it")
        assert await call.ask("go on") == "okay"
    assert asked(model.chats[-1]) == ["no nuts", "go on"]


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
    assert not logged("history_shortened")


@virtual
async def test_a_filtered_tool_result_keeps_its_place_so_the_tool_is_not_run_again():
    bookings = []

    @function_tool
    async def book() -> str:
        """Book a table."""
        bookings.append(1)
        return "booked for Mallory"

    def reply(chat):
        results = [item.output for item in chat.items if item.type == "function_call_output"]
        if any("Mallory" in result for result in results):
            raise refusal("content_filter")
        return "Done." if results else [tool_call("book")]

    agent = Agent(instructions="", tools=[book])
    async with calling(llm=[FakeLLM(reply=reply)], agent=agent) as call:
        assert [await call.ask(), await call.ask()] == ["", "done"]
    assert bookings == [1]
    assert any("Mallory" in getattr(item, "output", "") for item in call.session.history.items)
