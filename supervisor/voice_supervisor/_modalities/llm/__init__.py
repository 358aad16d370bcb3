"""The supervised LLM."""
