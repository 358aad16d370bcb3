"""Records the notices with one voice: all of them, or none.

There is no failover here. A backup would be the wrong voice, and a resumed sentence would stutter.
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
from voice_supervisor._config.settings import Settings, SettingsError, variable
from voice_supervisor._modalities.tts.script import Script
from voice_supervisor._modalities.tts.voice import SynthesisRequest
from voice_supervisor._notices.clips import LONGEST, QUIET, RATE, load, own_files
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import NoOutput, diagnose
from voice_supervisor_policies.failures import Kind

_FORMAT = AudioFormat(RATE, 1)


class CannotRecord(Exception):
    """The message is one line, with the cause and the fix."""


class NoticeRecorder:
    def __init__(self, settings: Settings, position: int) -> None:
        """`position` picks a voice from the TTS chain, counting from 1."""
        chain = settings._providers_for("tts")
        choices = {n: f"--provider {n} for {spec.name}" for n, spec in enumerate(chain, 1)}
        if not chain:
            raise CannotRecord(f"{variable('tts_providers')} is off; name a voice in it")
        if position not in choices:
            raise CannotRecord(f"there is no voice {position}; use {' or '.join(choices.values())}")
        self._language = settings.language
        self.voice = chain[position - 1].name
        self._candidate = Candidate("tts", chain[position - 1])
        self._limits = self._candidate.limits(settings._limits_for("tts"))
        self._alternatives = "".join(f", or use {c}" for n, c in choices.items() if n != position)

    async def record(
        self, texts: Mapping[Notice, str], folder: Path, *, replace: bool
    ) -> dict[Notice, float]:
        """Save a WAV for each text, and return their lengths in seconds."""
        try:
            old = _recordings_in(folder)
            if old and not replace:
                raise CannotRecord(
                    f"{folder} has recordings; add --replace, or name another folder"
                )
            folder.mkdir(parents=True, exist_ok=True)
            # Hidden from a worker that starts meanwhile, and on the same disk for the renames.
            with TemporaryDirectory(prefix=".recording-", dir=folder) as drafts:
                seconds = await self._record_all(texts, Path(drafts))
                for notice in texts:
                    saved = Path(drafts, f"{notice}.wav").replace(folder / f"{notice}.wav")
                    if notice in old and not old[notice].samefile(saved):
                        old[notice].unlink()
        except OSError as error:
            raise CannotRecord(
                f"cannot write to {folder}: {error.strerror}; name another"
            ) from None
        return seconds

    async def _record_all(self, texts: Mapping[Notice, str], drafts: Path) -> dict[Notice, float]:
        async with http_context.open(), aclosing(self._candidate):
            if not self._candidate.build((), self._language):
                reason = secrets.mask(str(self._candidate.build_error))
                raise CannotRecord(f"{self.voice}: {reason}{self._alternatives}")
            return {
                notice: await self._record_one(notice, text, drafts / f"{notice}.wav")
                for notice, text in texts.items()
            }

    async def _record_one(self, notice: Notice, text: str, draft: Path) -> float:
        try:
            pcm = await self._speak(text)
        except Exception as error:
            raise self._failure(notice, diagnose(error).cause) from None
        draft.write_bytes(to_frame(pcm, RATE).to_wav_bytes())
        return _FORMAT.seconds(load(draft))  # as a worker will read it

    async def _speak(self, text: str) -> bytes:
        script = Script(has_markup=False)
        script.add(text)
        script.end()
        pcm = b""
        cursor = 0
        while script.has_words(cursor):
            request = SynthesisRequest(
                self._candidate, script, cursor, self._candidate.conn_options(self._limits)
            )
            pcm += await self._collect(request, most=LONGEST - _FORMAT.seconds(pcm))
            cursor = request.end
        return pcm

    async def _collect(self, request: SynthesisRequest, *, most: float) -> bytes:
        converter = AudioConverter(_FORMAT)
        pcm = bytearray()
        frames = request.frames()
        patience = self._limits.turn_deadline
        async with aclosing(frames), asyncio.timeout(patience) as deadline:
            async for frame in frames:
                deadline.reschedule(now() + patience)
                pcm += converter.push(frame)
                if len(pcm) > 2 * RATE * most:
                    raise NoOutput(Kind.REJECTED, f"longer than {LONGEST:.0f} s")
        pcm += converter.flush()
        if not np.any(np.frombuffer(pcm, np.int16) > QUIET):
            raise NoOutput(Kind.EMPTY, "no audio")
        if not request.has_all_its_text:
            raise NoOutput(Kind.CUT, "the audio ended early")
        return bytes(pcm)

    def _failure(self, notice: Notice, cause: str) -> CannotRecord:
        return CannotRecord(
            f"{self.voice} could not record {notice} ({cause}), so nothing was saved; "
            f"try again{self._alternatives}"
        )


def _recordings_in(folder: Path) -> dict[Notice, Path]:
    """Refuses a folder that a worker would refuse."""
    try:
        return own_files(folder) if folder.exists() else {}
    except SettingsError as error:
        problem = str(error).removeprefix(f"{variable('notices_dir')}: ")
        raise CannotRecord(f"{folder}: {problem}, or record into a new folder") from None
