"""Reads and checks the text of each notice that is to be recorded.

The shipped English texts are the default. A TOML file overrides them, and the command's options
override the file.

A notice is a short recording, such as "One moment, please", that a call plays when providers fail.
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from voice_supervisor._base.records import Notice
from voice_supervisor._base.text_files import parse_toml, read_text
from voice_supervisor._config.environment import SettingsError
from voice_supervisor._notices.clips import NOTICES, SHIPPED_FOLDER
from voice_supervisor_policies.text import is_pronounceable

# This many characters take about as long to say as a notice may last.
_MAX_TEXT_CHARACTERS = 500
# This is far more than the five texts need, so a larger file is the wrong file.
_MAX_FILE_KB = 64


def read_texts(file: Path | None, options: Mapping[str, str]) -> dict[Notice, str]:
    """Return the text of every notice. Raises `SettingsError` for a bad file or option."""
    texts = _read_file(SHIPPED_FOLDER / "notices.toml")
    if file is not None:
        texts |= _read_file(file)
    return texts | _parse_texts(options, where="--")


def _read_file(file: Path) -> dict[Notice, str]:
    try:
        # Only Unicode is accepted, since a wrong guess at a code page would record the wrong words.
        text = read_text(file, largest_kb=_MAX_FILE_KB)
        table = parse_toml("\n".join(text.splitlines()))
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}; check the path") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f'{file}: {error}; write each line as hold = "text"') from None
    except ValueError as error:
        raise SettingsError(f"{file}: {error}") from None
    if not table:
        raise SettingsError(f'{file}: no texts; write each line as hold = "text"')
    return _parse_texts(table, where=f"{file}: ")


def _parse_texts(table: Mapping[str, object], *, where: str) -> dict[Notice, str]:
    """Check a table of texts by notice name. `where` is put in front of any error."""
    texts: dict[Notice, str] = {}
    for name, text in table.items():
        notice = next((notice for notice in NOTICES if notice == name.lower()), None)
        if notice is None:
            raise SettingsError(f"{where}{name!r} is not a notice; use {', '.join(NOTICES)}")
        if notice in texts:
            raise SettingsError(f"{where}{notice} is given twice; remove one")
        if not isinstance(text, str) or not is_pronounceable(text):
            raise SettingsError(f"{where}{notice} needs words to say, in quotes")
        if len(text) > _MAX_TEXT_CHARACTERS:
            raise SettingsError(
                f"{where}{notice} is over {_MAX_TEXT_CHARACTERS} characters; shorten it"
            )
        texts[notice] = " ".join(text.split())
    return texts
