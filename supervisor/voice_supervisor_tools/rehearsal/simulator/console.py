"""A call's events and its verdict, as lines on a terminal or in a pipe."""

from rich.console import Console
from rich.text import Text

from .record import Event, EventKind
from .verdict import CallGrade

# Who, in what style, and what is said. Kinds that are not here would only be noise.
_LINES: dict[EventKind, tuple[str, str, str]] = {
    "outage": ("outage", "bold magenta", "{provider} {modality} now fails: {text}"),
    "said": ("caller", "bold cyan", '"{text}"'),
    "heard": ("agent", "bold", '"{text}"'),
    "notice": ("notice", "bold", '"{text}"'),
    "tool": ("tool", "blue", "{text}"),
    "failed": ("{modality}", "red", "{provider} failed: {text}"),
    "outrun": ("{modality}", "red", "{provider} was overtaken after {duration:.1f} s"),
    "swap": ("{modality}", "green", "swapped to {provider}"),
    "recovery": ("{modality}", "green", "{provider} has recovered"),
    "benched": ("{modality}", "yellow", "{provider} is tried last for {text}"),
    "lost_turn": ("{modality}", "bold red", "no provider could serve the turn ({text})"),
    "escalation": ("handoff", "bold yellow", "{modality} is over {text}: the hooks take over"),
    "pretended": ("handoff", "bold yellow", "would {text}"),
    "hook": ("hook", "yellow", "{text} ran for {duration:.1f} s"),
    "hook_failed": ("hook", "bold red", "{text}"),
    "resumed": ("handoff", "bold yellow", "{text}"),
    "decision": ("handoff", "bold yellow", "{text}"),
    "closed": ("call", "bold", "ended: {text}"),
}


def describe(event: Event) -> tuple[str, str] | None:
    """Who, and what they did."""
    if event.kind not in _LINES:
        return None
    who, _, what = _LINES[event.kind]
    values = {**vars(event), "modality": (event.modality or "").upper()}
    return who.format_map(values), what.format_map(values)


class EventPrinter:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._previous: Event | None = None

    def __call__(self, event: Event) -> None:
        if not (described := describe(event)):
            return
        opening = ("outage", "said")
        if event.kind in opening and not (self._previous and self._previous.kind in opening):
            self._console.print()
        self._previous = event
        line = "{:<8} {}".format(*described)
        style = _LINES[event.kind][1]
        self._console.print(
            Text.assemble((f"{event.at:5.1f} s  ", "dim"), (line, style)), soft_wrap=True
        )


def print_verdict(console: Console, verdict: CallGrade) -> None:
    for check in verdict.checks:
        mark = ("ok    ", "green") if check.passed else ("FAILED", "bold red")
        console.print(Text.assemble(mark, f"  {check.name:<11} {check.finding}"), soft_wrap=True)
