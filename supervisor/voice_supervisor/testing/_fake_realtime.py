"""A fake realtime (speech-to-speech) model. Its sessions do the listening and the replying."""

from collections.abc import Callable
from typing import Literal

from livekit.agents import llm

from voice_supervisor._faults.latency import Latency

from ._fake import FakeModel
from ._fake_llm import Reply, echo
from ._fake_session import FakeSession
from ._gemini_session import GeminiSession
from ._openai_session import OpenAISession


class FakeRealtime(FakeModel, llm.RealtimeModel):
    """A realtime model that understands `Caller`, and answers with a scripted reply.

    It measures pauses in the audio that it is sent, and not on the clock, so audio that is replayed
    faster than real time is split into the same turns. To let it take the turns, set the session's
    `turn_detection` to "realtime_llm".

    Args:
        model: The model's name. Give each fake in a chain its own, to tell them apart in logs.
        reply: What it answers, as for `FakeLLM`. An empty reply leaves the turn unanswered. In the
            chat that a function is given, a sound with no words is an empty message of the user's.
        latency: The seconds from the end of a turn to the first output, or a function that returns
            them for each reply.
        turn_wait: The seconds of silent audio that end a turn, or a function that returns them for
            each turn. With None, the model detects no turns, and the client must end them.
        transcript_latency: The seconds from the end of a turn to its transcript, or a function that
            returns them. The transcript may come after the reply has begun. With None, there are no
            transcripts.
        audio: Whether it speaks. With False, its replies are text for the session's TTS to say.
        speed: How many times faster than real time it produces a reply.
        like: Which of LiveKit's plugins it behaves as: "openai" for OpenAI Realtime, or "gemini"
            for Gemini Live. The latter reports speech only along with a reply, gives the final
            transcript after that reply, answers tool results unasked, cannot remove or truncate a
            message, and is not told of the tool calls of earlier sessions.

    Attributes:
        sessions: Every session that has been opened, in order. Each has these attributes:

            - `instructions` and `tools`: what it was last given.
            - `options`: what `update_options` was given, apart from `tool_choice`.
            - `heard`: the words of each of the caller's turns.
            - `chats`: the conversation from which each reply was made.
            - `closed`: whether it has been closed.

    Raises:
        ValueError: If `like` is neither of those names, or `speed` is not above 0.
    """

    def __init__(
        self,
        model: str = "fake-realtime",
        reply: Reply | Callable[[llm.ChatContext], Reply] = echo,
        *,
        latency: Latency = 0.3,
        turn_wait: Latency | None = 0.5,
        transcript_latency: Latency | None = 0.2,
        audio: bool = True,
        speed: float = 4,
        like: Literal["openai", "gemini"] = "openai",
    ) -> None:
        if like not in ("openai", "gemini"):
            raise ValueError(f"like= must be 'openai' or 'gemini', not {like!r}")
        if not speed > 0:
            raise ValueError(f"speed= must be more than 0, not {speed!r}")

        is_openai = like == "openai"
        super().__init__(
            capabilities=llm.RealtimeCapabilities(
                turn_detection=turn_wait is not None,
                user_transcription=transcript_latency is not None,
                audio_output=audio,
                auto_tool_reply_generation=not is_openai,
                message_truncation=is_openai,
                manual_function_calls=is_openai,
                can_disable_turn_detection=is_openai,
                mutable_tools=is_openai,
                per_response_tool_choice=is_openai,
                mutable_chat_context=True,
                mutable_instructions=True,
            )
        )
        self._model = model
        self._session_type = OpenAISession if is_openai else GeminiSession
        self.reply = reply
        self.latency = latency
        self.turn_wait = turn_wait
        self.transcript_latency = transcript_latency
        self.speed = speed
        self.sessions: list[FakeSession] = []

    def session(self, *, turn_detection_disabled: bool = False) -> FakeSession:
        """Open a session, and add it to `sessions`.

        Args:
            turn_detection_disabled: Whether the client ends the turns in this session. It is
                ignored with `like="gemini"`, which needs `turn_wait=None` for that.
        """
        is_disabled = turn_detection_disabled and self.capabilities.can_disable_turn_detection
        detects_turns = self.capabilities.turn_detection and not is_disabled
        session = self._session_type(self, detects_turns=detects_turns)
        self.sessions.append(session)
        return session

    async def aclose(self) -> None:
        """Do nothing, since the model holds no resources. Its sessions are closed one by one."""
