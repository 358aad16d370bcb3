"""Writes a call's records to the log."""

import logging
from dataclasses import asdict

from voice_supervisor._base import records, secrets
from voice_supervisor._base.log import log


class CallLog:
    def __init__(self, call_id: str, *, with_messages: bool) -> None:
        self._log = log.bind(call_id=call_id)
        self._with_messages = with_messages
        self._failing: set[tuple[str, str, str | None]] = set()

    def __call__(self, record: records.Record) -> None:
        match record:
            case records.Attempt(outcome="failed" | "outrun"):
                self._failure(record)
            case records.Swap():
                self._log.info("swap", **asdict(record))
            case records.Benched():
                self._log.info("provider_benched", **asdict(record))
            case records.Recovery(modality=modality, provider=provider):
                self._failing = {seen for seen in self._failing if seen[:2] != (modality, provider)}
                self._log.info("provider_recovered", **asdict(record))
            case records.LostTurn():
                self._log.error(
                    "turn_lost",
                    modality=record.modality,
                    in_a_row=record.in_a_row,
                    causes=sorted({f"{a.provider}: {a.cause}" for a in record.attempts if a.cause}),
                )
            case records.NoticePlayed():
                self._log.info("notice", notice=record.notice)
            case records.Incident():
                self._log.error("escalation", **_incident_fields(record))
            case records.EscalationEnded():
                fields = _incident_fields(record.incident)
                self._log.info("escalation_ended", outcome=record.outcome, **fields)
            case records.Crash():
                self._log.error("crash", **_crash_fields(record))
            case records.CrashEnded():
                self._log.info("crash_ended", outcome=record.outcome, **_crash_fields(record.crash))
            case records.CallSummary():
                self._log.info("call_summary", **{**vars(record), "attempts": {**record.attempts}})

    def _failure(self, attempt: records.Attempt) -> None:
        # One warning for an outage; its repeats are there at the debug level.
        seen = (attempt.modality, attempt.provider, attempt.kind)
        level = logging.DEBUG if seen in self._failing else logging.WARNING
        self._failing.add(seen)
        quoted = {"detail": secrets.mask(str(attempt.error))} if self._with_messages else {}
        self._log.log(
            level,
            "attempt_failed",
            modality=attempt.modality,
            provider=attempt.provider,
            kind=attempt.kind,
            cause=attempt.cause,
            **quoted,
        )


def _crash_fields(crash: records.Crash) -> dict[str, str | int]:
    return {"incident_id": crash.id, "room": crash.room, "exit_code": crash.exit_code}


def _incident_fields(incident: records.Incident) -> dict[str, str | None]:
    first = next((attempt for attempt in incident.attempts if attempt.cause), None)
    return {
        "incident_id": incident.id,
        "modality": incident.modality,
        "limit": incident.limit,
        "provider": first.provider if first else None,
        "cause": first.cause if first else None,
    }
