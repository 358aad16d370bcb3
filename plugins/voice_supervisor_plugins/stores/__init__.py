"""The built-in health stores, through which calls share what they learn about providers.

Each implements `voice_supervisor.plugin_api.store.Store`. The supervisor chooses one by the scheme
of the `HEALTH_URL` setting, through the `voice_supervisor.health_stores` entry points.
"""
