"""Every use of LiveKit's private members. `probe.py` lists them."""
