"""Records the notices that a call plays when providers fail, for `voice-supervisor notices record`.

`texts` decides what each notice says, and `recorder` has the agent's own TTS say it.
"""
