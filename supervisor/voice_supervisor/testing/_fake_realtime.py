"""A speech-to-speech model that hears and says the words of `Caller`."""

from collections.abc import Callable
from typing import Literal

from livekit.agents import llm

from voice_supervisor._faults.latency import Latency

from ._fake import Fake
from ._fake_llm import Reply, echo
from ._realtime_session import FakeSession
from ._realtime_styles import GeminiSession, OpenAISession


class FakeRealtime(Fake, llm.RealtimeModel):
    """Takes turns by the audio that it is sent, however fast that comes, and says `reply`.

    `sessions` holds every session that was opened. Each has `instructions`, `tools`, `closed`,
    `options` (what `update_options` was given), `heard` (the words of each turn) and `chats` (the
    conversation that each reply was made from).

    Args:
        reply: As for `FakeLLM`. An empty one leaves the turn unanswered. A sound with no words
            is an empty message of the user's.
        latency: Seconds from the end of a turn to the first output, or a function that returns
            them.
        turn_wait: The seconds of silent audio that end a turn, or a function that returns them for
            each. With None, turns are left to the client.
        transcript_latency: Seconds from the end of a turn to its transcript, which may well come
            after the reply has begun. With None, there are no transcripts.
        audio: With False, replies are text, for the session's TTS to say.
        speed: How many times faster than real time a reply is made.
        like: Whose plugin it behaves as. "gemini" reports speech only along with a reply, gives
            the final transcript after it, answers tool results by itself, cannot forget or
            truncate, and is not told of the tool calls of earlier sessions.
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
        openai = like == "openai"
        super().__init__(
            capabilities=llm.RealtimeCapabilities(
                turn_detection=turn_wait is not None,
                user_transcription=transcript_latency is not None,
                audio_output=audio,
                auto_tool_reply_generation=not openai,
                message_truncation=openai,
                manual_function_calls=openai,
                can_disable_turn_detection=openai,
                mutable_tools=openai,
                per_response_tool_choice=openai,
                mutable_chat_context=True,
                mutable_instructions=True,
            )
        )
        self._model = model
        self._session_type = OpenAISession if openai else GeminiSession
        self.reply = reply
        self.latency = latency
        self.turn_wait = turn_wait
        self.transcript_latency = transcript_latency
        self.speed = speed
        self.sessions: list[FakeSession] = []

    def session(self, *, turn_detection_disabled: bool = False) -> FakeSession:
        disabled = turn_detection_disabled and self.capabilities.can_disable_turn_detection
        takes_turns = self.capabilities.turn_detection and not disabled
        self.sessions.append(session := self._session_type(self, takes_turns=takes_turns))
        return session

    async def aclose(self) -> None:
        pass
