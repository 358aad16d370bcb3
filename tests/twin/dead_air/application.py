"""An application with a gate in every part that LiveKit awaits. A closed gate holds its part up."""

import asyncio
from contextlib import suppress

from livekit.agents import Agent, AgentTask, RunContext, StopResponse, function_tool, llm, utils

from support.calls import tool_call
from voice_supervisor.testing import FakeLLM, FakeRealtime, FakeSTT, FakeTTS
from voice_supervisor_policies.race.control import CONTROL_PROMPT

_TOOLS = {"book", "transfer", "survey", "finish", "hold", "colleague", "background", "announce"}


class Gates:
    """Holds up one part of the call: for ever, or once for `seconds`."""

    def __init__(self):
        self.reached = asyncio.Event()
        self._part = None
        self._seconds = None
        self._opened = asyncio.Event()

    def close(self, part, seconds=None):
        self._part = part
        self._seconds = seconds

    def open(self):
        self._part = None
        self._opened.set()

    def is_closed(self, part):
        return part == self._part

    async def pass_through(self, part):
        if not self.is_closed(part):
            return
        self.reached.set()
        if self._seconds is not None:
            self._part = None
        with suppress(TimeoutError):
            await asyncio.wait_for(self._opened.wait(), self._seconds)

    def latency(self, part):
        """A provider's latency, which is endless while its gate is closed."""

        def seconds():
            if not self.is_closed(part):
                return 0.3
            self.reached.set()
            return 1e6 if self._seconds is None else 1.0

        return seconds


