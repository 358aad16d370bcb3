"""The supervised TTS."""

from livekit.agents import inference, tts

from voice_supervisor._modalities.descriptor import Descriptor, Parts

from .model import SupervisedTTS


class TTSDescriptor(Descriptor):
    error_type = tts.TTSError
    from_inference = staticmethod(inference.TTS.from_model_string)

    def supervise(self, parts: Parts) -> SupervisedTTS:
        return SupervisedTTS(parts)
