"""Gemini Live's websocket, which gives the same answers as the mock of OpenAI's. Serve it securely.

Its messages follow the SDK's types, and its close codes follow users' reports. Unlike OpenAI's, it
tells nothing of a caller's speech but its words, and it answers a tool's result unasked. Its turn
detection and its timings are made up.
"""

import asyncio
import base64
import contextlib
import json
import re

from google.genai import types as sdk
from livekit.agents.utils import shortuuid
from pydantic import ValidationError

from support.wire.mocks import tones
from support.wire.mocks.realtime import BOOK, RATE, TURN_SILENCE, think
from support.wire.mocks.server import accept, received

HEARING_RATE = 16000
PATH = re.compile(
    r"/+ws/google\.ai\.generativelanguage\.\w+\.GenerativeService\.BidiGenerateContent"
)
BAD_KEY = (1007, "API key not valid. Please pass a valid API key.")
INVALID = (1007, "Request contains an invalid argument.")


def close_with(code, reason):
    async def close(connection):
        await connection.socket.close(code=code, message=reason.encode()[:123])

    return close


drop = close_with(1001, "")
fail_the_response = close_with(1011, "Internal error encountered.")
run_out_of_credit = close_with(1011, "Your prepayment credits are depleted.")


class Model:
    """A speech-to-speech model. `fault`, a `realtime.Fault`, may be set in the middle of a call.

    Attributes:
        answers: The text of each response that it began to say.
        mistakes: What clients sent that the protocol does not allow.
        connections: Each that was set up, oldest first.
    """

    def __init__(self, *, key=None):
        self.key = key
        self.fault = None
        self.answers = []
        self.mistakes = []
        self.connections = []
        self.resumable = {}

    async def __call__(self, request):
        assert PATH.fullmatch(request.path), request.path
        await asyncio.sleep(0.2)
        connection = Connection(self, await accept(request))
        if self.key and request.headers.get("x-goog-api-key") != self.key:
            await connection.socket.receive()
            await close_with(*BAD_KEY)(connection)
        try:
            async for message in received(request, connection.socket):
                await connection.take(message)
        finally:
            for task in connection.tasks:
                task.cancel()
        return connection.socket


