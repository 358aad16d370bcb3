"""Writes the report of the demo or a drill, as one HTML file that needs no network.

The template, style sheet and script are in `page/`. The template escapes everything but that style
sheet and script, so no text from a scenario or a hook can become markup.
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
from typing import Literal

import jinja2

from voice_supervisor_tools.rehearsal.drill import DrillError
from voice_supervisor_tools.rehearsal.drill.chart import Chart, Lane, Mark
from voice_supervisor_tools.rehearsal.drill.results import CallResult, DrillRun
from voice_supervisor_tools.rehearsal.simulator.console import describe

_ASSETS = Path(__file__).parent / "page"
_FILE_NAME = "index.html"

_MAX_TICKS = 16
_TICK_STEPS_SECONDS = (1, 2, 5, 10, 30, 60)
# These two are fractions of a chart's width.
_RIGHT_MARGIN = 0.015
_CHARACTER_WIDTH = 0.006
# That width is an estimate, so a label goes inside a mark only if the mark is this much wider.
_LABEL_SLACK = 1.2

_LabelPosition = Literal["", "before", "after", "unlabelled"]
"""Where a mark's label goes, as a class in the style sheet. Empty means inside the mark."""


def check_folder(folder: Path, option: str = "--report") -> None:
    """Create the folder and check that the report can be written there, before any call is placed.

    `option` is the command-line option that named the folder, for the `DrillError`.
    """
    page = folder / _FILE_NAME
    with explain_write_errors(page, option):
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
        if page.exists():
            page.open("ab").close()


def write(run: DrillRun, folder: Path, *, title: str, option: str = "--report") -> Path:
    """Write the report into the folder, and return the path of its page."""
    page = folder / _FILE_NAME
    with explain_write_errors(page, option):
        page.write_text(render(run, title), "utf-8", errors="replace")
    return page


@contextmanager
def explain_write_errors(file: Path, option: str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `DrillError` that says which option to change."""
    try:
        yield
    except OSError as error:
        raise DrillError(
            f"cannot write {file}: {error.strerror}; choose another {option}"
        ) from None


def render(run: DrillRun, title: str) -> str:
    """Return the report's HTML, with its audio, style and script inline."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((_ASSETS / _FILE_NAME).read_text("utf-8"))
    script = (_ASSETS / "report.js").read_text("utf-8")
    by_scenario = groupby(run.results, lambda result: result.info.scenario)

    return template.render(
        run=run,
        title=title,
        scenarios=[list(results) for _, results in by_scenario],
        columns=list(dict.fromkeys(result.info.label for result in run.results)),
        when=datetime.now().astimezone(),
        style=(_ASSETS / "report.css").read_text("utf-8"),
        script=script,
        # The page's content security policy allows only the script with this hash.
        script_hash=hashlib.sha256(script.encode()).digest(),
        base64=lambda data: base64.b64encode(data).decode(),
        describe=describe,
        axis_span=_axis_span,
        ticks=_ticks,
        place_labels=_place_labels,
    )


def _axis_span(chart: Chart, same_scenario: Sequence[CallResult]) -> float:
    """Return how many seconds a chart's width stands for.

    The calls of one scenario share a scale, unless that would squash this one to half the width.
    """
    longest = max(result.chart.duration for result in same_scenario if result.chart)
    seconds = longest if longest < 2 * chart.duration else chart.duration
    return seconds * (1 + _RIGHT_MARGIN)


def _ticks(span: float) -> range:
    """Return the seconds to number on the axis, at the finest step that does not crowd it."""
    fitting_steps = [step for step in _TICK_STEPS_SECONDS if span / step <= _MAX_TICKS]
    step = min(fitting_steps, default=_TICK_STEPS_SECONDS[-1])
    return range(0, math.ceil(span * (1 - 2 * _RIGHT_MARGIN)), step)


def _place_labels(lane: Lane, span: float) -> Iterator[tuple[Mark, _LabelPosition]]:
    """Yield a lane's marks in drawing order, each with the position of its label.

    A label that does not fit in its mark goes beside it, if there is room. Widths are measured in
    seconds on the chart's axis.
    """
    # Outages are the background, so they are drawn first and take no room from other labels.
    for mark in lane.marks:
        if mark.style == "outage":
            yield mark, ""

    marks = [mark for mark in lane.marks if mark.style != "outage"]
    marks.sort(key=lambda mark: mark.start)
    occupied_until = 0.0
    for mark, following in zip_longest(marks, marks[1:]):
        label_width = (len(mark.text) + 1) * _CHARACTER_WIDTH * span
        lines = 2 if mark.style == "caller" else 1
        room_inside = (mark.end - mark.start) * lines
        room_after = (following.start if following else span) - mark.end
        room_before = mark.start - occupied_until
        repeats_next_label = following is not None and following.text == mark.text

        position: _LabelPosition
        if mark.style in ("served", "cancelled"):
            position = "unlabelled"
        elif room_inside > _LABEL_SLACK * label_width or lane.name == "Agent":
            position = ""
        elif room_after > label_width:
            position = "after"
        elif room_before > label_width and not repeats_next_label:
            position = "before"
        elif room_inside > 2 * _RIGHT_MARGIN * span:
            position = ""  # The label is cut short, but its beginning can be read.
        else:
            position = "unlabelled"

        right_edge = mark.end + label_width if position == "after" else mark.end
        occupied_until = max(occupied_until, right_edge)
        yield mark, position
