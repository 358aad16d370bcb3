"""Adds swaps, lost turns and escalations to LiveKit's own traces."""

from livekit.agents.telemetry import tracer
from opentelemetry.trace import Span, StatusCode

from voice_supervisor._base import secrets
from voice_supervisor._base.records import EscalationEnded, Incident, LostTurn, Record, Swap
from voice_supervisor._livekit.optional import mask_keys_in_spans

_PREFIX = "voice_supervisor."


class TraceSpans:
    """An observer. Each span is a child of the one in which the trouble arose."""

    def __init__(self) -> None:
        mask_keys_in_spans()
        self._escalation: Span | None = None

    def __call__(self, record: Record) -> None:
        match record:
            case Swap():
                _start("swap", **vars(record)).end()
            case LostTurn():
                span = _start("turn_lost", modality=record.modality, in_a_row=record.in_a_row)
                causes = dict.fromkeys(f"{a.provider}: {a.cause}" for a in record.attempts)
                span.set_status(StatusCode.ERROR, secrets.mask("; ".join(causes)))
                span.end()
            case Incident():
                self._escalation = _start(
                    "escalation",
                    incident_id=record.id,
                    modality=record.modality,
                    limit=record.limit,
                )
            case EscalationEnded() if self._escalation:
                self._escalation.set_attribute(_PREFIX + "outcome", record.outcome)
                self._escalation.end()
                self._escalation = None


def _start(name: str, **fields: str | int) -> Span:
    attributes = {_PREFIX + field: value for field, value in fields.items()}
    return tracer.start_span(_PREFIX + name, attributes=secrets.masked(attributes))
