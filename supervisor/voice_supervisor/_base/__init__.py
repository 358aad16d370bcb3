"""The lowest layer of the runtime: small utilities and data types that any other layer may use.

They include logging, the masking of secrets, background tasks, audio conversion and the records
that hooks receive. Nothing here imports another layer of the runtime.
"""
