"""What each notice says: the shipped texts, beneath a file's, beneath the options."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from voice_supervisor._base.records import Notice
from voice_supervisor._base.text_files import parse_toml, read_text
from voice_supervisor._config.environment import SettingsError
from voice_supervisor._notices.clips import NOTICES, SHIPPED
from voice_supervisor_policies.text import is_pronounceable

_LONGEST = 500  # characters, which take about as long to say as a notice may last
_LARGEST_KB = 64


def read_texts(file: Path | None, options: Mapping[str, str]) -> dict[Notice, str]:
    texts = _read(SHIPPED / "notices.toml")
    if file is not None:
        texts |= _read(file)
    return texts | _checked(options, where="--")


def _read(file: Path) -> dict[Notice, str]:
    try:
        # Only Unicode: a guess at a code page could record the wrong words.
        text = read_text(file, largest_kb=_LARGEST_KB)
        table = parse_toml("\n".join(text.splitlines()))
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}; check the path") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f'{file}: {error}; write each line as hold = "text"') from None
    except ValueError as error:
        raise SettingsError(f"{file}: {error}") from None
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
