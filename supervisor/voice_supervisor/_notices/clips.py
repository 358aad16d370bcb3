"""Finds and decodes the recordings."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import get_args

import av
import numpy as np
from livekit import rtc
from livekit.agents import LanguageCode

from voice_supervisor._base.audio import decode, resample, to_frame
from voice_supervisor._base.log import log
from voice_supervisor._base.records import Notice
from voice_supervisor._config.environment import SettingsError
from voice_supervisor._config.settings import Settings, variable

SHIPPED = Path(__file__).parent / "audio"
NOTICES: tuple[Notice, ...] = get_args(Notice)

RATE = 24000
LONGEST = 30.0
QUIET = 100  # of 32,767
_LARGEST_MB = 50  # holds `LONGEST` of 32-bit stereo at 192 kHz
_MARGIN = 0.02
_PITCHES = (392, 523)
_NOTE = 0.3
_CHIME_LEVEL = 4000
_NOT_AUDIO = {".md", ".toml", ".txt", ".ini", ".db"}


class Clips:
    """A language's recordings are in a subfolder of its name. Without one, a tone plays.

    The files at the top are English, or of any language if there is no such subfolder.
    """

    def __init__(
        self, settings: Settings, language: Callable[[], LanguageCode | None] = lambda: None
    ) -> None:
        """The files at the top are decoded now, so that a bad one fails at the start."""
        folder = settings.notices_dir
        self._language = language
        own = own_files(folder) if folder else {}
        self._enabled = set(NOTICES) - settings.notices_off
        self._own = {notice: load(own[notice]) for notice in own.keys() & self._enabled}
        named = {LanguageCode(path.name): path for path in folder.iterdir()} if folder else {}
        self._folders = {
            code: path
            for code, path in named.items()
            if LanguageCode(code.language).to_language_name() and any(path.glob("[!.]*"))
        }

    def __contains__(self, notice: Notice) -> bool:
        return notice in self._enabled

    def get(self, notice: Notice, sample_rate: int) -> rtc.AudioFrame:
        language = self._language() or LanguageCode("en")
        pcm = self._in_language(notice, language)
        if language.language == "en":
            pcm = pcm or self._own.get(notice) or load(SHIPPED / f"{notice}.wav")
        elif not self._folders:
            pcm = self._own.get(notice)
        return resample(to_frame(pcm or _chime(), RATE), sample_rate)

    def problems(self, language: LanguageCode | None) -> Iterator[str]:
        """Those of the languages' subfolders, which stop no call."""
        recorded = {code.language for code in self._folders}
        spoken = language.language if language else "en"
        is_recorded = spoken in {"en", *recorded} or (self._own and not recorded)
        if self._enabled and not is_recorded:
            where = f"{variable('notices_dir')}/{spoken}/"
            yield f"there are no recordings in {where}, so a chime will play"
        for folder in self._folders.values():
            try:
                for path in own_files(folder).values():
                    load(path)
            except (SettingsError, OSError) as error:
                yield f"in {folder.name}/, {error}"

    def _in_language(self, notice: Notice, language: LanguageCode) -> bytes | None:
        """From its own region's folder, then the language's, then any other region's."""
        codes = (code for code in self._folders if code.language == language.language)
        for code in sorted(codes, key=lambda code: (code != language, len(code), code)):
            try:
                if path := own_files(self._folders[code]).get(notice):
                    return load(path)
            except (SettingsError, OSError) as error:
                log.warning("notice_unusable", cause=f"in {self._folders[code].name}/, {error}")
        return None


@cache
def _chime() -> bytes:
    """Two soft notes, which say only that the line is alive."""
    time = np.arange(round(_NOTE * RATE)) / RATE
    envelope = np.sin(np.pi * time / _NOTE)
    notes = [_CHIME_LEVEL * envelope * np.sin(2 * np.pi * pitch * time) for pitch in _PITCHES]
    return np.concatenate(notes).astype(np.int16).tobytes()


def own_files(folder: Path) -> dict[Notice, Path]:
    files: dict[Notice, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.suffix.lower() in _NOT_AUDIO or path.is_dir():
            continue
        notice = next((n for n in NOTICES if n == path.stem.strip().lower()), None)
        if notice is None:
            raise _bad(path, f"is not a notice; name it one of {', '.join(NOTICES)}")
        if notice in files:
            raise _bad(path, f"and {files[notice].name} are the same notice; remove one")
        files[notice] = path
    return files


def load(path: Path) -> bytes:
    try:
        status = path.stat()
    except OSError as error:
        raise _bad(path, f"cannot be read ({error.strerror})") from None
    if status.st_size > _LARGEST_MB * 1_000_000:  # a decoder may search all of it for a frame
        raise _bad(path, f"is larger than {_LARGEST_MB} MB; shorten or compress it")
    return _decode(path, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _decode(path: Path, modified: int) -> bytes:
    """Mono, without the silence at either end."""
    try:
        with path.open("rb") as file:
            samples = decode(file, RATE, LONGEST)
    except (av.FFmpegError, OSError, IndexError, ValueError):
        raise _bad(path, "is not readable audio; use WAV, MP3, Ogg, FLAC or M4A") from None
    if len(samples) > RATE * LONGEST:
        raise _bad(path, f"is longer than {LONGEST:.0f} s; shorten it")
    loud = np.flatnonzero((samples > QUIET) | (samples < -QUIET))
    if not loud.size:
        raise _bad(path, f"is silent; to turn a notice off, use {variable('notices_off')}")
    margin = int(_MARGIN * RATE)
    return samples[max(0, loud[0] - margin) : loud[-1] + margin].tobytes()


def _bad(path: Path, problem: str) -> SettingsError:
    return SettingsError(f"{variable('notices_dir')}: {path.name} {problem}")
