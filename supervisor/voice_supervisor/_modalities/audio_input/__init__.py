"""The caller's audio on its way in, for the STT and for realtime models alike."""
