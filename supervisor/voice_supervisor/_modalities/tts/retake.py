"""What a reply remembers when a check refuses its audio, so that no check loses the turn.

Words that a voice left out are asked of it again, and then of the others. Once a race has found
nobody who does better, the next request from that place is not checked, and so the caller gets
what a bare session would have played.
"""


class Retake:
    """Places are indexes into the script."""

    def __init__(self) -> None:
        self._omitted_at: int | None = None
        self._refused_at: int | None = None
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

    def refused(self, at: int) -> None:
        """A doubtful answer from there was not kept."""
        self._refused_at = at

    def race_ended(self, cursor: int) -> None:
        if cursor == self._refused_at:
            self._excused_at = cursor
