"""Runs a check on one seed, or on a range of them. Exits with 1 if anything is found."""

import argparse
import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections import defaultdict

from . import checks, dead_air
from .realtime import checks as realtime

_CHECKS = {
    "healthy": checks.healthy,
    "faulty": checks.faulty,
    "steady": checks.steady,
    "dead-air": dead_air.check,
    "dead-air-background": functools.partial(dead_air.check, has_background=True),
    "realtime-healthy": realtime.healthy,
    "realtime-faulty": realtime.faulty,
    "realtime-steady": realtime.steady,
}


def _run_range(name, seeds, jobs):
    started = time.monotonic()
    by_kind = defaultdict(list)
    failed = 0
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        results = pool.imap(functools.partial(checks.findings, _CHECKS[name]), seeds, chunksize=5)
        for seed, findings in zip(seeds, results, strict=True):
            failed += bool(findings)
            for kind, detail in findings:
                print(f"{seed:>6}  {kind}: {detail[:400]}", flush=True)
            for kind in dict(findings):
                by_kind[kind].append(seed)
    print(f"\n{failed} of {len(seeds)} seeds failed, in {time.monotonic() - started:.0f} s")
    for kind, found in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        print(f"{len(found):>6}  {kind}, such as seeds {found[:8]}")
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m twin", description=__doc__)
    parser.add_argument("check", choices=_CHECKS)
    parser.add_argument("seed", type=int)
    parser.add_argument("stop", type=int, nargs="?", help="run every seed up to this one")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if arguments.stop is not None and arguments.stop <= arguments.seed:
        parser.error("stop must be greater than seed")

    # The settings must be the defaults, whatever is in the environment or in a `.env`.
    for name in [name for name in os.environ if name.upper().startswith("VOICE_SUPERVISOR_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        if arguments.stop is not None:
            seeds = range(arguments.seed, arguments.stop)
            return _run_range(arguments.check, seeds, arguments.jobs)
        print(result := _CHECKS[arguments.check](arguments.seed))
        return result.findings


if __name__ == "__main__":
    sys.exit(bool(main()))
