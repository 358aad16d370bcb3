"""The commands, and what they run. Nothing else imports this."""
