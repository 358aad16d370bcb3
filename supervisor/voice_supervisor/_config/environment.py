"""The process's environment, with `.env` beneath it."""

import io
import os
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from dotenv.main import DotEnv
from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from voice_supervisor._base.text_files import UNICODE, read_text

from .values import unquote

PREFIX = "VOICE_SUPERVISOR_"
_LARGEST_KB = 1024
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
        # Windows PowerShell's `>` writes UTF-16, and older editors write the ANSI code page.
        text = read_text(Path(".env"), largest_kb=_LARGEST_KB, encodings=(*UNICODE, "cp1252"))
    except (FileNotFoundError, IsADirectoryError):  # a virtualenv is sometimes called .env
        return {}
    except OSError as error:
        raise SettingsError(f".env: {error.strerror}; make it readable or remove it") from None
    except ValueError as error:
        raise SettingsError(f".env: {error}") from None

    for binding in parse_stream(io.StringIO(text)):
        # python-dotenv would skip the line, and the setting would silently keep its default.
        line = binding.original.string
        malformed = binding.error or (binding.key and binding.value is None)
        if malformed and PREFIX in line.upper():
            number = binding.original.line + line[: -len(line.lstrip())].count("\n")
            raise SettingsError(f".env, line {number}: write NAME=value, and close any quotes")
    return _tidy(_expanded(text))


def _expanded(text: str) -> dict[str, str]:
    """`dotenv_values` with a bound, since each line of `${NAME}${NAME}` doubles the size."""
    variables: dict[str, str] = {}
    known = ChainMap(variables, dict(os.environ))
    room = _LARGEST_KB << 10
    for name, value in DotEnv(None, stream=io.StringIO(text)).parse():
        parts = [part.resolve(known) for part in parse_variables(value or "")]
        if (room := room - sum(map(len, parts))) < 0:
            raise SettingsError(
                f".env: over {_LARGEST_KB} KB with each ${{NAME}} filled in; use fewer"
            )
        variables[name] = "".join(parts)
    return variables


def _tidy(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name.upper() if name.upper().startswith(PREFIX) else name: unquote(value)
        for name, value in variables.items()
    }