def think(chat, story_words):
    """Calls the tool that the caller names, and says "Done" of its result. Otherwise it echoes."""
    items = [item for item in chat.items if item.type in ("message", "function_call_output")]
    last = items[-1]
    if last.type == "function_call_output":
        return "Done."
    words = last.text_content or ""
    if words == CONTROL_PROMPT:
        return "OK."
    if words in _TOOLS:
        return [tool_call(words, call_id=utils.shortuuid("call_"))]
    if words == "story":
        return " ".join(f"Part {_name(number)} ends." for number in range(story_words // 3))
    if last.role != "user":
        return "Done."
    return "" if words in ("quiet", "") else f"You said {words.split()[-1]}."


def _name(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def chains(plan, gates):
    def reply(chat):
        return think(chat, int(plan.long_seconds * 4))

    if plan.is_realtime:
        model = FakeRealtime("model", reply, latency=gates.latency("realtime"))
        return {"realtime": [model], "stt": [], "llm": [], "tts": []}
    return {
        "stt": [FakeSTT(latency=gates.latency("stt"))],
        "llm": [FakeLLM(reply=reply, latency=gates.latency("llm"))],
        "tts": [FakeTTS(latency=gates.latency("tts"))],
    }


def gate_speaker(speaker, gates):
    """Let the audio output block on a frame, or swallow its frames as a dead avatar does."""
    capture_frame = speaker.capture_frame

    async def gated(frame):
        await gates.pass_through("capture_frame")
        if gates.is_closed("playback"):
            gates.reached.set()
            await super(type(speaker), speaker).capture_frame(frame)
        else:
            await capture_frame(frame)

    speaker.capture_frame = gated


class TurnDetector:
    model = "gated"
    provider = "test"

    def __init__(self, gates):
        self._gates = gates

    async def unlikely_threshold(self, language):
        return 0.1

    async def supports_language(self, language):
        return True

    async def predict_end_of_turn(self, chat_ctx, *, timeout=None):
        await self._gates.pass_through("turn_detector")
        return 1.0


class _Toolset(llm.Toolset):
    """Tools that must connect before their agent can start, as those of an MCP server do."""

    def __init__(self, gates):
        super().__init__(id="remote")
        self._gates = gates

    async def setup(self):
        await self._gates.pass_through("toolset")
        return await super().setup()


class _Survey(AgentTask):
    def __init__(self, gates):
        super().__init__(instructions="Ask.")
        self._gates = gates

    async def on_enter(self):
        await self._gates.pass_through("task_on_enter")
        self.session.say("Ready.")

    @function_tool
    async def finish(self) -> None:
        """End the survey."""
        self.complete(None)


class _WarmTransfer(AgentTask):
    """Turns the caller's audio off while a colleague is consulted, as LiveKit's own task does."""

    def __init__(self, seconds):
        super().__init__(instructions="Wait.")
        self._seconds = seconds

    async def on_enter(self):
        self._set_audio_enabled(False)
        await asyncio.sleep(self._seconds)
        self._set_audio_enabled(True)
        self.complete(None)

    def _set_audio_enabled(self, is_enabled):
        self.session.input.set_audio_enabled(is_enabled)
        self.session.output.set_audio_enabled(is_enabled)


class Desk(Agent):
    def __init__(self, plan, gates, expect_silence, *, greets=False):
        super().__init__(instructions="Be brief.", tools=[_Toolset(gates)])
        self._plan = plan
        self._gates = gates
        self._expect_silence = expect_silence
        self._greets = greets

    async def on_enter(self):
        await self._gates.pass_through("on_enter")
        if self._greets:
            self.session.generate_reply(user_input="done")

    async def on_exit(self):
        await self._gates.pass_through("on_exit")

    async def on_user_turn_completed(self, turn_ctx, new_message):
        await self._gates.pass_through("on_user_turn_completed")
        if new_message.text_content == "ignore":
            raise StopResponse

    def stt_node(self, audio, model_settings):
        return self._gated("stt_node", Agent.default.stt_node(self, audio, model_settings))

    def llm_node(self, chat_ctx, tools, model_settings):
        chunks = Agent.default.llm_node(self, chat_ctx, tools, model_settings)
        return self._gated("llm_node", chunks)

    def tts_node(self, text, model_settings):
        return self._gated("tts_node", Agent.default.tts_node(self, text, model_settings))

    def transcription_node(self, text, model_settings):
        pieces = Agent.default.transcription_node(self, text, model_settings)
        return self._gated("transcription_node", pieces)

    def realtime_audio_output_node(self, audio, model_settings):
        frames = Agent.default.realtime_audio_output_node(self, audio, model_settings)
        return self._gated("realtime_audio_output_node", frames)

    async def _gated(self, part, items):
        try:
            async for item in items:
                await self._gates.pass_through(part)
                yield item
        finally:
            await items.aclose()
        await self._gates.pass_through(f"{part}_end")

    @function_tool
    async def book(self) -> str:
        """Book a table, which is slow."""
        if self._gates.is_closed("tool"):
            await self._gates.pass_through("tool")
        else:
            await asyncio.sleep(self._plan.slow_seconds)
        return "booked"

    @function_tool
    async def transfer(self) -> Agent:
        """Go to another agent."""
        return Desk(self._plan, self._gates, self._expect_silence, greets=True)

    @function_tool
    async def survey(self) -> str:
        """Hold a conversation of its own."""
        await _Survey(self._gates)
        await self._gates.pass_through("after_task")
        return "surveyed"

    @function_tool
    async def hold(self) -> str:
        """Put the caller on hold."""
        with self._expect_silence():
            await asyncio.sleep(self._plan.long_seconds)
        return "back"

    @function_tool
    async def colleague(self) -> str:
        """Consult a colleague."""
        await _WarmTransfer(self._plan.long_seconds)
        return "consulted"

    @function_tool
    async def background(self, context: RunContext) -> None:
        """Work on in the background, once the caller has been told."""
        await context.update("started")
        await asyncio.sleep(self._plan.long_seconds)

    @function_tool
    async def announce(self) -> None:
        """Say a text that comes from elsewhere."""

        async def text():
            await self._gates.pass_through("say")
            yield "Done."

        self.session.say(text())
