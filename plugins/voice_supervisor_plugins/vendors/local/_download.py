"""Fetching models ahead of time, for our `download-files` command and for LiveKit's."""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from livekit.agents import Plugin

from voice_supervisor.plugin_api.vendor import Modality, download_named

from . import _piper, _whisper


def download(modality: Modality | None, model: str, options: Mapping[str, str]) -> Path | None:
    """Fetch what `local/<model>` needs, and say where it is. None if it needs nothing."""
    if modality in ("llm", "realtime") or "base_url" in options:
        return None
    if modality == "stt" or (modality is None and model.lower().startswith("whisper")):
        language = options.get("language", _whisper.DEFAULT_LANGUAGE)
        return _whisper.files_for(model, options.get("folder"), language).fetch()
    return _piper.files_for(model, options.get("folder")).fetch()


class _Downloads(Plugin):
    def download_files(self) -> None:
        download_named("local")


Plugin.register_plugin(
    _Downloads("local", version("voice-supervisor"), __package__, logging.getLogger(__package__))
)
