"""Recording the notices in the agent's own voice."""
