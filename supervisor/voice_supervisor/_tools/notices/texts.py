"""What each notice says: the shipped texts, beneath a file's, beneath the options."""

from __future__ import annotations

import codecs
import tomllib
from collections.abc import Mapping
from pathlib import Path

from voice_supervisor._base.records import Notice
from voice_supervisor._config.environment import SettingsError
from voice_supervisor._notices.clips import NOTICES, SHIPPED
from voice_supervisor_policies.text import is_pronounceable

_LONGEST = 500  # characters, which take about as long to say as a notice may last
_LARGEST_FILE = 64 << 10


def read_texts(file: Path | None, options: Mapping[str, str]) -> dict[Notice, str]:
    texts = _read(SHIPPED / "notices.toml")
    if file is not None:
        texts |= _read(file)
    return texts | _checked(options, where="--")


def _read(file: Path) -> dict[Notice, str]:
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise SettingsError(f"{file}: too large for five short texts; check the path")
        # Without a byte-order mark, a guess at the encoding could record the wrong words.
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        table = tomllib.loads("\n".join(text.splitlines()))
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: the text cannot be read; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f'{file}: {error}; write each line as hold = "text"') from None
    if not table:
        raise SettingsError(f'{file}: no texts; write each line as hold = "text"')
    return _checked(table, where=f"{file}: ")


def _checked(table: Mapping[str, object], *, where: str) -> dict[Notice, str]:
    texts: dict[Notice, str] = {}
    for name, text in table.items():
        notice = next((notice for notice in NOTICES if notice == name.lower()), None)
        if notice is None:
            raise SettingsError(f"{where}{name!r} is not a notice; use {', '.join(NOTICES)}")
        if notice in texts:
            raise SettingsError(f"{where}{notice} is given twice; remove one")
        if not isinstance(text, str) or not is_pronounceable(text):
            raise SettingsError(f"{where}{notice} needs words to say, in quotes")
        if len(text) > _LONGEST:
            raise SettingsError(f"{where}{notice} is over {_LONGEST} characters; shorten it")
        texts[notice] = " ".join(text.split())
    return texts
