"""Finds out, with real requests, whether a call could work."""
