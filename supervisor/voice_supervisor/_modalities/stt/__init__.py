"""The supervised STT.

A live stream is outside the race: its events go to the session as they come. Beside it, a VAD cuts
the audio into spans, and a race starts only for a span that is left without its words.

    audio ─┬─ Listening ── the live stream ──── Relay ── the session
           ├─ Detector ─── CallerAudio: spans     │
           └─ the tape ─── Transcriber: a race ───┘
"""
