"""Each provider's health and pace, in this call and shared between calls."""
