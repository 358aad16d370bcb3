"""Downloads the local models ahead of time, since a call never downloads one.

Our `download-files` command calls `download`. LiveKit's command of the same name reaches it through
the plugin that this module registers when it is imported.
"""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from livekit.agents import Plugin

from voice_supervisor.plugin_api.vendor import Modality, download_named

from . import _piper, _whisper


def download(modality: Modality | None, model: str, options: Mapping[str, str]) -> Path | None:
    """Fetch the files that the provider `local/<model>` needs.

    Args:
        modality: What the provider is used for, such as "stt". It is None for a provider that was
            named on the command line, and the model's name then decides.
        model: The part of the provider's name after `local/`.
        options: The provider's options.

    Returns:
        The folder that holds the files, or None for a model on a server, which needs none.
    """
    if modality in ("llm", "realtime") or "base_url" in options:
        return None

    folder = options.get("folder")
    is_whisper = modality == "stt" or (modality is None and model.lower().startswith("whisper"))
    if is_whisper:
        language = options.get("language", _whisper.DEFAULT_LANGUAGE)
        return _whisper.files_for(model, folder, language).fetch()
    return _piper.files_for(model, folder).fetch()


class _DownloadPlugin(Plugin):
    """Has LiveKit's `download-files` fetch every local model that the provider settings name."""

    def download_files(self) -> None:
        download_named("local")


Plugin.register_plugin(
    _DownloadPlugin(
        "local", version("voice-supervisor"), __package__, logging.getLogger(__package__)
    )
)
