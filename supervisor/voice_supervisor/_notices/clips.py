"""Finds and decodes the recordings of the notices.

A *notice* is a short recording, such as "One moment, please." English ones are shipped with the
package. An application can put its own in the folder that the `notices_dir` setting names, each
file named after its notice, with a subfolder for each other language:

    notices/hold.mp3
    notices/es/hold.wav
    notices/pt-BR/hold.wav

A call uses the first of these that has the notice:

1. The subfolders for its language.
2. The top of the folder, if the call is in English or there are no language subfolders.
3. The shipped recording, if the call is in English.
4. A chime, which is better than words that the caller may not understand.
"""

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
from voice_supervisor._config.settings import Settings, variable_name

SHIPPED_FOLDER = Path(__file__).parent / "audio"
"""The folder of the English recordings that come with the package."""
NOTICES: tuple[Notice, ...] = get_args(Notice)

CLIP_SAMPLE_RATE = 24000
"""The sample rate to which every recording is decoded, as 16-bit mono."""
MAX_CLIP_SECONDS = 30.0
"""The most seconds that a recording may last. A longer file is surely a mistake."""
SILENCE_AMPLITUDE = 100
"""The amplitude, out of 32,767, up to which a sample counts as silence."""

_MAX_FILE_MB = 50  # enough for the longest recording, as 32-bit stereo at 192 kHz
_TRIM_MARGIN = 0.02  # seconds of silence left at each end, so that a soft sound is not clipped
_IGNORED_SUFFIXES = {".md", ".toml", ".txt", ".ini", ".db"}  # such files often lie beside audio

_CHIME_PITCHES = (392, 523)  # hertz: a G, then the C above it
_CHIME_NOTE_SECONDS = 0.3
_CHIME_AMPLITUDE = 4000  # out of 32,767, which is soft


class NoticeClips:
    """The recordings for one call. `NoticeScheduler` plays them, and start-up checks them."""

    def __init__(
        self, settings: Settings, language: Callable[[], LanguageCode | None] = lambda: None
    ) -> None:
        """Decode the files at the top of the folder, so that a bad one fails before any outage.

        Args:
            settings: They name the folder, and the notices that are turned off.
            language: Returns the caller's language at the time, or None for English.

        Raises:
            SettingsError: One of those files cannot be used.
        """
        self._language = language
        self._enabled = set(NOTICES) - settings.notices_off
        self._top_level: dict[Notice, bytes] = {}
        self._language_folders: dict[LanguageCode, Path] = {}

        if folder := settings.notices_dir:
            files = find_recordings(folder)
            for notice in files.keys() & self._enabled:
                self._top_level[notice] = load_recording(files[notice])
            self._language_folders = _language_folders(folder)

    def __contains__(self, notice: Notice) -> bool:
        """Whether the notice is turned on."""
        return notice in self._enabled

    def get(self, notice: Notice, sample_rate: int) -> rtc.AudioFrame:
        """Return the best recording of a notice for the caller's language, as one frame."""
        return resample(to_frame(self._choose(notice), CLIP_SAMPLE_RATE), sample_rate)

    def problems(self, language: LanguageCode | None) -> Iterator[str]:
        """Yield a warning for each bad language subfolder, and if `language` has no recordings."""
        spoken = language.language if language else "en"
        if self._enabled and not self._has_recordings(spoken):
            where = f"{variable_name('notices_dir')}/{spoken}/"
            yield f"there are no recordings in {where}, so a chime will play"

        for folder in self._language_folders.values():
            try:
                for path in find_recordings(folder).values():
                    load_recording(path)
            except (SettingsError, OSError) as error:
                yield f"in {folder.name}/, {error}"

    def _has_recordings(self, language: str) -> bool:
        if language == "en":
            return True
        if self._language_folders:
            return any(code.language == language for code in self._language_folders)
        return bool(self._top_level)

    def _choose(self, notice: Notice) -> bytes:
        language = self._language() or LanguageCode("en")
        if pcm := self._from_language_folder(notice, language):
            return pcm
        if language.language == "en":
            return self._top_level.get(notice) or load_recording(SHIPPED_FOLDER / f"{notice}.wav")
        if not self._language_folders and notice in self._top_level:
            return self._top_level[notice]
        return _chime()

    def _from_language_folder(self, notice: Notice, language: LanguageCode) -> bytes | None:
        """Look in the folder of the caller's region, then the language's, then other regions'."""
        codes = [code for code in self._language_folders if code.language == language.language]
        codes.sort(key=lambda code: (code != language, len(code), code))
        for code in codes:
            folder = self._language_folders[code]
            try:
                if path := find_recordings(folder).get(notice):
                    return load_recording(path)
            except (SettingsError, OSError) as error:
                log.warning("notice_unusable", cause=f"in {folder.name}/, {error}")
        return None


