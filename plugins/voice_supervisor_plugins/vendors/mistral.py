"""Mistral."""

from voice_supervisor.plugin_api.vendor import Vendor


class Mistral(Vendor):
    name, call_ids = "mistralai", {"mistral": r"[A-Za-z0-9]{9}"}
