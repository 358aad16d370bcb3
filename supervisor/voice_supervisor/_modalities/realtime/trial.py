"""Times a model that was overtaken. It runs on unheard, since it may only be slow."""

from voice_supervisor._base.tasks import now
from voice_supervisor._providers.diagnosis import Diagnosis
from voice_supervisor_policies.failures import Kind

from .audition import Audition
from .link import Links
from .succession import Succession


async def run_trial(late: Audition, succession: Succession, links: Links) -> None:
    """Until its first output, its own failure or its deadline."""
    candidate = late.link.candidate
    deadline = late.started_at + succession.patience(candidate).longest
    try:
        while not late.is_settled and await late.wait(deadline):
            pass
        if late.has_output or (late.has_ended and not late.failure):
            succession.was_only_slow(candidate, late.started_at, now() - late.started_at)
        else:
            failure = late.failure or Diagnosis.of_silence(Kind.TIMEOUT, "timed out")
            succession.blame(candidate, failure, late.started_at)
    finally:
        links.dismiss(late.link)
        if late.reply:
            late.reply.end()
