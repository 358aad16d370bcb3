"""The chain of providers, and the driver of the race between them."""
