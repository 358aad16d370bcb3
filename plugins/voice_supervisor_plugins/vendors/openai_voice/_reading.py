"""Has one text read aloud, and checks it on the way."""

import base64
import textwrap
from collections.abc import Callable
from contextlib import aclosing

from livekit.agents import APIConnectionError

from voice_supervisor.plugin_api.vendor import Kind, NoOutput

from . import _errors
from ._proofreader import Proofreader
from ._requests import RATE, TOKENS_A_SECOND, Options, most_tokens
from ._socket import Socket

_LONGEST_PASSAGE = 600  # characters that surely fit in one response's 4096 tokens


def passages(text: str) -> list[str]:
    if len(text) > _LONGEST_PASSAGE:
        return textwrap.wrap(text, _LONGEST_PASSAGE, break_on_hyphens=False)
    return [text] if text.strip() else []


async def read_aloud(
    socket: Socket,
    options: Options,
    text: str,
    play: Callable[[bytes], None],
    timeout: float,
    *,
    is_checked: bool,
) -> tuple[int, int]:
    """Returns the tokens that it took, in and out."""
    proofreader = Proofreader(text)
    has_transcript = False
    bytes_left = most_tokens(text) / TOKENS_A_SECOND / min(1, options.realtime_speed) * RATE * 2
    try:
        async with aclosing(socket.respond(options.response(text), timeout)) as events:
            async for event in events:
                match event["type"]:
                    case "response.output_audio.delta":
                        pcm = base64.b64decode(event["delta"])
                        if (bytes_left := bytes_left - len(pcm)) < 0:
                            raise NoOutput(Kind.BAD_SAMPLE, "the voice ran on past its text")
                        play(pcm)
                    case "response.output_audio_transcript.delta" if is_checked:
                        has_transcript = True
                        proofreader.hear(event["delta"])
                    case "response.output_audio_transcript.done" if is_checked:
                        if not has_transcript:
                            proofreader.hear(event["transcript"])
        response = event["response"]
        if response.get("status") != "completed":
            raise _errors.of_unfinished(response)
        proofreader.finish()
        usage = response.get("usage") or {}
        return usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise APIConnectionError("unreadable response") from error
