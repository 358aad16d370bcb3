"""The providers that are used when neither the code nor the settings name any.

Each value is a chain, written as in the settings: the first choice, then its backup. The supervisor
reads this through an entry point, so that its own code names no vendor.
"""

PROVIDERS = {
    "stt": "groq/whisper-large-v3-turbo,openai/gpt-transcribe",
    "llm": "groq/openai/gpt-oss-120b,openai/gpt-5.6-luna",
    "tts": "groq/canopylabs/orpheus-v1-english,openai/gpt-realtime-2.1-mini",
}
