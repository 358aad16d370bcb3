"""A plan's STTs: the kit's fake finds the words, and a manner reports them as some plugin does."""

import asyncio
import math
import time
from dataclasses import replace

from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS as OPTIONS
from livekit.agents import NOT_GIVEN, stt, utils
from livekit.agents.types import TimedString

from voice_supervisor._livekit import timeline
from voice_supervisor.testing import FakeSTT

from .providers import Scripted
from .unlike import INVENTED

START = stt.SpeechEventType.START_OF_SPEECH
END = stt.SpeechEventType.END_OF_SPEECH
INTERIM = stt.SpeechEventType.INTERIM_TRANSCRIPT
FINAL = stt.SpeechEventType.FINAL_TRANSCRIPT


def _now():
    return asyncio.get_running_loop().time()


def _text(event):
    return event.alternatives[0].text if event.alternatives else ""


def _joined(parts, kind=FINAL):
    """One transcript of several, with their times."""
    if not parts:
        return stt.SpeechEvent(kind, alternatives=[stt.SpeechData("en", "")])
    text = " ".join(p.text for p in parts)
    timed = [w for p in parts for w in p.words or ()]
    whole = replace(parts[0], text=text, words=timed or None, end_time=parts[-1].end_time)
    return stt.SpeechEvent(kind, alternatives=[whole])


async def _plain(heard, send, plan):
    async for event in heard:
        send(event)


async def _finals_only(heard, send, plan):
    async for event in heard:
        if event.type not in (START, INTERIM, END):
            send(event)


async def _ignores_noise(heard, send, plan):
    """Speech starts with its first word."""
    is_open = False
    async for event in heard:
        if _text(event) and not is_open:
            send(stt.SpeechEvent(START))
            is_open = True
        if event.type != START and (event.type != END or is_open):
            send(event)
        is_open &= event.type != END


async def _ends_first(heard, send, plan):
    """As OpenAI's realtime STT: the end of speech, and then a final, which for noise is empty."""
    parts = []
    async for event in heard:
        if event.type == FINAL:
            parts.append(event.alternatives[0])
        elif event.type != INTERIM:
            send(event)
        if event.type == END:
            send(_joined(parts), later=0.04)
            parts = []


async def _holds_turns(heard, send, plan):
    """As Deepgram's Flux: an unfinished turn stays open, with four updates a second."""
    unfinished = {turn.phrases[0] for turn in plan.turns if len(turn.phrases) > 1}
    parts = []
    latest = []
    is_open = False
    due = math.inf

    def end_turn():
        nonlocal parts, is_open, due
        if parts:
            send(_joined(parts))
        send(stt.SpeechEvent(END))
        parts = []
        is_open = False
        due = math.inf

    async def update():
        while True:
            await asyncio.sleep(0.25)
            if _now() >= due:
                end_turn()
            elif parts or latest:
                send(_joined(parts + latest, INTERIM))

    updating = asyncio.create_task(update())
    try:
        async for event in heard:
            if event.type == START:
                if not is_open:
                    send(event)
                is_open = True
                due = math.inf
            elif event.type == INTERIM:
                latest = event.alternatives[:1]
            elif event.type == FINAL:
                parts = parts + event.alternatives[:1]
                latest = []
            elif event.type != END:
                send(event)
            elif _text(_joined(parts)) in unfinished:
                due = _now() + 3.0
            else:
                end_turn()
        if is_open:
            end_turn()
    finally:
        await utils.aio.cancel_and_wait(updating)


MANNERS = {
    "plain": _plain,
    "finals_only": _finals_only,
    "ignores_noise": _ignores_noise,
    "ends_first": _ends_first,
    "holds_turns": _holds_turns,
}


async def _restating(heard):
    """After an utterance's parts, the whole of it again."""
    parts = []
    async for event in heard:
        if event.type == FINAL:
            parts.append(event.alternatives[0])
        elif event.type == END:
            if len(parts) > 1:
                yield _joined(parts)
            parts = []
        yield event


async def _inventing(heard):
    """A word for each sound that had none."""
    has_words = False
    async for event in heard:
        has_words |= bool(_text(event))
        if event.type == END:
            if not has_words:
                yield _invention()
            has_words = False
        yield event


def _invention():
    return stt.SpeechEvent(FINAL, alternatives=[stt.SpeechData("en", INVENTED, confidence=1.0)])


def _in_capitals(event):
    def capitals(said):
        timed = [TimedString(w.upper(), w.start_time, w.end_time) for w in said.words or ()]
        return replace(said, text=said.text.upper(), words=timed or None)

    return replace(event, alternatives=[capitals(said) for said in event.alternatives])


class ScriptedSTT(Scripted, stt.STT):
    modality = "stt"

    def __init__(self, plan, position, lag):
        self.script(plan, position, lag)
        spec = self.spec
        streaming = self.spec.manner != "batch"
        abilities = stt.STTCapabilities(
            streaming=streaming,
            interim_results=spec.manner not in ("batch", "finals_only", "ends_first"),
            aligned_transcript="word" if spec.timed else False,
            manual_flush=spec.manual_flush,
            offline_recognize=not spec.only_streams,
        )
        super().__init__(capabilities=abilities)
        self.codec = FakeSTT(
            latency=0, streaming=streaming, timestamps=spec.timed, finalize_every=spec.part
        )

    def written(self, event):
        return _in_capitals(event) if self.position else event

    def wait_for(self, event):
        text = _text(event)
        turn = next((t for t in self.plan.turns if t.slow and t.said[0] in text.split()), None)
        return self.latency(text, turn if event.type == FINAL else None)

    async def _recognize_impl(self, buffer, *, language=NOT_GIVEN, conn_options):
        if self.spec.only_streams:
            raise NotImplementedError("this STT only streams")
        self.requests.append("batch")
        event = await self.codec.recognize(buffer)
        if self.spec.invents and not _text(event):
            event = _invention()
        await asyncio.sleep(self.wait_for(event))
        return self.written(event)

    def stream(self, *, language=NOT_GIVEN, conn_options=OPTIONS):
        if not self.capabilities.streaming:
            return super().stream(language=language, conn_options=conn_options)
        return _Listening(stt=self, conn_options=conn_options)


class _Listening(stt.RecognizeStream):
    async def _run(self):
        self._stt.requests.append("stream")
        self._outbox = utils.aio.Chan()
        async with self._stt.codec.stream() as inner:
            tasks = [asyncio.create_task(work(inner)) for work in (self._feed, self._report)]
            try:
                await self._deliver()
                await tasks[-1]
            finally:
                await utils.aio.cancel_and_wait(*tasks)

    async def _deliver(self):
        async for due, event in self._outbox:  # in order, and the delays do not add up
            if due > _now():
                await asyncio.sleep(due - _now())
            self._event_ch.send_nowait(replace(self._stt.written(event), created_at=time.time()))

    async def _feed(self, inner):
        async for frame in self._input_ch:
            timeline.follow(inner, self)
            inner.push_frame(frame) if isinstance(frame, rtc.AudioFrame) else inner.flush()
        inner.end_input()

    async def _report(self, inner):
        ears = self._stt
        heard = _restating(inner) if "restated" in ears.quirks else inner
        if ears.spec.invents:
            heard = _inventing(heard)
        try:
            await MANNERS[ears.spec.manner](heard, self._send, ears.plan)
        finally:
            self._outbox.close()

    def _send(self, event, later=0.0):
        due = _now() + self._stt.wait_for(event) + later
        self._outbox.send_nowait((due, event))
        if event.type == FINAL and "twice" in self._stt.quirks:
            self._outbox.send_nowait((due + 0.05, event))
