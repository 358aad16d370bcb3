"""Sends one `chat()` request to whichever provider `Completion` is asking.

The request was written for the chain's first choice. Each provider gets its own copy of the
history, only the tools that it can run and, if part of the reply has been passed on, a request for
the rest.
"""

from livekit.agents import llm

from voice_supervisor._failover.context import ModalityContext
from voice_supervisor._providers.candidate import Candidate
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor_policies.failures import Kind

from . import compatibility, history
from .history_shortener import HistoryShortener
from .provenance import HistoryProvenance
from .request import ChatRequest


class RequestSender:
    """Adapts one request to each provider, and remembers which providers have been asked."""

    def __init__(
        self,
        context: ModalityContext,
        request: ChatRequest,
        origins: HistoryProvenance,
        shortener: HistoryShortener,
    ) -> None:
        self.asked: set[Candidate] = set()
        """The providers that have been sent the request.

        A standby, which is asked ahead of need, is added only once the race wants its answer.
        """
        self._chain = context.chain
        self._log = context.log
        self._request = request
        self._origins = origins
        self._shortener = shortener

    def lacks_features(self, candidate: Candidate) -> bool:
        """Whether the provider lacks a tool or an option that the request uses."""
        if self._missing_tools(candidate):
            return True
        return bool(compatibility.missing_options(candidate, self._request.arguments))

    def open_stream(self, candidate: Candidate, said: str) -> llm.LLMStream:
        """Ask for the rest of `said`, or for the whole reply if that is empty.

        Raises `NoOutput` if the provider does not take one of the request's options.
        """
        request = self._request
        if options := compatibility.missing_options(candidate, request.arguments):
            raise NoOutput(Kind.REJECTED, f"does not take {', '.join(options)}")
        missing_tools = self._missing_tools(candidate)
        chat = self._chat_for(candidate, said)

        if candidate in self.asked:  # it may remember its earlier answer to this request
            self._origins.mark_out_of_sync(candidate)
        self._origins.resync(candidate)

        try:
            stream: llm.LLMStream = candidate.plugin.chat(
                chat_ctx=chat,
                tools=[tool for tool in request.tools if tool not in missing_tools],
                conn_options=self._chain.conn_options(candidate, request.conn_options),
                **request.arguments,
            )
        except (TypeError, ValueError) as error:
            # A backup may know an option's name, but not the form that the first choice takes.
            options = compatibility.vendor_specific_options(request.arguments)
            if candidate is self._chain.built[0] or not options:
                raise
            raise NoOutput(Kind.REJECTED, f"does not take this {', '.join(options)}") from error
        return stream

    def record_request(self, candidate: Candidate) -> None:
        """Record that the provider's answer is wanted, and log what its request left out."""
        self.asked.add(candidate)

        if missing_tools := self._missing_tools(candidate):
            tool_ids = [tool.id for tool in missing_tools]
            self._log.warning("provider_tools_dropped", provider=candidate.name, tools=tool_ids)

        if shortened := self._shortener.history_for(candidate):
            self._log.warning(
                "history_shortened",
                provider=candidate.name,
                kind=shortened.cause.value,
                items=shortened.items_left_out,
            )

    def _chat_for(self, candidate: Candidate, said: str) -> llm.ChatContext:
        shortened = self._shortener.history_for(candidate)
        items = shortened.items if shortened else self._request.items
        chat = history.rebuild(items, candidate, self._origins)
        if said.strip():
            has_tools = bool(self._request.tools)
            chat.items.extend(history.continuation_messages(said, has_tools=has_tools))
        return chat

    def _missing_tools(self, candidate: Candidate) -> list[llm.Tool]:
        return compatibility.missing_tools(candidate, self._chain.built[0], self._request.tools)
