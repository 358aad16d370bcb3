"""Sorts the chunks of one LLM response into those that are ready to pass on and those that wait.

The first attempt to give output wins the race, and output cannot be taken back. So chunks wait, in
order, until one arrives that is worth winning with. This module applies three tests to a chunk:

- It is *progress* if its text, after the checks, has words, their punctuation, or varied marks.
- It is *output* if it is progress or has a tool call. Such a chunk becomes ready, with all those
  waiting before it, unless something is wrong with the response's use of tools.
- It is a *sign of life* if it is progress, or has words that the checks held back or removed. A
  sign of life wins nothing, and only stops the race from treating the model as stalled.

Text that is not progress is *filler*. That means white space or repeated marks such as "-----", and
never a spoken "um". A model is *padding* when it was asked to continue a reply that ends in a whole
sentence, and writes a long run with no words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from livekit.agents import llm

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.text import ends_sentence, is_pronounceable
from voice_supervisor_policies.writing_pace import WritingPace

from . import tool_calls
from .text_checks import CAUSES, TextChecks

# Once this many chunks are waiting, further ones are dropped unless they are output or carry usage.
# This keeps endless filler from using up memory.
_MAX_HELD_CHUNKS = 4096
_TOOL_REQUIRED = "answered in prose where a tool was required"


@dataclass(frozen=True)
class ChunkBatch:
    """Chunks that an attempt hands to the race, to be passed on if that attempt leads."""

    candidate: Candidate
    chunks: Sequence[llm.ChatChunk]
    without_reasoning: Sequence[llm.ChatChunk] | None = None
    """The same chunks without the reasoning, for a response that held nothing else.

    They are passed on in place of `chunks` if another model has answered the request with nothing,
    which suggests that this model meant to say nothing too.
    """


class ResponseDefect(NamedTuple):
    """Why a response should be used only if no model does better."""

    kind: Kind
    cause: str
    """A phrase for the log."""


class ResponseBuffer:
    """Holds the chunks of one model's response as it streams in, until they are taken."""

    def __init__(
        self,
        candidate: Candidate,
        checks: TextChecks,
        tools: list[llm.Tool],
        tool_choice: object,
        *,
        checks_tool_calls: bool,
        needs_words: bool,
        accepts_unknown_tool: bool,
    ) -> None:
        """Create the buffer for a request that is about to be sent.

        Args:
            candidate: The model that is being asked.
            checks: The checks that its text goes through.
            tools: The tools that the request offers.
            tool_choice: The request's `tool_choice`, if it has one.
            checks_tool_calls: Whether a bad or missing tool call is a defect.
            needs_words: Whether output must begin with new words. If so, a model that only repeats
                what was said and adds a full stop has given no output.
            accepts_unknown_tool: Whether to pass on a call to an unknown tool, for LiveKit to
                correct.
        """
        self.candidate = candidate
        self.checks = checks
        self.pace = WritingPace()
        self.calls: list[llm.FunctionToolCall] = []
        """Every tool call that the model has made, good or bad."""
        self.has_words = False
        """Whether the model has written any words, even ones that a check took out."""
        self.has_output = False
        """Whether any chunk has become ready."""
        self.is_after_sentence = False
        """Whether the latest text to pass the checks ended a sentence."""
        self.began_at = now()
        """When the model's first words came. Until they do, when the buffer was created."""
        self.taken_at: float | None = None
        """When output was last taken to be passed on."""

        self._tools = tools
        self._tool_choice = tool_choice
        self._checks_tool_calls = checks_tool_calls
        self._needs_words = needs_words
        self._accepts_unknown_tool = accepts_unknown_tool
        is_call_required = tool_choice == "required" or isinstance(tool_choice, dict)
        self._needs_call = checks_tool_calls and bool(tools) and is_call_required

        self._tool_problem: str | None = None
        """What is wrong with the response's use of tools. While it is set, every chunk waits."""
        self._has_accepted_call = False
        self._ready: list[llm.ChatChunk] = []
        self._held: list[llm.ChatChunk] = []
        self._request_id = ""

    @property
    def is_ready(self) -> bool:
        """Whether `take_ready` has anything to return."""
        return bool(self._ready)

    @property
    def has_nothing_to_add(self) -> bool:
        """Whether the model is padding, has given no output, and has no problem with its tools."""
        return self.checks.is_padding and not (self.has_output or self._tool_problem)

    def add(self, chunk: llm.ChatChunk) -> bool:
        """Check and buffer the next chunk. Return whether its text is a sign of life.

        A chunk with only a tool call returns False. The race learns of an accepted call as output.
        """
        calls = chunk.delta.tool_calls if chunk.delta else []
        text = (chunk.delta.content or "") if chunk.delta else ""
        self._request_id = chunk.id
        if not self.has_words and is_pronounceable(text):
            self.has_words = True
            self.began_at = now()

        passed = self.checks.feed(text)
        if calls:
            passed += self.checks.flush(has_call=True)
            calls = self._check_calls(calls)
            chunk = _copy_with(chunk, tool_calls=calls)
        if passed != text:
            chunk = _copy_with(chunk, content=passed or None)

        if self.checks.is_in_markup:
            self.pace.restart()
        elif text.strip():
            self.pace.record_text(text, now())

        is_progress = self._buffer(chunk, passed, has_call=bool(calls))
        return is_progress or is_pronounceable(text)

    def add_released_text(self, text: str) -> None:
        """Buffer text that the checks had held back."""
        if text:
            self._buffer(self._text_chunk(text), text, has_call=False)

    def finish(self) -> ResponseDefect | None:
        """Flush the checks, since no more chunks will be read. Return the response's defect."""
        self.add_released_text(self.checks.flush())

        if self._tool_problem:
            return ResponseDefect(Kind.BAD_SAMPLE, self._tool_problem)
        # Defects in the text are ignored once the model has made any tool call, good or bad. A bad
        # call that was not accepted has been reported above.
        kind = None if self.calls else self.checks.defect
        return ResponseDefect(kind, CAUSES[kind]) if kind else None

    def take_ready(self) -> ChunkBatch:
        """Remove and return the chunks that are ready."""
        batch = ChunkBatch(self.candidate, self._ready)
        self._ready = []
        self.taken_at = now()
        return batch

    def remainder(self) -> ChunkBatch:
        """Return every chunk that has not been taken, without the text that the checks withhold."""
        return ChunkBatch(self.candidate, [*self._ready, *self._held])

    def release_all(self) -> ChunkBatch:
        """Return `remainder()`, followed by the looping text or markup that the checks withheld.

        The caller hears this batch if no model does better. Chunks that were already taken are not
        in it. Call this only once, since it empties the loop check of its held text.
        """
        chunks = [*self._ready, *self._held]
        if withheld := self.checks.release_withheld():
            chunks.append(self._text_chunk(withheld))
        return ChunkBatch(self.candidate, chunks)

    def _check_calls(self, calls: list[llm.FunctionToolCall]) -> list[llm.FunctionToolCall]:
        """Record any problem with one chunk's calls, and return those that stay in the response."""
        self.calls += calls
        if not self._checks_tool_calls:
            return calls
        problems = [tool_calls.find_problem(call, self._tools, self._tool_choice) for call in calls]

        if self._has_accepted_call:
            # An earlier call was accepted, so it is too late to ask again. Bad calls are passed on,
            # and the model hears of their errors when LiveKit sends it the tools' results. Only a
            # call whose arguments stop inside a string is dropped, because LiveKit would close the
            # string and run the tool on, say, half an address.
            pairs = zip(calls, problems, strict=True)
            return [call for call, problem in pairs if problem != tool_calls.CUT_IN_A_VALUE]

        # A later good call does not make up for broken arguments.
        for problem in (self._tool_problem, *problems):
            if problem in (tool_calls.MALFORMED, tool_calls.CUT_IN_A_VALUE):
                self._tool_problem = problem
                return calls

        self._has_accepted_call = self._can_accept(problems)
        self._tool_problem = None if self._has_accepted_call else problems[0]
        return calls

    def _can_accept(self, problems: list[str | None]) -> bool:
        """Whether to pass on the calls of one chunk, given the problem with each.

        A bad call may pass, since LiveKit sends the model an error as that call's result.
        """
        if None in problems:  # one of them is good
            return True
        # After words have been passed on, a call to an unknown tool is left for LiveKit to correct.
        # If we asked again, those words would come before the call in the history.
        may_pass_unknown = self.has_output or self._accepts_unknown_tool
        return may_pass_unknown and tool_calls.UNKNOWN_TOOL in problems

    def _buffer(self, chunk: llm.ChatChunk, text: str, *, has_call: bool) -> bool:
        """Queue a checked chunk, whose text is `text`. Return whether that text is progress."""
        is_progress = self.checks.record_output(text)
        if self._needs_words and self.has_words and not self.has_output:
            is_progress = is_pronounceable(text)

        if text.strip():
            self.is_after_sentence = ends_sentence(text)
            if self._needs_call and not self._has_accepted_call:
                self._tool_problem = self._tool_problem or _TOOL_REQUIRED

        is_output = is_progress or has_call
        has_room = is_output or len(self._held) < _MAX_HELD_CHUNKS
        has_content = chunk.has_response() or (chunk.delta and chunk.delta.extra)
        if chunk.usage or (has_content and has_room):
            self._held.append(chunk)

        if is_output and not self._tool_problem:
            self.has_output = True
            self._ready += self._held
            self._held = []
        return is_progress

    def _text_chunk(self, text: str) -> llm.ChatChunk:
        return _copy_with(llm.ChatChunk(id=self._request_id), content=text)


def _copy_with(chunk: llm.ChatChunk, **changes: object) -> llm.ChatChunk:
    """Return a copy of the chunk, with these fields of its delta changed."""
    delta = chunk.delta or llm.ChoiceDelta(role="assistant")
    return chunk.model_copy(update={"delta": delta.model_copy(update=changes)})
