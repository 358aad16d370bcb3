"""Writes the report: one page that needs no network.

The template escapes all that it is given but the page's own style and script, so no text can
become markup.
"""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby, zip_longest
from pathlib import Path
from tempfile import TemporaryFile

import jinja2

from voice_supervisor_tools.rehearsal.drill import DrillError
from voice_supervisor_tools.rehearsal.drill.chart import Chart, Lane, Mark
from voice_supervisor_tools.rehearsal.drill.result import Result, Run
from voice_supervisor_tools.rehearsal.simulator.console import describe

_PAGE = Path(__file__).parent / "page"
_FILE = "index.html"
_MOST_TICKS = 16
_EDGE = 0.015  # of the chart's width
_CHARACTER = 0.006  # of the same, roughly


def check_folder(folder: Path, option: str = "--report") -> None:
    """Now, and not after all the calls."""
    with writing(folder / _FILE, option) as page:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
        if page.exists():
            page.open("ab").close()


def write(run: Run, folder: Path, *, title: str, option: str = "--report") -> Path:
    with writing(folder / _FILE, option) as page:
        page.write_text(render(run, title), "utf-8", errors="replace")
    return page


@contextmanager
def writing(file: Path, option: str) -> Iterator[Path]:
    try:
        yield file
    except OSError as error:
        raise DrillError(
            f"cannot write {file}: {error.strerror}; choose another {option}"
        ) from None


def render(run: Run, title: str) -> str:
    script = (_PAGE / "report.js").read_text("utf-8")
    scenarios = [list(g) for _, g in groupby(run.results, lambda result: result.subject.scenario)]
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return templates.from_string((_PAGE / _FILE).read_text("utf-8")).render(
        run=run,
        title=title,
        scenarios=scenarios,
        columns=list(dict.fromkeys(result.subject.label for result in run.results)),
        when=datetime.now().astimezone(),
        style=(_PAGE / "report.css").read_text("utf-8"),
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
        base64=lambda data: base64.b64encode(data).decode(),
        describe=describe,
        span_of=_span_of,
        ticks=_ticks,
        labelled=_labelled,
    )


def _span_of(chart: Chart, neighbours: Sequence[Result]) -> float:
    """Calls side by side share a scale, unless that would squash one of them."""
    longest = max(result.chart.duration for result in neighbours if result.chart)
    return (longest if longest < 2 * chart.duration else chart.duration) * (1 + _EDGE)


def _ticks(span: float) -> range:
    step = next((s for s in (1, 2, 5, 10, 30) if span / s <= _MOST_TICKS), 60)
    return range(0, math.ceil(span * (1 - 2 * _EDGE)), step)


def _labelled(lane: Lane, span: float) -> Iterator[tuple[Mark, str]]:
    """A label that does not fit in its mark goes beside it, where there is room."""
    bars = sorted((mark for mark in lane.marks if mark.style != "outage"), key=lambda m: m.start)
    yield from ((mark, "") for mark in lane.marks if mark.style == "outage")
    free_from = 0.0
    for mark, following in zip_longest(bars, bars[1:]):
        needed = (len(mark.text) + 1) * _CHARACTER * span
        room = (mark.end - mark.start) * (2 if mark.style == "caller" else 1)  # on two lines
        if mark.style in ("served", "cancelled"):
            label = "unlabelled"
        elif room > 1.2 * needed or lane.name == "Agent":
            label = ""
        elif (following.start if following else span) - mark.end > needed:
            label = "after"
        elif mark.start - free_from > needed and not (following and following.text == mark.text):
            label = "before"
        else:
            label = "" if room > 2 * _EDGE * span else "unlabelled"
        free_from = max(free_from, mark.end + (needed if label == "after" else 0))
        yield mark, label
