"""Tracks how far a reply has got, in its text and in its audio.

When a voice fails, the next one must start neither too early nor too late. So audio is accounted
for by the text that it covers. The *cursor* is the position before which all audio is complete. It
moves word by word for a voice that times its words, and request by request for any other.

At most one request is *playing*, which means that its chunks are being accepted.

    State     Event                  Next      Effect
    Idle      A chunk                Playing   The request's audio joins the end of the reply's.
    Playing   A chunk                Playing   The cursor passes each word whose audio is complete.
    Playing   A last chunk           Idle      The cursor moves to the end of the request's text,
                                               or to where a check truncated it.
    Playing   The race rewinds       Idle      Unsent audio past the cursor is dropped.

Only a truncation moves the cursor back. Seconds count from the start of the reply's audio, except
in names that end in `_at`, which are times on the event loop's clock.
"""

import math
from collections import deque

from structlog.stdlib import BoundLogger

from voice_supervisor._base.tasks import now
from voice_supervisor_policies.failures import Kind
from voice_supervisor_policies.race.attempts import RequestProgress
from voice_supervisor_policies.speech_rate import measure

from .audio_gate import AudioGate, SpeechChunk
from .audio_validator import Truncation
from .history_trimmer import HeardText
from .playout import Caption, Playout
from .reply_text import ReplyText
from .stall_baseline import StallBaseline
from .synthesis_request import SynthesisRequest
from .text_timeline import TextTimeline, start_of_word

# More audio is due from a voice this long before the queued audio runs out. The time is shorter
# while a request is playing, because a voice that takes over in mid-sentence may repeat words.
_HEAD_START_SECONDS = 1.2
_MID_REQUEST_HEAD_START_SECONDS = 0.6
# This much silence is beyond any pause that a healthy voice makes.
_STALL_SECONDS = 3.0
# Once the caller has heard a sentence break off this many times, the sentence is played only when
# all of its audio has arrived.
_MAX_FALSE_STARTS = 2
_ROUNDING_SECONDS = 1e-3


