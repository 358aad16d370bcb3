"""What a vendor's profile, a health store, a handoff or an observer may import."""
