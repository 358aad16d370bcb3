"""Every test here is kept on the loopback interface."""

from support.wire.guard import loopback_only  # noqa: F401
