"""Adds failover to `session.run(output_type=...)`, for `Supervisor.run`.

When a model does not give the typed output, LiveKit prompts it again, up to `max_retries` times.
The model has not failed in any way that the race can see, so no backup would ever be asked. Here
the number of retries is raised to cover every provider, and each gets its share in turn.
"""

from typing import Any, TypeVar

from livekit.agents import AgentSession, APIError, NotGivenOr, UnexpectedModelBehavior, utils
from livekit.agents.voice import SpeechHandle
from livekit.agents.voice.run_result import RunOutputOptions, RunResult

from voice_supervisor._livekit.optional import route_reprompts
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor_policies.failures import Kind

from .model import SupervisedLLM

T = TypeVar("T")

_LIVEKIT_DEFAULT_RETRIES = 2


async def run_typed(
    session: AgentSession[Any],
    model: SupervisedLLM,
    output_type: type[T],
    output_options: NotGivenOr[RunOutputOptions | None],
    **arguments: Any,
) -> RunResult[T]:
    """Run the session until one of `model`'s providers gives an `output_type`.

    `arguments` go to `session.run`. Raises `UnexpectedModelBehavior`, with the reason as its cause,
    if no provider gives the output.
    """
    options = _copy_options(output_options)
    tries_each = 1 + max(0, options.get("max_retries", _LIVEKIT_DEFAULT_RETRIES))
    schedule = [candidate for candidate in model._providers_best_first() for _ in range(tries_each)]
    options["max_retries"] = len(schedule) - 1
    reprompt_error: Exception | None = None

    def reprompt(**prompt: Any) -> SpeechHandle:
        nonlocal reprompt_error
        schedule.pop(0)
        model._preferred = schedule[0]
        try:
            return session.generate_reply(**prompt)
        except Exception as error:  # LiveKit would swallow it
            reprompt_error = error
            raise

    run = session.run(output_type=output_type, output_options=options, **arguments)
    route_reprompts(run, reprompt)
    try:
        return await run
    except UnexpectedModelBehavior as error:
        cause = reprompt_error or NoOutput(Kind.BAD_SAMPLE, "no model gave the output asked for")
        raise error from cause
    except APIError as error:
        message = f"Expected output of type {output_type.__name__}, but {error}"
        raise UnexpectedModelBehavior(message) from (error.__cause__ or error)
    finally:
        model._preferred = None


def _copy_options(output_options: NotGivenOr[RunOutputOptions | None]) -> RunOutputOptions:
    """Return options that are safe to change. As in LiveKit, None means no retries."""
    if not utils.is_given(output_options):
        return RunOutputOptions()
    if output_options is None:
        return RunOutputOptions(max_retries=0)
    return output_options.copy()
