"""Keeps an agent's file from starting a worker while a command loads it.

A file that uses `WorkerOptions` shows them only by passing them to LiveKit. So for as long as the
file's code runs, three of LiveKit's functions are replaced:

- `cli.run_app` and `AgentServer.run` start nothing, and pass the server to a callback;
- `AgentServer.from_server_options` makes a `SupervisedServer`, so that whatever else the file does
  to that server, such as adding a listener, is done to the one that will be served.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from livekit.agents import AgentServer, WorkerOptions, cli

from voice_supervisor.worker import SupervisedServer

ServerCallback = Callable[[AgentServer], NoReturn]


class ConvertedServer(SupervisedServer):
    """A server made from the `WorkerOptions` of a file that did not ask for a `SupervisedServer`.

    Such a file has had no place to declare its chains, so they must be searched for.
    """


def intercept_worker(
    file: Path, *, on_run_app: ServerCallback, on_run: ServerCallback
) -> ExitStack:
    """Replace LiveKit's functions until the returned stack is closed.

    Args:
        file: The agent's file. Its code sees the arguments of `python FILE start`.
        on_run_app: Called in place of `cli.run_app`, with any options made into a server.
        on_run: Called in place of a server's `run`, and so inside the file's own event loop.
    """
    livekits_from_options = vars(AgentServer)["from_server_options"].__func__

    def from_server_options(cls: type[AgentServer], options: WorkerOptions) -> Any:
        if cls is AgentServer:
            return ConvertedServer.from_server_options(options)
        return livekits_from_options(cls, options)

    def run_app(server: AgentServer | WorkerOptions) -> NoReturn:
        if isinstance(server, WorkerOptions):
            server = ConvertedServer.from_server_options(server)
        on_run_app(server)

    # The supervisor checks that LiveKit still has the private members that it needs by reading this
    # method's code, which it finds through `__wrapped__`. Without `wraps`, the check would fail,
    # and turn off the handling of crashes for good.
    @wraps(AgentServer.run)
    async def run(server: AgentServer, **_options: object) -> NoReturn:
        on_run(server)

    replacements: list[tuple[object, str, object]] = [
        (sys, "argv", [str(file), "start"]),
        (cli, "run_app", run_app),
        (sys.modules[cli.run_app.__module__], "run_app", run_app),
        (AgentServer, "from_server_options", classmethod(from_server_options)),
        (AgentServer, "run", run),
        (SupervisedServer, "run", run),
    ]
    stack = ExitStack()
    for owner, name, replacement in replacements:
        stack.enter_context(patch.object(owner, name, replacement))
    return stack
