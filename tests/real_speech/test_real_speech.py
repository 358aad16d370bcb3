import os
import shutil
from importlib.util import find_spec

import pytest

from support import virtual_time

from .margins import play
from .voices import PIPER, recordings

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("voice", "length_scale"), [(PIPER[0], 0.5), ("es", 2), ("ko", 0.5)])
def test_real_speech_stays_well_clear_of_every_check(voice, length_scale):
    if not (find_spec("piper") if voice in PIPER else shutil.which("espeak-ng")):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs `pip install -e '.[piper]'`, and espeak-ng")
    results = virtual_time.run(play(recordings(voice, length_scale)))
    assert [text for text, margins in results.items() if not margins or min(margins) < 1.3] == []
