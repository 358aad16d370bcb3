"""The public interface for code that extends voice-supervisor.

There is one module for each kind of extension: `vendor` for vendor profiles and model plugins,
`store` for health stores, `handoff` for handoff hooks and `observer` for observers such as metrics.
Each only re-exports names from the runtime, whose own modules are private and may change. The
built-in plugins are held to the same interface.

An installed package offers its extensions through entry points, in these groups:

    voice_supervisor.<group>  Entry's name    What it points to                        See
    profiles                  any             A module that defines `Vendor` profiles  `vendor`
    vendors                   a vendor name   A module of model plugins                `vendor`
    health_stores             a URL scheme    A `Store` class that takes the URL       `store`
    handoffs                  any             A function from `Settings` to hooks      `handoff`
    observers                 any             A function that returns an observer      `observer`

For example, in `pyproject.toml`:

    [project.entry-points."voice_supervisor.health_stores"]
    etcd = "my_package.etcd:EtcdStore"

The group `voice_supervisor.defaults`, which holds the default chains, is internal.
"""
