"""The failover that STT, LLM and TTS share.

A supervised model describes each request as a `Work`. A `RaceDriver` *races* that request among the
providers of a `Chain`: it asks the best, and adds others if that one fails or is late. `TurnRetry`
races the request again if they all fail. The rules themselves are in `voice_supervisor_policies`.
"""
