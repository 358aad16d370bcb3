"""What the benchmark's parts share: contenders, providers, a timed caller and the report."""
