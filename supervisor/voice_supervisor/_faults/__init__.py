"""Wrappers that make any provider fail as scripted."""