class SpeechProgress:
    """Passes accepted audio to the playout, and keeps the cursor of one reply.

    `Synthesis` owns it. The race reads `request_progress` to learn when more audio is due, and the
    history trimmer calls `heard_text` when the reply is over.
    """

    def __init__(self, reply: ReplyText, playout: Playout, log: BoundLogger) -> None:
        self.cursor = 0
        self.playing: SynthesisRequest | None = None
        self.playing_gate: AudioGate | None = None
        """The playing request's gate, which knows what its audio has been like."""
        self.doubted_ending: SpeechChunk | None = None
        """The playing request's last chunk, held back because the audio seems too short."""
        self.last_compared_at = -math.inf
        """When audio last came from an attempt that is being compared with a `StallBaseline`."""

        self._reply = reply
        self._playout = playout
        self._format = playout.format
        self._log = log

        self._request_offset = 0.0  # turns the playing request's seconds into the reply's
        self._cursor_seconds = 0.0  # when the text at the cursor begins
        self._unfinished_words: deque[Caption] = deque()
        self._last_chunk_at = -math.inf
        self._false_starts = 0

        # These are kept for `heard_text`.
        self._timeline = TextTimeline()
        self._has_failed = False
        self._unsaid_from: int | None = None  # the start of an ending that no voice would say

    @property
    def request_progress(self) -> RequestProgress:
        """When more audio became due: once there was text, and the queued audio ran low."""
        reply = self._reply
        if self.playing and self.playing.takes_whole_reply:
            # The voice may have said all that there is, and be waiting for the LLM.
            ready_at = reply.first_boundary_since(self._last_chunk_at)
        else:
            ready_at = reply.sentence_ready_at(self.cursor)
        if ready_at is None:
            ready_at = reply.ended_at
        if ready_at is None:
            return RequestProgress(owed_since=None)

        runs_out_at = self._playout.runs_out_at
        head_start = _MID_REQUEST_HEAD_START_SECONDS if self.playing else _HEAD_START_SECONDS
        # An attempt whose audio is held for comparison with a baseline is still working, so its
        # silence must not count as a second stall.
        heard_until = max(runs_out_at, self.last_compared_at)
        return RequestProgress(
            max(ready_at, runs_out_at - head_start),
            is_settled=reply.is_spoken(self.cursor),
            heard_until=heard_until if self._playout.duration else None,
        )

    def accept(self, chunk: SpeechChunk) -> None:
        """Play a chunk from the leading attempt, and move the cursor past what it completes."""
        playout = self._playout
        request = chunk.request
        if request is not self.playing:
            self._start_request(chunk)
        offset = self._request_offset

        for text_end, start, end in chunk.words:
            start = max(start, chunk.skipped_seconds)
            if end:
                end = offset + max(start, end)
            word = Caption(text_end, offset + start, end)
            self._unfinished_words.append(word)
            playout.add_caption(word)

        self._last_chunk_at = now()
        if chunk.is_unsaid and not self._reply.has_words(request.end):
            self._unsaid_from = request.start

        pcm = chunk.pcm
        confirmed_until = offset + chunk.confirmed_until
        if chunk.truncation and chunk.truncation.kind is not Kind.RUNS_ON:
            # Words were left out here, so none of the audio after them may begin to play.
            confirmed_until = offset + chunk.truncation.seconds
            pcm = pcm[: self._format.size(max(0.0, confirmed_until - playout.duration))]

        received_until = playout.duration + self._format.seconds(pcm)
        final_until = self._pass_finished_words(min(received_until, confirmed_until))
        playout.add(pcm, final_until=final_until)
        if chunk.is_last:
            self._finish_request(chunk)

    def rewind(self) -> None:
        """Forget the playing request, so that another can go on from the cursor."""
        if self.playing:
            self._has_failed = True
            # The caller gets as far as the audio that was sent, and the next voice then goes back.
            sent = self._playout.sent_seconds
            self._timeline.mark(sent, max(self.cursor, self._estimate_position(sent)))
            self._timeline.mark(sent, self.cursor)

        self._clear_playing()
        self._unfinished_words.clear()
        was_partly_heard = self._playout.rewind()
        if was_partly_heard:
            self._false_starts += 1
        self._playout.sends_only_final = self._false_starts >= _MAX_FALSE_STARTS

    def record_failure(self) -> None:
        """Note that an attempt failed, so LiveKit's transcript may be ahead of the audio."""
        self._has_failed = True

    def stall_baseline(self) -> StallBaseline | None:
        """Describe the playing request's audio, if it has run out and may already be complete."""
        if self.playing_gate is None or self._playout.sends_only_final or self.doubted_ending:
            return None
        if now() < self._playout.runs_out_at:
            return None
        since = self._cursor_seconds - self._request_offset
        return self.playing_gate.audio.stall_baseline(self.cursor, since)

    def heard_text(self, played_seconds: float | None) -> HeardText:
        """Say how much of the text the caller heard.

        Args:
            played_seconds: The most audio that was played before an interruption, or None if the
                reply played to its end.
        """
        text = self._reply.text
        if played_seconds is None:
            if self._unsaid_from is None:
                return HeardText(text, len(text), has_failed=False)
            return HeardText(text, self._unsaid_from, has_failed=True)

        seconds = min(played_seconds, self._playout.played_seconds)
        position = max(self._timeline.position_at(text, seconds), self._estimate_position(seconds))
        return HeardText(text, position, has_failed=self._has_failed or self._has_stalled)

    @property
    def _has_stalled(self) -> bool:
        """Whether audio is owed, and the caller has been without it for longer than any pause."""
        progress = self.request_progress
        if progress.owed_since is None or progress.is_settled:
            return False
        return now() > max(self._playout.runs_out_at, progress.owed_since) + _STALL_SECONDS

    def _start_request(self, first_chunk: SpeechChunk) -> None:
        request = first_chunk.request
        duration = self._playout.duration
        if not duration:
            # A failure before the first sound cannot have put the transcript out of step.
            self._has_failed = False
        elif self._has_stalled:
            self._has_failed = True

        self.playing = request
        self._request_offset = duration - first_chunk.skipped_seconds
        self._cursor_seconds = duration
        # Without timed words, the request's text is one caption. The chunk is checked as well as
        # the request, because some voices claim to time their words and do not.
        if not (first_chunk.words or request.takes_whole_reply):
            self._playout.add_caption(Caption(request.end, duration))

    def _finish_request(self, last_chunk: SpeechChunk) -> None:
        end = last_chunk.request.end
        if last_chunk.truncation:
            end = last_chunk.truncation.text_end
            self._truncate(last_chunk.request, last_chunk.truncation)

        self._playout.finish(end)
        self._advance_cursor(end, self._playout.duration)
        self._clear_playing()

    def _truncate(self, request: SynthesisRequest, truncation: Truncation) -> None:
        self._playout.truncate(self._request_offset + truncation.seconds, truncation.text_end)
        self._unfinished_words.clear()
        # This moves the cursor back if it has passed words that were timed and never sounded.
        self.cursor = truncation.text_end
        self._timeline.forget_after(truncation.text_end)
        self._log.info(
            "output_mended",
            modality="tts",
            provider=request.candidate.name,
            kind=truncation.kind.value,
        )

    def _clear_playing(self) -> None:
        self.playing = None
        self.playing_gate = None
        self.doubted_ending = None

    def _pass_finished_words(self, seconds: float) -> float:
        """Move the cursor past the words that end by `seconds`. Return the last one's end, or 0."""
        words = self._unfinished_words
        finished_until = 0.0
        while words:
            # A word with no end time lasts until the next one starts.
            next_start = words[1].start if len(words) > 1 else math.inf
            end = words[0].end or next_start
            if end > seconds + _ROUNDING_SECONDS:
                break
            finished_until = end
            self._advance_cursor(words.popleft().text_end, end)
        return finished_until

    def _advance_cursor(self, position: int, seconds: float) -> None:
        self.cursor = max(self.cursor, position)
        self._cursor_seconds = seconds
        self._timeline.mark(seconds, self.cursor)
        self._false_starts = 0
        self._playout.sends_only_final = False

    def _estimate_position(self, seconds: float) -> int:
        """Estimate how far beyond the cursor the playing request is at `seconds`.

        Returns:
            A position in the text, or 0 if nothing is known to lie beyond the cursor.
        """
        request = self.playing
        if request is None or seconds <= self._cursor_seconds:
            return 0

        if self._unfinished_words:
            word = self._unfinished_words[0]
            is_half_said = word.end and seconds > (word.start + word.end) / 2
            return word.text_end if is_half_said else 0

        text = self._reply.text[self.cursor : request.end]
        rate = request.candidate.speech_rate
        share = rate.share_said(measure(text), seconds - self._cursor_seconds)
        index = min(int(share * len(text)), len(text) - 1)
        return self.cursor + start_of_word(text, index)
