"""A LiveKit TTS that has one of OpenAI's realtime models read text aloud.

OpenAI's Speech API ends on 2027-01-06, so the provider name `openai` means this voice by default.
A realtime model is built to converse, and nothing guarantees that it says the words that it is
given. So the model's own transcript is compared with the text while the audio plays.

    _tts          The plugin, which owns the sockets.
    _options      The voice's options, and the requests that they become.
    _socket       One websocket to the Realtime API.
    _errors       That API's failures, as LiveKit's errors.
    _reading      One response: its audio is played, and its transcript is checked.
    _proofreader  That check, which uses `_comparison`, `_numbers`, `_words` and `_vocabulary`.
"""

from ._tts import TTS

__all__ = ["TTS"]
