"""The HTTP applications: one for API clients, one for operators."""
