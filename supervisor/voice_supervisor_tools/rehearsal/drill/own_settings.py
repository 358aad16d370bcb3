"""The part of the user's settings that a drill rehearses."""

import os
from dataclasses import fields

from voice_supervisor._base.records import MODALITIES
from voice_supervisor._config.settings import Limits, Settings, from_environment, variable
from voice_supervisor_tools.rehearsal.simulator.isolation import isolated

# A list of what is kept, so that a new setting reaches no drill until it is known to be harmless.
_REHEARSED = {
    *(limit.name for limit in fields(Limits)),
    *(f"{modality}_{limit.name}" for limit in fields(Limits) for modality in MODALITIES),
    "stt_replay_seconds", "llm_retry_filtered", "llm_restart_after_output", "tts_return_to_primary",
    "checks_off", "hook_timeout", "hold_after", "notices_dir", "notices_off",
    "webhook_url", "webhook_secret", "webhook_transcript", "webhook_timeout",
    "transfer_to", "dial_to", "dial_trunk_id", "ring_timeout", "tell_client",
}  # fmt: skip


def own_settings() -> Settings:
    """Limits, notices and handoffs from the environment and `.env`. The rest keep the defaults."""
    kept = {name: v for name, v in from_environment().items() if name in _REHEARSED}
    if folder := kept.get("notices_dir"):
        kept["notices_dir"] = os.path.abspath(os.path.expanduser(folder))  # noqa: PTH100, PTH111
    with isolated():
        os.environ.update({variable(name): value for name, value in kept.items()})
        return Settings(log_transcripts=True)  # nobody real speaks, and a hook's error needs it


def with_those_of(theirs: Settings, rehearsed: Settings) -> Settings:
    """Adds what a drill takes from settings that were made in code."""
    kept = {name: getattr(theirs, name) for name in theirs.model_fields_set & _REHEARSED}
    if folder := kept.get("notices_dir"):
        kept["notices_dir"] = folder.absolute()
    return rehearsed.model_copy(update=kept)
