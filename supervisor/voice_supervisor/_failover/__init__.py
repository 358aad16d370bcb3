"""The failover that STT, LLM and TTS share.

A supervised model describes each request as a `Work`. A `RaceDriver` races that request among the
providers of a `Chain`, and `TurnRetry` races it again if they all fail. The rules themselves are in
`voice_supervisor_policies`.
"""