def find_recordings(folder: Path) -> dict[Notice, Path]:
    """Return the recording of each notice in one of the application's folders.

    Raises:
        SettingsError: A file is named after no notice, or two are named after the same one.
    """
    files: dict[Notice, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.suffix.lower() in _IGNORED_SUFFIXES or path.is_dir():
            continue

        name = path.stem.strip().lower()
        notice = next((each for each in NOTICES if each == name), None)
        if notice is None:
            raise _file_error(path, f"is not a notice; name it one of {', '.join(NOTICES)}")
        if notice in files:
            raise _file_error(path, f"and {files[notice].name} are the same notice; remove one")
        files[notice] = path
    return files


def load_recording(path: Path) -> bytes:
    """Return a recording as 16-bit mono PCM at `CLIP_SAMPLE_RATE`, trimmed of silence.

    Raises:
        SettingsError: The file is unreadable, silent, too large or too long.
    """
    try:
        status = path.stat()
    except OSError as error:
        raise _file_error(path, f"cannot be read ({error.strerror})") from None

    # A decoder may search the whole of a file for its first frame, so the size is checked first.
    if status.st_size > _MAX_FILE_MB * 1_000_000:
        raise _file_error(path, f"is larger than {_MAX_FILE_MB} MB; shorten or compress it")
    return _decode_and_trim(path, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _decode_and_trim(path: Path, modified_at: int) -> bytes:
    """Decode and trim a file. `modified_at` is in the cache key, so a changed file is reread."""
    try:
        with path.open("rb") as file:
            samples = decode(file, CLIP_SAMPLE_RATE, MAX_CLIP_SECONDS)
    except (av.FFmpegError, OSError, IndexError, ValueError):
        raise _file_error(path, "is not readable audio; use WAV, MP3, Ogg, FLAC or M4A") from None
    if len(samples) > CLIP_SAMPLE_RATE * MAX_CLIP_SECONDS:
        raise _file_error(path, f"is longer than {MAX_CLIP_SECONDS:.0f} s; shorten it")

    audible = np.flatnonzero((samples > SILENCE_AMPLITUDE) | (samples < -SILENCE_AMPLITUDE))
    if not audible.size:
        raise _file_error(
            path, f"is silent; to turn a notice off, use {variable_name('notices_off')}"
        )

    margin = int(_TRIM_MARGIN * CLIP_SAMPLE_RATE)
    return samples[max(0, audible[0] - margin) : audible[-1] + margin].tobytes()


def _language_folders(folder: Path) -> dict[LanguageCode, Path]:
    """Return the subfolders that are named after a language, and are not empty."""
    by_code = {LanguageCode(path.name): path for path in folder.iterdir()}
    found = {}
    for code, path in by_code.items():
        is_language = bool(LanguageCode(code.language).to_language_name())
        if is_language and any(path.glob("[!.]*")):
            found[code] = path
    return found


@cache
def _chime() -> bytes:
    """Return two soft notes, which tell the caller only that the line is alive."""
    time = np.arange(round(_CHIME_NOTE_SECONDS * CLIP_SAMPLE_RATE)) / CLIP_SAMPLE_RATE
    envelope = _CHIME_AMPLITUDE * np.sin(np.pi * time / _CHIME_NOTE_SECONDS)
    notes = [envelope * np.sin(2 * np.pi * pitch * time) for pitch in _CHIME_PITCHES]
    return np.concatenate(notes).astype(np.int16).tobytes()


def _file_error(path: Path, problem: str) -> SettingsError:
    return SettingsError(f"{variable_name('notices_dir')}: {path.name} {problem}")
