"""The built-in plugins, which connect voice-supervisor to particular outside services.

They are the vendor profiles, the health stores, the handoffs and the Prometheus metrics. The
supervisor finds them through entry points, and they import only its public modules and
`voice_supervisor.plugin_api`, just as a third party's plugins would.
"""
