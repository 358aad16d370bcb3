"""What a generated call consists of. Times are in seconds."""

import re
from dataclasses import dataclass, fields

RATE = 8000
MODALITIES = ("stt", "llm", "tts")

CALLER_WORDS = tuple(f"{stem}{n}" for stem in ("ask", "pay", "buy", "get") for n in range(16))
AGENT_WORDS = tuple(f"{stem}{n}" for stem in ("red", "tan", "sky", "jet") for n in range(40))
ASIDE = "not for you"  # said while muted
UNKNOWN_TOOL = "no_such_tool"
JUNK = "junk"  # what a voice makes of any word that no plan has

ODD_REPLIES = (
    "Your code is four one nine. Your code is four one nine. Keep it safe.",
    "No, no, no, that one is free. No. No. No. You owe nothing.",
    'Send it as JSON, such as {"name": "Ann", "arguments": 2}, and the function will run.',
    "Safe means a dose < 5 and a weight > 40. Press <enter> when you have done thinking.",
    "Dial 0 0 0 0 0 0 0 0 7 7 7 7 7 7, then 1 2 1 2 1 2 1 2.",
    "... Well, let me see ... it is noon.",
)
"""Each is proper, and looks a little like a loop, markup or filler."""


def words(text):
    return re.findall(r"[^\W_]+", text.lower())


class Terse:
    def __repr__(self):
        given = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        shown = (f"{name}={value!r}" for name, value, default in given if value != default)
        return f"{type(self).__name__}({', '.join(shown)})"


record = dataclass(frozen=True, kw_only=True, repr=False)


@record
class Ears(Terse):
    latency: float
    jitter: float = 0.0
    """The most that is added to the latency."""
    manner: str = "batch"
    """Or how it streams: a key of `ears.MANNERS`."""
    timed: bool = False
    part: int | None = None
    """It also gives a final after this many words."""
    manual_flush: bool = False
    only_streams: bool = False


@record
class Model(Terse):
    latency: float
    jitter: float = 0.0
    """The most that is added to the latency."""


@record
class Voice(Terse):
    latency: float
    sigma: float = 0.0
    """Of a log-normal spread around the latency."""
    streaming: bool = False
    timed: bool = False
    omits_times: bool = False
    """It claims to give them, and does not."""
    rate: int = RATE
    manner: str = "plain"
    """How it speaks: a key of `providers.MANNERS`."""


@record
class Noise(Terse):
    where: str
    """Either "before" or "after" the words, if there are any."""
    seconds: float
    gap: float
    times: int = 1


@record
class Slow(Terse):
    modality: str
    seconds: float
    first_only: bool = False
    """The backups are as quick as ever."""


@record
class Turn(Terse):
    phrases: tuple[str, ...] = ()
    pause: float = 0.0
    """Between phrases."""
    noise: Noise | None = None
    mute: str | None = None
    """The line is muted for a while, just "before" or "after" the caller speaks."""
    tool: str | None = None
    """What the model calls before it replies: a tool of `placing.agent`, or one that is unknown."""
    preamble: str = ""
    """Said along with the tool call."""
    reply: str = ""
    slow: Slow | None = None
    cut_after: int | None = None
    """The next turn begins once this many words of the reply have been heard."""
    linger: float = 0.5
    """Otherwise it begins once the line has been quiet for this long."""

    @property
    def said(self):
        return " ".join(self.phrases).split()


@record
class Trouble(Terse):
    """One provider's fault."""

    modality: str
    position: int
    kind: str
    """The kind of a `Fault`, or for a streaming STT "twice", "restated" or "deaf"."""
    after: float = 0
    seconds: float | None = None
    requests: tuple[int, ...] | None = None
    turn: int | None = None
    """The turn in which it is switched on, if not from the start."""
    delay: float = 0.0
    """How far into that turn."""


@record
class Plan(Terse):
    seed: int
    turn_detection: str
    preemptive: str = "off"
    """Or "llm", or "tts" for both."""
    transcript: str = "unpaced"
    """Or "paced" by the audio, or "aligned" to the voice's own times."""
    greeting: str = ""
    stt: tuple[Ears, ...]
    llm: tuple[Model, ...]
    tts: tuple[Voice, ...]
    turns: tuple[Turn, ...]
    troubles: tuple[Trouble, ...] = ()

    def __repr__(self):
        lines = []
        for field in fields(self):
            value = getattr(self, field.name)
            if value != field.default:
                for index, each in enumerate(value if isinstance(value, tuple) else [value]):
                    lines.append(f"{'' if index else field.name:>14}  {each!r}")
        return "\n".join(lines)

    @property
    def slow_steps(self):
        return [turn.slow for turn in self.turns if turn.slow]

    def turn_with_reply(self, word):
        return next((turn for turn in self.turns if word in words(turn.reply)), None)

    def opening(self, word):
        """The first word of the reply that holds this one."""
        turn = self.turn_with_reply(word)
        return words(turn.reply)[0] if turn else word

    def uses(self, word):
        """How many times the reply that holds this word says it."""
        turn = self.turn_with_reply(word)
        return words(turn.reply).count(word) if turn else 1

    def slowness(self, turn, modality, position):
        slow = turn and turn.slow
        applies = slow and slow.modality == modality and not (slow.first_only and position)
        return slow.seconds if applies else 0.0
