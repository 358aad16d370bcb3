"""Spreads a part's calls over fresh processes."""

from __future__ import annotations

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

SPAWN = multiprocessing.get_context("spawn")
"""Starts processes from nothing, so that they inherit no memory or state from earlier parts."""

START_TIMEOUT_SECONDS = 300.0
"""How long a process waits at a barrier for the others to finish their imports."""


def process_pool(workers: int | None = None) -> ProcessPoolExecutor:
    """Return a pool of processes that log nothing. By default it has one for each core."""
    return ProcessPoolExecutor(workers, SPAWN, initializer=logging.disable)
