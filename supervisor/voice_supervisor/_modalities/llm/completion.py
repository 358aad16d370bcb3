"""The LLM's side of the race. Its cursor is the text that has been passed on.

Each attempt gets its own copy of the history and, if text has been passed on, a request for the
rest. Its chunks go into a `Draft`, which screens their text and says what is real output.

A check never fails a reply. It raises `Doubtful` with the original, which the caller gets unless
a model does better. A standby changes nothing here until it is admitted.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from io import StringIO
from typing import Any

from livekit.agents import APIConnectOptions, APIError, llm

from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Check
from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._failover.work import AttemptReporter, Work
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import AllProvidersFailed, Doubtful, NoOutput, diagnose
from voice_supervisor._providers.profile import is_empty_reply, readers_for
from voice_supervisor._providers.repeatable import is_repeatable
from voice_supervisor._providers.reply_reader import ReplyReader, attach_reader
from voice_supervisor_policies import silence
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.health import CircuitState
from voice_supervisor_policies.race.attempts import Need, Role
from voice_supervisor_policies.text import ends_sentence, is_pronounceable, without_tags

from . import control, fitness, history
from .draft import Draft, Flaw, Piece
from .memory import LLMMemory
from .overtaking import Overtaking
from .reruns import Reruns
from .screen import CAUSES, Screen
from .shortening import Shortening

_UNSEEN_PROVIDER_TOOL = 5.0  # seconds of life that are taken on trust
_WAIT_FOR_USAGE = 2.0
_SILENCE_FOR_COPIES = 1.5  # the most of it that the caller is given while a repeat is held


class Completion(Work[Piece]):
    """One request of the session's, through all its attempts."""

    def __init__(
        self,
        context: ModalityContext,
        memory: LLMMemory,
        send: Callable[[llm.ChatChunk], None],
        conn_options: APIConnectOptions,
        *,
        items: Sequence[llm.ChatItem],
        tools: list[llm.Tool],
        arguments: dict[str, Any],
        checks: Collection[Check],
        is_reply: bool,
    ) -> None:
        super().__init__(conn_options)
        self._chain = context.chain
        self._streams = context.streams
        self._log = context.log
        self._notices = context.notices
        self._settings = context.settings
        self._origins = memory.origins
        self._send = send
        self._items = items
        self._tools = tools
        self._arguments = arguments
        self._checks = checks
        self._is_reply = is_reply
        self._shortening = Shortening(items, heeds_filters="filtered_history" in checks)
        self._reruns = Reruns(items, memory.origins)
        self._overtaking = Overtaking(
            memory.slow_writers, self._backups, lambda: self._notices.reply_ends_at
        )
        self.author: Candidate | None = None
        """The model whose answer was last passed on."""
        self._said = StringIO()
        self._has_called = False
        self._doubted: Kind | None = None  # the flaw of the ending that is held in reserve
        self._asked: set[Candidate] = set()
        self._echoers: set[Candidate] = set()  # asked for the rest, they gave nothing new
        self._spent_check: Kind | None = None  # it has made us leave a reply unread
        self._ending: set[Draft] = set()  # whole but for their usage, which is not worth a hedge

    @property
    def said(self) -> str:
        return self._said.getvalue()

    @property
    def need(self) -> Need:
        # The model's next step sees the tool's result, and can ask for whatever is missing.
        is_settled = self._has_called or any(d.taken_at is not None for d in self._ending)
        has_begun = self._has_called or self._said.tell() > 0
        return Need(
            is_settled=is_settled,
            heard_until=self._notices.reply_ends_at if has_begun else None,
            has_stalled=self._overtaking.lagging is not None,
        )

    @property
    def may_have_acted(self) -> bool:
        return not all(map(self.is_repeatable, self._asked))

    @property
    def can_wait(self) -> bool:
        return not self.said

    def role(self, candidate: Candidate) -> Role:
        is_unfit = self._missing_tools(candidate) or fitness.missing_options(
            candidate, self._arguments
        )
        return Role.UNFIT if is_unfit else super().role(candidate)

    def is_repeatable(self, candidate: Candidate) -> bool:
        return is_repeatable(candidate, self._tools, self._arguments)

    def is_long_silence(self, candidate: Candidate) -> bool:
        return not self.said and control.is_long_silence(candidate, self._items)

    async def control(self, candidate: Candidate, report: AttemptReporter[Piece]) -> None:
        await control.ask(
            candidate,
            self._chain.conn_options(candidate, self.options),
            self._streams,
            self._origins,
            report,
            arguments=self._arguments,
            # Where nobody could do better, a model's "..." is not worth a lost turn.
            marks_will_do=len(self._chain.built) == 1,
        )

    def recover(self, lost: AllProvidersFailed) -> bool:
        """Everyone has had a chance at the whole history, so one that refused it may have less."""
        if not self._shortening.offer():
            return False
        if Kind.FILTERED in lost.kinds and not self._settings.llm_retry_filtered:
            for candidate in set(self._chain.candidates) - self._asked:
                self.not_before[candidate] = math.inf
        return True

    def accept(self, item: Piece) -> None:
        self.author = item.candidate
        self._doubted = None
        self._overtaking.lagging = None
        chunks = item.chunks
        if self._reruns.silent and item.without_thought is not None:
            chunks = item.without_thought
        for chunk in chunks:
            if chunk.delta is not None:
                self._origins.note(chunk.delta, item.candidate)
                self._has_called |= bool(chunk.delta.tool_calls)
                self._said.write(chunk.delta.content or "")
            self._send(chunk)

    async def attempt(self, candidate: Candidate, report: AttemptReporter[Piece]) -> None:
        with self._reruns.at_work(candidate, report):
            await self._try_until_over(candidate, report)

    async def _try_until_over(self, candidate: Candidate, report: AttemptReporter[Piece]) -> None:
        """A model may be asked afresh, or with less and less of the history."""
        is_over = False
        while not is_over:
            is_shortened = self._shortening.for_model(candidate) is not None
            try:
                is_over = await self._try(candidate, report)
            except Exception as error:
                await report.admitted()
                self._origins.lose_step(candidate)
                if isinstance(error, Doubtful) or not self.is_repeatable(candidate):
                    raise
                kind = diagnose(error, candidate.profile).failure.kind
                is_refusal = kind is Kind.TOO_LONG or (kind is Kind.FILTERED and not self.said)
                if is_refusal:
                    self._shortening.refused(candidate, kind)
                if not (is_refusal and is_shortened and self._shortening.for_model(candidate)):
                    raise
                report.is_timed = False

    async def _try(self, candidate: Candidate, report: AttemptReporter[Piece]) -> bool:
        """One request. False if it gave nothing new, so that the model is to be asked afresh."""
        said = "" if self._settings.llm_restart_after_output else self.said
        is_afresh = candidate in self._echoers
        may_ask_afresh = bool(said.strip()) and self.is_repeatable(candidate)
        # Where the cut is only a guess, a second telling would spoil a reply that is whole.
        may_ask_afresh &= not is_afresh and self._doubted is not Kind.CUT
        draft = self._new_draft(
            candidate, said, needs_words=may_ask_afresh and not ends_sentence(said)
        )
        try:
            flaw = await self._read(draft, "" if is_afresh else said, report)
        finally:
            self._ending.discard(draft)
            self._overtaking.ended(draft)
        if draft.has_output:
            candidate.silent_turns.clear()
        if flaw := flaw or self._reruns.flaw(draft):
            self._doubted = self._doubted or flaw.kind
            raise Doubtful(flaw.kind, flaw.cause, draft.original())
        has_nothing_new = not (draft.has_output or draft.screen.removed)
        if may_ask_afresh and has_nothing_new and (draft.has_text or self._doubted):
            self._echoers.add(candidate)
            report.is_timed = False
            return False
        self._conclude(draft, said, report)
        return True

    def _new_draft(self, candidate: Candidate, said: str, *, needs_words: bool) -> Draft:
        checks = set(self._checks)
        may_ask_again = self.is_repeatable(candidate)
        if not may_ask_again:  # so nothing is gained by holding its text back
            checks -= {"loop", "filler"}
        # We have only part of that original, so the same again must pass, unless better may come.
        if self._spent_check and not self._reruns.others_at_work(candidate):
            checks = {check for check in checks if check != self._spent_check.value}
        choice = self._arguments.get("tool_choice")
        screen = Screen(checks, said, may_call=bool(self._tools) and choice != "none")
        return Draft(
            candidate,
            screen,
            self._tools,
            choice,
            may_object=may_ask_again,
            needs_words=needs_words,
            any_tool_will_do=self._doubted is Kind.TOOL_MARKUP,  # which would be read aloud
        )

    async def _read(self, draft: Draft, said: str, report: AttemptReporter[Piece]) -> Flaw | None:
        """One provider's stream, which raises if the provider fails."""
        candidate = draft.candidate
        stream = self._ask(candidate, said)
        has_response = has_usage = False
        # A pause at the start, or after a sentence, may be a search that cannot be seen.
        may_search = any(isinstance(tool, llm.ProviderTool) for tool in stream.tools)
        unseen = _UNSEEN_PROVIDER_TOOL if may_search else 0.0
        linger = asyncio.timeout(None)

        def on_life() -> None:
            report.alive()
            draft.pace.note_life(now())

        def on_end() -> None:
            if not report.is_standby:
                linger.reschedule(now() + _WAIT_FOR_USAGE)
                self._ending.add(draft)

        reader = attach_reader(stream, readers_for(candidate.profile), on_life, on_end)
        if may_search:
            report.alive(unseen)
        try:
            async with self._streams.using(stream), linger:
                await report.admitted()
                self._note_request(candidate)
                if reader.has_ended:  # while it stood by
                    on_end()
                async for chunk in stream:
                    has_response |= chunk.has_response()
                    has_usage |= chunk.usage is not None
                    if not self._add(chunk, draft, report, unseen):
                        draft.add_text(draft.screen.flush())
                        return draft.flaw
        except TimeoutError:
            if not linger.expired():
                raise
        except APIError as error:
            reader.explain(error)
            if not is_empty_reply(error):
                raise
            reader.has_ended = True
            has_response = False  # so no usage is owed
        candidate.sends_usage |= has_usage
        _check_ending(reader, has_usage=has_usage)
        draft.add_text(draft.screen.flush())
        if flaw := draft.flaw:
            return flaw
        if reader.tool_calls_begun > len(draft.calls):
            return Flaw(Kind.BAD_SAMPLE, "a tool call was cut short")
        if has_response and candidate.sends_usage and not (has_usage or reader.sees_the_end):
            return Flaw(Kind.CUT, "the stream ended early")  # a guess, as there is no other sign
        return None

    def _add(
        self, chunk: llm.ChatChunk, draft: Draft, report: AttemptReporter[Piece], unseen: float
    ) -> bool:
        """Pass on what may be passed on. False if the rest of the reply is not worth reading."""
        screen = draft.screen
        is_life = draft.add(chunk)
        is_spent = screen.is_full
        if screen.holds_copies and self._is_caller_waiting(draft):
            draft.add_text(screen.release_copies())
            is_spent |= screen.holds_copies
        if draft.is_ready and not self._holds(draft):
            report.output(draft.take())
        if is_life:
            report.alive(unseen if draft.is_after_sentence else 0.0)
        if is_spent and self.is_repeatable(draft.candidate):
            self._spent_check = screen.fault
            return False
        return not draft.has_nothing_to_add

    def _holds(self, draft: Draft) -> bool:
        # One that is to finish a loop may loop too, and the caller has heard enough copies.
        if self._doubted is Kind.LOOP and not self._is_caller_waiting(draft):
            return True
        return self._reruns.holds(draft) or self._is_overtaking(draft)

    def _is_caller_waiting(self, draft: Draft) -> bool:
        since = draft.began_at if draft.taken_at is None else draft.taken_at
        return now() >= max(since, self._notices.reply_ends_at) + _SILENCE_FOR_COPIES

    def _is_overtaking(self, draft: Draft) -> bool:
        is_held = self._overtaking.holds(draft)
        if is_held:
            self.changed()
        return is_held

    def _backups(self, candidate: Candidate) -> set[Candidate]:
        """Those that could be a hedge for it, in a reply that is to be spoken."""
        if not (self._is_reply and self.is_repeatable(candidate)):
            return set()
        return {
            other
            for other in self._chain.built
            if other is not candidate
            and self.role(other) is Role.ABLE
            and self.is_repeatable(other)
            and self._chain.standing(other) is not CircuitState.BENCHED
        }

    def _ask(self, candidate: Candidate, said: str) -> llm.LLMStream:
        if options := fitness.missing_options(candidate, self._arguments):
            raise NoOutput(Kind.REJECTED, f"does not take {', '.join(options)}")
        missing = self._missing_tools(candidate)
        shorter = self._shortening.for_model(candidate)
        chat = history.rebuild(shorter.items if shorter else self._items, candidate, self._origins)
        if said.strip():
            chat.items.extend(history.continuation(said, has_tools=bool(self._tools)))
        if candidate in self._asked:
            self._origins.lose_step(candidate)
        self._origins.catch_up(candidate)
        try:
            stream: llm.LLMStream = candidate.plugin.chat(
                chat_ctx=chat,
                tools=[tool for tool in self._tools if tool not in missing],
                conn_options=self._chain.conn_options(candidate, self.options),
                **self._arguments,
            )
        except (TypeError, ValueError) as error:
            # The request was written for the first choice, whose forms a backup may not know.
            options = fitness.particular_options(self._arguments)
            if candidate is self._chain.built[0] or not options:
                raise
            raise NoOutput(Kind.REJECTED, f"does not take this {', '.join(options)}") from error
        return stream

    def _note_request(self, candidate: Candidate) -> None:
        self._asked.add(candidate)
        if missing := self._missing_tools(candidate):
            self._log.warning(
                "provider_tools_dropped", provider=candidate.name, tools=[t.id for t in missing]
            )
        if shorter := self._shortening.for_model(candidate):
            self._log.warning(
                "history_shortened",
                provider=candidate.name,
                kind=shorter.cause.value,
                items=shorter.left_out,
            )

    def _missing_tools(self, candidate: Candidate) -> list[llm.Tool]:
        return fitness.missing_tools(candidate, self._chain.built[0], self._tools)

    def _conclude(self, draft: Draft, said: str, report: AttemptReporter[Piece]) -> None:
        """Pass on the end of a reply that has no flaw, or raise for its silence."""
        rest = draft.rest()
        if draft.has_output and any(chunk.has_response() for chunk in rest.chunks):
            report.output(rest)
        elif draft.has_output:  # it leads, and what is left is its usage
            self.accept(rest)
        elif self._doubted is Kind.LOOP and draft.has_text:  # its telling ends before the loop
            report.output(rest)
        elif kind := self._kind_of_silence(said, draft):
            raise self._failure_of_silence(kind, draft)
        if removed := draft.screen.removed:
            self._log.info(
                "output_mended", modality="llm", provider=draft.candidate.name, kind=removed.value
            )

    def _kind_of_silence(self, said: str, draft: Draft) -> Kind | None:
        if self._doubted and said.strip():
            # It was asked afresh, so a mute model must not pass for one that agrees.
            is_mute = draft.candidate in self._echoers and not draft.has_text
            return Kind.MISS if is_mute else None
        if said.strip():
            has_shown_life = draft.has_text or draft.has_nothing_to_add
            return silence.after_a_cut(said, only_repeated=has_shown_life)
        deltas = (chunk.delta for chunk in draft.rest().chunks if chunk.delta)
        return silence.from_the_start(
            history.turn_so_far(self._items),
            is_strict=self._chain.limits.silence_is_failure,
            has_marks=any((delta.content or "").strip() for delta in deltas),
        )

    def _failure_of_silence(self, kind: Kind, draft: Draft) -> NoOutput:
        """A reply that held only markup is named for that."""
        removed = draft.screen.removed
        has_words_in_markup = removed is Kind.TOOL_MARKUP or is_pronounceable(
            without_tags(draft.screen.withheld())
        )
        # After a tool, a model may think and then rightly have nothing to add.
        may_be_right = removed is Kind.REASONING and history.turn_so_far(self._items).has_begun
        if removed and has_words_in_markup and not may_be_right:
            original = draft.original()
            if removed is Kind.REASONING:
                original = replace(original, without_thought=draft.rest().chunks)
            return Doubtful(removed, CAUSES[removed], original)
        if kind is Kind.MISS:
            self._reruns.silent.add(draft.candidate)
            return Doubtful(kind, "empty completion", draft.rest())
        return NoOutput(kind, "empty completion")


def _check_ending(reader: ReplyReader, *, has_usage: bool) -> None:
    """Raises if the vendor's own stream shows that the reply is not whole."""
    if reader.is_filtered:
        raise NoOutput(Kind.FILTERED, "withheld by a content filter")
    if reader.sees_the_end and not (reader.has_ended or (has_usage and reader.usage_is_an_end)):
        raise NoOutput(Kind.CUT, "the stream ended early")
