"""Loads an agent's file as `voice-supervisor start` would, and starts nothing."""

import importlib
from pathlib import Path

from livekit.agents import AgentServer
from livekit.agents._exceptions import CLIError
from livekit.agents.cli.discover import get_import_data

from voice_supervisor._config.settings import SettingsError
from voice_supervisor._livekit.credentials import export_credentials
from voice_supervisor._preflight import Factory, describe_application_error
from voice_supervisor.worker import SupervisedServer


def factory_in(file: Path) -> Factory | None:
    """What its server was given as `supervisor`. Raises `SettingsError` if it cannot be loaded."""
    try:
        found = get_import_data(path=file)
    except CLIError:
        fix = "add `server = SupervisedServer(...)`"
        raise SettingsError(f"{file} defines no AgentServer; {fix}") from None
    except (Exception, SystemExit) as error:
        raise SettingsError(
            f"importing {file} raised {describe_application_error(error)}"
        ) from None
    module = importlib.import_module(found.module_data.module_import_str)
    server: AgentServer = getattr(module, found.app_name)
    export_credentials(server)
    return server._make_supervisor if isinstance(server, SupervisedServer) else None
