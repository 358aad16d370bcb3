"""What the commands share: plain output, and a refusal in one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console

from voice_supervisor._base.secrets import mask
from voice_supervisor._config import values


def plain_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


@contextmanager
def exit_on(*expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except expected as error:
        raise SystemExit(mask(f"voice-supervisor: {error}")) from None


def check_python_file(file: Path) -> None:
    if not file.is_file() or file.suffix != ".py":
        raise SystemExit(f"voice-supervisor: {file} is not a Python file; check its path")


def read_timeout(text: str) -> float:
    try:
        return values.duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
