"""The chains of a worker whose settings name none."""

PROVIDERS = {
    "stt": "groq/whisper-large-v3-turbo,openai/gpt-transcribe",
    "llm": "groq/openai/gpt-oss-120b,openai/gpt-5.6-luna",
    "tts": "groq/canopylabs/orpheus-v1-english,openai/gpt-realtime-2.1-mini",
}
