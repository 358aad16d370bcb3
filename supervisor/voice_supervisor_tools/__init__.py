"""The `voice-supervisor` command, and the tools that it runs.

These are built on the `voice_supervisor` runtime, which never imports them. None is a public API.
"""
