"""The race for one request: who is asked when, who leads, and who is to blame."""
