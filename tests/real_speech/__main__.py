"""Runs every voice at every speed. Exits with 1 if a check trips."""

import sys

from support import virtual_time

from .margins import Margins, play
from .voices import ESPEAK, LENGTH_SCALES, PIPER, recordings


def main():
    results = {
        (voice, scale, text): margins
        for voice in (*PIPER, *ESPEAK)
        for scale in LENGTH_SCALES
        for text, margins in virtual_time.run(play(recordings(voice, scale))).items()
    }
    tripped = [case for case, margins in results.items() if not margins]
    print(f"{len(tripped)} of {len(results)} recordings tripped a check", *tripped, sep="\n")
    for check in Margins._fields:
        ratios = [(getattr(margins, check), case) for case, margins in results.items() if margins]
        print("{:<10} {:6.1f} times, for {}".format(check, *min(ratios)))
    return tripped


if __name__ == "__main__":
    sys.exit(bool(main()))
