"""Writes the report: one page that needs no network.

The page is built as a tree and then serialised, so no text can become markup.
"""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby, zip_longest
from pathlib import Path
from string import Template
from tempfile import TemporaryFile
from xml.etree.ElementTree import Element, tostring

from voice_supervisor._tools.simulator.console import describe

from . import DrillError
from .chart import Chart, Lane, Mark
from .result import Result, Run

_PAGE = Path(__file__).parent / "page"
_FILE = "index.html"
_MOST_TICKS = 16
_EDGE = 0.015  # of the chart's width
_CHARACTER = 0.006  # of the same, roughly
_STAND_INS = (
    "Simulated calls on a real LiveKit session. The providers are scripted stand-ins, "
    "behind the real Groq and OpenAI plugins. Click a timeline to listen from there."
)
_LEGEND = {
    "caller": "caller",
    "primary": "first voice",
    "backup": "backup voice",
    "notice": "notice",
    "silence": "silence",
    "outage": "fault in force",
    "served": "served",
    "failed": "failed",
    "outrun": "overtaken",
    "cancelled": "cancelled",
    "hook": "hook",
}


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
    body = _tag("main", "", _header(run, title))
    if len(run.results) > 1:
        body.append(_summary(scenarios))
    body.extend(_scenario(number, results) for number, results in enumerate(scenarios, 1))
    return Template((_PAGE / _FILE).read_text("utf-8")).substitute(
        title=_html(_tag("title", "", f"{title}: {run.headline}")),
        style=(_PAGE / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        body=_html(body),
    )


def _header(run: Run, title: str) -> Element:
    when = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    header = _tag(
        "header",
        "",
        _tag("p", "quiet", f"voice-supervisor · {title} · {when}"),
        _tag("h1", "" if run.passed else "bad", run.headline),
    )
    if run.comparison:
        text = f"{run.comparison} They are judged only on answers, tool calls and silences."
        header.append(_tag("p", "", text))
    header.append(_tag("p", "quiet", _STAND_INS))
    notes = [run.warning, *(f"Skipped {name}: {why}." for name, why in run.skipped.items())]
    header.extend(_tag("p", "warning", note) for note in notes if note)
    return header


def _summary(scenarios: Sequence[Sequence[Result]]) -> Element:
    head = _tag("tr", "", _tag("th", "", "Scenario"))
    for result in scenarios[0]:
        head.extend([_tag("th", "", result.subject.label), _tag("th", "number", "Longest silence")])
    rows = []
    for number, results in enumerate(scenarios, 1):
        subject = results[0].subject
        link = _tag("a", "", subject.scenario, href=f"#scenario-{number}", title=subject.about)
        row = _tag("tr", "", _tag("td", "name", link))
        for result in results:
            silence = "" if result.longest_silence is None else f"{result.longest_silence:.1f} s"
            row.append(_tag("td", "", _badge(result), _tag("span", "", result.outcome)))
            row.append(_tag("td", "number", silence))
        rows.append(row)
    table = _tag("table", "", _tag("thead", "", head), _tag("tbody", "", *rows))
    return _tag("section", "summary", table)


def _scenario(number: int, results: Sequence[Result]) -> Element:
    subject = results[0].subject
    longest = max((result.chart.duration for result in results if result.chart), default=0.0)
    return _tag(
        "section",
        "scenario",
        _tag("h2", "", subject.scenario, _tag("span", "quiet", subject.about)),
        *(_call(result, longest) for result in results),
        id=f"scenario-{number}",
    )


def _call(result: Result, longest: float) -> Element:
    heading = _tag("div", "heading", _tag("h3", "", _badge(result), result.subject.label))
    call = _tag("article", "call", heading)
    if result.chart:
        source = f"data:audio/mpeg;base64,{base64.b64encode(result.mp3).decode()}"
        heading.append(_tag("audio", "", controls="", preload="metadata", src=source))
        # Calls side by side share a scale, unless that would squash one of them.
        span = longest if longest < 2 * result.chart.duration else result.chart.duration
        call.extend([_timeline(result.chart, span * (1 + _EDGE)), _legend(result.chart)])
    checks = [
        _tag("li", "ok" if c.passed else "bad", _tag("b", "", c.name), _tag("span", "", c.finding))
        for c in result.checks
    ]
    call.append(_tag("ul", "checks", *checks))
    if result.was_disturbed:
        call.append(_tag("p", "warning", f"This call ran up to {result.lag:.1f} s late."))
    if result.events:
        log = _tag("table", "log", *_log(result))
        call.append(_tag("details", "", _tag("summary", "", "What happened, in order"), log))
    return call


def _log(result: Result) -> Iterator[Element]:
    for event in result.events:
        if described := describe(event):
            cells = [_tag("td", "", text) for text in described]
            yield _tag("tr", "", _tag("td", "number", f"{event.at:.1f} s"), *cells)


def _timeline(chart: Chart, span: float) -> Element:
    step = next((s for s in (1, 2, 5, 10, 30) if span / s <= _MOST_TICKS), 60)
    ticks = [
        _tag("span", "", f"{second} s", style=f"left:{second / span:.2%}")
        for second in range(0, math.ceil(span * (1 - 2 * _EDGE)), step)
    ]
    names, lanes, group = _tag("div", "names"), _tag("div", "lanes"), None
    for lane in chart.lanes:
        is_first, group = lane.group != group, lane.group
        kind = f"{'provider' if lane.group else 'plain'}{' first' if is_first else ''}"
        names.append(_tag("div", kind, _tag("b", "", lane.group if is_first else ""), lane.name))
        lanes.append(_tag("div", f"lane {kind}", *_marks(lane, span)))
    lanes.extend([_tag("div", "axis", *ticks), _tag("div", "playhead")])
    lanes.attrib |= {"data-seconds": f"{span:.3f}", "style": f"--step:{step / span:.4%}"}
    return _tag("div", "timeline", names, lanes)


def _marks(lane: Lane, span: float) -> Iterator[Element]:
    """A label that does not fit in its mark goes beside it, where there is room."""
    bars = sorted((mark for mark in lane.marks if mark.style != "outage"), key=lambda m: m.start)
    yield from (_mark(mark, span, "") for mark in lane.marks if mark.style == "outage")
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
        yield _mark(mark, span, label)


def _mark(mark: Mark, span: float, label: str) -> Element:
    start = max(0.0, mark.start)
    return _tag(
        "div",
        f"mark {mark.style} {label}".strip(),
        _tag("span", "", mark.text),
        style=f"left:{start / span:.2%};width:{max(0.0, mark.end - start) / span:.2%}",
        title=f"{mark.detail or mark.text} ({start:.2f} s to {mark.end:.2f} s)",
    )


def _legend(chart: Chart) -> Element:
    used = {mark.style for lane in chart.lanes for mark in lane.marks}
    keys = [_tag("li", "", _tag("i", s), text) for s, text in _LEGEND.items() if s in used]
    return _tag("ul", "legend", *keys)


def _badge(result: Result) -> Element:
    return _tag("span", "badge ok", "met") if result.passed else _tag("span", "badge bad", "missed")


def _tag(name: str, classes: str, /, *content: Element | str, **attributes: str) -> Element:
    element = Element(name, {"class": classes, **attributes} if classes else attributes)
    for item in content:
        if not isinstance(item, str):
            element.append(item)
        elif len(element):
            element[-1].tail = item
        else:
            element.text = item
    return element


def _html(element: Element) -> str:
    return tostring(element, "unicode", method="html")
