"""Chooses which of the user's settings a drill runs with: limits, checks, notices and handoffs.

All others keep their defaults. A drill therefore never uses the user's providers, shared health
store, metrics or staged faults.

Checks are the supervisor's tests of a provider's output, and notices are the recordings that it
plays when providers fail.
"""

import os
from dataclasses import fields

import numpy as np

from voice_supervisor._base.records import MODALITIES
from voice_supervisor._config.settings import Limits, Settings, read_raw_settings, variable_name
from voice_supervisor._notices.clips import NOTICES, NoticeClips
from voice_supervisor_tools.rehearsal.simulator import voices
from voice_supervisor_tools.rehearsal.simulator.audio import RATE
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated
from voice_supervisor_tools.rehearsal.simulator.voices import Clip

# This is an allowlist, so that a new setting reaches no drill until it is known to be harmless.
_SAFE_SETTINGS = {
    *(limit.name for limit in fields(Limits)),
    *(f"{modality}_{limit.name}" for limit in fields(Limits) for modality in MODALITIES),
    "stt_replay_seconds", "llm_retry_filtered", "llm_restart_after_output", "tts_return_to_primary",
    "checks_off", "hook_timeout", "hold_after", "notices_dir", "notices_off",
    "webhook_url", "webhook_secret", "webhook_transcript", "webhook_timeout",
    "transfer_to", "dial_to", "dial_trunk_id", "ring_timeout", "tell_client",
}  # fmt: skip


def load_user_settings() -> Settings:
    """Read the settings that are safe for a drill from the environment and `.env`."""
    kept = {name: value for name, value in read_raw_settings().items() if name in _SAFE_SETTINGS}
    # The calls run in another working directory.
    if folder := kept.get("notices_dir"):
        kept["notices_dir"] = os.path.abspath(os.path.expanduser(folder))  # noqa: PTH100, PTH111

    # The values go through the environment, so that an error names the user's variable.
    with isolated():
        os.environ.update({variable_name(name): value for name, value in kept.items()})
        # The message of a hook's error is logged only with `log_transcripts` on. That is safe here,
        # since no real person speaks.
        return Settings(log_transcripts=True)


def merge_settings(base: Settings, from_code: Settings) -> Settings:
    """Return `base`, overridden by the safe settings that the user's supervisor was given."""
    names = from_code.model_fields_set & _SAFE_SETTINGS
    kept = {name: getattr(from_code, name) for name in names}
    if folder := kept.get("notices_dir"):
        kept["notices_dir"] = folder.absolute()
    return base.model_copy(update=kept)


def load_notice_clips(settings: Settings) -> list[Clip]:
    """Return the notices that these settings play, so that the caller can recognise them."""
    if not settings.notices_dir:
        return list(voices.notices())

    configured = NoticeClips(settings)
    shipped = NoticeClips(settings.model_copy(update={"notices_dir": None}))
    clips = {clip.source: clip for clip in voices.notices()}
    for name in NOTICES:
        if name not in configured:
            continue
        data = configured.get(name, RATE).data
        if data != shipped.get(name, RATE).data:
            clips[name] = Clip(f"(your {name} notice)", name, np.frombuffer(data, np.int16))
    return list(clips.values())
