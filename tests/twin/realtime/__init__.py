"""The same checks on calls with realtime models."""
