"""Looks after calls when it is their process that fails: a crash, a hang, or a drain."""
