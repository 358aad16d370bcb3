"""What failures mean for the call as a whole, once failover has done all that it can.

`ModalityBudget` counts the turns that no provider could serve. When one of its limits trips,
`Escalation` offers the call to the handoff hooks. `SuspendedTurn` stops the agent for that, and
answers the caller afterwards. `Unblocker` cancels hung work that would delay the outcome.
"""
