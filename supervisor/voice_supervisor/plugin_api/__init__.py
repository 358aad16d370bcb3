"""The public interface for code that extends voice-supervisor.

There is one module for each kind of extension: `vendor` for vendor profiles and model plugins,
`store` for health stores, `handoff` for handoff hooks and `observer` for observers such as metrics.
Each only re-exports names from the runtime, whose own modules are private and may change. The
built-in plugins are held to the same interface.
"""
