"""What a reply remembers when a check refuses its audio, so that no check loses the turn.

Words that a voice left out are asked of it again, and then of the others. Once a race has found
nobody who does better, the next request from that place is not checked, and so the caller gets
what a bare session would have played.
"""


class Retake:
    """Places are indexes into the script."""

    def __init__(self) -> None:
        self._omitted_at: int | None = None
        self._has_refused = False
        self._excused_at: int | None = None

    def is_retry(self, start: int) -> bool:
        return start == self._omitted_at

    def is_excused(self, start: int) -> bool:
        return start == self._excused_at

    def omitted(self, at: int, *, is_alone: bool) -> None:
        """A lone voice's second try stands, since there is nobody else to ask."""
        self._omitted_at = at
        if is_alone:
            self._excused_at = at

    def refused(self) -> None:
        """A doubtful answer was not kept."""
        self._has_refused = True

    def bettered(self) -> None:
        self._has_refused = False

    def race_ended(self, cursor: int) -> None:
        if self._has_refused:
            self._excused_at = cursor
        self._has_refused = False
