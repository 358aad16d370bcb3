"""What a generated call consists of. Times are in seconds."""

import re
from dataclasses import dataclass, fields

RATE = 8000
MODALITIES = ("stt", "llm", "tts")

CALLER_WORDS = tuple(f"{stem}{n}" for stem in ("ask", "pay", "buy", "get") for n in range(24))
AGENT_WORDS = tuple(f"{stem}{n}" for stem in ("red", "tan", "sky", "jet") for n in range(40))
ASIDE = "not for you"  # said while muted
UNKNOWN_TOOL = "no_such_tool"
QUIRKS = ("twice", "restated", "skips")  # the troubles that a scripted provider acts out itself
OLDEST = "I am allergic to nuts."  # the first message of a long history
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

TALK_OF_A_TOOL = "If you agreed I would run pay(order=7) but you have not."
SUSPECT_REPLIES = (
    "Here they are. " + "Breathe in slowly. " * 12 + "Well done.",
    "<think> is the tag that opens a thought. Put it first.",
    TALK_OF_A_TOOL,
)
"""Each was asked for, and looks so much like a fault that it may be held back and asked again."""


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
    invents: bool = False
    """It hears a word in every noise."""


@record
class Model(Terse):
    latency: float
    jitter: float = 0.0
    """The most that is added to the latency."""
    invents: bool = False
    """Where it should be silent it speaks, or calls the last tool again."""
    acts: bool = False
    """It runs a tool of its own inside `chat()`, as a LangGraph agent does."""
    context: int | None = None
    """The most items that it takes in a chat."""
    continues: str = "plainly"
    """Asked for the rest of a reply, it may instead "quote", give a "preamble" or just "echo"."""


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
class Hesitation(Terse):
    """The first choice of LLM or voice stops in mid-sentence, and then goes on."""

    modality: str
    before: str
    """A word of the reply."""
    seconds: float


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
    hesitation: Hesitation | None = None
    handoff_at: float | None = None
    """The application changes agents this long after the caller begins to speak."""
    voices_die_at: str | None = None
    """No voice can say the reply from this word on."""
    impatience: float | None = None
    """The next turn begins this long after, whatever has been heard."""
    cut_after: int | None = None
    """The next turn begins once this many words of the reply have been heard."""
    linger: float = 0.5
    """Otherwise it begins once the line has been quiet for this long."""

    @property
    def said(self):
        return " ".join(self.phrases).split()

    @property
    def answer(self):
        return words(f"{self.preamble} {self.reply}")

    @property
    def is_heard_out(self):
        return not self.cut_after and self.impatience is None


@record
class Trouble(Terse):
    """One provider's fault."""

    modality: str
    position: int
    kind: str
    """The kind of a `Fault`, for a streaming STT "twice", "restated" or "deaf", or for a voice
    that times its words "skips"."""
    after: float = 0
    seconds: float | None = None
    requests: tuple[int, ...] | None = None
    turn: int | None = None
    """The turn in which it is switched on, if not from the start."""
    delay: float = 0.0
    """How far into that turn."""
    lasts: float | None = None
    """It is a blip, and passes after this long."""


@record
class Plan(Terse):
    seed: int
    turn_detection: str
    preemptive: str = "off"
    """Or "llm", or "tts" for both."""
    transcript: str = "unpaced"
    """Or "paced" by the audio, or "aligned" to the voice's own times."""
    greeting: str = ""
    past_turns: int = 0
    """Those that are in the agent's history as the call begins."""
    agents_share_stt: bool = False
    """Each agent brings the first STT as its own."""
    always_slow: Slow | None = None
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
    def takes_noise_for_a_turn(self):
        return self.turn_detection == "manual"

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
        for slow in (self.always_slow, turn and turn.slow):
            if slow and slow.modality == modality and not (slow.first_only and position):
                return slow.seconds
        return 0.0

    def hesitation(self, word, modality, position):
        """How long a provider stops before this word."""
        for turn in self.turns if position == 0 else ():
            pause = turn.hesitation
            if pause and pause.modality == modality and pause.before == word:
                return pause.seconds
        return 0.0

    def quirks(self, modality, position):
        return {t.kind for t in self.troubles if (t.modality, t.position) == (modality, position)}
