"""The LLM's side of the race. Its cursor is the text that has been passed on.

Each attempt gets its own copy of the history and, if text has been passed on, a request for the
rest. Its chunks go into a `Draft`, which screens their text and reports what is real output.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import Any

from livekit.agents import APIConnectOptions, APIError, llm

from voice_supervisor._base.tasks import now
from voice_supervisor._config.settings import Check
from voice_supervisor._failover.work import Report, Work
from voice_supervisor._modalities.descriptor import Parts
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import Doubtful, Lost, NoOutput
from voice_supervisor._providers.profile import profiles, readers_for
from voice_supervisor._providers.repeatable import is_repeatable
from voice_supervisor._providers.reply_reader import ReplyReader, attach_reader
from voice_supervisor_policies import silence
from voice_supervisor_policies.attempts import Need, Role
from voice_supervisor_policies.failures import Kind

from . import control, fitness, history
from .draft import Draft, Piece
from .screen import CAUSES, Screen

_UNSEEN_TOOL_CALL, _UNSEEN_PROVIDER_TOOL = 1.5, 5.0  # seconds of life that are taken on trust
_WAIT_FOR_USAGE = 2.0


class Completion(Work[Piece]):
    def __init__(
        self,
        parts: Parts,
        origins: history.Origins,
        send: Callable[[llm.ChatChunk], None],
        conn_options: APIConnectOptions,
        *,
        items: Sequence[llm.ChatItem],
        tools: list[llm.Tool],
        arguments: dict[str, Any],
        checks: Collection[Check],
    ) -> None:
        super().__init__(conn_options)
        self.said = ""
        self.refused_by: str | None = None
        """The provider whose content filter let no reply begin."""
        self._checks = checks
        self._chain, self._streams, self._log = parts.chain, parts.streams, parts.log
        self._notices = parts.notices
        self._origins, self._send, self._settings = origins, send, parts.settings
        self._items, self._tools, self._arguments = list(items), tools, arguments
        self._has_called = self._is_trimmed = False
        self._asked: set[Candidate] = set()
        self._ending: set[Draft] = set()  # whole but for their usage, which is not worth a hedge

    @property
    def need(self) -> Need:
        # The model's next step sees the tool's result, and can ask for whatever is missing.
        is_settled = self._has_called or any(draft.has_output for draft in self._ending)
        heard_until = self._notices.reply_ends_at if self.has_begun else None
        return Need(is_settled=is_settled, heard_until=heard_until)

    @property
    def has_begun(self) -> bool:
        return bool(self.said) or self._has_called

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
        return control.is_long_silence(candidate, self._items)

    async def control(self, candidate: Candidate, report: Report[Piece]) -> None:
        options = self._chain.conn_options(candidate, self.options)
        await control.ask(candidate, options, self._streams, self._origins, report)

    def recover(self, lost: Lost) -> bool:
        refusers = (each.provider for each in lost.attempts if each.kind == Kind.FILTERED)
        self.refused_by = None if self.said else next(refusers, None)
        if Kind.TOO_LONG not in lost.kinds or self._is_trimmed:
            return False
        before, self._items, self._is_trimmed = self._items, history.trim(self._items), True
        return len(self._items) < len(before)

    def accept(self, item: Piece) -> None:
        for chunk in item.chunks:
            if chunk.delta is not None:
                self._origins.note(chunk.delta, item.candidate)
                self._has_called |= bool(chunk.delta.tool_calls)
                self.said += chunk.delta.content or ""
            self._send(chunk)

    async def attempt(self, candidate: Candidate, report: Report[Piece]) -> None:
        said = "" if self._settings.llm_restart_after_output else self.said
        choice = self._arguments.get("tool_choice")
        screen = Screen(self._checks, said, self._tools, choice)
        draft = Draft(candidate, report, screen, self._tools, choice)
        if candidate in self._asked:
            self._origins.lose_step(candidate)
        self._asked.add(candidate)
        try:
            await self._read(candidate, said, report, draft)
            rest = draft.finish()
        except Exception:
            self._origins.lose_step(candidate)
            raise
        finally:
            self._ending.discard(draft)
        if draft.has_output:
            candidate.silent_turns.clear()
        if draft.objection:
            raise Doubtful(Kind.BAD_SAMPLE, draft.objection, rest)
        if any(chunk.has_response() for chunk in rest.chunks) and draft.has_output:
            report.output(rest)
        elif draft.has_output:  # it leads, and what is left is its usage
            self.accept(rest)
        elif kind := self._kind_of_silence(said, repeated=draft.has_text):
            raise _failure_of_silence(kind, screen.removed, rest)
        elif not said and any(c.delta and (c.delta.content or "").strip() for c in rest.chunks):
            report.output(rest)  # "..." will do where silence would
        if screen.removed:
            self._log.info(
                "output_mended", modality="llm", provider=candidate.name, kind=screen.removed.value
            )

    async def _read(
        self,
        candidate: Candidate,
        said: str,
        report: Report[Piece],
        draft: Draft,
    ) -> None:
        """One provider's stream, which raises unless it ends as a whole reply does."""
        stream = self._ask(candidate, said)
        has_response, has_usage, calls = False, False, 0
        may_search = any(isinstance(tool, llm.ProviderTool) for tool in stream.tools)
        linger = asyncio.timeout(None)

        def on_end() -> None:
            if not report.is_standby:
                linger.reschedule(now() + _WAIT_FOR_USAGE)
            self._ending.add(draft)

        reader = attach_reader(stream, readers_for(candidate.profile), report.alive, on_end)
        # A pause at the start, or after a sentence, may be a tool at work that cannot be seen.
        unseen = _UNSEEN_TOOL_CALL if self._tools and not reader.method else 0.0
        unseen = _UNSEEN_PROVIDER_TOOL if may_search else unseen
        if may_search:
            report.alive(unseen)
        try:
            async with self._streams.using(stream), linger:
                await report.admitted()
                if draft in self._ending:  # while it stood by
                    on_end()
                async for chunk in stream:
                    calls += len(chunk.delta.tool_calls) if chunk.delta else 0
                    has_response |= chunk.has_response()
                    has_usage |= chunk.usage is not None
                    draft.add(chunk, unseen)
                    if draft.has_nothing_to_add:
                        return
        except TimeoutError:
            if not linger.expired():
                raise
        except APIError as error:
            reader.explain(error)
            if not any(profile.is_empty_reply(error) for profile in profiles()):
                raise
            reader.has_ended, has_response = True, False  # so no usage is owed
        candidate.sends_usage |= has_usage
        is_suspect = has_response and candidate.sends_usage
        _check_ending(reader, calls, is_suspect=is_suspect, has_usage=has_usage)

    def _ask(self, candidate: Candidate, said: str) -> llm.LLMStream:
        if options := fitness.missing_options(candidate, self._arguments):
            raise NoOutput(Kind.REJECTED, f"does not take {', '.join(options)}")
        if missing := self._missing_tools(candidate):
            self._log.warning(
                "provider_tools_dropped", provider=candidate.name, tools=[t.id for t in missing]
            )
        chat = history.rebuild(self._items, candidate, self._origins)
        if said.strip():
            chat.items.extend(history.continuation(said, has_tools=bool(self._tools)))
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

    def _missing_tools(self, candidate: Candidate) -> list[llm.Tool]:
        return fitness.missing_tools(candidate, self._chain.built[0], self._tools)

    def _kind_of_silence(self, said: str, *, repeated: bool) -> Kind | None:
        if said.strip():
            return silence.after_a_cut(said, only_repeated=repeated)
        is_strict = self._chain.limits.silence_is_failure
        return silence.from_the_start(history.turn_so_far(self._items), is_strict=is_strict)


def _failure_of_silence(kind: Kind, removed: Kind | None, rest: Piece) -> NoOutput:
    """A reply that held only markup is named for that."""
    cause = CAUSES[removed] if removed else "empty completion"
    if kind is Kind.MISS and removed is not Kind.TOOL_MARKUP:
        return Doubtful(removed or kind, cause, rest)
    return NoOutput(removed or kind, cause)


def _check_ending(reader: ReplyReader, calls: int, *, is_suspect: bool, has_usage: bool) -> None:
    if reader.is_filtered:
        raise NoOutput(Kind.FILTERED, "withheld by a content filter")
    if reader.sees_the_end:
        is_cut = not (reader.has_ended or (has_usage and reader.usage_is_an_end))
    else:  # the only hint is a usage chunk that is normally there
        is_cut = is_suspect and not has_usage
    if is_cut:
        raise NoOutput(Kind.CUT, "the stream ended early")
    if reader.tool_calls_begun > calls:
        raise NoOutput(Kind.BAD_SAMPLE, "a tool call was cut short")