class Connection:
    """One socket, with its conversation: a list of (role, text)."""

    def __init__(self, model, socket):
        self.model = model
        self.socket = socket
        self.setup = None
        self.history = []
        self.open_calls = set()
        self.tasks = []
        self.reply = None
        self.cancelled_calls = set()
        self.audio = b""
        self.quiet = 0.0
        self.words_sent = 0

    async def go_away(self, seconds=50):
        """Warns that the connection will end, and ends it then."""
        await self.send(goAway={"timeLeft": f"{seconds}s"})

        async def end():
            await asyncio.sleep(seconds)
            await close_with(1008, "The client failed to close the connection in time.")(self)

        self.tasks.append(asyncio.create_task(end()))

    async def cancel_calls(self):
        """As when the caller speaks over a tool. Its result is then ignored."""
        self.cancelled_calls |= self.open_calls
        await self.send(toolCallCancellation={"ids": list(self.open_calls)})

    async def send(self, **message):
        sdk.LiveServerMessage.model_validate_json(text := json.dumps(message))
        with contextlib.suppress(ConnectionError):
            await self.socket.send_bytes(text.encode())

    async def take(self, raw):
        """Acts on one of the client's messages."""
        try:
            message = sdk.LiveClientMessage.model_validate_json(json.dumps(raw))
            mistake = self._mistake_in(message)
        except ValidationError as error:
            mistake = str(error)
        if mistake:
            self.model.mistakes.append(mistake)
            await close_with(*INVALID)(self)
        elif message.setup:
            await self._set_up(message.setup)
        elif message.realtime_input and message.realtime_input.audio:
            await self._hear(message.realtime_input.audio.data)
        elif message.client_content:
            await self._read(message.client_content)
        elif message.tool_response:
            await self._take_results(message.tool_response.function_responses)

    def _mistake_in(self, message):
        if (self.setup is None) != (message.setup is not None):
            return "setup comes first, and once"
        turns = (message.client_content and message.client_content.turns) or ()
        if roles := {turn.role for turn in turns} - {"user", "model"}:
            return f"unknown roles {roles}"
        results = message.tool_response.function_responses if message.tool_response else ()
        if unasked := {result.id for result in results} - self.open_calls:
            return f"results of calls that are not open: {unasked}"
        return None

    async def _fails(self, moment):
        fault = self.model.fault
        if fault and fault.moment == moment:
            await fault.act(self)
            return True
        return False

    async def _set_up(self, setup):
        self.setup = setup
        if handle := setup.session_resumption and setup.session_resumption.handle:
            self.history = list(self.model.resumable[handle])
        self.model.connections.append(self)
        await self.send(setupComplete={})

    async def _read(self, content):
        await self._interrupt()
        for turn in content.turns or ():
            role = "user" if turn.role == "user" else "assistant"
            self.history += [_as_understood(role, part.text or "") for part in turn.parts]
        if content.turn_complete:
            self._respond()

    async def _take_results(self, results):
        self.open_calls -= {result.id for result in results}
        if all(result.id in self.cancelled_calls for result in results):
            return
        self.history += [("tool", str(*result.response.values())) for result in results]
        if not await self._fails("after_tool"):
            self._respond()

    async def _hear(self, pcm):
        if await self._fails("audio"):
            return
        loud = tones.is_loud(pcm)
        if loud and not self.audio:
            await self._interrupt()
        if loud or self.audio:
            self.audio += pcm
        self.quiet = 0.0 if loud else self.quiet + tones.seconds_of(pcm, HEARING_RATE)
        if tones.seconds_of(self.audio, HEARING_RATE) >= 0.8:
            if not self.words_sent:  # a transcript begins while the caller is still speaking
                await self._transcribe(leaving=1)
            if await self._fails("in_speech"):
                return
        if self.audio and self.quiet >= TURN_SILENCE:
            self.history.append(("user", await self._transcribe()))
            self.audio = b""
            self.words_sent = 0
            if not await self._fails("after_speech"):
                self._respond()

    async def _transcribe(self, leaving=0):
        words = await tones.hear(self.audio, HEARING_RATE)
        for word in words[self.words_sent : len(words) - leaving]:
            self.words_sent += 1
            if self.setup.input_audio_transcription:
                await self.send(serverContent={"inputTranscription": {"text": f" {word.text}"}})
        return tones.text_of(words)

    async def _interrupt(self):
        if self.reply and self.reply.cancel():
            await self.send(serverContent={"interrupted": True})
            await self.send(serverContent={"turnComplete": True})

    def _respond(self):
        self.reply = asyncio.create_task(self._generate(think(self.history)))
        self.tasks.append(self.reply)

    async def _generate(self, answer):
        await asyncio.sleep(0.3)
        if await self._fails("response"):
            return
        if answer is BOOK:
            call = {"id": shortuuid("function-call-"), "name": "book", "args": {}}
            self.open_calls.add(call["id"])
            await self.send(toolCall={"functionCalls": [call]})
        elif await self._say(answer):
            await self.send(serverContent={"turnComplete": True}, usageMetadata={})
            self.model.resumable[handle := shortuuid()] = list(self.history)
            await self.send(sessionResumptionUpdate={"newHandle": handle, "resumable": True})

    async def _say(self, text):
        aloud = self.setup.generation_config.response_modalities != ["TEXT"]
        self.model.answers.append(text)
        words = re.findall(r"\S+\s*", text)
        for count, word in enumerate(words):
            if count == 3 and await self._fails("in_reply"):
                return False
            self.history.append(("assistant", word))
            part = {"text": word}
            if aloud:
                data = base64.b64encode(await tones.speak(word.strip(), RATE)).decode()
                part = {"inlineData": {"mimeType": f"audio/pcm;rate={RATE}", "data": data}}
                await self.send(serverContent={"outputTranscription": {"text": word}})
            await self.send(serverContent={"modelTurn": {"parts": [part]}})
            await asyncio.sleep(0.05)
        await self.send(serverContent={"generationComplete": True})
        # The turn is complete only when the server thinks that the audio has been played.
        await asyncio.sleep(len(words) * (tones.WORD_SECONDS - 0.05) if aloud else 0)
        return True


def _as_understood(role, text):
    """A model takes a message that names the tool and its result for word of that result."""
    is_result = re.search(r"\bbook\b.*\bbooked\b", text, re.DOTALL) and not text.startswith("You")
    return ("tool", "booked") if is_result else (role, text)
