"""Records the notices as WAV files, with one voice of the TTS chain.

Either every notice is saved or none is, so a folder never ends up with a mixture of voices. There
is no failover here: a backup would be the wrong voice, and a resumed sentence would stutter.

A notice is a short recording, such as "One moment, please", that a call plays when providers fail.
"""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from livekit.agents.utils import http_context

from voice_supervisor._base import secrets
from voice_supervisor._base.audio import AudioConverter, AudioFormat, to_frame
from voice_supervisor._base.records import Notice
from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Settings, SettingsError, variable_name
from voice_supervisor._modalities.tts.reply_text import ReplyText
from voice_supervisor._modalities.tts.synthesis_request import SynthesisRequest
from voice_supervisor._notices.clips import (
    CLIP_SAMPLE_RATE,
    MAX_CLIP_SECONDS,
    SILENCE_AMPLITUDE,
    find_recordings,
    load_recording,
)
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import NoOutput, diagnose
from voice_supervisor_policies.failures import Kind

_FORMAT = AudioFormat(CLIP_SAMPLE_RATE, 1)
_BYTES_PER_SAMPLE = 2


class CannotRecord(Exception):
    """Raised when nothing was recorded. The message is one line, with the cause and the fix."""


class NoticeRecorder:
    """Has one TTS provider say each notice, and saves the audio in the form that calls play."""

    def __init__(self, settings: Settings, position: int) -> None:
        """`position` picks a voice from the TTS chain, counting from 1."""
        chain = settings._providers_for("tts")
        if not chain:
            raise CannotRecord(f"{variable_name('tts_providers')} is off; name a voice in it")

        choices = {n: f"--provider {n} for {spec.name}" for n, spec in enumerate(chain, start=1)}
        if position not in choices:
            raise CannotRecord(f"there is no voice {position}; use {' or '.join(choices.values())}")
        del choices[position]

        spec = chain[position - 1]
        self.voice_name = spec.name
        self._language = settings.language
        self._candidate = Candidate("tts", spec)
        self._limits = self._candidate.limits(settings._limits_for("tts"))
        # The end of an error's message, which offers the chain's other voices.
        self._alternatives = "".join(f", or use {choice}" for choice in choices.values())

    async def record(
        self, texts: Mapping[Notice, str], folder: Path, *, replace: bool
    ) -> dict[Notice, float]:
        """Save a WAV for each text, and return their lengths in seconds.

        A folder that already has recordings is refused unless `replace` is true.
        """
        try:
            existing = _recordings_in(folder)
            if existing and not replace:
                raise CannotRecord(
                    f"{folder} has recordings; add --replace, or name another folder"
                )

            folder.mkdir(parents=True, exist_ok=True)
            # The drafts are hidden from a worker that starts meanwhile, and are on the same disk
            # as the folder so that they can be moved by renaming.
            with TemporaryDirectory(prefix=".recording-", dir=folder) as drafts:
                seconds = await self._record_all(texts, Path(drafts))
                for notice in texts:
                    _publish(Path(drafts, f"{notice}.wav"), folder, existing.get(notice))
        except OSError as error:
            raise CannotRecord(
                f"cannot write to {folder}: {error.strerror}; name another"
            ) from None
        return seconds

    async def _record_all(self, texts: Mapping[Notice, str], drafts: Path) -> dict[Notice, float]:
        async with http_context.open(), aclosing(self._candidate):
            if not self._candidate.build((), self._language):
                reason = secrets.mask(str(self._candidate.build_error))
                raise CannotRecord(f"{self.voice_name}: {reason}{self._alternatives}")
            return {
                notice: await self._record_one(notice, text, drafts / f"{notice}.wav")
                for notice, text in texts.items()
            }

    async def _record_one(self, notice: Notice, text: str, draft: Path) -> float:
        try:
            pcm = await self._synthesize(text)
        except Exception as error:
            raise CannotRecord(
                f"{self.voice_name} could not record {notice} ({diagnose(error).cause}), "
                f"so nothing was saved; try again{self._alternatives}"
            ) from None

        draft.write_bytes(to_frame(pcm, CLIP_SAMPLE_RATE).to_wav_bytes())
        # The length is measured as a worker will load the file, with its silence trimmed.
        return _FORMAT.seconds(load_recording(draft))

    async def _synthesize(self, text: str) -> bytes:
        """Return a text's audio, from several requests if the voice cannot take it in one."""
        script = ReplyText(has_markup=False)
        script.add(text)
        script.end()

        pcm = b""
        cursor = 0
        while script.has_words(cursor):
            request = SynthesisRequest(
                self._candidate, script, cursor, self._candidate.conn_options(self._limits)
            )
            pcm += await self._read_audio(
                request, max_seconds=MAX_CLIP_SECONDS - _FORMAT.seconds(pcm)
            )
            cursor = request.end
        return pcm

    async def _read_audio(self, request: SynthesisRequest, *, max_seconds: float) -> bytes:
        """Return one request's audio. Raises if it stalls, runs too long, is silent or is cut."""
        converter = AudioConverter(_FORMAT)
        pcm = bytearray()
        frames = request.frames()
        stall_seconds = self._limits.turn_deadline
        async with aclosing(frames), asyncio.timeout(stall_seconds) as deadline:
            async for frame in frames:
                deadline.reschedule(now() + stall_seconds)
                pcm += converter.push(frame)
                if len(pcm) > _BYTES_PER_SAMPLE * CLIP_SAMPLE_RATE * max_seconds:
                    raise NoOutput(Kind.REJECTED, f"longer than {MAX_CLIP_SECONDS:.0f} s")
        pcm += converter.flush()

        if not np.any(np.frombuffer(pcm, np.int16) > SILENCE_AMPLITUDE):
            raise NoOutput(Kind.EMPTY, "no audio")
        if not request.has_all_its_text:
            raise NoOutput(Kind.CUT, "the audio ended early")
        return bytes(pcm)


def _publish(draft: Path, folder: Path, previous: Path | None) -> None:
    """Move a draft into the folder, and remove the notice's previous file, such as an MP3."""
    saved = draft.replace(folder / draft.name)
    if previous and not previous.samefile(saved):
        previous.unlink()


def _recordings_in(folder: Path) -> dict[Notice, Path]:
    """Return the folder's recordings, or raise `CannotRecord` if a worker would refuse it."""
    try:
        return find_recordings(folder) if folder.exists() else {}
    except SettingsError as error:
        problem = str(error).removeprefix(f"{variable_name('notices_dir')}: ")
        raise CannotRecord(f"{folder}: {problem}, or record into a new folder") from None
