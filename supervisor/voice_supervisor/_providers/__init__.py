"""Building, identifying, diagnosing and warming providers."""
