"""Lost turns, budgets and escalation."""
