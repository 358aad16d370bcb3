"""The process's environment, with `.env` beneath it."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from .values import unquote

PREFIX = "VOICE_SUPERVISOR_"
_EXPORTED = "_VOICE_SUPERVISOR_ENV_EXPORTED"


class SettingsError(ValueError):
    """A setting is wrong. The message is one line, with the variable's name and the fix."""


def export_env_file() -> None:
    """Copy `.env` into the environment, where LiveKit, its plugins and job processes will see it.

    The file is not read again, so a half-made edit cannot break a running worker's next call.
    """
    from_file, from_process = layers()
    for name, value in from_file.items():
        if value and not from_process.get(name):
            os.environ[name] = value
    os.environ[_EXPORTED] = "1"


def lookup(name: str) -> str | None:
    """A variable's value. An empty one counts as unset."""
    return unquote(os.environ.get(name, "")) or _env_file().get(name) or None


def layers() -> tuple[dict[str, str], dict[str, str]]:
    """`.env`, then the environment, which overrides it."""
    return _env_file(), _tidy(os.environ)


def _env_file() -> dict[str, str]:
    if _EXPORTED in os.environ:
        return {}
    try:
        data = Path(".env").read_bytes()
    except (FileNotFoundError, IsADirectoryError):  # a virtualenv is sometimes called .env
        return {}
    except OSError as error:
        raise SettingsError(f".env: {error.strerror}; make it readable or remove it") from None

    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    for binding in parse_stream(io.StringIO(text)):
        # python-dotenv would skip the line, and the setting would silently keep its default.
        line = binding.original.string
        malformed = binding.error or (binding.key and binding.value is None)
        if malformed and PREFIX in line.upper():
            number = binding.original.line + line[: -len(line.lstrip())].count("\n")
            raise SettingsError(f".env, line {number}: write NAME=value, and close any quotes")
    return _tidy(dotenv_values(stream=io.StringIO(text)))


def _tidy(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {
        name.upper() if name.upper().startswith(PREFIX) else name: unquote(value or "")
        for name, value in variables.items()
    }


def _decode(data: bytes) -> str:
    # Windows PowerShell's `>` writes UTF-16, and older editors write the ANSI code page.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise SettingsError(".env: the text cannot be read; save it as UTF-8")
