"""`session.run`, in which every provider gets its turn at giving the typed output."""

from typing import Any, TypeVar

from livekit.agents import AgentSession, APIError, NotGivenOr, UnexpectedModelBehavior, utils
from livekit.agents.voice import SpeechHandle
from livekit.agents.voice.run_result import RunOutputOptions, RunResult

from voice_supervisor._livekit.optional import route_reprompts
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor_policies.failures import Kind

from .model import SupervisedLLM

T = TypeVar("T")

_LIVEKIT_RETRIES = 2


async def run_typed(
    session: AgentSession[Any],
    model: SupervisedLLM,
    output_type: type[T],
    output_options: NotGivenOr[RunOutputOptions | None],
    **arguments: Any,
) -> RunResult[T]:
    options = output_options if utils.is_given(output_options) else RunOutputOptions()
    options = RunOutputOptions(max_retries=0) if options is None else options.copy()
    tries_each = 1 + max(0, options.get("max_retries", _LIVEKIT_RETRIES))
    turns = [candidate for candidate in model._lineup() for _ in range(tries_each)]
    options["max_retries"] = len(turns) - 1
    cause: BaseException | None = None

    def ask_again(**prompt: Any) -> SpeechHandle:
        nonlocal cause
        turns.pop(0)
        model._favourite = turns[0]
        try:
            return session.generate_reply(**prompt)
        except Exception as error:  # LiveKit would swallow it
            cause = error
            raise

    run = session.run(output_type=output_type, output_options=options, **arguments)
    route_reprompts(run, ask_again)
    try:
        return await run
    except UnexpectedModelBehavior as error:
        raise error from cause or NoOutput(Kind.BAD_SAMPLE, "no model gave the output asked for")
    except APIError as error:
        cause = error.__cause__ or error
        message = f"Expected output of type {output_type.__name__}, but {error}"
        raise UnexpectedModelBehavior(message) from cause
    finally:
        model._favourite = None
