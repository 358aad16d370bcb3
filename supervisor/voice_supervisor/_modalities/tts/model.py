"""The TTS that the session sees."""

import asyncio
from collections.abc import Callable
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, APIError, tts, utils

from voice_supervisor._base.audio import AudioFormat
from voice_supervisor._base.log import log_and_suppress
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.turn_retry import TurnRetry
from voice_supervisor._livekit import models, optional
from voice_supervisor._modalities.supervised import SupervisedStage

from .history import History
from .playout import Playout
from .script import Script
from .speech import Speech
from .voice import streams_by_sentence


class SupervisedTTS(SupervisedStage, models.RelayTTS):
    def __init__(self, context: ModalityContext) -> None:
        first = context.chain.current.plugin
        super().__init__(sample_rate=first.sample_rate, num_channels=first.num_channels)
        self._attach(context)
        self._history = History(context.handle)
        # A change of voice is noticed, so the one that last spoke goes on.
        self._keeps_voice = not context.settings.tts_return_to_primary

    @property
    def capabilities(self) -> tts.TTSCapabilities:
        # LiveKit aligns the transcript of a voice that does not stream, by its sentences.
        return tts.TTSCapabilities(streaming=True, aligned_transcript=not self._streams_by_sentence)

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _Chunks(self, text, conn_options)

    def stream(self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS) -> Any:
        return _Stream(self, conn_options)

    @property
    def _streams_by_sentence(self) -> bool:
        return streams_by_sentence(self._chain.current)

    def _voice(self) -> tts.TTS[Any]:
        voice: tts.TTS[Any] = self._serving
        return voice

    async def _speak(
        self,
        script: Script,
        emitter: tts.AudioEmitter,
        options: APIConnectOptions,
        on_first_audio: Callable[[float], None] = lambda _: None,
        *,
        is_reply: bool = False,
    ) -> None:
        chain = self._chain
        audio = AudioFormat(self.sample_rate, self.num_channels)
        playout = Playout(emitter, script, audio)
        reply = TurnRetry(self._context, self)
        speech = Speech(
            self._context, script, playout, options, on_first_audio, is_live=reply.is_live
        )
        if is_reply:
            self._history.follow(speech.heard)
        try:
            with reply:
                while not script.is_spoken(speech.cursor):
                    takes_tokens = chain.current.streams and not speech.cursor
                    has_work = script.has_words if takes_tokens else script.sentence_end
                    if has_work(speech.cursor):
                        kept = chain.kept if self._keeps_voice else None
                        await reply.serve(speech, chain.serving if speech.cursor else kept)
                        speech.let_stand()
                    else:
                        await (script.growth() if takes_tokens else script.next_cut())
        except APIError:
            emitter.end_input()
            await emitter.join()  # what was finished is still heard
            raise
        finally:
            speech.close()
        if script.text and not playout.duration:  # LiveKit takes no audio at all for an error
            playout.add(bytes(self.sample_rate // 100 * 2 * self.num_channels))
        playout.finish(len(script.text))


class _Chunks(models.ChunkedStream):
    def __init__(self, model: SupervisedTTS, text: str, options: APIConnectOptions) -> None:
        super().__init__(tts=model, input_text=text, conn_options=models.NO_RETRY)
        self._model = model
        self._options = options

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        models.start_audio(output_emitter, self._model, stream=False)
        script = Script(has_markup=False)
        script.add(self.input_text)
        script.end()
        await self._model._speak(script, output_emitter, self._options)


class _Stream(models.SynthesizeStream):
    def __init__(self, model: SupervisedTTS, options: APIConnectOptions) -> None:
        super().__init__(tts=model, conn_options=models.NO_RETRY)
        self._model = model
        self._options = options
        self._script = Script(has_markup=optional.is_expressive(model))

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        model = self._model
        models.start_audio(output_emitter, model, stream=True)
        reading = asyncio.create_task(self._read(output_emitter))
        try:
            await model._speak(
                self._script, output_emitter, self._options, self._date_first_request, is_reply=True
            )
        finally:
            await utils.aio.cancel_and_wait(reading)
            if self._script.ended_at is None:  # a voice that is still being timed may wait for it
                self._script.end()

    async def _read(self, emitter: tts.AudioEmitter) -> None:
        script = self._script
        if not self._model._streams_by_sentence:
            with log_and_suppress("tokenizer"):
                await self._read_through_tokenizer(emitter)
        async for text in self._input_ch:
            if isinstance(text, str):
                script.add(text)
                script.cut_at_sentences()
            else:
                script.flush()
        script.end()

    async def _read_through_tokenizer(self, emitter: tts.AudioEmitter) -> None:
        """The requests are then those that a bare session would make."""
        script = self._script
        voice = self._model._voice()
        sentences = optional.sentence_stream(voice, emitter, has_markup=script.has_markup)

        async def cut() -> None:
            async for sentence in sentences:
                script.cut_after(sentence.token)

        cutting = asyncio.create_task(cut())
        try:
            async for text in self._input_ch:
                if isinstance(text, str):
                    script.add(text)
                    sentences.push_text(text)
                else:
                    sentences.flush()
            sentences.end_input()
            await cutting
        finally:
            await sentences.aclose()
            await utils.aio.cancel_and_wait(cutting)
