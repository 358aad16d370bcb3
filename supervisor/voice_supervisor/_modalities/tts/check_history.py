"""Remembers which audio the checks have rejected in one reply, so that no check loses the turn.

A check may be wrong, so it can only ask for another try. Each position in the text goes through
these stages, and a request is treated according to the stage of the position at which it starts:

    Stage     Reached when                          A request from there is
    Normal                                          checked in full
    Retry     A voice left out the words there      rejected if it leaves them out again, so that
                                                    the next voice is asked
    Excused   A race ended with nothing better      played, as a bare session would play it
              than rejected audio, or the only
              voice left out the words there

Only the latest retry and the latest excused position are kept, because a reply is spoken in order.
"""


class AudioCheckHistory:
    """The rejections of one reply. `Synthesis` owns it, and every `AudioGate` consults it."""

    def __init__(self) -> None:
        self._retry_position: int | None = None
        self._excused_position: int | None = None
        self._has_open_rejection = False

    def is_retry(self, start: int) -> bool:
        """Whether an earlier request left out the words at `start`."""
        return start == self._retry_position

    def is_excused(self, start: int) -> bool:
        """Whether a request from `start` must be played even if it fails as the last one did."""
        return start == self._excused_position

    def record_omission(self, position: int, *, is_only_voice: bool) -> None:
        """Note that a voice left out the words at `position`."""
        self._retry_position = position
        if is_only_voice:
            # There is nobody else to ask, so the second try stands.
            self._excused_position = position

    def record_rejection(self) -> None:
        """Note that a check threw a request's audio away."""
        self._has_open_rejection = True

    def record_acceptance(self) -> None:
        """Note that some audio was accepted, so an attempt did better than any rejected one."""
        self._has_open_rejection = False

    def record_race_end(self, cursor: int) -> None:
        """Excuse the next request if the race found nothing better than rejected audio."""
        if self._has_open_rejection:
            self._excused_position = cursor
        self._has_open_rejection = False
