"""Packs a call's ready-made handoffs into text, so that a job's status can carry them.

An entrypoint may choose a handoff for each call, such as a tenant's own front desk. Only the job
knows of it, so the job sends a copy to the worker ahead of any crash. The copies are pickled, as is
all else that passes between a worker and its own processes.
"""

import base64
import pickle
from collections.abc import Iterable

from voice_supervisor._base.log import exception_fields, log, log_and_suppress
from voice_supervisor._call.handoffs import PortableHandoff

# A status must fit in one write to the socket. A transfer packs into about 400 characters.
_MAX_CHARACTERS = 6000


def pack_handoffs(handoffs: Iterable[PortableHandoff]) -> list[str]:
    """Return each handoff as text. One that cannot be sent is logged and left out."""
    packed = []
    room_left = _MAX_CHARACTERS
    for handoff in handoffs:
        name = type(handoff).__name__
        try:
            text = base64.b64encode(pickle.dumps(handoff)).decode()
        except Exception as error:  # An application's subclass may hold anything.
            log.warning("handoff_not_portable", handoff=name, **exception_fields(error))
            continue

        if len(text) > room_left:
            log.warning("handoff_not_portable", handoff=name, cause="too large")
            continue
        room_left -= len(text)
        packed.append(text)
    return packed


def unpack_handoffs(packed: Iterable[str]) -> list[PortableHandoff]:
    """Return the handoffs that a job packed, leaving out any that the worker cannot load."""
    handoffs = []
    for text in packed:
        with log_and_suppress("unpack_handoff"):
            handoffs.append(pickle.loads(base64.b64decode(text)))
    return handoffs
