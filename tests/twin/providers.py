"""What a plan's STTs, models and voices share.

What one answers, and how soon, depends only on what it is asked, so a hedge shifts nothing later.
"""

import random


class Scripted:
    """`lag` is added to every latency. `requests` holds a key for what each request asked."""

    provider = "twin"

    def script(self, plan, position, lag):
        self.plan = plan
        self.position = position
        self.lag = lag
        self.spec = getattr(plan, self.modality)[position]
        self.quirks = plan.quirks(self.modality, position)
        self.requests = []
        self.wrapper = None
        """What `with_faults` made of it, if it has troubles."""
        self.spoiled = []
        """The words that a fault took out of its output, leaving no sign that it had."""

    def present_fault(self):
        """That of the request which its wrapper is passing on at this moment."""
        faults = self.wrapper.faults if self.wrapper else ()
        return next((fault for fault in faults if fault.hits(self.wrapper.requests)), None)

    @property
    def model(self):
        return f"{self.modality}{self.position}"

    def draws(self, content):
        return random.Random(f"{self.plan.seed} {self.model} {content}")

    def latency(self, content, turn=None):
        """`turn` is given if this is the step that the turn may make slow."""
        slowness = self.plan.slowness(turn, self.modality, self.position)
        return self.usual_latency(content) + slowness + self.lag

    def usual_latency(self, content):
        return self.spec.latency + self.spec.jitter * self.draws(content).random()
