"""Spreads work over fresh processes."""

from __future__ import annotations

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

SPAWN = multiprocessing.get_context("spawn")


def pool(workers: int | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, SPAWN, initializer=logging.disable)
