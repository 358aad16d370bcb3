"""Where a call's records go: hooks, the summary, logs and traces."""
