"""Real plugins, and servers on loopback that speak each vendor's protocol."""
